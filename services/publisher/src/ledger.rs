//! The published chain, and the records that move it. Pure.
//! Invariant: the watermark falls only in the first record of an epoch.

use sapwood_chain::{BlockId, BlockRef, Chain, Plan, PlanError};
use sapwood_sdk::v1::PublishedRecord;

/// The furthest below the head that a block is left unfinalized for want of better knowledge.
pub(crate) const MAX_WINDOW: u64 = 8192;

/// The most blocks in a record that extends the chain.
const RECORD_BLOCKS: usize = 64;
/// The most blocks that a reorg adds at once, unless its tip has to rise.
const REORG_BLOCKS: usize = 1024;
/// Blocks remembered below the watermark, to notice a shorter branch that forks there.
const KEEP_BELOW: u64 = 256;

#[derive(Clone, Debug)]
pub(crate) struct Ledger {
    chain: Chain,
    epoch: u64,
    recovery: Option<Recovery>,
}

/// Leave for the next record to cross the watermark.
#[derive(Clone, Copy, Debug)]
struct Recovery {
    suspended: Option<BlockId>,
}

impl Ledger {
    /// Continues `chain`, whose last record has epoch `logged`, while the registry says `epoch`.
    pub(crate) fn new(mut chain: Chain, logged: u64, epoch: u64) -> Self {
        let recovery = (epoch > logged).then(|| Recovery { suspended: chain.finalized() });
        if recovery.is_some() {
            chain.reset_finality();
        }
        Self { chain, epoch: epoch.max(logged), recovery }
    }

    /// Begins an empty log with all of `chain`, whose root is final.
    pub(crate) fn open(mut chain: Chain, epoch: u64) -> (Self, PublishedRecord) {
        chain.finalize(chain.root().id());
        let plan = Plan { dropped: Vec::new(), added: chain.iter().copied().collect() };
        let ledger = Self::new(chain, epoch, epoch);
        let record = ledger.record(&plan);
        (ledger, record)
    }

    pub(crate) fn chain(&self) -> &Chain {
        &self.chain
    }

    pub(crate) fn is_recovering(&self) -> bool {
        self.recovery.is_some()
    }

    /// Moves the head to the last of `blocks`, and the watermark to what `finalized` picks on the
    /// new chain.
    pub(crate) fn commit(
        &mut self,
        blocks: &[BlockRef],
        finalized: impl FnOnce(&Chain) -> Option<BlockId>,
    ) -> Result<(Plan, PublishedRecord), PlanError> {
        let plan = self.chain.follow(blocks)?;
        let recovery = self.recovery.take();
        let intact = recovery
            .and_then(|recovery| recovery.suspended)
            .filter(|&suspended| self.chain.contains(suspended));
        for block in intact.into_iter().chain(finalized(&self.chain)) {
            self.chain.finalize(block);
        }
        // Readers need a watermark to replace the one that was crossed.
        if recovery.is_some() && self.chain.finalized().is_none() {
            self.chain.finalize(self.chain.root().id());
        }
        self.chain.trim(KEEP_BELOW);
        let record = self.record(&plan);
        Ok((plan, record))
    }

    fn record(&self, plan: &Plan) -> PublishedRecord {
        let wire = |blocks: &[BlockRef]| blocks.iter().map(|&block| block.into()).collect();
        PublishedRecord {
            new_blocks: wire(&plan.added),
            drop_blocks: wire(&plan.dropped),
            finalized: self.chain.finalized().map(Into::into),
            epoch: self.epoch,
        }
    }
}

/// The blocks of `plan` that the next record adds. With `rising_tips`, `None` holds back a reorg
/// whose tip is not higher.
pub(crate) fn next_blocks(plan: &Plan, rising_tips: bool) -> Option<&[BlockRef]> {
    let to_rise = plan.dropped.len() + 1;
    if rising_tips && plan.added.len() < to_rise {
        return None;
    }
    let wanted = if rising_tips { to_rise } else { to_rise.min(REORG_BLOCKS) };
    Some(&plan.added[..wanted.max(RECORD_BLOCKS).min(plan.added.len())])
}
