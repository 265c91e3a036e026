//! Reads each published head's objects while it waits for its quorum, so that its subscribers do
//! not wait for the object store afterwards.

use std::{collections::VecDeque, sync::Arc};

use parking_lot::Mutex;
use sapwood_chain::B256;
use sapwood_mesh::Objects;
use sapwood_sdk::v1::{BlockLogs, Header};

const BLOCKS_KEPT: usize = 4;

/// A block's header and logs, where they could be read.
type Contents = (Option<Header>, Option<BlockLogs>);

#[derive(Clone, Default)]
pub(crate) struct Ahead(Arc<Mutex<VecDeque<(B256, Header, BlockLogs)>>>);

impl Ahead {
    pub(crate) fn start(&self, objects: &Objects, hash: B256) {
        let (kept, objects) = (self.0.clone(), objects.clone());
        tokio::spawn(async move {
            if let (Some(header), Some(logs)) = read(&objects, hash, true).await {
                let mut kept = kept.lock();
                kept.truncate(BLOCKS_KEPT - 1);
                kept.push_front((hash, header, logs));
            }
        });
    }

    pub(crate) async fn contents(
        &self,
        objects: &Objects,
        hash: B256,
        with_logs: bool,
    ) -> Contents {
        if let Some((_, header, logs)) = self.0.lock().iter().find(|block| block.0 == hash) {
            return (Some(header.clone()), with_logs.then(|| logs.clone()));
        }
        read(objects, hash, with_logs).await
    }
}

/// A gateway asks a backend for what is absent, which also serves while objects cannot be read.
async fn read(objects: &Objects, hash: B256, with_logs: bool) -> Contents {
    let logs = async { if with_logs { objects.logs(hash).await } else { Ok(None) } };
    let (header, logs) = tokio::join!(objects.header(hash), logs);
    (header.unwrap_or_default(), logs.unwrap_or_default())
}
