//! Decides what `latest` means, from the checker's messages and the backends' heads.
//! Invariants: the head goes back only in a reorg, and never to a branch without the finalized block.

use std::sync::Arc;

use sapwood_chain::{BlockId, BlockRef, Chain, FINAL_BLOCKS_KEPT, ForkTree, PlanError, Violation};

/// The chain that queries are pinned to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct View {
    pub(crate) chain: Chain,
    /// Clients may be told of blocks up to this height.
    pub(crate) announced: u64,
    pub(crate) epoch: u64,
    /// False until the head has been compared with the backends'.
    pub(crate) ready: bool,
}

/// The chain that streams follow.
#[derive(Clone, Debug)]
pub(crate) struct Confirmed {
    pub(crate) chain: Chain,
    /// Blocks that this gateway saw dropped.
    pub(crate) dropped: ForkTree,
    pub(crate) epoch: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Tracker {
    serving: Option<Chain>,
    confirmed: Option<Arc<Confirmed>>,
    prepared: Option<(u64, Chain)>,
    /// While a Prepare is not announced, the highest block that clients may be told of.
    withheld_above: Option<u64>,
    epoch: u64,
    ready: bool,
}

impl View {
    /// Whether a block that was canonical still is.
    pub(crate) fn keeps(&self, id: BlockId) -> bool {
        id.number < self.chain.root().number || self.chain.contains(id)
    }
}

impl Tracker {
    pub(crate) fn view(&self) -> Option<View> {
        let chain = self.serving.clone()?;
        let announced = chain.tip().number.min(self.withheld_above.unwrap_or(u64::MAX));
        Some(View { chain, announced, epoch: self.epoch, ready: self.ready })
    }

    pub(crate) fn confirmed(&self) -> Option<&Arc<Confirmed>> {
        self.confirmed.as_ref()
    }

    pub(crate) fn epoch(&self) -> u64 {
        self.epoch
    }

    /// Whether `latest` is the last block that the checker sent.
    pub(crate) fn serves_confirmed(&self) -> bool {
        let prepared = self.prepared.as_ref().map(|(_, chain)| chain);
        let sent = prepared.or(self.confirmed.as_ref().map(|confirmed| &confirmed.chain));
        sent.is_some() && sent.map(Chain::tip) == self.serving.as_ref().map(Chain::tip)
    }

    /// Lets queries through.
    pub(crate) fn open(&mut self) {
        self.ready = self.serving.is_some();
    }

    /// After a recovery from a halt, nothing that was known holds.
    pub(crate) fn enter_epoch(&mut self, epoch: u64) {
        if epoch > self.epoch {
            *self = Self { epoch, ..Self::default() };
        }
    }

    /// Whether `latest` has another block at the height of one of these.
    pub(crate) fn is_rival<'a>(&self, blocks: impl IntoIterator<Item = &'a BlockRef>) -> bool {
        let ours = |block: &BlockRef| self.serving.as_ref()?.get(block.number);
        blocks.into_iter().any(|block| ours(block).is_some_and(|ours| ours != block))
    }

    /// Takes the announced chain. It may be old, so it never takes `latest` off its branch.
    pub(crate) fn snapshot(&mut self, chain: Chain, epoch: u64) -> Result<(), Violation> {
        self.enter_epoch(epoch);
        if epoch == self.epoch {
            if !self.is_rival(chain.iter()) {
                self.serve(&chain)?;
            }
            self.release();
            self.confirm(chain, epoch);
        }
        Ok(())
    }

    /// Makes a change that has its quorum govern `latest`, before anyone is told of it.
    pub(crate) fn prepare(
        &mut self,
        sequence: u64,
        blocks: &[BlockRef],
        finalized: Option<BlockId>,
    ) -> Result<(), PlanError> {
        let (Some(confirmed), Some(first)) = (&self.confirmed, blocks.first()) else {
            return Ok(());
        };
        let mut next = confirmed.chain.clone();
        next.follow(blocks)?;
        finalized.map(|block| next.finalize(block));
        next.trim(FINAL_BLOCKS_KEPT);
        let told = self.view().map(|view| (view.chain.contains(first.id()), view.announced));
        self.serve(&next)?;
        let base = first.number.saturating_sub(1);
        self.withheld_above =
            Some(told.filter(|told| told.0).map_or(base, |told| told.1.max(base)));
        self.prepared = Some((sequence, next));
        Ok(())
    }

    pub(crate) fn announce(&mut self, sequence: u64) {
        if let Some((_, chain)) = self.prepared.take_if(|prepared| prepared.0 == sequence) {
            self.release();
            self.confirm(chain, self.epoch);
        }
    }

    /// Stops waiting for an announcement.
    pub(crate) fn release(&mut self) {
        self.withheld_above = None;
    }

    /// Makes the last block of `branch` the head, on the backends' word.
    pub(crate) fn follow(&mut self, branch: &[BlockRef]) -> Result<(), PlanError> {
        match &mut self.serving {
            Some(serving) => drop(serving.follow(branch)?),
            None => self.serving = Chain::from_blocks(branch)?,
        }
        self.release();
        Ok(())
    }

    /// Lets streams follow the head, where Leafage's checker has confirmed it.
    pub(crate) fn confirm_head(&mut self) {
        let confirmed = self.confirmed.as_ref().map(|confirmed| &confirmed.chain);
        if let Some(chain) = self.serving.clone().filter(|chain| Some(chain) != confirmed) {
            self.confirm(chain, self.epoch);
        }
    }

