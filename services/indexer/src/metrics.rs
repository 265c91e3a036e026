//! The indexer's metrics.

use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};
use sapwood_chain::ChainKey;

use crate::index::State;

type Labels = [(&'static str, String); 1];

/// The metrics of every chain's indexer. Clones share them.
#[derive(Clone, Default)]
pub struct Metrics {
    height: Family<Labels, Gauge>,
    watermark: Family<Labels, Gauge>,
    rebuilt: Family<Labels, Counter>,
}

impl Metrics {
    /// Adds them to `registry`.
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self::default();
        let Self { height, watermark, rebuilt } = metrics.clone();
        let registry = registry.sub_registry_with_prefix("sapwood_index");
        registry.register("height", "The highest block that has been indexed", height);
        registry.register("sealed_below", "Logs below this height are in segments", watermark);
        registry.register("segments_rebuilt", "Damaged segments that were made anew", rebuilt);
        metrics
    }

    pub(crate) fn observe(&self, chain: &ChainKey, state: &State) {
        let labels = labels(chain);
        self.height.get_or_create(&labels).set(state.next().saturating_sub(1) as i64);
        self.watermark.get_or_create(&labels).set(state.unsealed as i64);
    }

    pub(crate) fn rebuilt(&self, chain: &ChainKey) {
        self.rebuilt.get_or_create(&labels(chain)).inc();
    }
}

fn labels(chain: &ChainKey) -> Labels {
    [("chain", chain.to_string())]
}
