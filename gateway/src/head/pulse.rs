//! Notices that the process was frozen, and holds calls until its head has been checked again.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use tokio::time::{Instant, sleep, sleep_until};

use super::voters::most_contradict;
use crate::state::ChainState;

const BEAT: Duration = Duration::from_millis(250);
/// After a gap this long, a checker may soon have gone on without this gateway.
const FROZEN: Duration = Duration::from_millis(1250);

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
            let deadline = state.wait_deadline();
            sleep_until(state.glance().min(deadline)).await;
            let stands = |view: &super::View| !most_contradict(state, view.chain.tip().number);
            state.wait_for_view(deadline, stands).await;
            state.pulse.beat();
            state.changes.send_replace(());
        }
    }
}
