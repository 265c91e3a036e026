//! Waiting for conditions, with one generous deadline.

use std::{
    fmt::Debug,
    time::{Duration, UNIX_EPOCH},
};

use tokio::time::{sleep, timeout};

/// How long any one wait may take before its test fails.
pub const PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(20);

/// The output of `future`, which must come within [`PATIENCE`].
pub async fn within<T>(what: &str, future: impl Future<Output = T>) -> T {
    timeout(PATIENCE, future).await.unwrap_or_else(|_| panic!("timed out waiting for {what}"))
}

/// Polls `check` until it gives a value.
pub async fn eventually<T>(what: &str, mut check: impl AsyncFnMut() -> Option<T>) -> T {
    within(what, async {
        loop {
            match check().await {
                Some(value) => return value,
                None => sleep(POLL).await,
            }
        }
    })
    .await
}

/// Polls `read` until it gives `expected`. A failure shows what it gave last.
pub async fn eventually_eq<T: PartialEq + Debug>(
    what: &str,
    expected: T,
    mut read: impl AsyncFnMut() -> T,
) {
    let mut last = None;
    let polling = async {
        while *last.insert(read().await) != expected {
            sleep(POLL).await;
        }
    };
    if timeout(PATIENCE, polling).await.is_err() {
        panic!("timed out waiting for {what}: expected {expected:?}, last saw {last:?}");
    }
}

/// Unix seconds.
pub(crate) fn now() -> u64 {
    UNIX_EPOCH.elapsed().expect("the clock is past 1970").as_secs()
}
