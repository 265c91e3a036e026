//! Keeps `is_fork` true in the executed blocks' validations, off the confirmation path.

use std::convert::Infallible;

use futures::StreamExt;
use sapwood_chain::{BlockId, Plan};
use sapwood_mesh::Result;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until},
};
use tokio_stream::wrappers::ReceiverStream;

use crate::role::Context;

/// What does not fit is left to the scan.
const QUEUE: usize = 4096;
/// The most heights in one scan.
const LONGEST_SCAN: u64 = 16_384;

pub(crate) struct Marker(mpsc::Sender<BlockId>);

impl Marker {
    pub(crate) fn mark(&self, plan: &Plan) {
        for block in plan.dropped.iter().chain(plan.added.iter().rev()) {
            let _ = self.0.try_send(block.id());
        }
    }
}

/// A marker, and the work that it feeds.
pub(crate) fn channel(context: &Context) -> (Marker, impl Future<Output = Infallible>) {
    let (sender, queue) = mpsc::channel(QUEUE);
    (Marker(sender), run(context, ReceiverStream::new(queue)))
}

async fn run(context: &Context, mut queue: ReceiverStream<BlockId>) -> Infallible {
    let config = &context.config;
    let scans = !config.fork_scan_interval.is_zero() && config.fork_scan_lookback > 0;
    let mut due = Instant::now() + config.fork_scan_interval;
    // The lowest executed block since the last scan. A chain that nobody executes is not scanned.
    let mut lowest: Option<u64> = None;
    loop {
        tokio::select! {
            Some(block) = queue.next() => match mark(context, block).await {
                Ok(None) => {}
                Ok(Some(_)) => lowest = lowest.min(Some(block.number)).or(Some(block.number)),
                Err(error) => {
                    tracing::debug!("cannot mark block {block}: {error}");
                    context.meters.mark_failures.inc();
                    lowest = lowest.min(Some(block.number)).or(Some(block.number));
                }
            },
            () = sleep_until(due), if scans => {
                match scan(context, lowest).await {
                    Ok(()) => lowest = None,
                    Err(error) => {
                        tracing::warn!("cannot repair fork marks: {error}");
                        context.meters.scan_errors.inc();
                    }
                }
                due = Instant::now() + config.fork_scan_interval;
            }
            else => std::future::pending().await,
        }
    }
}

/// Says whether the mark had to change; `None` for a block that was not executed.
async fn mark(context: &Context, block: BlockId) -> Result<Option<bool>> {
    let Context { mesh, blocks, .. } = context;
    let Some(validation) = mesh.objects.validation(block).await? else { return Ok(None) };
    let stored = blocks.view()?.find(block.hash)?;
    if stored.is_some_and(|stored| stored.validation_hash.is_none()) {
        blocks.set_validation_hash(block, validation.validation_hash).await?;
    }
    let is_fork = stored.is_none_or(|stored| stored.is_fork);
    if validation.is_fork != is_fork {
        mesh.objects.mark_fork(block, is_fork).await?;
    }
    Ok(Some(validation.is_fork != is_fork))
}

/// Also finds the blocks that were replaced before they were ever confirmed.
async fn scan(context: &Context, lowest: Option<u64>) -> Result<()> {
    let Context { config, mesh, blocks, meters, .. } = context;
    let Some(latest) = blocks.view()?.latest()? else { return Ok(()) };
    let tip = latest.block.number;
    if lowest.is_none() && mesh.objects.validation(latest.block.id()).await?.is_none() {
        return Ok(());
    }
    let from = (tip + 1).saturating_sub(config.fork_scan_lookback).min(lowest.unwrap_or(tip));
    for number in from.max(tip.saturating_sub(LONGEST_SCAN))..=tip {
        if blocks.view()?.at(number)?.is_none() {
            meters.scan_skipped.inc();
            continue;
        }
        for hash in mesh.objects.validated_at(number).await? {
            if mark(context, BlockId { number, hash }).await? == Some(true) {
                meters.scan_rewrites.inc();
            }
        }
    }
    Ok(())
}
