//! What the gateway says of a chain in its status.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use sapwood_chain::Report;
use sapwood_sdk::v1::{BackendStatus, ChainStatus, Health, NodeState, RoleStatus};

use crate::{
    backend::{self, Backend},
    head::View,
    rpc::Data,
    state::ChainState,
};

/// How many heights a status lists the blocks of.
const RECENT: u64 = 16;

impl ChainState {
    pub(crate) fn report(&self, status: &mut ChainStatus) {
        let (view, records) = (self.view.load_full(), self.records.borrow().clone());
        let view = view.as_deref().filter(|view| view.ready);
        status.chain = self.key.to_string();
        let id = self.config.load().id.clone();
        status.roles.push(RoleStatus { role: "gateway".into(), id, standby: false });
        status.latest = view.map(|view| view.chain.tip().id().into());
        status.backends = self.backends.load().iter().map(|b| describe(b, view)).collect();
        let confirmed =
            self.confirmed.borrow().as_ref().map(|confirmed| confirmed.chain.tip().id());
        if let Some(confirmed) = &*self.confirmed.borrow() {
            let lowest = confirmed.chain.tip().number.saturating_sub(RECENT);
            let blocks = confirmed.chain.iter().chain(confirmed.dropped.iter());
            status.recent =
                blocks.filter(|block| block.number > lowest).map(|block| (*block).into()).collect();
        }
        status.cache_hits = self.metrics.cache_hits.get() + self.metrics.cache_merges.get();
        status.cache_misses = self.metrics.cache_misses.get();
        let published = self.link.lock().as_ref().and_then(|link| link.published);
        for (field, block) in [
            (&mut status.published, published),
            (&mut status.confirmed, confirmed),
            (&mut status.finalized, view.and_then(|view| view.chain.finalized())),
        ] {
            *field = field.take().or(block.map(Into::into));
        }

        status.worsen(Health::Ok);
        if let Some(reason) = self.halt.load().as_deref() {
            status.halt = records.halt.clone();
            return status.problem(Health::Halted, &**reason);
        }
        records.unreadable.iter().for_each(|key| status.problem(Health::Degraded, key));
        for (key, node) in &records.nodes {
            if let Err(error) = sapwood_upstream::Member::from_record(node) {
                let reason = format!("the registered node {key:?} has no usable address: {error}");
                status.problem(Health::Degraded, reason);
            }
        }
        if !status.backends.iter().any(|b| b.head.is_some() && b.state() != NodeState::Offline) {
            status.problem(Health::Unavailable, "no backend is available");
        }
        let Some(view) = view else {
            return status.problem(Health::Unavailable, "the chain has no head yet");
        };
        let mut degraded = |reason: String| status.problem(Health::Degraded, reason);
        match self.following.lock().as_deref() {
            Some(reason) => degraded(format!("{reason}; following the backends' head")),
            None if confirmed.is_some() && published.is_some() && !self.serves_confirmed() => {
                degraded("confirmation has not caught up with the head".into());
            }
            None if !records.connected => degraded("the registry cannot be reached".into()),
            None => {}
        }

        let backends = self.backends.load();
        for backend in
            backends.iter().chain(&*self.relays).filter(|backend| backend.slots.is_overloaded())
        {
            degraded(format!("calls are being shed: {} is overloaded", backend.id()));
        }
        let mined = UNIX_EPOCH.checked_add(Duration::from_secs(view.chain.tip().timestamp));
        let limit = self.config.load().max_head_age;
        if mined.and_then(|at| SystemTime::now().duration_since(at).ok()) > Some(limit) {
            degraded(format!("the head is older than {} s", limit.as_secs()));
        }
    }
}

fn describe(backend: &Backend, view: Option<&View>) -> BackendStatus {
    let status = backend.status();
    let caught_up = view.is_some_and(|view| status.holds(view.chain.tip().number, view));
    let (state, problem) = match &status.health {
        backend::Health::Unknown => (NodeState::Unspecified, String::new()),
        backend::Health::Up if caught_up => (NodeState::CaughtUp, String::new()),
        backend::Health::Up => (NodeState::Lagging, String::new()),
        backend::Health::Down(why) => (NodeState::Offline, why.clone()),
        backend::Health::WrongChain(id) => (NodeState::Offline, format!("it serves chain {id}")),
    };
    let keeps = status.depth.of(Data::State);
    let seen = status.latest.map(|latest| latest.id());
    let head = seen.into_iter().chain(status.held).rev().max_by_key(|block| block.number);
    BackendStatus {
        id: backend.id().to_owned(),
        pool: backend.pool().into(),
        state: state.into(),
        head: head.map(Into::into),
        oldest_state: head.filter(|_| keeps.known).map(|head| keeps.floor(head.number)),
        latency_ms: backend.latency().as_secs_f64() * 1e3,
        problem,
        calls: backend.metrics.calls.get(),
    }
}
