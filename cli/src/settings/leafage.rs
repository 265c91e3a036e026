//! The keys of consistency-checker's config file, as the settings that they stand for.

use anyhow::{Result, bail};

use super::layers::{Given, Layer};

/// Its key, whether that holds a list, and our setting. `chain_id`, `listen`, `ready_ratio`,
/// `check_interval_ms` and the `fork_scan_*` pair need no translation.
const RENAMED: [(&str, bool, &str); 10] = [
    ("consistency_db_path", false, "data_dir"),
    ("etcd_endpoints", true, "etcd"),
    ("inner_brokers", true, "kafka"),
    ("inner_new_block_topic", false, "published_topic"),
    ("outer_brokers", true, "kafka_confirmed"),
    (OUTER_TOPIC, false, "confirmed_topic"),
    (OUTER_BUCKET, false, "s3_outer"),
    ("outer_s3_region", false, "s3_region"),
    (VERSION, false, "chain_version"),
    (VERSION_TOPIC, false, "confirmed_topic"),
];
const OUTER_TOPIC: &str = "outer_new_block_topic";
const OUTER_BUCKET: &str = "outer_s3_bucket";
const VERSION: &str = "version";
const VERSION_TOPIC: &str = "outer_version_new_block_topic";

/// Keys for what Sapwood does by other means.
const UNUSED: [&str; 8] = [
    "check_num",
    "commit_interval",
    "etcd_lock_ttl",
    "etcd_write_timeout_ms",
    "inner_new_block_group_id",
    "msg_wait_timeout",
    "rpc_node_timeout_ms",
    "version_check_interval",
];

const COMPATIBLE: &str = "leafage_compatible";

/// Each key, and whether it holds a list.
pub(super) fn keys<'a>() -> impl Iterator<Item = (&'a str, bool)> {
    let renamed = RENAMED.into_iter().map(|(key, list, _)| (key, list));
    renamed.chain(UNUSED.map(|key| (key, false)))
}

/// Replaces those keys in what a file gave.
pub(super) fn translate(layer: &mut Layer, warnings: &mut Vec<String>) -> Result<()> {
    let given = |key| layer.get(key).and_then(|values| values.first());
    let Some(origin) = keys().find_map(|(key, _)| Some(given(key)?.origin.clone())) else {
        return Ok(());
    };
    let versioned = match (given(VERSION), given(VERSION_TOPIC)) {
        (Some(one), None) | (None, Some(one)) => {
            bail!("{}: `{VERSION}` and `{VERSION_TOPIC}` are given together", one.origin)
        }
        (version, _) => version.is_some(),
    };
    for (key, _, ours) in RENAMED {
        let Some(mut values) = layer.remove(key) else { continue };
        let ours = if key == OUTER_TOPIC && versioned { "singleton_topic" } else { ours };
        if key == OUTER_BUCKET && !values[0].text.starts_with("s3://") {
            values[0].text.insert_str(0, "s3://");
        }
        if let Some(both) = layer.insert(ours.to_owned(), values) {
            bail!("{}: `{ours}` and `{key}` are the same setting; keep one", both[0].origin);
        }
    }
    let unused: Vec<_> = UNUSED.into_iter().filter(|key| layer.remove(*key).is_some()).collect();
    if !unused.is_empty() {
        warnings.push(format!("these settings have no effect: {}", unused.join(", ")));
    }
    layer.entry(COMPATIBLE.to_owned()).or_insert_with(|| {
        warnings
            .push(format!("{origin} is a setting of Leafage's, so {COMPATIBLE} is on by default"));
        vec![Given { text: true.to_string(), origin }]
    });
    Ok(())
}
