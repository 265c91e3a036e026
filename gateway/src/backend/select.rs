//! Chooses the backend for a query: of those known to be able to answer, the best pool, and in
//! that pool the less loaded of two.

use std::sync::Arc;

use sapwood_sdk::v1::Pool;
use smallvec::SmallVec;

use super::{Backend, Health, Status};
use crate::{
    head::View,
    rpc::{Data, NodeKind, Route, Spec},
};

/// What a backend must have.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Need {
    pub(crate) spec: &'static Spec,
    /// The lowest block whose data is read, when the call names one.
    pub(crate) lowest: Option<u64>,
    /// The canonical block that it must have reached.
    pub(crate) highest: Option<u64>,
    /// It reads the mempool, which only an ordinary node has.
    pub(crate) pending: bool,
    /// The only pool to ask.
    pub(crate) pool: Option<Pool>,
}

pub(crate) enum Pick<'a> {
    Backend(&'a Arc<Backend>),
    /// One that could answer is down, behind or still being probed.
    Wait,
    /// None that is left keeps what the call needs.
    NotKept,
    /// None that is left has the method, or there is none.
    None,
}

/// Ordered from the least hopeful.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Unfit {
    Kind,
    Depth,
    ForNow,
}

pub(crate) fn pick<'a>(
    backends: &'a [Arc<Backend>],
    need: &Need,
    view: Option<&View>,
    tried: &[Arc<Backend>],
    state_window: u64,
) -> Pick<'a> {
    let mut best: SmallVec<[&Arc<Backend>; 8]> = SmallVec::new();
    let (mut best_rank, mut unfit) = (u8::MAX, Unfit::Kind);
    for backend in backends.iter().filter(|b| !tried.iter().any(|t| Arc::ptr_eq(t, b))) {
        match rank(backend.pool(), &backend.status(), need, view, state_window) {
            Ok(rank) if rank < best_rank => {
                (best_rank, best) = (rank, [backend].into_iter().collect())
            }
            Ok(rank) if rank == best_rank => best.push(backend),
            Ok(_) => {}
            Err(reason) => unfit = unfit.max(reason),
        }
    }
    match (&*best, unfit) {
        ([], Unfit::ForNow) => Pick::Wait,
        ([], Unfit::Depth) => Pick::NotKept,
        ([], Unfit::Kind) => Pick::None,
        ([only], _) => Pick::Backend(only),
        (several, _) => {
            let first = rand::random_range(0..several.len());
            let second = (first + rand::random_range(1..several.len())) % several.len();
            let (first, second) = (several[first], several[second]);
            Pick::Backend(if second.load() < first.load() { second } else { first })
        }
    }
}

/// How much a backend is preferred, lowest first; or why it cannot be asked.
fn rank(
    pool: Pool,
    status: &Status,
    need: &Need,
    view: Option<&View>,
    state_window: u64,
) -> Result<u8, Unfit> {
    let tip = view.map_or(0, |view| view.chain.tip().number);
    let in_pool = |wanted| pool == wanted || pool == Pool::Unspecified && wanted == Pool::Archive;
    if matches!(status.health, Health::WrongChain(_))
        || status.kind.is_some_and(|kind| kind < need.spec.served_from)
        || need.pool.is_some_and(|wanted| !in_pool(wanted))
    {
        return Err(Unfit::Kind);
    }
    let keeps = status.depth.of(need.spec.data);
    let floor = keeps.floor(status.latest.map_or(0, |latest| latest.number).max(tip));
    // The head is the least that any node keeps, even one that is a few blocks past it.
    let floor = if keeps.known { floor } else { floor.min(tip) };
    if need.lowest.is_some_and(|lowest| lowest < floor) {
        return Err(if keeps.known { Unfit::Depth } else { Unfit::ForNow });
    }
    let holds = |number| view.is_some_and(|view| status.holds(number, view));
    if !status.is_up() || status.is_paused() || need.highest.is_some_and(|number| !holds(number)) {
        return Err(Unfit::ForNow);
    }
    let old = need.lowest.is_some_and(|lowest| lowest.saturating_add(state_window) < tip);
    let mut rank = match (status.kind, pool) {
        (_, Pool::Fallback) => return Ok(u8::MAX - 1),
        (Some(NodeKind::Sapwood), Pool::State) => 0,
        (Some(NodeKind::Sapwood), _) => 1,
        (_, Pool::State) if old && need.spec.data != Data::State => 4,
        (_, Pool::State | Pool::Unspecified) => 2,
        (_, Pool::Archive) => 3,
        (_, Pool::Native) => 5,
    };
    for worse in [
        need.highest.is_none() && !holds(tip),
        // Only a whole index can say that a transaction does not exist.
        need.spec.route == Route::Lookup && floor > 0,
        // A query node answers `eth_baseFee` in Leafage's shape.
        (need.pending || need.spec.name == "eth_baseFee")
            && status.kind != Some(NodeKind::Ordinary),
        need.spec.leafage && status.kind == Some(NodeKind::Ordinary),
    ] {
        rank += 10 * u8::from(worse);
    }
    Ok(rank)
}
