//! The gateway's metrics. Every label is bounded: no label holds a client's text.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};
use sapwood_chain::ChainKey;

use crate::{
    jrpcx::Jrpcx,
    rpc::{METHOD_COUNT, Method},
};

type Labels = Vec<(&'static str, String)>;

#[derive(Clone)]
pub(crate) struct Metrics {
    seconds: Family<Labels, Histogram>,
    errors: Family<Labels, Counter>,
    cache: Family<Labels, Counter>,
    backend_calls: Family<Labels, Counter>,
    backend_failures: Family<Labels, Counter>,
    backend_shed: Family<Labels, Counter>,
    retries: Family<Labels, Counter>,
    subscribers: Family<Labels, Gauge>,
    pub(crate) jrpcx: Arc<Jrpcx>,
}

pub(crate) struct ChainMetrics {
    all: Metrics,
    chain: String,
    seconds: Box<[OnceLock<Histogram>]>,
    pub(crate) cache_hits: Counter,
    pub(crate) cache_merges: Counter,
    pub(crate) cache_misses: Counter,
    pub(crate) failovers: Counter,
    pub(crate) hedges: Counter,
    pub(crate) subscribers: Gauge,
}

pub(crate) struct BackendMetrics {
    pub(crate) calls: Counter,
    pub(crate) failures: Counter,
    pub(crate) shed: Counter,
}

impl Metrics {
    pub(crate) fn register(registry: &mut Registry) -> Self {
        let jrpcx = Arc::new(Jrpcx::register(registry));
        let registry = registry.sub_registry_with_prefix("sapwood_gateway");
        let mut counter = |name, help| {
            let family = Family::default();
            registry.register(name, help, family.clone());
            family
        };
        let metrics = Self {
            errors: counter("errors", "Calls that the gateway failed itself, by JSON-RPC code"),
            cache: counter("cache_lookups", "Cacheable calls, by outcome: hit, merged or miss"),
            backend_calls: counter("backend_calls", "Clients' calls sent to a backend"),
            backend_failures: counter("backend_failures", "Those that got no JSON-RPC reply"),
            backend_shed: counter("backend_shed", "Calls not sent, because it was overloaded"),
            retries: counter("retries", "Calls sent to a further backend: failover or hedge"),
            seconds: Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(0.0001, 4.0, 10))
            }),
            subscribers: Family::default(),
            jrpcx,
        };
        registry.register("call_seconds", "Time to answer a call", metrics.seconds.clone());
        registry.register("subscribers", "Open block streams", metrics.subscribers.clone());
        metrics
    }

    pub(crate) fn chain(&self, key: &ChainKey) -> ChainMetrics {
        let chain = key.to_string();
        let counter = |family: &Family<Labels, Counter>, label, value: &str| {
            family.get_or_create(&labels(&chain, label, value)).clone()
        };
        ChainMetrics {
            cache_hits: counter(&self.cache, "outcome", "hit"),
            cache_merges: counter(&self.cache, "outcome", "merged"),
            cache_misses: counter(&self.cache, "outcome", "miss"),
            failovers: counter(&self.retries, "kind", "failover"),
            hedges: counter(&self.retries, "kind", "hedge"),
            subscribers: self.subscribers.get_or_create(&vec![("chain", chain.clone())]).clone(),
            seconds: (0..METHOD_COUNT).map(|_| OnceLock::new()).collect(),
            all: self.clone(),
            chain,
        }
    }
}

impl ChainMetrics {
    pub(crate) fn jrpcx(&self) -> &Jrpcx {
        &self.all.jrpcx
    }

    pub(crate) fn backend(&self, id: &str) -> BackendMetrics {
        let labels = labels(&self.chain, "backend", id);
        BackendMetrics {
            calls: self.all.backend_calls.get_or_create(&labels).clone(),
            failures: self.all.backend_failures.get_or_create(&labels).clone(),
            shed: self.all.backend_shed.get_or_create(&labels).clone(),
        }
    }

    pub(crate) fn observe_call(&self, method: &Method, elapsed: Duration) {
        let labels = || labels(&self.chain, "method", method.spec.name);
        let create = || self.all.seconds.get_or_create(&labels()).clone();
        self.seconds[method.index].get_or_init(create).observe(elapsed.as_secs_f64());
    }

    pub(crate) fn count_error(&self, code: i64) {
        self.all.errors.get_or_create(&labels(&self.chain, "code", &code.to_string())).inc();
    }
}

fn labels(chain: &str, name: &'static str, value: &str) -> Labels {
    vec![("chain", chain.to_owned()), (name, value.to_owned())]
}
