//! Chooses the backend for a query: of those known to be able to answer, the best pool, and in
//! that pool one by the balancing strategy.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use rand::seq::IndexedRandom;
use sapwood_sdk::v1::Pool;
use smallvec::SmallVec;

use super::{Backend, Health, Status};
use crate::{
    Balance, Config,
    head::View,
    rpc::{Data, Method, NodeKind, Route},
    state::ChainState,
};

/// What a backend must have.
#[derive(Clone, Debug)]
pub(crate) struct Need {
    pub(crate) method: Method,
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
    config: &Config,
) -> Pick<'a> {
    let mut best: SmallVec<[&Arc<Backend>; 8]> = SmallVec::new();
    let (mut best_rank, mut unfit) = (u8::MAX, Unfit::Kind);
    for backend in backends.iter().filter(|b| !tried.iter().any(|t| Arc::ptr_eq(t, b))) {
        match rank(backend.pool(), &backend.status(), need, view, config.state_window) {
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
        (several, _) => Pick::Backend(balance(several, config.balance)),
    }
}

fn balance<'a>(equal: &[&'a Arc<Backend>], how: Balance) -> &'a Arc<Backend> {
    let weight = |backend: &&Arc<Backend>| i64::from(backend.status().steering.weight);
    match how {
        Balance::LeastLoaded
            if equal.iter().all(|backend| weight(backend) == weight(&equal[0])) =>
        {
            let first = rand::random_range(0..equal.len());
            let second = (first + rand::random_range(1..equal.len())) % equal.len();
            std::cmp::min_by_key(equal[first], equal[second], |backend| backend.load())
        }
        Balance::LeastLoaded | Balance::Random => {
            equal.choose_weighted(&mut rand::rng(), weight).unwrap_or(&equal[0])
        }
        Balance::RoundRobin => {
            let earn = |backend: &&&Arc<Backend>| {
                backend.credit.fetch_add(weight(backend), Relaxed) + weight(backend)
            };
            let due = equal.iter().max_by_key(earn).unwrap_or(&equal[0]);
            due.credit.fetch_sub(equal.iter().map(weight).sum(), Relaxed);
            due
        }
    }
}

impl ChainState {
    /// The key of the backend that an `eth_call` at the head would go to.
    pub(crate) fn choose(&self, pool: Option<Pool>) -> Option<String> {
        let view = self.view.load_full()?;
        let (method, head) = (Method::named("eth_call"), Some(view.chain.tip().number));
        let need = Need { method, lowest: head, highest: head, pending: false, pool };
        match pick(&self.backends.load(), &need, Some(&view), &[], &self.config.load()) {
            Pick::Backend(backend) => Some(backend.status().steering.key.clone()),
            _ => None,
        }
    }

    /// The ordinary nodes that are up and cost nothing: each has a mempool of its own.
    pub(crate) fn mempools(&self) -> Vec<Arc<Backend>> {
        let fits = |backend: &&Arc<Backend>| {
            let status = backend.status();
            status.is_up() && status.kind == Some(NodeKind::Ordinary) && !backend.is_metered()
        };
        self.backends.load().iter().filter(fits).cloned().collect()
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
        || status.steering.weight == 0
        || status.steering.barred.iter().any(|barred| barred == need.method.name())
        || status.kind.is_some_and(|kind| kind < need.method.spec.served_from)
        || need.pool.is_some_and(|wanted| !in_pool(wanted))
    {
        return Err(Unfit::Kind);
    }
    let keeps = status.depth.of(need.method.spec.data);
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
        (_, Pool::State) if old && need.method.spec.data != Data::State => 4,
        (_, Pool::State | Pool::Unspecified) => 2,
        (_, Pool::Archive) => 3,
        (_, Pool::Native) => 5,
    };
    for worse in [
        need.highest.is_none() && !holds(tip),
        // Only a whole index can say that a transaction does not exist.
        need.method.spec.route == Route::Lookup && floor > 0,
        // A query node answers `eth_baseFee` in Leafage's shape.
        (need.pending || need.method.spec.name == "eth_baseFee")
            && status.kind != Some(NodeKind::Ordinary),
        need.method.spec.leafage && status.kind == Some(NodeKind::Ordinary),
    ] {
        rank += 10 * u8::from(worse);
    }
    Ok(rank)
}
