//! Asks a backend which block it has at a height, once for all the calls that wait to know.

use std::{sync::Arc, time::Duration};

use foldhash::HashMap;
use sapwood_chain::BlockRef;
use sapwood_upstream::{BlockQuery, QueryError};
use tokio::{
    sync::Mutex,
    time::{Instant, timeout},
};

use super::Backend;

const PATIENCE: Duration = Duration::from_millis(50);

type Found = Result<Option<BlockRef>, QueryError>;
/// When the backend was last asked, and what it said.
type Check = Arc<Mutex<Option<(Instant, Found)>>>;

/// By height.
#[derive(Default)]
pub(super) struct Checks(parking_lot::Mutex<HashMap<u64, Check>>);

impl Backend {
    /// The answer to a question that is put after this call begins.
    pub(crate) async fn block_at(&self, number: u64) -> Found {
        let (began, check) = (Instant::now(), {
            let mut checks = self.checks.0.lock();
            if checks.len() == checks.capacity() {
                checks.retain(|_, check| Arc::strong_count(check) > 1);
            }
            checks.entry(number).or_default().clone()
        });
        let client = self.for_clients();
        let ask = || client.block(BlockQuery::Number(number));
        // A question that is stuck holds up only the call that put it.
        let Ok(mut last) = timeout(self.latency() * 3 + PATIENCE, check.lock()).await else {
            return ask().await;
        };
        if let Some((_, found)) = last.as_ref().filter(|(asked, _)| *asked > began) {
            return found.clone();
        }
        last.insert((Instant::now(), ask().await)).1.clone()
    }
}
