//! The names of registry keys. `{p}` is the chain id, or `{id}/{version}` in version mode.

use sapwood_chain::ChainKey;

/// `{p}/lastBlockNumber`: the confirmed head.
pub const HEAD: &str = "lastBlockNumber";
/// `{p}/nodes/{name}`: State and Archive backends.
pub const NODES: &str = "nodes/";
/// `{p}/nativeNodes/{name}`: the chain's own clients.
pub const NATIVE_NODES: &str = "nativeNodes/";
/// `{p}/writers/{id}`: the publishers that are running.
pub const WRITERS: &str = "writers/";
/// `{p}/writers/leader`: the id of the publisher that leads.
pub const LEADING_WRITER: &str = "writers/leader";
/// `{p}/checker/leader`: the checker that leads.
pub const LEADING_CHECKER: &str = "checker/leader";
/// `{p}/halt`: the halt record.
pub const HALT: &str = "halt";
/// `{p}/epoch`: the count of recoveries from a halt, in decimal.
pub const EPOCH: &str = "epoch";
/// `{id}/version`: the version that a bare chain id stands for.
pub const VERSION: &str = "version";
/// `{id}/outer_block_notice`: the lock on the singleton topic.
pub const SINGLETON_LOCK: &str = "outer_block_notice";
/// `{p}/gateway`: weights and method routes.
pub const GATEWAY: &str = "gateway";
/// `{p}/mirror/{address}:{port}`: where requests are copied to.
pub const MIRRORS: &str = "mirror/";

/// `filters/{p}/{id}`: clients' filters. They change often, so they lie outside the chain's prefix.
const FILTERS: &str = "filters/";

/// The whole key of a filter; with an empty `id`, the prefix of them all.
pub fn filter(chain: &ChainKey, id: &str) -> String {
    format!("{FILTERS}{chain}/{id}")
}

/// The whole key for `name` on `chain`.
pub fn key(chain: &ChainKey, name: &str) -> String {
    format!("{}/{name}", chain.joined('/'))
}

/// The id of the chain that a whole key belongs to.
pub(crate) fn chain_id(key: &str) -> Option<u64> {
    key.trim_start_matches(FILTERS).split(['/', '-']).next()?.parse().ok()
}

/// The chain and name in a whole key. `1/abc/…` and `1-abc/…` name the same chain.
pub fn split(key: &str) -> Option<(ChainKey, &str)> {
    let known = |name: &str| {
        [HEAD, LEADING_CHECKER, HALT, EPOCH, VERSION, SINGLETON_LOCK, GATEWAY].contains(&name)
            || [NODES, NATIVE_NODES, WRITERS, MIRRORS].iter().any(|dir| name.starts_with(dir))
    };
    let (first, rest) = key.split_once('/')?;
    if known(rest) {
        return Some((first.parse().ok()?, rest));
    }
    let (version, name) = rest.split_once('/')?;
    Some((format!("{first}-{version}").parse().ok()?, name)).filter(|_| known(name))
}
