//! Picks the finalized block of the chain that is about to be published.

use sapwood_chain::{BlockId, BlockRef, Chain, depth_for};
use tokio::time::Instant;

use super::{ForkChoice, source::Source};
use crate::ledger::MAX_WINDOW;

impl ForkChoice {
    /// The block `depth` below the tip if one is configured, else the highest that most upstreams'
    /// tags have reached, else the one at a depth that suits the block time.
    pub(crate) fn finalized(
        &self,
        chain: &Chain,
        depth: Option<u64>,
        now: Instant,
    ) -> Option<BlockId> {
        let below_tip = |depth| chain.tip().number.checked_sub(depth);
        let height = match depth {
            Some(depth) => below_tip(depth),
            // On a chain that has the tag, the usual depth could run ahead of it. Some chains leave
            // it at genesis for good.
            None if self.sources.iter().any(|source| source.tag.is_some()) => {
                self.tagged_height(chain, now).filter(|&h| h > 0).or_else(|| below_tip(MAX_WINDOW))
            }
            None if self.is_waiting() => None,
            None => below_tip(depth_for(chain.root(), chain.tip())),
        };
        chain.get(height?).map(BlockRef::id)
    }

    fn tagged_height(&self, chain: &Chain, now: Instant) -> Option<u64> {
        let mut heights: Vec<_> = (self.sources.iter())
            .filter(|source| source.is_up() && !self.is_stalled(source, now))
            .filter_map(|source| {
                Some((self.keeps_up(source, chain, now), self.claim(source, chain)?))
            })
            .collect();
        // One that is far behind would hold finality back, so it counts only when all are.
        if heights.iter().any(|(keeps_up, _)| *keeps_up) {
            heights.retain(|(keeps_up, _)| *keeps_up);
        }
        heights.sort_unstable();
        heights.get(heights.len().checked_sub(1)? / 2).map(|(_, height)| *height)
    }

    /// The height up to which this upstream calls `chain` final. A tag on another branch says
    /// nothing.
    fn claim(&self, source: &Source, chain: &Chain) -> Option<u64> {
        let tip = chain.tip();
        let height = |block: BlockId| {
            if block.number <= tip.number {
                let unknowable = block.number < chain.root().number;
                return (unknowable || chain.contains(block)).then_some(block.number);
            }
            let at_tip = self.tree.ancestry(block).find(|block| block.number == tip.number);
            (at_tip == Some(tip)).then_some(tip.number)
        };
        source.tag.into_iter().chain(source.final_waypoint).filter_map(height).max()
    }
}
