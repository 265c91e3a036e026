//! What a consumer holds, and the step that brings it closer to the confirmed chain.
//! Invariant: `first <= last_final <= tip`, and the blocks from `first` to `tip` are linked.

use sapwood_chain::{BlockId, BlockRef, Chain};
use sapwood_sdk::v1::Step;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Position {
    /// Nothing lower is sent.
    pub(crate) first: u64,
    /// The highest block that the consumer holds.
    pub(crate) tip: Option<BlockId>,
    /// The highest block that it was told is final.
    pub(crate) last_final: Option<BlockId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Next {
    /// Send this new or final step.
    Send(Step, BlockRef),
    /// The chain lacks the consumer's tip. Either it was dropped, or the chain is out of date.
    Stray(BlockId),
    /// Bring the canonical block at this height, which is below the chain's root, and ask again.
    Need(u64),
    Wait,
}

impl Position {
    /// That of a consumer that holds nothing.
    pub(crate) fn before(first: u64) -> Self {
        Self { first, tip: None, last_final: None }
    }

    /// That of a consumer that holds everything up to `tip`.
    pub(crate) fn at(tip: BlockId) -> Self {
        Self { first: 0, tip: Some(tip), last_final: None }
    }

    /// The same without the blocks that are not final.
    pub(super) fn final_part(self) -> Self {
        Self { tip: self.last_final, ..self }
    }

    pub(super) fn is_consistent(&self) -> bool {
        let Some(tip) = self.tip else { return self.last_final.is_none() };
        let below = |id: BlockId| id == tip || (self.first..tip.number).contains(&id.number);
        (self.first..u64::MAX).contains(&tip.number) && self.last_final.is_none_or(below)
    }

    pub(super) fn next_final(&self) -> u64 {
        self.above(self.last_final)
    }

    pub(super) fn next_new(&self) -> u64 {
        self.above(self.tip)
    }

    fn above(&self, block: Option<BlockId>) -> u64 {
        block.map_or(self.first, |block| block.number + 1)
    }

    /// `older` holds the canonical blocks that earlier calls asked for.
    pub(super) fn next(&self, chain: &Chain, older: &[BlockRef], final_only: bool) -> Next {
        let get = |number| chain.get(number).or(older.iter().find(|old| old.number == number));
        let send = |step, n| get(n).map_or(Next::Need(n), |block| Next::Send(step, *block));
        let (new, finalizing) = (self.next_new(), self.next_final());
        if let Some(tip) = self.tip.filter(|tip| !chain.contains(*tip)) {
            // Below the root, the child that must be read in any case vouches for the tip.
            match get(new) {
                Some(child) if child.parent_hash == tip.hash => {}
                None if new < chain.root().number => return Next::Need(new),
                _ => return Next::Stray(tip),
            }
        }
        let final_due = chain.is_final(finalizing) && (final_only || finalizing < new);
        let new_due = !final_only && new <= chain.tip().number;
        // Near the head a new block is the urgent one. In history, finality keeps up block by block.
        match (final_due, new_due) {
            (true, true) if !chain.is_final(new - 1) => send(Step::New, new),
            (true, _) => send(Step::Final, finalizing),
            (false, true) => send(Step::New, new),
            (false, false) => Next::Wait,
        }
    }

    /// The position once the consumer has taken this step.
    pub(super) fn after(self, step: Step, block: &BlockRef) -> Self {
        let id = Some(block.id());
        match step {
            Step::New => Self { tip: id, ..self },
            Step::Undo => Self { tip: block.parent().filter(|p| p.number >= self.first), ..self },
            Step::Final if block.number < self.next_new() => Self { last_final: id, ..self },
            Step::Final => Self { tip: id, last_final: id, ..self },
            Step::Unspecified => self,
        }
    }
}
