//! The recent part of one canonical chain, and the plans that move it to another branch.
//! Invariants: blocks are linked by hash, the watermark only rises, and a refused plan changes nothing.

use std::collections::VecDeque;

use alloy_primitives::B256;

use crate::{BlockId, BlockRef, Violation};

/// A linked run of canonical blocks, never empty, and the finalized block at or below its tip.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chain {
    blocks: VecDeque<BlockRef>,
    finalized: Option<BlockId>,
}

/// One move of the head. Both lists ascend.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    /// The blocks above the common ancestor on the old branch.
    pub dropped: Vec<BlockRef>,
    /// The blocks above it on the new one.
    pub added: Vec<BlockRef>,
}

/// Why a branch cannot be followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PlanError {
    /// The branch does not reach down to the chain yet: bring this block and try again.
    #[error("block {0} is needed to link the branch")]
    Missing(BlockId),
    /// The branch is not a run of parents and children.
    #[error("block {0} is not the child of the block before it")]
    Unlinked(BlockId),
    /// The branch forks below the finalized block.
    #[error(transparent)]
    Violation(#[from] Violation),
}

impl Plan {
    /// True when the head stays where it is.
    pub fn is_empty(&self) -> bool {
        self.added.is_empty()
    }
}

impl Chain {
    /// A chain of one block, with nothing final.
    pub fn new(root: BlockRef) -> Self {
        Self { blocks: VecDeque::from([root]), finalized: None }
    }

    /// A chain of these ascending blocks; `None` when there are none.
    pub fn from_blocks(blocks: &[BlockRef]) -> Result<Option<Self>, PlanError> {
        check_links(blocks)?;
        let blocks: VecDeque<_> = blocks.iter().copied().collect();
        Ok((!blocks.is_empty()).then_some(Self { blocks, finalized: None }))
    }

    /// The lowest block held.
    pub fn root(&self) -> &BlockRef {
        &self.blocks[0]
    }

    /// The head.
    pub fn tip(&self) -> &BlockRef {
        &self.blocks[self.blocks.len() - 1]
    }

    /// The watermark. It can lie below [`Self::root`].
    pub fn finalized(&self) -> Option<BlockId> {
        self.finalized
    }

    /// Whether the canonical block at this height can no longer change.
    pub fn is_final(&self, number: u64) -> bool {
        self.finalized.is_some_and(|finalized| number <= finalized.number)
    }

    /// The block at this height, if it is held.
    pub fn get(&self, number: u64) -> Option<&BlockRef> {
        self.blocks.get(usize::try_from(number.checked_sub(self.root().number)?).ok()?)
    }

    /// Whether this very block is held.
    pub fn contains(&self, id: BlockId) -> bool {
        self.get(id.number).is_some_and(|block| block.hash == id.hash)
    }

    /// The held block with this hash. Searches from the tip.
    pub fn find(&self, hash: B256) -> Option<&BlockRef> {
        self.blocks.iter().rev().find(|block| block.hash == hash)
    }

    /// The blocks held, ascending.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &BlockRef> + ExactSizeIterator {
        self.blocks.iter()
    }

    /// The blocks held from this height on, ascending.
    pub fn since(&self, number: u64) -> impl DoubleEndedIterator<Item = &BlockRef> {
        let skipped = number.saturating_sub(self.root().number).min(self.blocks.len() as u64);
        self.blocks.range(skipped as usize..)
    }

    /// How to make the last block of `branch` the head.
    ///
    /// The plan is empty when that block is canonical already or lies below the root: a source that
    /// lags is not a reorg. A fork below the root, where that breaks no finality, replaces every
    /// held block.
    pub fn plan(&self, branch: &[BlockRef]) -> Result<Plan, PlanError> {
        check_links(branch)?;
        let Some(tip) = branch.last() else { return Ok(Plan::default()) };
        let root = self.root().number;
        let known = branch.iter().rposition(|block| self.contains(block.id()));
        let below = branch.partition_point(|block| block.number < root);
        let added = &branch[known.map_or(below, |position| position + 1)..];
        let Some(first) = added.first() else { return Ok(Plan::default()) };

        if let Some(finalized) = self.finalized {
            let rival = branch
                .iter()
                .flat_map(|block| block.parent().into_iter().chain([block.id()]))
                .find(|id| id.number == finalized.number)
                .or((tip.number < finalized.number).then(|| tip.id()));
            if let Some(conflicting) = rival.filter(|&id| id != finalized) {
                return Err(Violation { finalized, conflicting }.into());
            }
        }
        match first.parent() {
            Some(parent) if first.number > root && !self.contains(parent) => {
                Err(PlanError::Missing(parent))
            }
            _ => Ok(Plan {
                dropped: self.since(first.number).copied().collect(),
                added: added.to_vec(),
            }),
        }
    }

    /// Plans `branch` and applies the plan.
    pub fn follow(&mut self, branch: &[BlockRef]) -> Result<Plan, PlanError> {
        let plan = self.plan(branch)?;
        self.blocks.truncate(self.blocks.len() - plan.dropped.len());
        self.blocks.extend(&plan.added);
        Ok(plan)
    }

    /// Raises the watermark to `block`, and says whether it moved.
    ///
    /// It stays put for a block that is no higher than it, above the tip or on another branch.
    /// For a block below the root, the caller vouches that it is an ancestor.
    pub fn finalize(&mut self, block: BlockId) -> bool {
        let ancestor = block.number < self.root().number || self.contains(block);
        let rises = ancestor && !self.is_final(block.number);
        if rises {
            self.finalized = Some(block);
        }
        rises
    }

    /// Forgets the watermark. Only for recovery from a halt.
    pub fn reset_finality(&mut self) {
        self.finalized = None;
    }

    /// Forgets the blocks more than `keep` below the watermark. Without one, nothing is forgotten.
    pub fn trim(&mut self, keep: u64) {
        let floor = self.finalized.map_or(0, |finalized| finalized.number.saturating_sub(keep));
        self.blocks.drain(..floor.saturating_sub(self.root().number) as usize);
    }
}

fn check_links(branch: &[BlockRef]) -> Result<(), PlanError> {
    match branch.windows(2).find(|pair| pair[1].parent() != Some(pair[0].id())) {
        Some(pair) => Err(PlanError::Unlinked(pair[1].id())),
        None => Ok(()),
    }
}
