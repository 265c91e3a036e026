//! Finds out which block a hash names, when it is not one of the recent canonical ones.

use std::{sync::Arc, time::Duration};

use alloy_primitives::B256;
use futures::{StreamExt, stream::FuturesUnordered};
use moka::sync::Cache;
use sapwood_chain::BlockId;
use sapwood_sdk::v1::Pool;
use sapwood_upstream::{BlockQuery, QueryError};
use tokio::time::{Instant, timeout_at};

use crate::{
    backend::Backend, error::Error, head::View, rpc::Data, stack::shed, state::ChainState,
};

/// How long the other backends have to say that they have an orphan too.
const STRAGGLERS: Duration = Duration::from_millis(250);

/// The heights of final blocks, by epoch and hash.
pub(crate) struct Locations(Cache<(u64, B256), u64>);

impl Default for Locations {
    fn default() -> Self {
        Self(Cache::new(65_536))
    }
}

pub(super) enum Location {
    /// At this height, in this view or below it.
    Canonical(u64, Arc<View>),
    /// With the backends that have it.
    Orphan(BlockId, Vec<Arc<Backend>>),
    /// No backend has it, or it is not confirmed yet.
    Unknown,
}

pub(super) async fn locate(
    chain: &ChainState,
    hash: B256,
    view: &Arc<View>,
) -> Result<Location, Error> {
    let recent = view.chain.find(hash).map(|block| block.number);
    if let Some(number) = recent.or_else(|| chain.locations.0.get(&(view.epoch, hash))) {
        return Ok(Location::Canonical(number, view.clone()));
    }
    let _admitted = shed::admit(chain)?;
    let ask = |backend: Arc<Backend>| async move {
        (backend.for_clients().block(BlockQuery::Hash(hash)).await, backend)
    };
    let mut answers: FuturesUnordered<_> = witnesses(chain, view).into_iter().map(ask).collect();
    let mut verdict = Err(Error::NoBackend);
    let root = view.chain.root().number;
    let (block, holder) = loop {
        match answers.next().await {
            // Below the view, only a backend on the confirmed branch can say what is canonical.
            Some((Ok(Some(block)), holder))
                if block.number >= root || holder.status().holds(block.number, view) =>
            {
                break (block.id(), holder);
            }
            Some((Ok(_), _)) => verdict = Ok(Location::Unknown),
            Some((Err(error), _)) => verdict = verdict.or(Err(failure(error))),
            None => return verdict,
        }
    };
    let canonical =
        holder.for_clients().block(BlockQuery::Number(block.number)).await.map_err(failure)?;
    if canonical.is_none_or(|canonical| canonical.id() != block) {
        if let Some(now) = chain.view.load_full().filter(|now| now.chain.contains(block)) {
            return Ok(Location::Canonical(block.number, now));
        }
        let (mut holders, deadline) = (vec![holder], Instant::now() + STRAGGLERS);
        while let Ok(Some((found, backend))) = timeout_at(deadline, answers.next()).await {
            holders.extend(matches!(found, Ok(Some(_))).then_some(backend));
        }
        return Ok(Location::Orphan(block, holders));
    }
    if block.number < root {
        if view.chain.is_final(block.number) {
            chain.locations.0.insert((view.epoch, hash), block.number);
        }
        return Ok(Location::Canonical(block.number, view.clone()));
    }
    // A backend that follows it may be ahead of confirmation, or behind a reorg.
    Ok(match chain.wait_for_view(chain.wait_deadline(), |view| view.chain.contains(block)).await {
        Some(view) => Location::Canonical(block.number, view),
        None if block.number <= view.chain.tip().number => Location::Orphan(block, vec![holder]),
        None => Location::Unknown,
    })
}

/// The backends to ask. A metered one is among them only when no other has every block.
fn witnesses(chain: &ChainState, view: &View) -> Vec<Arc<Backend>> {
    let (backends, tip) = (chain.backends.load(), view.chain.tip().number);
    let up = backends.iter().filter(|b| b.status().is_up() && !b.status().is_paused());
    let (metered, mut own): (Vec<_>, Vec<_>) =
        up.cloned().partition(|backend| backend.pool() == Pool::Fallback);
    if own.iter().all(|backend| backend.status().depth.of(Data::Blocks).floor(tip) > 0) {
        chain.wake_fallbacks();
        own.extend(metered);
    }
    own
}

fn failure(error: QueryError) -> Error {
    match error {
        QueryError::Transport(error) => error.into(),
        _ => Error::NoBackend,
    }
}
