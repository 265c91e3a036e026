//! The confirmed chain, and the published change that waits to be confirmed.
//! Invariants: only the newest published head matters, and finality never passes the confirmed head.

use sapwood_chain::{BlockId, BlockRef, Chain, FINAL_BLOCKS_KEPT, Plan, PlanError, Published};
use sapwood_sdk::v1::{ConfirmedRecord, PublishedRecord};

/// The most blocks that one step adds.
const LONGEST_STEP: u64 = 1024;

pub(crate) struct Ledger {
    confirmed: Option<Chain>,
    heard: Published,
    epoch: u64,
    depth: Option<u64>,
}

/// The chain as it would be with everything published confirmed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Target {
    pub(crate) chain: Chain,
    /// The blocks from this height on are not confirmed.
    pub(crate) pending_from: u64,
}

/// One confirmation.
pub(crate) struct Step {
    pub(crate) plan: Plan,
    /// The confirmed chain after it.
    pub(crate) chain: Chain,
}

impl Target {
    pub(crate) fn is_pending(&self) -> bool {
        self.pending_from <= self.chain.tip().number
    }
}

impl Ledger {
    pub(crate) fn new(confirmed: Option<Chain>, epoch: u64, depth: Option<u64>) -> Self {
        Self { confirmed, heard: Published::default(), epoch, depth }
    }

    pub(crate) fn confirmed(&self) -> Option<&Chain> {
        self.confirmed.as_ref()
    }

    pub(crate) fn published(&self) -> Option<BlockId> {
        self.heard.tip()
    }

    pub(crate) fn hear(&mut self, record: &PublishedRecord) {
        self.heard.hear(record, self.epoch);
    }

    /// Takes a block that the log did not supply.
    pub(crate) fn learn(&mut self, block: BlockRef) {
        self.heard.blocks.insert(block);
    }

    /// `None` until there is a block.
    pub(crate) fn target(&self) -> Result<Option<Target>, PlanError> {
        let Some(confirmed) = &self.confirmed else {
            let heard =
                self.published().into_iter().flat_map(|tip| self.heard.blocks.ancestry(tip));
            let mut blocks: Vec<_> = heard.copied().collect();
            blocks.reverse();
            let Some(chain) = Chain::from_blocks(&blocks)? else { return Ok(None) };
            // Gateways need every block that a reorg could drop.
            if let Some((finalized, parent)) = self.heard.stated_final().zip(chain.root().parent())
                && finalized.number <= parent.number
            {
                return Err(PlanError::Missing(parent));
            }
            return Ok(Some(Target { pending_from: chain.root().number, chain }));
        };
        let mut chain = confirmed.clone();
        let plan =
            self.published().map(|tip| self.heard.blocks.plan(confirmed, tip)).transpose()?;
        let added = chain.follow(&plan.unwrap_or_default().added)?.added;
        let pending_from = added.first().map_or(chain.tip().number + 1, |block| block.number);
        Ok(Some(Target { chain, pending_from }))
    }

    /// The step towards the target's pending block at height `number`.
    pub(crate) fn step(&self, target: &Target, number: u64) -> Result<Step, PlanError> {
        let count = (number + 1 - target.pending_from).min(LONGEST_STEP) as usize;
        let added: Vec<_> = target.chain.since(target.pending_from).take(count).copied().collect();
        let (mut chain, dropped) = match self.confirmed.clone() {
            Some(mut chain) => {
                let dropped = chain.follow(&added)?.dropped;
                (chain, dropped)
            }
            None => {
                let missing = PlanError::Missing(target.chain.root().id());
                (Chain::from_blocks(&added)?.ok_or(missing)?, Vec::new())
            }
        };
        self.heard.final_block(&chain, self.depth).map(|block| chain.finalize(block));
        chain.trim(FINAL_BLOCKS_KEPT);
        Ok(Step { plan: Plan { dropped, added }, chain })
    }

    pub(crate) fn commit(&mut self, step: Step) {
        self.heard.blocks.prune(step.chain.root().number);
        self.confirmed = Some(step.chain);
    }

    /// A step's records: the drops highest first, then the new blocks lowest first. None names a
    /// finalized block that the records before it have not confirmed.
    pub(crate) fn records(&self, step: &Step, chain_id: u64) -> Vec<ConfirmedRecord> {
        let record = |block: &BlockRef, is_fork, finalized: Option<BlockId>| ConfirmedRecord {
            chain_id,
            block: Some((*block).into()),
            is_fork,
            finalized: finalized.map(Into::into),
            epoch: self.epoch,
        };
        let (before, after) = (self.confirmed().and_then(Chain::finalized), step.chain.finalized());
        let drops = step.plan.dropped.iter().rev().map(|block| record(block, true, before));
        let adds = step.plan.added.iter().map(|block| {
            let passed = after.is_some_and(|finalized| finalized.number > block.number);
            record(block, false, if passed { Some(block.id()) } else { after })
        });
        drops.chain(adds).collect()
    }
}
