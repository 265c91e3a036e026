//! Reads final history straight into segments.

use std::{pin::pin, time::Duration};

use anyhow::Result;
use futures::TryStreamExt;
use sapwood_chain::{B256, BlockId};
use tokio::{sync::mpsc, time::Instant};
use tokio_util::task::AbortOnDropHandle;

use super::{Bar, Role, link::JOB};
use crate::{Sealer, cut::Cutter, row::Rows, segment::Built, source::Selection};

/// Where logs are sparse, what fills no segment is stored this often, so that a restart keeps it.
const SETTLE_EVERY: Duration = Duration::from_secs(5);

/// What is committed next.
enum Work {
    Segment(AbortOnDropHandle<Result<Built>>),
    Remainder { last: BlockId, rows: Rows },
}

impl Role {
    pub(super) async fn hash_at(&self, number: u64) -> Result<B256> {
        Ok(self.sources.canonical(number).await?.hash)
    }

    /// Indexes up to `last`, a final block. Views wait for the height `head`.
    pub(super) async fn backfill(&self, last: BlockId, head: u64) -> Result<()> {
        let preparing = self.index.edit(move |edit| {
            edit.state.catching_up_to = Some(head);
            edit.drop_unfinal()
        });
        preparing.await?;
        let mut sealer = Sealer::new(&self.index)?;
        sealer.catch_up(|number| self.hash_at(number)).await?;

        // One segment is encoded while the one before is stored and committed.
        let (queue, queued) = mpsc::channel(1);
        // What was read before a failure is still committed.
        let (read, committed) =
            tokio::join!(self.read(sealer.cutter, last, queue), self.commit(queued));
        committed.and(read)
    }

    async fn commit(&self, mut queued: mpsc::Receiver<Work>) -> Result<()> {
        while let Some(work) = queued.recv().await {
            match work {
                Work::Segment(building) => self.index.seal(building.await??).await?,
                Work::Remainder { last, rows } => {
                    self.index.edit(move |edit| edit.settle(last, &rows)).await?;
                }
            }
            self.working(JOB);
        }
        Ok(())
    }

    async fn read(
        &self,
        mut cutter: Cutter,
        last: BlockId,
        queue: mpsc::Sender<Work>,
    ) -> Result<()> {
        let scope = self.index.state()?.scope.clone();
        let bar =
            Bar { role: self, task: "indexing".into(), first: scope.start, last: last.number };
        bar.reach(cutter.next());
        let selection = Selection { contracts: scope.contracts, events: Vec::new() };
        let mut runs = pin!(self.sources.history(cutter.next(), last, selection).await?);
        let mut stored = Instant::now();
        while let Some((rows, reached)) = runs.try_next().await? {
            for cut in cutter.push(&rows, reached) {
                let hash = cut.last_hash(|number| self.hash_at(number)).await?;
                let slot = queue.reserve().await?;
                let building = tokio::spawn(self.index.clone().build(cut, hash));
                slot.send(Work::Segment(AbortOnDropHandle::new(building)));
                stored = Instant::now();
            }
            if stored.elapsed() >= SETTLE_EVERY {
                let (last, rows) = (self.sources.canonical(reached).await?, cutter.pending());
                queue.reserve().await?.send(Work::Remainder { last, rows });
                stored = Instant::now();
            }
            bar.reach(reached + 1);
        }
        queue.reserve().await?.send(Work::Remainder { last, rows: cutter.pending() });
        Ok(())
    }
}
