//! Reads each published head's objects while it waits for its quorum, so that its subscribers do
//! not wait for the object store afterwards. It reads only what has been asked for lately.

use std::{collections::VecDeque, sync::Arc};

use parking_lot::Mutex;
use sapwood_chain::B256;
use sapwood_mesh::Objects;
use sapwood_sdk::v1::{BlockLogs, Header};
use tokio::task::JoinHandle;

const BLOCKS_KEPT: usize = 4;
/// How many heads are read ahead on the strength of one request.
const HEADS_FORESEEN: u32 = 8;

/// A block's header and logs, where they could be read.
type Contents = (Option<Header>, Option<BlockLogs>);

#[derive(Clone, Default)]
pub(crate) struct Ahead(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    kept: VecDeque<(B256, Header, Option<BlockLogs>)>,
    /// For how many more heads each is read.
    headers_wanted: u32,
    logs_wanted: u32,
}

impl Ahead {
    pub(crate) fn start(&self, objects: &Objects, hash: B256) -> Option<JoinHandle<()>> {
        let mut state = self.0.lock();
        state.headers_wanted = state.headers_wanted.checked_sub(1)?;
        let with_logs = state.logs_wanted > 0;
        state.logs_wanted -= u32::from(with_logs);
        let (state, objects) = (self.0.clone(), objects.clone());
        Some(tokio::spawn(async move {
            if let (Some(header), logs) = read(&objects, hash, with_logs).await {
                let kept = &mut state.lock().kept;
                kept.truncate(BLOCKS_KEPT - 1);
                kept.push_front((hash, header, logs));
            }
        }))
    }

    pub(crate) async fn contents(
        &self,
        objects: &Objects,
        hash: B256,
        with_logs: bool,
    ) -> Contents {
        match self.ask(hash, with_logs) {
            Some(contents) => contents,
            None => read(objects, hash, with_logs).await,
        }
    }

    fn ask(&self, hash: B256, with_logs: bool) -> Option<Contents> {
        let mut state = self.0.lock();
        state.headers_wanted = HEADS_FORESEEN;
        if with_logs {
            state.logs_wanted = HEADS_FORESEEN;
        }
        let (_, header, logs) = state.kept.iter().find(|block| block.0 == hash)?;
        Some((Some(header.clone()), if with_logs { Some(logs.clone()?) } else { None }))
    }
}

/// A gateway asks a backend for what is absent, which also serves while objects cannot be read.
async fn read(objects: &Objects, hash: B256, with_logs: bool) -> Contents {
    let logs = async { if with_logs { objects.logs(hash).await } else { Ok(None) } };
    let (header, logs) = tokio::join!(objects.header(hash), logs);
    (header.unwrap_or_default(), logs.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use object_store::memory::InMemory;
    use sapwood_chain::{ChainKey, json};

    use super::*;

    const HASH: B256 = B256::repeat_byte(1);

    /// Whether a header and logs are given for a head that was deleted just after it was published.
    async fn foreseen(ahead: &Ahead, with_logs: bool) -> (bool, bool) {
        let (inner, chain) = (Arc::new(InMemory::new()), ChainKey::new(1));
        let objects = Objects { outer: inner.clone(), inner, chain, needs_pruning: false };
        let header = format!(
            r#"{{"number":"0x1","hash":"{HASH}","parentHash":"{HASH}","timestamp":"0x1"}}"#
        );
        let header = json::header(header.as_bytes()).unwrap();
        objects.put_block(HASH, &header, &BlockLogs::default()).await.unwrap();
        ahead.0.lock().kept.clear();
        if let Some(reading) = ahead.start(&objects, HASH) {
            reading.await.unwrap();
        }
        objects.delete_block(HASH).await.unwrap();
        let (header, logs) = ahead.contents(&objects, HASH, with_logs).await;
        (header.is_some(), logs.is_some())
    }

    #[tokio::test]
    async fn only_what_was_asked_for_lately_is_read_ahead() {
        let ahead = Ahead::default();
        assert_eq!(foreseen(&ahead, false).await, (false, false));
        assert_eq!(foreseen(&ahead, false).await, (true, false));
        assert_eq!(foreseen(&ahead, true).await, (false, false));
        assert_eq!(foreseen(&ahead, true).await, (true, true));
        for _ in 0..HEADS_FORESEEN {
            assert_eq!(foreseen(&ahead, false).await, (true, false));
        }
        assert_eq!(foreseen(&ahead, true).await, (false, false));
    }
}
