//! Points at which a test can hold the indexer still, to kill it there.
//! `INDEXER_HOLD_AT=NAME:N` holds it the Nth time that it passes NAME.

use std::sync::{
    LazyLock,
    atomic::{AtomicU64, Ordering::Relaxed},
};

static ARMED: LazyLock<Option<(String, AtomicU64)>> = LazyLock::new(|| {
    let setting = std::env::var("INDEXER_HOLD_AT").ok()?;
    let (name, count) = setting.split_once(':')?;
    Some((name.to_owned(), AtomicU64::new(count.parse().ok()?)))
});

fn holds(point: &str) -> bool {
    let Some((name, left)) = &*ARMED else { return false };
    let holds = name == point && left.fetch_sub(1, Relaxed) == 1;
    if holds {
        tracing::error!("held at {point}, as INDEXER_HOLD_AT asks");
    }
    holds
}

pub(crate) fn pass_blocking(point: &str) {
    if holds(point) {
        loop {
            std::thread::park();
        }
    }
}

pub(crate) async fn pass(point: &str) {
    if holds(point) {
        std::future::pending().await
    }
}
