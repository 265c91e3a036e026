//! How a status is put to people, in a terminal and on the page alike.

use sapwood_sdk::v1::{BackendStatus, ChainStatus, Pool};

/// `caught_up` for `NODE_STATE_CAUGHT_UP`.
fn short(name: &str, prefix: &str) -> String {
    name.trim_start_matches(prefix).to_lowercase()
}

pub(crate) fn health(chain: &ChainStatus) -> String {
    short(chain.health().as_str_name(), "HEALTH_")
}

pub(crate) fn state(backend: &BackendStatus) -> String {
    short(backend.state().as_str_name(), "NODE_STATE_")
}

pub(crate) fn pool(backend: &BackendStatus) -> String {
    match backend.pool() {
        Pool::Unspecified => "upstream".to_owned(),
        pool => short(pool.as_str_name(), "POOL_"),
    }
}

fn percent(part: u64, whole: u64) -> Option<String> {
    (whole > 0).then(|| format!("{:.0}%", 100.0 * part as f64 / whole as f64))
}

pub(crate) fn hit_rate(chain: &ChainStatus) -> Option<String> {
    percent(chain.cache_hits, chain.cache_hits + chain.cache_misses)
}

/// Its share of the clients' calls that needed a backend.
pub(crate) fn share(chain: &ChainStatus, backend: &BackendStatus) -> Option<String> {
    percent(backend.calls, chain.backends.iter().map(|backend| backend.calls).sum())
}
