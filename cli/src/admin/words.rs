//! How a status is put to people, in a terminal and on the page alike.

use sapwood_sdk::v1::{BackendStatus, BlockRef, ChainStatus, Health, NodeState, Pool};

/// The heights that the tree shows.
pub(crate) const HEIGHTS: u64 = 12;

const HALTED: &str = "Find out why the upstreams left the finalized block. If their branch is the \
                      right one, run `sapwood admin recover`.";
/// What to do about a problem, by how it begins. The rest of it may be a node's own words.
const REMEDIES: &[(&[&str], &str)] = &[
    (&["the registry"], "Check that etcd is running, and that this process can reach it."),
    (&["registry key", "the registered node"], "Correct or delete that key in etcd."),
    (
        &["calls are being shed"],
        "Add a backend, limit the clients' rates, or raise --max-backend-calls if it has room.",
    ),
    (
        &["no checker", "the checker", "confirmation", "lastBlockNumber"],
        "Check that a checker is running, that it reaches Kafka, and that its backends keep up.",
    ),
    (
        &["the publisher is", "cannot publish"],
        "Check that a publisher is running, and can write to its log and its object store.",
    ),
    (
        &["no backend", "no upstream", "upstream ", "the head is older", "the chain has no head"],
        "Check that the backends are running and in sync, or add another --upstream.",
    ),
];
const OTHERWISE: &str = "Read the log of the role that is named, and fix the cause that it gives.";

/// `caught_up` for `NODE_STATE_CAUGHT_UP`.
fn short(name: &str, prefix: &str) -> String {
    name.trim_start_matches(prefix).to_lowercase()
}

pub(crate) fn health(chain: &ChainStatus) -> String {
    short(chain.health().as_str_name(), "HEALTH_")
}

pub(crate) fn state(backend: &BackendStatus) -> String {
    match backend.state() {
        NodeState::Unspecified => "unprobed".to_owned(),
        state => short(state.as_str_name(), "NODE_STATE_"),
    }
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

/// How many blocks it is behind the highest backend.
pub(crate) fn lag(chain: &ChainStatus, backend: &BackendStatus) -> Option<u64> {
    let height = |backend: &BackendStatus| backend.head.as_ref().map(|head| head.number);
    Some(chain.backends.iter().filter_map(height).max()? - height(backend)?)
}

/// What to do about its problems, with no repeats. A halt outranks the others.
pub(crate) fn remedies(chain: &ChainStatus) -> Vec<&'static str> {
    if chain.health() == Health::Halted {
        return vec![HALTED];
    }
    let mut remedies = Vec::new();
    for problem in &chain.problems {
        let known =
            REMEDIES.iter().find(|(starts, _)| starts.iter().any(|it| problem.starts_with(*it)));
        let remedy = known.map_or(OTHERWISE, |(_, remedy)| *remedy);
        if !remedies.contains(&remedy) {
            remedies.push(remedy);
        }
    }
    remedies
}

/// The last blocks, each with its row: 0 for the confirmed chain, and another for each fork.
pub(crate) fn rows(chain: &ChainStatus) -> Vec<(&BlockRef, u64)> {
    let mut blocks: Vec<_> = chain.recent.iter().collect();
    blocks.sort_by_key(|block| std::cmp::Reverse(block.number));
    let top = blocks.first().map_or(0, |block| block.number);
    blocks.retain(|block| top - block.number < HEIGHTS);
    let head = chain.confirmed.as_ref().or(chain.latest.as_ref());
    let mut placed: Vec<(&BlockRef, u64)> = Vec::new();
    for block in blocks {
        let children = placed.iter().filter(|(child, _)| child.parent_hash == block.hash);
        let is_head = head.is_some_and(|head| head.hash == block.hash);
        let row = is_head.then_some(0).or(children.map(|(_, row)| *row).min());
        // A fork takes the first row that has room at its tip.
        let is_taken =
            |row| placed.iter().any(|(other, at)| *at == row && other.number <= block.number + 1);
        let row = row.or_else(|| (1..).find(|row| !is_taken(*row))).unwrap_or_default();
        placed.push((block, row));
    }
    placed
}
