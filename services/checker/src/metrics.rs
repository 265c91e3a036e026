//! What the checker counts. The `pipeline_*` names are those of Leafage's checker.

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Metric, Registry},
};
use sapwood_chain::{BlockRef, ChainKey};

type ByChain<M> = Family<[(&'static str, String); 1], M>;

/// The checker's metrics, for every chain in a process.
#[derive(Clone, Debug)]
pub struct Metrics {
    info: Family<[(&'static str, String); 2], Gauge>,
    number: ByChain<Gauge>,
    time: ByChain<Gauge>,
    scan_rewrites: ByChain<Counter>,
    scan_skipped: ByChain<Counter>,
    scan_errors: ByChain<Counter>,
    mark_failures: ByChain<Counter>,
    leading: ByChain<Gauge>,
    gateways: ByChain<Gauge>,
    blocks: ByChain<Counter>,
    dropped: ByChain<Counter>,
    failures: ByChain<Counter>,
    seconds: ByChain<Histogram>,
    steps: Family<[(&'static str, String); 2], Histogram>,
}

/// One chain's series.
pub(crate) struct Meters {
    number: Gauge,
    time: Gauge,
    pub(crate) scan_rewrites: Counter,
    pub(crate) scan_skipped: Counter,
    pub(crate) scan_errors: Counter,
    pub(crate) mark_failures: Counter,
    pub(crate) leading: Gauge,
    pub(crate) gateways: Gauge,
    pub(crate) blocks: Counter,
    pub(crate) dropped: Counter,
    pub(crate) failures: Counter,
    pub(crate) seconds: Histogram,
    /// The parts of `seconds`: the registry, the gateways, the log and the store.
    pub(crate) steps: [Histogram; 4],
}

impl Metrics {
    /// Adds them to `registry`. Call it once per process.
    pub fn register(registry: &mut Registry) -> Self {
        let histogram: fn() -> Histogram = || Histogram::new(exponential_buckets(0.0005, 2.0, 14));
        let (seconds, steps) =
            (Family::new_with_constructor(histogram), Family::new_with_constructor(histogram));
        let help = "Time that a confirmation waits for the registry, gateways, log and store";
        registry.register("sapwood_checker_step_seconds", help, steps.clone());
        let help = "Time from a block's quorum to its announcement";
        registry.register("sapwood_checker_confirm_seconds", help, seconds.clone());
        fn add<M: Metric + Clone + Default>(to: &mut Registry, name: &str, help: &str) -> M {
            let metric = M::default();
            to.register(name, help, metric.clone());
            metric
        }
        let to = registry;
        Self {
            info: add(to, "pipeline_node_info", "1 for each chain that is checked"),
            number: add(to, "pipeline_block_num", "Height of the confirmed head"),
            time: add(to, "pipeline_block_time", "Timestamp of the confirmed head"),
            scan_rewrites: add(to, "pipeline_fork_scan_rewrites", "Fork marks that scans repaired"),
            scan_skipped: add(
                to,
                "pipeline_fork_scan_skipped",
                "Heights that scans found unstored",
            ),
            scan_errors: add(to, "pipeline_fork_scan_errors", "Scans that failed"),
            mark_failures: add(to, "pipeline_drop_block_rewrite_failures", "Marks left to a scan"),
            leading: add(to, "sapwood_checker_leading", "1 while this checker leads"),
            gateways: add(to, "sapwood_checker_gateways", "Gateways told of the last block"),
            blocks: add(to, "sapwood_checker_blocks", "Blocks confirmed"),
            dropped: add(
                to,
                "sapwood_checker_dropped_blocks",
                "Confirmed blocks dropped by reorgs",
            ),
            failures: add(to, "sapwood_checker_failures", "Times that it had to start over"),
            seconds,
            steps,
        }
    }

    pub(crate) fn of(&self, chain: &ChainKey) -> Meters {
        let role = ("role", "consistency-checker".to_owned());
        self.info.get_or_create(&[("chain_id", chain.id.to_string()), role]).set(1);
        let labels = [("chain", chain.to_string())];
        Meters {
            number: self.number.get_or_create_owned(&labels),
            time: self.time.get_or_create_owned(&labels),
            scan_rewrites: self.scan_rewrites.get_or_create_owned(&labels),
            scan_skipped: self.scan_skipped.get_or_create_owned(&labels),
            scan_errors: self.scan_errors.get_or_create_owned(&labels),
            mark_failures: self.mark_failures.get_or_create_owned(&labels),
            leading: self.leading.get_or_create_owned(&labels),
            gateways: self.gateways.get_or_create_owned(&labels),
            blocks: self.blocks.get_or_create_owned(&labels),
            dropped: self.dropped.get_or_create_owned(&labels),
            failures: self.failures.get_or_create_owned(&labels),
            seconds: self.seconds.get_or_create_owned(&labels),
            steps: ["registry", "gateways", "log", "store"].map(|step| {
                self.steps.get_or_create_owned(&[labels[0].clone(), ("step", step.to_owned())])
            }),
        }
    }
}

impl Meters {
    pub(crate) fn set_head(&self, head: &BlockRef) {
        self.number.set(head.number.try_into().unwrap_or(i64::MAX));
        self.time.set(head.timestamp.try_into().unwrap_or(i64::MAX));
    }
}
