//! The keys of nodex-proxy's config file, as the settings that they stand for. A nested key is
//! named by its path.

use anyhow::{Context, Result, bail};

use super::{
    file::Shape::{self, *},
    layers::{Given, Layer, Origin},
};

const LOG: &str = "proxy_config.processor.observability_log.enable";
const NAMES: &str = "proxy_config.processor.method_name_checker.enable";
const RANGE: &str = "proxy_config.processor.block_range_query_limit.enable";
const TRACE: &str = "proxy_config.observability.trace.enable";
const SECTION: &str = "proxy_config";

/// Its key, that key's shape, our setting, and the switch that must be on for it to count.
/// `listen`, `log_level` and `etcd_endpoints` need no translation here.
const RENAMED: [(&str, Shape, &str, Option<&str>); 19] = [
    ("metric_listen", One, "admin_listen", None),
    ("usage.kafka_brokers", List, "usage_kafka", None),
    ("usage.kafka_topic", One, "usage_topic", None),
    ("usage.report_interval", One, "usage_interval_ms", None),
    ("proxy_config.node_select_strategy", One, "balance", None),
    ("proxy_config.etcd_prefix", One, "etcd_prefix", None),
    ("proxy_config.default_rpc_timeout", One, "timeout_ms", None),
    ("proxy_config.rpc_method_timeout_config", List, "method_timeout_ms", None),
    ("proxy_config.connection_pool_size", One, "max_backend_calls", None),
    ("proxy_config.processor.method_denied", List, "deny_method", None),
    ("proxy_config.processor.rate_limiter.rpc_methods", List, "method_rate", None),
    ("proxy_config.processor.request_mirror.enable", One, "mirror", None),
    ("proxy_config.processor.method_name_checker.regexp", One, "method_pattern", Some(NAMES)),
    ("proxy_config.processor.method_name_checker.denied_regexp", One, "deny_pattern", Some(NAMES)),
    ("proxy_config.processor.observability_log.enable_error_log", One, "log_errors", Some(LOG)),
    ("proxy_config.processor.observability_log.slow_threshold.default", One, "slow_ms", Some(LOG)),
    (
        "proxy_config.processor.observability_log.slow_threshold.rpc_methods",
        List,
        "method_slow_ms",
        Some(LOG),
    ),
    (
        "proxy_config.processor.block_range_query_limit.recent_blocks",
        One,
        "recent_blocks",
        Some(RANGE),
    ),
    ("proxy_config.observability.trace.sampling_ratio", One, "trace_ratio", Some(TRACE)),
];
const COLLECTOR: &str = "proxy_config.observability.trace.otlp_endpoint";

/// What nodex-proxy assumes for a key that its file leaves out.
const DEFAULTS: [(&str, &str, Option<&str>); 8] = [
    ("listen", "8663", None),
    ("admin_listen", "8664", None),
    ("balance", "random", None),
    ("timeout_ms", "5000", None),
    ("jrpcx_metrics", "true", None),
    ("deny_method", "txpool_content,txpool_inspect,txpool_contentFrom,txpool_status", None),
    ("method_pattern", "^[a-zA-Z_][a-zA-Z0-9_]*$", Some(NAMES)),
    ("slow_ms", "500", Some(LOG)),
];

const UNUSED: [&str; 19] = [
    "proxy_config.block_reader_cache_ttl",
    "proxy_config.chain_id",
    "proxy_config.conn_dial_timeout",
    "proxy_config.conn_max_idle_duration",
    "proxy_config.conn_max_wait_timeout",
    "proxy_config.enable_pprof",
    "proxy_config.internal_api_listen",
    "proxy_config.native_node_url",
    "proxy_config.node_health_check_max_wait",
    "proxy_config.node_health_check_timeout",
    "proxy_config.observability.log",
    "proxy_config.observability.metric",
    "proxy_config.observability.static_resource",
    "proxy_config.official_node_url",
    "proxy_config.processor.block_range_query_limit.hash_block_enable",
    "proxy_config.processor.block_range_query_limit.rewrite_to_latest",
    "proxy_config.reverse_proxy",
    "proxy_config.rpc_listen",
    "proxy_config.service_name",
];

pub(super) fn keys<'a>() -> impl Iterator<Item = (&'a str, Shape)> {
    let switches = [LOG, NAMES, RANGE, TRACE, COLLECTOR].map(|key| (key, One));
    let renamed = RENAMED.into_iter().map(|(key, shape, ..)| (key, shape));
    renamed.chain(switches).chain(UNUSED.map(|key| (key, Ignored)))
}

/// Replaces those keys in what a file gave. `typed` has all its keys, even those with no value.
pub(super) fn translate(
    layer: &mut Layer,
    typed: &[String],
    file: &Origin,
    warnings: &mut Vec<String>,
) -> Result<()> {
    let mut on = vec![None];
    for switch in [LOG, NAMES, RANGE, TRACE] {
        match layer.remove(switch).as_deref() {
            Some([Given { text, .. }]) if text.eq_ignore_ascii_case("true") => {
                on.push(Some(switch))
            }
            Some([Given { text, origin }]) if !text.eq_ignore_ascii_case("false") => {
                bail!("{origin}: expected true or false")
            }
            _ => {}
        }
    }
    for (key, _, ours, switch) in
        RENAMED.into_iter().chain([(COLLECTOR, One, "otlp_url", Some(TRACE))])
    {
        let Some(mut values) = layer.remove(key).filter(|_| on.contains(&switch)) else { continue };
        // There, zero means that a number is not set.
        values.retain(|given| given.text != "0" && !given.text.ends_with("=0"));
        if let ("usage_interval_ms", [given]) = (ours, &mut values[..]) {
            let time = humantime::parse_duration(&given.text);
            given.text = time
                .ok()
                .with_context(|| format!("{}: expected a time, such as 5s", given.origin))?
                .as_millis()
                .to_string();
        }
        if let Some(both) =
            (!values.is_empty()).then(|| layer.insert(ours.to_owned(), values)).flatten()
        {
            bail!("{}: `{ours}` and `{key}` are the same setting; keep one", both[0].origin);
        }
    }
    let unused: Vec<_> =
        UNUSED.into_iter().filter(|key| typed.iter().any(|typed| typed == key)).collect();
    if !unused.is_empty() {
        warnings.push(format!("these settings have no effect: {}", unused.join(", ")));
    }
    if !typed.iter().any(|key| key == SECTION) {
        return Ok(());
    }
    // A file that lists no denied method denies none.
    let denies_none = typed.iter().any(|key| key == "proxy_config.processor.method_denied");
    for (ours, default, _) in DEFAULTS
        .into_iter()
        .filter(|(ours, ..)| !denies_none || *ours != "deny_method")
        .filter(|(.., switch)| on.contains(switch))
    {
        let given = |text: &str| Given { text: text.to_owned(), origin: file.clone() };
        layer.entry(ours.to_owned()).or_insert_with(|| default.split(',').map(given).collect());
    }
    // There, a bare port is on every interface.
    for (_, values) in
        layer.iter_mut().filter(|(name, _)| ["listen", "admin_listen"].contains(&name.as_str()))
    {
        if values[0].text.parse::<u16>().is_ok() {
            values[0].text.insert(0, ':');
        }
    }
    Ok(())
}
