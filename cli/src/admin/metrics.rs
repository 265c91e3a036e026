//! `/metrics`: the roles' own, and what status says at the time of the scrape.

use std::fmt;

use prometheus_client::{
    encoding::text::{encode, encode_registry},
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};
use sapwood_sdk::v1::{BackendStatus, ChainStatus, Health, NodeState, Pool};

use crate::run::Process;

pub(super) const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Gauges = Family<Vec<(&'static str, String)>, Gauge>;

pub(super) fn text(process: &Process) -> Result<String, fmt::Error> {
    let mut text = String::new();
    encode_registry(&mut text, &process.metrics)?;
    encode(&mut text, &of_status(&process.statuses(), process.problems().len()))?;
    Ok(text)
}

fn of_status(chains: &[ChainStatus], problems: usize) -> Registry {
    let mut registry = Registry::with_prefix("sapwood");
    let mut add = |name, help| {
        let gauges = Gauges::default();
        registry.register(name, help, gauges.clone());
        gauges
    };
    let ready = add("chain_ready", "1 while the chain can be served");
    let degraded = add("chain_degraded", "1 while it is served with problems");
    let halted = add("chain_halted", "1 after a reorg below its finalized block");
    let heights = add("chain_height", "Its published, confirmed, latest and finalized heights");
    let up = add("backend_up", "1 while the backend answers");
    let heads = add("backend_height", "The backend's head");
    for status in chains {
        let set = |gauges: &Gauges, label: Option<(&'static str, &str)>, value: u64| {
            let labels = [("chain", status.chain.as_str())].into_iter().chain(label);
            let labels = labels.map(|(name, value)| (name, value.to_owned())).collect();
            gauges.get_or_create(&labels).set(value.try_into().unwrap_or(i64::MAX));
        };
        set(&ready, None, super::is_ready(status).into());
        set(&degraded, None, (status.health() == Health::Degraded).into());
        set(&halted, None, (status.health() == Health::Halted).into());
        for (name, block) in super::blocks(status) {
            block.iter().for_each(|block| set(&heights, Some(("block", name)), block.number));
        }
        // Nothing is known of a fallback that has not been needed.
        let is_idle =
            |b: &BackendStatus| (b.pool(), b.state()) == (Pool::Fallback, NodeState::Unspecified);
        for backend in status.backends.iter().filter(|backend| !is_idle(backend)) {
            let label = Some(("backend", backend.id.as_str()));
            let answers = matches!(backend.state(), NodeState::CaughtUp | NodeState::Lagging);
            set(&up, label, answers.into());
            backend.head.iter().for_each(|head| set(&heads, label, head.number));
        }
    }
    let calls = Family::<Vec<(&'static str, String)>, Counter>::default();
    sapwood_upstream::each_count(|backend, method, cause, count| {
        let labels = [("backend", backend), ("method", method), ("cause", cause)];
        calls
            .get_or_create(&labels.map(|(name, value)| (name, value.to_owned())).into())
            .inc_by(count);
    });
    registry.register("backend_calls", "Calls of every role to a backend", calls);
    let unplaced = Gauge::<i64>::default();
    unplaced.set(problems as i64);
    registry.register("problems", "Problems of no chain, such as a refused backend", unplaced);
    registry
}
