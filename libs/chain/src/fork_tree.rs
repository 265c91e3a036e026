//! Blocks of every branch, linked by parent hash.

use alloy_primitives::{B256, map::B256Map};

use crate::{BlockId, BlockRef, Chain, Plan, PlanError};

/// Every block heard of, in any order and on any branch.
#[derive(Clone, Debug, Default)]
pub struct ForkTree {
    blocks: B256Map<BlockRef>,
}

impl ForkTree {
    /// Remembers a block.
    pub fn insert(&mut self, block: BlockRef) {
        self.blocks.insert(block.hash, block);
    }

    /// Its blocks, in no order.
    pub fn iter(&self) -> impl Iterator<Item = &BlockRef> {
        self.blocks.values()
    }

    /// The block with this hash.
    pub fn get(&self, hash: B256) -> Option<&BlockRef> {
        self.blocks.get(&hash)
    }

    /// `block` and as many of its ancestors as are known without a gap, descending.
    pub fn ancestry(&self, block: BlockId) -> impl Iterator<Item = &BlockRef> {
        let find = |id: BlockId| self.get(id.hash).filter(|found| found.number == id.number);
        std::iter::successors(find(block), move |block| find(block.parent()?))
    }

    /// How to make `tip` the head of `chain`, by way of their common ancestor.
    /// See [`Chain::plan`].
    pub fn plan(&self, chain: &Chain, tip: BlockId) -> Result<Plan, PlanError> {
        let apart = |id: BlockId| id.number >= chain.root().number && !chain.contains(id);
        if !apart(tip) {
            return Ok(Plan::default());
        }
        let mut branch: Vec<_> =
            self.ancestry(tip).take_while(|block| apart(block.id())).copied().collect();
        if branch.is_empty() {
            return Err(PlanError::Missing(tip));
        }
        branch.reverse();
        chain.plan(&branch)
    }

    /// Forgets the blocks below this height.
    pub fn prune(&mut self, below: u64) {
        self.blocks.retain(|_, block| block.number >= below);
    }
}

impl Extend<BlockRef> for ForkTree {
    fn extend<I: IntoIterator<Item = BlockRef>>(&mut self, blocks: I) {
        self.blocks.extend(blocks.into_iter().map(|block| (block.hash, block)));
    }
}
