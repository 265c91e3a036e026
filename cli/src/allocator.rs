//! The allocator, and its housekeeping.
//!
//! mimalloc gives freed pages back only once in many thousand allocations, so a quiet process would
//! keep the most that it ever used. Its threads therefore ask for that by the clock.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const EVERY: Duration = Duration::from_secs(1);

/// Wakes a worker now and then, so that an idle process tidies too.
pub(crate) async fn keep_tidy() {
    loop {
        tokio::time::sleep(EVERY).await;
        tidy();
    }
}

/// For a worker that has nothing to do. Each can free only its own pages.
pub(crate) fn tidy() {
    thread_local!(static DONE: Cell<Instant> = Cell::new(Instant::now()));
    if DONE.get().elapsed() >= EVERY {
        DONE.set(Instant::now());
        mimalloc::collect(true);
    }
}