    /// Starts again from `chain`, which the caller knows to descend from the finalized block.
    pub(crate) fn leap(&mut self, mut chain: Chain) {
        self.serving.as_ref().and_then(Chain::finalized).map(|block| chain.finalize(block));
        self.serving = Some(chain);
    }

    pub(crate) fn finalize(&mut self, block: BlockId) {
        if let Some(serving) = &mut self.serving {
            serving.finalize(block);
            serving.trim(FINAL_BLOCKS_KEPT);
        }
    }

    fn serve(&mut self, chain: &Chain) -> Result<(), Violation> {
        let blocks: Vec<_> = chain.iter().copied().collect();
        match self.serving.as_mut().map(|serving| serving.follow(&blocks)) {
            Some(Err(PlanError::Violation(violation))) => return Err(violation),
            Some(Ok(_)) => {}
            None | Some(Err(_)) => self.leap(chain.clone()),
        }
        if self.serving.as_ref().is_some_and(|serving| {
            serving.tip() == chain.tip() && serving.root().number > chain.root().number
        }) {
            self.leap(chain.clone());
        }
        if let Some(block) = chain.finalized() {
            self.finalize(block);
        }
        Ok(())
    }

    fn confirm(&mut self, chain: Chain, epoch: u64) {
        let mut dropped = ForkTree::default();
        if let Some(old) = &self.confirmed {
            dropped = old.dropped.clone();
            let gone = |block: &&BlockRef| {
                block.number >= chain.root().number && !chain.contains(block.id())
            };
            dropped.extend(old.chain.iter().rev().take_while(gone).copied());
            dropped.prune(chain.root().number);
        }
        self.prepared = None;
        self.confirmed = Some(Arc::new(Confirmed { chain, dropped, epoch }));
    }
}

#[cfg(test)]
mod tests {
    use sapwood_chain::B256;

    use super::*;

    /// Blocks `from..=to` of a branch that leaves branch 0 above height `fork`.
    fn branch(name: u8, fork: u8, from: u8, to: u8) -> Vec<BlockRef> {
        let hash = |n: u8| B256::left_padding_from(&[if n > fork { name } else { 0 }, n]);
        let block = |n: u8| BlockRef {
            number: n.into(),
            hash: hash(n),
            parent_hash: hash(n - 1),
            timestamp: 0,
        };
        (from..=to).map(block).collect()
    }

    fn chain(blocks: &[BlockRef]) -> Chain {
        Chain::from_blocks(blocks).unwrap().unwrap()
    }

    fn at_ten() -> Tracker {
        let mut tracker = Tracker::default();
        tracker.snapshot(chain(&branch(0, 0, 1, 10)), 0).unwrap();
        tracker
    }

    fn heights(tracker: &Tracker) -> (u64, u64, u64) {
        let view = tracker.view().unwrap();
        (view.chain.tip().number, view.announced, tracker.confirmed().unwrap().chain.tip().number)
    }

    #[test]
    fn a_prepared_block_governs_latest_before_it_is_told() {
        let mut tracker = at_ten();
        tracker.prepare(1, &branch(0, 0, 11, 12), None).unwrap();
        assert_eq!(heights(&tracker), (12, 10, 10));
        tracker.announce(1);
        assert_eq!(heights(&tracker), (12, 12, 12));
    }

    #[test]
    fn a_followed_head_is_kept_until_confirmation_catches_up() {
        let mut tracker = at_ten();
        tracker.follow(&branch(0, 0, 11, 15)).unwrap();
        tracker.snapshot(chain(&branch(0, 0, 1, 10)), 0).unwrap();
        tracker.prepare(1, &branch(0, 0, 11, 12), None).unwrap();
        assert_eq!((heights(&tracker), tracker.serves_confirmed()), ((15, 15, 10), false));
        tracker.prepare(2, &branch(0, 0, 11, 15), None).unwrap();
        assert!(tracker.serves_confirmed());
    }

    #[test]
    fn an_old_snapshot_does_not_undo_a_followed_reorg_but_a_quorum_does() {
        let mut tracker = at_ten();
        tracker.follow(&branch(1, 8, 9, 9)).unwrap();
        tracker.snapshot(chain(&branch(0, 0, 1, 10)), 0).unwrap();
        assert_eq!(heights(&tracker), (9, 9, 10));
        tracker.prepare(1, &branch(0, 0, 11, 11), None).unwrap();
        assert_eq!(tracker.view().unwrap().chain, chain(&branch(0, 0, 1, 11)));
    }

    #[test]
    fn nothing_crosses_finality_until_a_new_epoch() {
        let mut tracker = at_ten();
        tracker.finalize(branch(0, 0, 8, 8)[0].id());
        let rival = branch(1, 6, 7, 11);
        assert!(matches!(tracker.follow(&rival), Err(PlanError::Violation(_))));
        assert!(matches!(tracker.prepare(1, &rival, None), Err(PlanError::Violation(_))));
        assert_eq!(heights(&tracker), (10, 10, 10));
        tracker.snapshot(chain(&rival), 1).unwrap();
        assert_eq!(heights(&tracker), (11, 11, 11));
    }
}
