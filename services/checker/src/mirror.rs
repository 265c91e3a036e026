//! Keeps the store equal to the confirmed log. Its place in the log is found by hash, so a standby,
//! a restarted leader and an empty disk all resume the same way.

use futures::StreamExt;
use sapwood_mesh::{Log, Result};
use sapwood_sdk::v1::ConfirmedRecord;

use crate::store::Blocks;

const FIRST_READ: usize = 64;
/// The most records that are read back. It is well past the deepest reorg that can be confirmed.
pub(crate) const LONGEST_READ: usize = 16_384;

/// Folds in whatever the store lacks, and returns the offset to read on from.
pub(crate) async fn catch_up(log: &dyn Log, blocks: &Blocks) -> Result<u64> {
    let last = blocks.view()?.position()?.last;
    let mut count = if last.is_some() { FIRST_READ } else { LONGEST_READ };
    loop {
        let tail = log.tail(count).await?;
        let mut records: Vec<ConfirmedRecord> = log.decode(&tail.records);
        let known = records.iter().rposition(|record| {
            let hash = record.block.as_ref().map(|block| &block.hash[..]);
            last.is_some_and(|(at, is_fork)| hash == Some(&at[..]) && record.is_fork == is_fork)
        });
        if known.is_some() || tail.records.len() < count || count >= LONGEST_READ {
            records.drain(..known.map_or(0, |position| position + 1));
            if !records.is_empty() {
                blocks.apply(records, known.is_none()).await?;
            }
            return Ok(tail.next);
        }
        count *= 4;
    }
}

/// Follows the leader's records until the log fails.
pub(crate) async fn follow(log: &dyn Log, blocks: &Blocks, applied: impl Fn()) -> Result<()> {
    let mut pages = log.read(catch_up(log, blocks).await?).ready_chunks(4096);
    applied();
    while let Some(page) = pages.next().await {
        let page = page.into_iter().collect::<Result<Vec<_>>>()?;
        blocks.apply(log.decode(&page), false).await?;
        applied();
    }
    Ok(())
}
