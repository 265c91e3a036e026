//! Finds where each view begins, and feeds it the history that the index did not.

use std::{convert::Infallible, pin::pin};

use alloy_primitives::{Address, Bytes, U64};
use anyhow::Result;
use futures::TryStreamExt;
use sapwood_chain::BlockId;
use sapwood_upstream::Client;
use serde_json::json;
use tokio::sync::Mutex;

use super::{Bar, Role};
use crate::{View, source::Selection};

const LAST_STRETCH: u64 = 256;

/// The first block that can hold a log of `contract`, given a final height. Where old state cannot
/// be read it errs low, which costs time and never a log.
async fn deployment(gateway: &Client, contract: Address, finalized: u64) -> u64 {
    let exists = |block| async move {
        let code = gateway.query::<Bytes>("eth_getCode", json!([contract, block])).await;
        code.ok().map(|code| !code.is_empty())
    };
    // A contract that has no code now may have had some at any time.
    if exists(json!("latest")).await != Some(true) {
        return 0;
    }
    let (mut low, mut high) = (0, finalized + 1);
    while low < high {
        let middle = low + (high - low) / 2;
        match exists(json!(U64::from(middle))).await {
            Some(false) => low = middle + 1,
            Some(true) | None => high = middle,
        }
    }
    low
}

impl Role {
    pub(super) async fn start_views(&self, finalized: Option<BlockId>) -> Result<()> {
        let (state, mut first_blocks) = (self.index.state()?, Vec::new());
        for view in self.index.views().iter().filter(|view| !state.views.contains_key(&view.id)) {
            let from = match (view.from, finalized) {
                (None, Some(last)) => {
                    let (gateway, mut from) = (self.sources.gateway().await?.0, u64::MAX);
                    for contract in &view.contracts {
                        from = from.min(deployment(gateway, *contract, last.number).await);
                    }
                    from
                }
                (given, _) => given.unwrap_or(0),
            };
            tracing::info!("chain {}: the view `{}` begins at {from}", self.chain(), view.name);
            first_blocks.push((view.name.clone(), from));
        }
        if first_blocks.is_empty() { Ok(()) } else { self.index.start_views(first_blocks).await }
    }

    /// Brings a view up to the tip, where commits keep it, and then audits it if it can be.
    pub(super) async fn tend(&self, view: &View, brake: &Mutex<()>) -> Infallible {
        let job = &format!("the view `{}`", view.name);
        self.keep(job, move || async move {
            self.catch_up(view, job, brake).await?;
            self.working(job);
            if view.is_balances {
                self.audit(view, job).await
            } else {
                std::future::pending().await
            }
        })
        .await
    }

    async fn catch_up(&self, view: &View, job: &str, brake: &Mutex<()>) -> Result<()> {
        let mut chasing = false;
        loop {
            // Where finality moves faster than a node answers, the last stretch needs a still tip.
            let _held = if chasing { Some(brake.lock().await) } else { None };
            let joining = view.clone();
            self.index.edit(move |edit| edit.join(&joining)).await?;
            let state = self.index.state()?;
            let Some((held, last)) = state.views.get(&view.id).zip(state.finalized) else {
                return Ok(());
            };
            if held.next > last.number {
                return Ok(());
            }
            chasing = last.number - held.next < LAST_STRETCH;
            let bar = Bar { role: self, task: job.to_owned(), first: held.from, last: last.number };
            let selection = Selection { contracts: view.contracts.clone(), events: view.topics() };
            let mut runs = pin!(self.sources.history(held.next, last, selection).await?);
            let mut next = held.next;
            bar.reach(next);
            while let Some((rows, reached)) = runs.try_next().await? {
                let view = view.clone();
                let feeding = self.index.edit(move |edit| {
                    edit.feed(&view, &rows, next..reached + 1);
                    edit.join(&view)
                });
                feeding.await?;
                next = reached + 1;
                bar.reach(next);
                self.working(job);
            }
        }
    }
}
