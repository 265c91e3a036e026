//! What a query node counts.

use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};
use sapwood_chain::ChainKey;

type Labels = Vec<(&'static str, String)>;

/// The query nodes' metrics, for every chain in a process.
#[derive(Clone, Debug, Default)]
pub struct Metrics {
    head: Family<Labels, Gauge>,
    calls: Family<Labels, Counter>,
    fetched: Family<Labels, Counter>,
    reused: Family<Labels, Counter>,
}

/// One chain's series.
pub(crate) struct Meters {
    pub(crate) head: Gauge,
    pub(crate) answered: Counter,
    pub(crate) forwarded: Counter,
    pub(crate) fetched: Counter,
    pub(crate) reused: Counter,
}

impl Metrics {
    /// Adds them to `registry`, as `sapwood_node_*`. Call it once per process.
    pub fn register(registry: &mut Registry) -> Self {
        let (registry, metrics) =
            (registry.sub_registry_with_prefix("sapwood_node"), Self::default());
        registry.register("head", "Height of the last block applied", metrics.head.clone());
        let help = "Queries of state, by outcome: answered, or forwarded because they were cold";
        registry.register("calls", help, metrics.calls.clone());
        registry.register("fetched", "Values read from an upstream", metrics.fetched.clone());
        registry.register("reused", "Calls answered by an earlier result", metrics.reused.clone());
        metrics
    }

    pub(crate) fn of(&self, chain: &ChainKey) -> Meters {
        let labels = vec![("chain", chain.to_string())];
        let calls = |outcome: &str| {
            self.calls.get_or_create_owned(&[&labels[..], &[("outcome", outcome.into())]].concat())
        };
        Meters {
            head: self.head.get_or_create_owned(&labels),
            answered: calls("answered"),
            forwarded: calls("forwarded"),
            reused: self.reused.get_or_create_owned(&labels),
            fetched: self.fetched.get_or_create_owned(&labels),
        }
    }
}
