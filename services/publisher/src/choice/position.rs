//! Where a head stands relative to the published chain.

use sapwood_chain::{BlockId, ForkTree, Plan, PlanError, Violation};

use crate::ledger::Ledger;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) enum Position {
    /// No head has been linked to the published chain yet.
    #[default]
    Unknown,
    /// At this height of the published chain, or below the part of it that is remembered.
    On(u64),
    /// Above the tip.
    Ahead(Plan),
    /// On a branch that forks above the finalized block.
    Forked(Plan),
    /// On a branch without the finalized block.
    Violating(Violation),
}

impl Position {
    /// The position of `head`, or the block that is missing to link it.
    pub(super) fn of(head: BlockId, tree: &ForkTree, ledger: &Ledger) -> Result<Self, BlockId> {
        let plan = match tree.plan(ledger.chain(), head) {
            Ok(plan) => plan,
            Err(PlanError::Violation(violation)) => return Ok(Self::Violating(violation)),
            Err(PlanError::Missing(block) | PlanError::Unlinked(block)) => return Err(block),
        };
        let (dropped, added) = match (plan.dropped.first(), plan.added.first()) {
            (_, None) => return Ok(Self::On(head.number)),
            (None, Some(_)) => return Ok(Self::Ahead(plan)),
            (Some(dropped), Some(added)) => (dropped.parent(), added.parent()),
        };
        Ok(match dropped.zip(added) {
            // What lies below the remembered blocks cannot be listed as dropped, so it is final.
            Some((finalized, conflicting))
                if finalized != conflicting && !ledger.is_recovering() =>
            {
                Self::Violating(Violation { finalized, conflicting })
            }
            _ => Self::Forked(plan),
        })
    }

    /// The move that would make this head the tip.
    pub(super) fn plan(&self) -> Option<&Plan> {
        match self {
            Self::Ahead(plan) | Self::Forked(plan) => Some(plan),
            _ => None,
        }
    }

    /// Whether the published block at this height is the head or one of its ancestors.
    pub(super) fn has_published(&self, number: u64) -> bool {
        match self {
            Self::On(height) => *height >= number,
            Self::Ahead(plan) | Self::Forked(plan) => plan.added[0].number > number,
            Self::Unknown | Self::Violating(_) => false,
        }
    }

    /// Whether this unpublished block is the head or one of its ancestors.
    pub(super) fn has_unpublished(&self, block: BlockId) -> bool {
        self.plan().is_some_and(|Plan { added, .. }| {
            let index = block.number.checked_sub(added[0].number);
            index.and_then(|index| added.get(index as usize)).is_some_and(|b| b.id() == block)
        })
    }
}
