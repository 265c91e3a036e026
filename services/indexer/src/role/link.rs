//! Ties the index to the chain that the gateway serves now, and chooses how to go on from there.

use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, bail, ensure};
use sapwood_chain::{BlockId, Violation};
use sapwood_upstream::BlockQuery;

use super::Role;

pub(super) const JOB: &str = "indexing";
/// With more final blocks than this to catch up on, ranges are faster than the stream.
const STREAMED_BLOCKS: u64 = 64;
/// On a longer chain, a gateway that names no final block has not found it yet.
const DEEPEST_FINALITY: u64 = 1024;

impl Role {
    /// Returns when it is to be called again.
    pub(super) async fn session(&self, epoch: u64) -> Result<()> {
        let (gateway, head) = self.sources.gateway().await?;
        let finalized = gateway.block(BlockQuery::Finalized).await?.map(|block| block.id());
        if self.index.state().is_err() {
            let settled = finalized.is_some() || self.index.0.config.from.is_some();
            ensure!(
                settled || head.number <= DEEPEST_FINALITY,
                "no block is known to be final yet"
            );
            let base = self.base(self.index.0.config.from, finalized).await?;
            self.index.begin(base, head.number, epoch).await?;
            let start = self.index.state()?.scope.start;
            tracing::info!("chain {}: indexing logs from block {start}", self.chain());
        }
        self.link(head, finalized, epoch).await?;
        self.index.0.linked.store(true, Relaxed);
        self.start_views(finalized).await?;

        let next = self.index.state()?.next();
        let work = async {
            match finalized.filter(|last| last.number >= next + STREAMED_BLOCKS) {
                Some(last) => self.backfill(last, head.number).await,
                None => self.follow().await,
            }
        };
        tokio::select! {
            outcome = work => outcome,
            never = self.keep(super::repair::JOB, || self.repair()) => match never {},
        }
    }

    /// The final block on which an index that begins at `start` rests.
    async fn base(
        &self,
        start: Option<u64>,
        finalized: Option<BlockId>,
    ) -> Result<Option<BlockId>> {
        match (start, finalized) {
            (Some(0), _) => Ok(None),
            (Some(start), Some(last)) if start <= last.number => {
                Ok(Some(self.sources.canonical(start - 1).await?))
            }
            _ => Ok(finalized),
        }
    }

    /// Checks that the index's finalized block is canonical. If it is not, that is a violation,
    /// unless an operator has recovered the chain since.
    async fn link(&self, head: BlockId, finalized: Option<BlockId>, epoch: u64) -> Result<()> {
        let state = self.index.state()?;
        let recovered = state.epoch != epoch;
        if let Some(ours) = state.finalized {
            let theirs = self.at(ours.number, head).await?;
            if theirs != ours && recovered {
                self.rewind(head, finalized).await?;
            } else if theirs != ours {
                ensure!(theirs.number == ours.number, "the gateway is behind, at block {head}");
                bail!(Violation { finalized: ours, conflicting: theirs });
            } else if recovered {
                // The old branch is served, with nothing final, until the new one is confirmed.
                ensure!(finalized.is_some(), "no block has become final since the recovery");
            }
        }
        if recovered {
            let adopting = self.index.edit(move |edit| {
                edit.state.epoch = epoch;
                edit.drop_unfinal()
            });
            adopting.await?;
        }
        Ok(())
    }

    /// The canonical block at this height, or the head of a chain that is shorter.
    async fn at(&self, number: u64, head: BlockId) -> Result<BlockId> {
        if number > head.number { Ok(head) } else { self.sources.canonical(number).await }
    }

    /// Keeps the segments that are still canonical, and nothing above them.
    async fn rewind(&self, head: BlockId, finalized: Option<BlockId>) -> Result<()> {
        let state = self.index.state()?;
        let mut base = self.base(Some(state.scope.start), finalized).await?;
        let (mut low, mut high) = (0, state.unsealed);
        while low < high {
            let middle = low + (high - low) / 2;
            match self.index.manifest(middle)?.map(|manifest| manifest.last) {
                Some(last) if self.at(last.number, head).await? == last => {
                    (base, low) = (Some(last), last.number + 1);
                }
                _ => high = middle,
            }
        }
        let (segments, mut next) = (self.index.segments()?, low);
        while let Some(manifest) = self.index.manifest(next)? {
            segments.delete(&manifest).await?;
            next = manifest.last.number + 1;
        }
        let first = low.max(state.scope.start);
        tracing::warn!("chain {}: after the recovery, indexing anew from {first}", self.chain());
        self.index.0.damaged.send_modify(|damaged| damaged.retain(|last| *last < low));
        let rewinding = self.index.edit(move |edit| {
            edit.state.catching_up_to = Some(head.number);
            edit.rewind(base)
        });
        rewinding.await
    }
}
