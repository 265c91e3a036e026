//! Holds calls while the head is in doubt, until the backends have been asked about it. It is in
//! doubt after the process was frozen, and when the checker's word may be older or newer than it.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout, timeout_at},
};

use super::voters::{electorate, most_contradict};
use crate::state::ChainState;

const BEAT: Duration = Duration::from_millis(250);
/// After a gap this long, a checker may soon have gone on without this gateway.
const FROZEN: Duration = Duration::from_millis(1250);
/// Time to read what the checker and query nodes sent meanwhile, so that it overrides no newer poll.
const BACKLOG: Duration = Duration::from_millis(100);

pub(crate) struct Pulse {
    born: Instant,
    /// The head is trusted until then, in milliseconds since it was born.
    due: AtomicU64,
    doubted: Notify,
}

impl Pulse {
    pub(crate) fn new() -> Self {
        let due = (FROZEN.as_millis() as u64).into();
        Self { born: Instant::now(), due, doubted: Notify::new() }
    }

    pub(super) fn is_late(&self) -> bool {
        self.born.elapsed() >= Duration::from_millis(self.due.load(Relaxed))
    }

    pub(super) fn doubt(&self) {
        self.due.store(0, Relaxed);
        self.doubted.notify_one();
    }

    fn beat(&self) {
        self.due.store((self.born.elapsed() + FROZEN).as_millis() as u64, Relaxed);
    }
}

pub(super) async fn run(state: &ChainState) {
    let pulse = &state.pulse;
    loop {
        pulse.beat();
        if timeout(BEAT, pulse.doubted.notified()).await.is_ok() || pulse.is_late() {
            // A beat may have come between the doubt and this.
            pulse.due.store(0, Relaxed);
            check_head(state).await;
            pulse.beat();
            state.changes.send_replace(());
        }
    }
}

/// Returns once most backends have answered anew and do not contradict the head, or once calls
/// would wait no longer.
async fn check_head(state: &ChainState) {
    let deadline = state.wait_deadline();
    sleep(BACKLOG).await;
    let voters = electorate(state);
    let polls: FuturesUnordered<_> = voters.iter().map(|voter| voter.poll_anew()).collect();
    let _ = timeout_at(deadline, polls.take(voters.len() / 2 + 1).count()).await;
    state.wait_for_view(deadline, |view| !most_contradict(state, view.chain.tip().number)).await;
}
