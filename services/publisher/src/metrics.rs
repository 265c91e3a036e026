//! What the publisher counts.

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Metric, Registry},
};
use sapwood_chain::ChainKey;

type ByChain<M> = Family<[(&'static str, String); 1], M>;

/// The publisher's metrics, for every chain in a process.
#[derive(Clone, Debug)]
pub struct Metrics {
    leading: ByChain<Gauge>,
    head: ByChain<Gauge>,
    finalized: ByChain<Gauge>,
    blocks: ByChain<Counter>,
    reorgs: ByChain<Counter>,
    dropped: ByChain<Counter>,
    without_logs: ByChain<Counter>,
    executed_gas: ByChain<Counter>,
    without_diff: ByChain<Counter>,
    pruned: ByChain<Counter>,
    failures: ByChain<Counter>,
    seconds: ByChain<Histogram>,
}

/// One chain's series.
#[derive(Clone)]
pub(crate) struct Meters {
    pub(crate) leading: Gauge,
    pub(crate) head: Gauge,
    pub(crate) finalized: Gauge,
    pub(crate) blocks: Counter,
    pub(crate) reorgs: Counter,
    pub(crate) dropped: Counter,
    pub(crate) without_logs: Counter,
    pub(crate) executed_gas: Counter,
    pub(crate) without_diff: Counter,
    pub(crate) pruned: Counter,
    pub(crate) failures: Counter,
    pub(crate) seconds: Histogram,
}

impl Metrics {
    /// Adds them to `registry`, as `sapwood_publisher_*`. Call it once per process.
    pub fn register(registry: &mut Registry) -> Self {
        fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
            let metric = M::default();
            registry.register(name, help, metric.clone());
            metric
        }
        let registry = registry.sub_registry_with_prefix("sapwood_publisher");
        let seconds: ByChain<Histogram> =
            Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 2.0, 15)));
        let help = "Time to fetch and store a record's blocks and append it";
        registry.register("record_seconds", help, seconds.clone());
        Self {
            leading: add(registry, "leading", "1 while this publisher leads"),
            head: add(registry, "head", "Height of the last published block"),
            finalized: add(registry, "finalized", "Height of the published finalized block"),
            blocks: add(registry, "blocks", "Blocks published"),
            reorgs: add(registry, "reorgs", "Records that dropped blocks"),
            dropped: add(registry, "dropped_blocks", "Blocks dropped by reorgs"),
            without_logs: add(registry, "blocks_without_logs", "Blocks stored without their logs"),
            executed_gas: add(registry, "executed_gas", "Gas of the blocks that it has executed"),
            without_diff: add(registry, "blocks_without_diff", "Blocks that it failed to execute"),
            pruned: add(registry, "pruned_blocks", "Blocks whose objects were removed"),
            failures: add(registry, "failures", "Attempts to publish that had to be repeated"),
            seconds,
        }
    }

    pub(crate) fn of(&self, chain: &ChainKey) -> Meters {
        let labels = [("chain", chain.to_string())];
        Meters {
            leading: self.leading.get_or_create_owned(&labels),
            head: self.head.get_or_create_owned(&labels),
            finalized: self.finalized.get_or_create_owned(&labels),
            blocks: self.blocks.get_or_create_owned(&labels),
            reorgs: self.reorgs.get_or_create_owned(&labels),
            dropped: self.dropped.get_or_create_owned(&labels),
            without_logs: self.without_logs.get_or_create_owned(&labels),
            executed_gas: self.executed_gas.get_or_create_owned(&labels),
            without_diff: self.without_diff.get_or_create_owned(&labels),
            pruned: self.pruned.get_or_create_owned(&labels),
            failures: self.failures.get_or_create_owned(&labels),
            seconds: self.seconds.get_or_create_owned(&labels),
        }
    }
}
