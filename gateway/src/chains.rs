//! The chains that a gateway serves: those configured, and those found in the registry.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, atomic::AtomicBool},
};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use sapwood_chain::{ChainKey, ChainKeyError, select_chain};
use sapwood_mesh::{Directory, Entries, Registry, keys};
use sapwood_upstream::Members;
use serde_json::Value;
use tokio::sync::watch;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    Config, Dialer, access::Allowances, metrics::Metrics, state::ChainState, supervise,
    usage::Usage,
};

pub(crate) struct Chains {
    pub(crate) config: Arc<ArcSwap<Config>>,
    pub(crate) allowances: Allowances,
    pub(crate) usage: Usage,
    pub(crate) draining: AtomicBool,
    /// What outlives the connection that it came by.
    pub(crate) tasks: TaskTracker,
    pub(crate) metrics: Metrics,
    pub(crate) index: Arc<std::sync::OnceLock<crate::Transport>>,
    dialer: Dialer,
    pub(crate) stop: CancellationToken,
    table: ArcSwap<Table>,
    /// The chains that stay whatever the registry says. Its lock serialises changes of the table.
    configured: Mutex<BTreeSet<ChainKey>>,
}

#[derive(Clone, Default)]
struct Table {
    states: BTreeMap<ChainKey, Arc<ChainState>>,
    /// The version that each bare chain id stands for.
    current: BTreeMap<u64, ChainKey>,
}

impl Chains {
    pub(crate) fn new(
        config: Config,
        metrics: Metrics,
        dialer: Dialer,
        stop: CancellationToken,
    ) -> Self {
        let (index, table, configured, allowances, usage, draining, tasks) = Default::default();
        let config = Arc::new(ArcSwap::from_pointee(config));
        Self {
            config,
            index,
            allowances,
            usage,
            draining,
            tasks,
            metrics,
            dialer,
            stop,
            table,
            configured,
        }
    }

    pub(crate) fn all(&self) -> Vec<Arc<ChainState>> {
        self.table.load().states.values().cloned().collect()
    }

    /// The chain that a client means by `text`, which may be empty when there is only one.
    pub(crate) fn select(&self, text: &str) -> Result<Arc<ChainState>, ChainKeyError> {
        let table = self.table.load();
        let Table { states, current } = &**table;
        let bare_id = || match text {
            "" => Some(states.keys().next()?.id).filter(|id| states.keys().all(|k| k.id == *id)),
            _ => text.parse().ok().filter(|key: &ChainKey| key.version.is_none()).map(|key| key.id),
        };
        match (!current.is_empty()).then(bare_id).flatten().and_then(|id| current.get(&id)) {
            Some(key) => {
                states.get(key).cloned().ok_or_else(|| ChainKeyError::Unknown(key.clone()))
            }
            None => select_chain(text, states).cloned(),
        }
    }

    pub(crate) fn add(&self, directory: Directory, members: Members) {
        let mut configured = self.configured.lock();
        configured.insert(directory.chain.clone());
        let mut table = Table::clone(&self.table.load());
        let state = self.start(directory, members);
        let replaced = table.states.insert(state.key.clone(), state);
        self.table.store(Arc::new(table));
        replaced.inspect(|state| state.stop.cancel());
    }

    pub(crate) async fn discover(self: Arc<Self>, registry: Arc<dyn Registry>) {
        let mut entries = registry.watch("");
        loop {
            let seen = entries.borrow_and_update().clone();
            if seen.connected {
                self.apply(&registry, &seen);
            }
            if !matches!(self.stop.run_until_cancelled(entries.changed()).await, Some(Ok(()))) {
                return;
            }
        }
    }

    fn apply(&self, registry: &Arc<dyn Registry>, entries: &Entries) {
        let configured = self.configured.lock();
        let mut table = Table { states: self.table.load().states.clone(), ..Table::default() };
        let mut listed = configured.clone();
        for (key, entry) in &entries.keys {
            match keys::split(key) {
                Some((chain, keys::VERSION)) => match versioned(chain.id, &entry.value) {
                    Some(current) => drop(table.current.insert(chain.id, current)),
                    None if entry.value.trim_ascii().is_empty() => {}
                    None => tracing::warn!("the registry key {key:?} names no version"),
                },
                Some((chain, name)) if shows_a_chain(name) => drop(listed.insert(chain)),
                _ => {}
            }
        }
        for (_, state) in table.states.extract_if(.., |key, _| !listed.contains(key)) {
            tracing::info!("chain {} has left the registry", state.key);
            state.stop.cancel();
        }
        for chain in listed {
            table.states.entry(chain).or_insert_with_key(|chain| {
                tracing::info!("serving chain {chain}, found in the registry");
                let directory = Directory { registry: registry.clone(), chain: chain.clone() };
                self.start(directory, watch::channel(Vec::new()).1)
            });
        }
        self.table.store(Arc::new(table));
    }

    fn start(&self, directory: Directory, members: Members) -> Arc<ChainState> {
        let (config, stop) = (self.config.clone(), self.stop.child_token());
        let state =
            Arc::new(ChainState::new(directory, config, self.index.clone(), &self.metrics, stop));
        tokio::spawn(supervise::run(state.clone(), members, self.dialer.clone()));
        state
    }
}

fn shows_a_chain(name: &str) -> bool {
    name == keys::HEAD || name.starts_with(keys::NODES) || name.starts_with(keys::NATIVE_NODES)
}

/// Operators write a version as `v`, `"v"` or `{"version":"v"}`.
fn versioned(id: u64, value: &[u8]) -> Option<ChainKey> {
    let json: Value = serde_json::from_slice(value).unwrap_or_default();
    let version = json.as_str().or(json["version"].as_str()).or(str::from_utf8(value).ok())?;
    format!("{id}-{}", version.trim()).parse().ok()
}
