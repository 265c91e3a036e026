//! Waiting for the head to move.

use std::{sync::Arc, time::Duration};

use sapwood_chain::BlockId;
use sapwood_sdk::v1::Pool;
use tokio::time::{Instant, timeout_at};

use super::View;
use crate::{error::Error, state::ChainState};

/// How long the backends have to show that they have a block above the head.
const GLANCE: Duration = Duration::from_millis(150);
/// No block further above the head than this is waited for.
const HORIZON: u64 = 4096;

impl ChainState {
    /// The current view, as soon as it passes `test`; `None` if it has not by `deadline`.
    pub(crate) async fn wait_for_view(
        &self,
        deadline: Instant,
        test: impl Fn(&View) -> bool,
    ) -> Option<Arc<View>> {
        let mut changes = self.changes.subscribe();
        loop {
            if let Some(view) = self.view.load_full().filter(|view| view.ready && test(view)) {
                return Some(view);
            }
            timeout_at(deadline, changes.changed()).await.ok()?.ok()?;
        }
    }

    pub(crate) fn wait_deadline(&self) -> Instant {
        Instant::now() + self.config.load().block_wait
    }

    /// The current view. A gateway that has only just started waits for its first, and one whose
    /// head is in doubt waits until that has been checked.
    pub(crate) async fn ready_view(&self) -> Result<Arc<View>, Error> {
        let current = || self.view.load_full().filter(|view| view.ready);
        // The pulse ends with the chain, before the calls under way do.
        let is_checked = |_: &View| !self.pulse.is_late() || self.stop.is_cancelled();
        if let Some(view) = current().filter(|view| is_checked(view)) {
            return Ok(view);
        }
        if let Err(halted) = self.check_halt() {
            return current().ok_or(halted);
        }
        let checked = Box::pin(self.wait_for_view(self.wait_deadline(), is_checked)).await;
        checked.or_else(current).ok_or(Error::NoHead)
    }

    /// Whether a block that was canonical in `epoch` still is.
    pub(crate) fn keeps(&self, block: BlockId, epoch: u64) -> bool {
        self.view.load().as_ref().is_some_and(|view| view.epoch == epoch && view.keeps(block))
    }

    /// Returns once clients may be told of a block of the view, or once the checker is too late.
    pub(crate) async fn await_announcement(&self, block: BlockId, epoch: u64) -> Result<(), Error> {
        let settled = |view: &View| view.announced >= block.number || !view.keeps(block);
        if !self.view.load().as_deref().is_some_and(settled) {
            Box::pin(self.wait_for_view(self.wait_deadline(), settled)).await;
        }
        self.keeps(block, epoch).then_some(()).ok_or(Error::Dropped)
    }

    /// The view once it reaches a height above the head; `None` when no such block is on its way.
    pub(crate) async fn await_height(&self, number: u64) -> Option<Arc<View>> {
        let (deadline, backends) = (self.wait_deadline(), self.backends.load_full());
        let reached = |view: &View| view.chain.tip().number >= number;
        let tip = self.view.load().as_ref()?.chain.tip().number;
        if number.saturating_sub(tip) > HORIZON {
            return None;
        }
        backends.iter().filter(|b| b.pool() != Pool::Fallback).for_each(|b| b.poke_after(50));
        let latency = backends.iter().map(|backend| backend.latency()).min().unwrap_or_default();
        let glance = deadline.min(Instant::now() + GLANCE + latency * 2);
        if let Some(view) = self.wait_for_view(glance, reached).await {
            return Some(view);
        }
        let mut heads = backends.iter().filter_map(|backend| backend.status().latest);
        heads.find(|head| head.number >= number)?;
        self.wait_for_view(deadline, reached).await
    }
}
