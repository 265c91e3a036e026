//! nodex-proxy's metrics, under its names. A label that a client chooses has few values and plain ones.

use std::{collections::HashSet, time::Duration};

use parking_lot::Mutex;
use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::Registry,
};
use sapwood_chain::ChainKey;
use sapwood_upstream::{QueryError, Reply, TransportError};

use crate::{
    access::Caller,
    error::Error,
    exchange::Exchanged,
    stack::{Outcome, Served},
};

const MILLISECONDS: [f64; 12] = [1., 5., 10., 25., 50., 100., 300., 500., 1e3, 3e3, 5e3, 1e4];
const BYTES: [f64; 9] = [10., 50., 100., 500., 1e3, 5e3, 1e4, 1e5, 1e6];
const MOST_HOSTS: usize = 16;
const MOST_DAPPS: usize = 128;

type Labels = Vec<(&'static str, String)>;
/// Counters whose names lack `_total`, which the library would add to a counter's.
type Counts = Family<Labels, Gauge>;
type Histograms = Family<Labels, Histogram>;

pub(crate) struct Jrpcx {
    requests: Counts,
    batches: Counts,
    started: Counts,
    finished: Counts,
    failed: Counts,
    cache_hits: Counts,
    statuses: Counts,
    call_time: Histograms,
    batch_time: Histograms,
    request_sizes: Histograms,
    response_sizes: Histograms,
    checks: Family<Labels, Counter>,
    check_time: Histograms,
    flushes: Family<Labels, Counter>,
    records: Family<Labels, Counter>,
    usage_keys: Counts,
    hosts: Mutex<HashSet<String>>,
    dapps: Mutex<HashSet<String>>,
}

fn bounded(seen: &Mutex<HashSet<String>>, most: usize, value: Option<&str>) -> String {
    let (value, mut seen) = (value.unwrap_or_default(), seen.lock());
    let plain = value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".:_-".contains(&byte));
    let kept = seen.contains(value) || plain && seen.len() < most && seen.insert(value.to_owned());
    if kept { value } else { "other" }.to_owned()
}

