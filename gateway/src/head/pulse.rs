//! Notices that the process was frozen, and holds calls until its head has been checked again.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::time::{Instant, sleep, timeout_at};

use super::voters::{electorate, most_contradict};
use crate::state::ChainState;

const BEAT: Duration = Duration::from_millis(250);
/// After a gap this long, a checker may soon have gone on without this gateway.
const FROZEN: Duration = Duration::from_millis(1250);
/// Time to read what the checker and query nodes sent meanwhile, so that it overrides no newer poll.
const BACKLOG: Duration = Duration::from_millis(100);

pub(crate) struct Pulse {
    born: Instant,
    /// In milliseconds since it was born.
    last: AtomicU64,
}

impl Pulse {
    pub(crate) fn new() -> Self {
        Self { born: Instant::now(), last: 0.into() }
    }

    pub(super) fn is_late(&self) -> bool {
        self.born.elapsed() > Duration::from_millis(self.last.load(Relaxed)) + FROZEN
    }

    fn beat(&self) {
        self.last.store(self.born.elapsed().as_millis() as u64, Relaxed);
    }
}

pub(super) async fn run(state: &ChainState) {
    loop {
        state.pulse.beat();
        sleep(BEAT).await;
        if state.pulse.is_late() {
            check_head(state).await;
            state.pulse.beat();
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
