//! Removes old blocks' objects from a folder, off the publishing path.
//!
//! It learns what earlier runs left by listing the folder, so it needs no state of its own and
//! also finds blocks that were dropped, or stored and never published.

use std::{sync::Arc, time::Duration};

use alloy_primitives::map::B256Map;
use parking_lot::Mutex;
use sapwood_chain::{BlockId, Chain};
use sapwood_mesh::{Error, Result};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::{ledger::MAX_WINDOW, role::Context, status::Part};

/// The least time between sweeps.
const PAUSE: Duration = Duration::from_secs(1);

/// The height of each stored block.
type Heights = Arc<Mutex<B256Map<u64>>>;

/// Prunes until it is dropped. Over a bucket, or when every block is retained, it does nothing.
pub(crate) struct Pruner(Option<Running>);

struct Running {
    heights: Heights,
    finalized: watch::Sender<u64>,
    _task: AbortOnDropHandle<()>,
}

impl Pruner {
    pub(crate) fn start(context: Arc<Context>) -> Self {
        let prunes = context.mesh.objects.needs_pruning && context.config.retain_blocks < u64::MAX;
        Self(prunes.then(|| {
            let (heights, (finalized, receiver)) = (Heights::default(), watch::channel(0));
            let task = tokio::spawn(run(context, heights.clone(), receiver).in_current_span());
            Running { heights, finalized, _task: AbortOnDropHandle::new(task) }
        }))
    }

    /// This block is about to be stored.
    pub(crate) fn track(&self, block: BlockId) {
        if let Some(running) = &self.0 {
            running.heights.lock().insert(block.hash, block.number);
        }
    }

    /// `chain` is in the log.
    pub(crate) fn follow(&self, chain: &Chain) {
        if let (Some(running), Some(BlockId { number, .. })) = (&self.0, chain.finalized()) {
            running.finalized.send_if_modified(|known| std::mem::replace(known, number) != number);
        }
    }
}

async fn run(context: Arc<Context>, heights: Heights, mut finalized: watch::Receiver<u64>) {
    let mut listed = false;
    while finalized.changed().await.is_ok() {
        let height = *finalized.borrow_and_update();
        let floor = height.saturating_sub(context.config.retain_blocks);
        if floor == 0 {
            continue;
        }
        let outcome = async {
            if !listed {
                list(&context, &heights, height).await?;
                listed = true;
            }
            sweep(&context, &heights, floor).await
        };
        let problem = outcome.await.err().map(|error| format!("cannot prune old blocks: {error}"));
        if problem.is_some() {
            finalized.mark_changed();
        }
        context.status.set_problems(Part::Pruning, problem);
        tokio::time::sleep(PAUSE).await;
    }
}

async fn list(context: &Context, heights: &Heights, finalized: u64) -> Result<()> {
    let objects = &context.mesh.objects;
    for hash in objects.stored_blocks().await? {
        if heights.lock().contains_key(&hash) {
            continue;
        }
        let height = match objects.header(hash).await {
            Ok(Some(header)) => header.number,
            // A crash left logs without a readable header. They are kept as if they were recent.
            Ok(None) | Err(Error::Decode { .. }) => finalized + MAX_WINDOW,
            Err(error) => return Err(error),
        };
        heights.lock().entry(hash).or_insert(height);
    }
    Ok(())
}

async fn sweep(context: &Context, heights: &Heights, floor: u64) -> Result<()> {
    let old: Vec<_> =
        heights.lock().iter().filter(|(_, height)| **height < floor).map(|(h, _)| *h).collect();
    for hash in old {
        context.mesh.objects.delete_executed(hash).await?;
        context.mesh.objects.delete_block(hash).await?;
        heights.lock().remove(&hash);
        context.status.meters.pruned.inc();
    }
    Ok(())
}