fn with(labels: &Labels, more: impl IntoIterator<Item = (&'static str, impl ToString)>) -> Labels {
    labels
        .iter()
        .cloned()
        .chain(more.into_iter().map(|(name, value)| (name, value.to_string())))
        .collect()
}

impl Jrpcx {
    pub(crate) fn register(registry: &mut Registry) -> Self {
        let registry = registry.sub_registry_with_prefix("jrpcx");
        macro_rules! add {
            ($name:literal, $help:literal) => {
                add!($name, $help, Family::default())
            };
            ($name:literal, $help:literal, by $buckets:ident) => {
                add!($name, $help, Histograms::new_with_constructor(|| Histogram::new($buckets)))
            };
            ($name:literal, $help:literal, $family:expr) => {{
                let family = $family;
                registry.register($name, $help, family.clone());
                family
            }};
        }
        Self {
            requests: add!("rpc_request", "Requests"),
            batches: add!("rpc_batch_calls_finished", "Batches"),
            started: add!("rpc_calls_started", "Calls, by application"),
            finished: add!("rpc_calls_finished", "Calls"),
            failed: add!("rpc_calls_failed", "Calls that got an error"),
            cache_hits: add!("rpc_calls_cache_hits", "Calls that the cache answered"),
            statuses: add!("rpc_http_status_code", "Requests, by HTTP status"),
            call_time: add!("rpc_calls_time", "Milliseconds to answer a call", by MILLISECONDS),
            batch_time: add!("rpc_batch_calls_time", "Milliseconds to answer a batch", by MILLISECONDS),
            request_sizes: add!("rpc_request_payload_sizes", "Bytes in a request", by BYTES),
            response_sizes: add!("rpc_response_payload_sizes", "Bytes in a response", by BYTES),
            checks: add!("rpc_health_check", "Looks at a node"),
            check_time: add!("rpc_health_check_duration_ms", "Milliseconds for one", by MILLISECONDS),
            flushes: add!("usage_flush", "Usage reports"),
            records: add!("usage_records", "Their records"),
            usage_keys: add!("usage_aggregation_keys", "The clients in the last report"),
            hosts: Mutex::default(),
            dapps: Mutex::default(),
        }
    }

    fn base(&self, chain: &ChainKey, caller: &Caller) -> Labels {
        vec![
            ("host", bounded(&self.hosts, MOST_HOSTS, caller.pass.tag("host"))),
            ("target", "native".into()),
            ("chain_id", chain.id.to_string()),
            ("chain_version", chain.version.clone().unwrap_or_default()),
        ]
    }

    pub(crate) fn request(
        &self,
        chain: &ChainKey,
        caller: &Caller,
        size: usize,
        exchanged: &Exchanged,
        elapsed: Duration,
    ) {
        let base = self.base(chain, caller);
        let labels = with(&base, [("method", exchanged.method)]);
        self.requests.get_or_create(&base).inc();
        self.statuses
            .get_or_create(&with(&labels, [("status_code", exchanged.status.as_u16())]))
            .inc();
        self.request_sizes.get_or_create(&labels).observe(size as f64);
        self.response_sizes.get_or_create(&labels).observe(exchanged.output.len() as f64);
        if exchanged.method == "batch" {
            self.batches.get_or_create(&base).inc();
            self.batch_time.get_or_create(&base).observe(elapsed.as_secs_f64() * 1e3);
        }
    }

    pub(crate) fn call(
        &self,
        chain: &ChainKey,
        caller: &Caller,
        method: &'static str,
        outcome: &Outcome,
        elapsed: Duration,
    ) {
        let labels = with(&self.base(chain, caller), [("method", method)]);
        let dapp = bounded(&self.dapps, MOST_DAPPS, caller.pass.tag("x-api-dapp"));
        self.started.get_or_create(&with(&labels, [("sourcedapp", dapp)])).inc();
        self.finished.get_or_create(&labels).inc();
        self.call_time.get_or_create(&labels).observe(elapsed.as_secs_f64() * 1e3);
        let (code, reason, node) =
            match outcome.as_ref().map(|answer| (&answer.reply, &answer.served)) {
                Ok((Reply::Result(_), Served::Cache)) => {
                    self.cache_hits.get_or_create(&labels).inc();
                    return;
                }
                Ok((Reply::Result(_), _)) => return,
                Ok((Reply::Error(error), Served::Backend(backend))) => {
                    (error.code, "rpc_error_other", backend.id())
                }
                Ok((Reply::Error(error), _)) => (error.code, "rpc_error_other", ""),
                Err(error) => (error.code(), reason(error), ""),
            };
        let upstream = matches!(outcome, Ok(_) | Err(Error::Backend(_)));
        let (code, upstream) = (code.to_string(), upstream.to_string());
        let more = [
            ("status_code", &*code),
            ("upstream_related", &upstream),
            ("reason", reason),
            ("node_addr", node),
        ];
        self.failed.get_or_create(&with(&labels, more)).inc();
    }

    pub(crate) fn health_check(
        &self,
        chain: &ChainKey,
        node: &str,
        outcome: &Result<(), QueryError>,
        elapsed: Duration,
    ) {
        let status = match outcome {
            Ok(()) => "success",
            Err(QueryError::Transport(TransportError::Timeout)) => "timeout",
            Err(_) => "retry",
        };
        let labels =
            with(&vec![("chain_id", chain.to_string())], [("node_key", node), ("status", status)]);
        self.checks.get_or_create(&labels).inc();
        self.check_time.get_or_create(&labels).observe(elapsed.as_secs_f64() * 1e3);
    }

    pub(crate) fn usage_report(&self, sent: usize, lost: usize) {
        let status = |status: &str| vec![("status", status.to_owned())];
        self.flushes.get_or_create(&status(if lost == 0 { "success" } else { "failed" })).inc();
        self.records.get_or_create(&status("sent")).inc_by(sent as u64);
        self.records.get_or_create(&status("dropped")).inc_by(lost as u64);
        self.usage_keys.get_or_create(&Vec::new()).set((sent + lost) as i64);
    }
}

fn reason(error: &Error) -> &'static str {
    match error {
        Error::RateLimited(_) | Error::Overloaded => "rate_limited",
        Error::Denied(_) | Error::Unsupported { .. } => "method_not_allowed",
        Error::InvalidParams(_) => "invalid_params",
        Error::Backend(TransportError::Malformed) => "invalid_response",
        Error::Backend(TransportError::Timeout) => "upstream_gateway_timeout",
        Error::Backend(_) => "upstream_bad_gateway",
        Error::NoBackend | Error::NoHead | Error::NotHeld(_) => "no_backends_available",
        _ => "server_error_other",
    }
}
