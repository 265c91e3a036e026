//! The published chain, as a reader of its log knows it.

use sapwood_sdk::v1::PublishedRecord;

use crate::{BlockId, BlockRef, Chain, ForkTree, depth_for};

/// Every block heard of, and the newest head. Parent hashes decide what a record drops, so records
/// that repeat or overlap do no harm.
#[derive(Clone, Debug, Default)]
pub struct Published {
    /// The blocks of every branch.
    pub blocks: ForkTree,
    tip: Option<BlockId>,
    finality: Finality,
}

/// What the last record says of finality.
#[derive(Clone, Copy, Debug, Default)]
enum Finality {
    Stated(BlockId),
    /// Leafage's publisher states none, so depth decides.
    Unstated,
    /// It was written before a recovery, so what it states no longer holds.
    #[default]
    Void,
}

impl Published {
    /// Takes the next record, while the chain is in `epoch`.
    pub fn hear(&mut self, record: &PublishedRecord, epoch: u64) {
        let blocks = BlockRef::parse_all(&record.new_blocks).unwrap_or_default();
        self.tip = blocks.last().map(BlockRef::id).or(self.tip);
        self.blocks.extend(blocks);
        self.finality = match BlockId::parse_optional(&record.finalized).ok().flatten() {
            None => Finality::Unstated,
            Some(_) if record.epoch < epoch => Finality::Void,
            Some(block) => Finality::Stated(block),
        };
    }

    /// Forgets the blocks more than `depth` below the head.
    pub fn keep_recent(&mut self, depth: u64) {
        self.blocks.prune(self.tip.map_or(0, |tip| tip.number.saturating_sub(depth)));
    }

    /// The head of the last record.
    pub fn tip(&self) -> Option<BlockId> {
        self.tip
    }

    /// The finalized block that the last record names.
    pub fn stated_final(&self) -> Option<BlockId> {
        match self.finality {
            Finality::Stated(block) => Some(block),
            Finality::Unstated | Finality::Void => None,
        }
    }

    /// The highest final block of `chain`, whose tip is the published head or one of its ancestors.
    /// `depth` is for a publisher that states none; `None` suits it to the block time.
    pub fn final_block(&self, chain: &Chain, depth: Option<u64>) -> Option<BlockId> {
        let tip = chain.tip();
        match self.finality {
            Finality::Stated(block) => {
                Some(if block.number <= tip.number { block } else { tip.id() })
            }
            Finality::Unstated => {
                let depth = depth.unwrap_or_else(|| depth_for(chain.root(), tip));
                chain.get(tip.number.checked_sub(depth)?).map(BlockRef::id)
            }
            Finality::Void => None,
        }
    }
}
