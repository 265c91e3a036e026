//! Has a busy thread answer all the quick requests that are ready before it writes any reply.
//! Code that runs many times in a row stays in the processor's caches, and a client is woken once
//! for a burst of replies. A lone request waits for nothing, nor does one that has taken a while.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use tokio::task::{self, Id};

const QUICK: Duration = Duration::from_micros(100);

thread_local!(static LAST: Cell<Option<(Id, Instant)>> = const { Cell::new(None) });

/// A request's start, if its thread began another connection's just before.
pub(super) struct Cohort(Option<Instant>);

impl Cohort {
    pub(super) fn join() -> Self {
        let (own, now) = (task::id(), Instant::now());
        let last = LAST.replace(Some((own, now)));
        Self(last.filter(|(task, then)| *task != own && now - *then < 2 * QUICK).map(|_| now))
    }

    /// Lets the requests that are ready be answered too.
    pub(super) async fn wait_for_the_rest(self) {
        if self.0.is_some_and(|started| started.elapsed() < QUICK) {
            task::yield_now().await;
        }
    }
}
