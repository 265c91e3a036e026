//! Rebuilds the published chain from the log's tail. The publisher keeps no cursor of its own.

use std::collections::VecDeque;

use sapwood_chain::{BlockId, BlockRef, Chain, Published};
use sapwood_mesh::{Error, Log, Mesh, Record, Result, blocking, codec};
use sapwood_sdk::v1::{self, HeadRecord, PublishedRecord};

use crate::ledger::MAX_WINDOW;

const FIRST_READ: usize = 256;
/// With no finality to go by, a short log is filled out from stored headers to this many blocks.
const LEAST_WINDOW: u64 = 128;

/// The end of the published chain.
#[derive(Default)]
struct Tail {
    /// Linked and ascending.
    blocks: VecDeque<BlockRef>,
    finalized: Option<BlockId>,
    epoch: u64,
}

/// The published chain and the epoch of its last record, or `None` when nothing was ever published.
///
/// A log that retention has emptied continues from `confirmed`, so that its readers see no gap.
pub(crate) async fn resume(
    mesh: &Mesh,
    epoch: u64,
    confirmed: Option<HeadRecord>,
) -> Result<Option<(Chain, u64)>> {
    let mut tail = read(mesh, epoch).await?;
    if let Some(head) = confirmed.filter(|_| tail.blocks.is_empty()) {
        let HeadRecord { number, hash, parent_hash, finalized } = head;
        let Ok(bare) =
            BlockRef::try_from(&v1::BlockRef { number, hash, parent_hash, timestamp: 0 })
        else {
            return Ok(None);
        };
        tail.blocks.push_back(stored(mesh, bare.id()).await?.unwrap_or(bare));
        tail.finalized = BlockId::parse_optional(&finalized).ok().flatten();
    }
    let floor = tail.floor(epoch, LEAST_WINDOW);
    while let Some(parent) = tail.blocks.front().and_then(BlockRef::parent)
        && parent.number >= floor
        && let Some(block) = stored(mesh, parent).await?
    {
        tail.blocks.push_front(block);
    }
    let Ok(Some(mut chain)) = Chain::from_blocks(tail.blocks.make_contiguous()) else {
        return Ok(None);
    };
    if let Some(finalized) = tail.finalized {
        chain.finalize(finalized);
    }
    Ok(Some((chain, tail.epoch)))
}

/// Reads further and further back, until the blocks that a reorg could drop are all known.
async fn read(mesh: &Mesh, epoch: u64) -> Result<Tail> {
    let mut count = FIRST_READ;
    loop {
        let (log, records) = (mesh.published.clone(), mesh.published.tail(count).await?.records);
        let whole = records.len() < count;
        let tail = blocking(move || Tail::fold(&*log, &records)).await?;
        let floor = tail.floor(epoch, MAX_WINDOW);
        if whole || tail.blocks.front().is_some_and(|root| root.number <= floor) {
            return Ok(tail);
        }
        count *= 4;
    }
}

async fn stored(mesh: &Mesh, block: BlockId) -> Result<Option<BlockRef>> {
    let header = match mesh.objects.header(block.hash).await {
        Err(Error::Decode { .. }) => None,
        header => header?,
    };
    Ok(header.and_then(|header| BlockRef::try_from(&header).ok()).filter(|b| b.id() == block))
}

impl Tail {
    /// Follows parent hashes back from the last record's tip, so records that overlap or repeat, as
    /// Leafage's can, do no harm. One that cannot be read is passed over, as readers must do too.
    fn fold(log: &dyn Log, records: &[Record]) -> Result<Self> {
        let (mut tail, mut heard) = (Self::default(), Published::default());
        for record in log.decode::<PublishedRecord>(records) {
            heard.hear(&record, 0);
            let finalized = BlockId::parse_optional(&record.finalized).ok().flatten();
            tail.finalized = finalized.or(tail.finalized);
            tail.epoch = tail.epoch.max(record.epoch);
        }
        // A log that has no head because it cannot be read must not pass for an empty one.
        if heard.tip().is_none() {
            let check = |record: &Record| codec::decode::<PublishedRecord>(&record.value).map(drop);
            records.iter().try_for_each(check)?;
        }
        for block in heard.tip().into_iter().flat_map(|tip| heard.blocks.ancestry(tip)) {
            tail.blocks.push_front(*block);
        }
        Ok(tail)
    }

    /// The lowest height needed: the finalized block's, or `window` below the tip without one. A
    /// recovery has to find an ancestor below that.
    fn floor(&self, epoch: u64, window: u64) -> u64 {
        let tip = self.blocks.back().map_or(0, |tip| tip.number);
        let floor = self.finalized.map_or(tip.saturating_sub(window), |block| block.number);
        floor.saturating_sub(if epoch > self.epoch { MAX_WINDOW } else { 0 })
    }
}
