//! A registry in this process. Keys without a lease are also kept in `DIR/{chain id}/registry/`.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use bytes::Bytes;
use heed::types::Str;
use parking_lot::Mutex;
use sapwood_chain::ChainKey;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{
    Change, Condition, Entries, Entry, Error, Lease, LeaseId, Registry, Result, Store, Table,
    error::{blocking, unusable},
    keys,
    registry::covers,
};

const FORMAT: u32 = 1;
const MAX_OPERATIONS: usize = 128;
const ROLE: &str = "registry";

pub(crate) struct EmbeddedRegistry(Arc<Shared>);

struct Shared {
    /// Held through a whole transaction, and never on an async thread.
    disk: Mutex<Disk>,
    /// Never held while waiting for the disk.
    memory: Mutex<Memory>,
}

struct Disk {
    dir: PathBuf,
    chains: BTreeMap<u64, (Store, Table<Str>)>,
}

#[derive(Default)]
struct Memory {
    keys: BTreeMap<String, Entry>,
    /// The source of both revisions and lease ids.
    counter: i64,
    leases: BTreeSet<LeaseId>,
    watchers: Vec<(String, watch::Sender<Arc<Entries>>)>,
}

struct EmbeddedLease {
    registry: Arc<Shared>,
    id: LeaseId,
    ended: CancellationToken,
}

impl EmbeddedRegistry {
    /// Loads the keys of every chain in `dir`.
    pub(crate) fn open(dir: &Path) -> Result<Self> {
        let mut disk = Disk { dir: dir.to_owned(), chains: BTreeMap::new() };
        let mut memory = Memory::default();
        for id in stored_chains(dir).map_err(|error| unusable(dir, error))? {
            let (store, table) = disk.chain(id)?;
            let view = store.snapshot()?;
            for row in table.iter(&view)? {
                let (key, value) = row?;
                memory.apply(Change::Put(key.to_owned(), Bytes::copy_from_slice(value), None));
            }
        }
        Ok(Self(Arc::new(Shared { disk: Mutex::new(disk), memory: Mutex::new(memory) })))
    }
}

fn stored_chains(dir: &Path) -> io::Result<Vec<u64>> {
    let entries = match dir.read_dir() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?.collect::<io::Result<Vec<_>>>()?,
    };
    let stored = entries.iter().filter(|entry| entry.path().join(ROLE).is_dir());
    Ok(stored.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect())
}

impl Disk {
    fn chain(&mut self, id: u64) -> Result<&(Store, Table<Str>)> {
        if !self.chains.contains_key(&id) {
            let store = Store::open(&self.dir, &ChainKey::new(id), ROLE, FORMAT)?;
            let table = store.table("keys")?;
            self.chains.insert(id, (store, table));
        }
        Ok(&self.chains[&id])
    }

    /// Sets or removes keys, which must be of one chain so that one store holds them all.
    fn write(&mut self, rows: &BTreeMap<&str, Option<&Bytes>>) -> Result<()> {
        let Some(first) = rows.keys().next() else { return Ok(()) };
        let one_chain = |&id: &u64| rows.keys().all(|key| keys::chain_id(key) == Some(id));
        let Some(id) = keys::chain_id(first).filter(one_chain) else {
            let keys = rows.keys();
            return Err(Error::Refused(format!("the keys {keys:?} are not those of one chain")));
        };
        let (store, table) = self.chain(id)?;
        store.write_blocking(|txn| {
            for (key, value) in rows {
                match value {
                    Some(value) => table.put(txn, key, value)?,
                    None => drop(table.delete(txn, key)?),
                }
            }
            Ok(())
        })
    }
}

impl Memory {
    fn count(&mut self) -> i64 {
        self.counter += 1;
        self.counter
    }

    fn apply(&mut self, change: Change) {
        match change {
            Change::Put(key, value, lease) if lease.is_none_or(|id| self.leases.contains(&id)) => {
                let revision = self.count();
                self.keys.insert(key, Entry { value, revision, lease });
            }
            // The lease of such a put ended while the transaction waited for the disk.
            Change::Put(key, ..) | Change::Delete(key) => drop(self.keys.remove(&key)),
        }
    }

    fn under(&self, prefix: &str) -> Arc<Entries> {
        let covered = self.keys.iter().filter(|(key, _)| covers(prefix, key));
        let keys = covered.map(|(key, entry)| (key.clone(), entry.clone())).collect();
        Arc::new(Entries { connected: true, keys })
    }

    fn announce(&mut self, changed: &[String]) {
        self.watchers.retain(|(_, sender)| !sender.is_closed());
        for (prefix, sender) in &self.watchers {
            if changed.iter().any(|key| covers(prefix, key)) {
                sender.send_replace(self.under(prefix));
            }
        }
    }
}

impl Shared {
    fn transact(&self, conditions: &[Condition], changes: Vec<Change>) -> Result<bool> {
        // What etcd refuses, so that a role behaves alike on both.
        let distinct: BTreeSet<_> = changes.iter().map(Change::key).collect();
        if distinct.len() < changes.len() || changes.len().max(conditions.len()) > MAX_OPERATIONS {
            let rule = format!("changes each key once, and has at most {MAX_OPERATIONS} changes");
            return Err(Error::Refused(format!("a registry transaction {rule} or conditions")));
        }
        let mut disk = self.disk.lock();
        let mut memory = self.memory.lock();
        if !conditions.iter().all(|condition| condition.holds(&memory.keys)) {
            return Ok(false);
        }
        let mut rows = BTreeMap::new();
        for change in &changes {
            let key = change.key();
            match change {
                Change::Put(_, _, Some(lease)) if !memory.leases.contains(lease) => {
                    let reason = format!("the lease for {key} has ended");
                    return Err(Error::Unavailable { service: "the registry", reason });
                }
                Change::Put(_, value, None) => drop(rows.insert(key, Some(value))),
                _ if memory.keys.get(key).is_some_and(|entry| entry.lease.is_none()) => {
                    rows.insert(key, None);
                }
                _ => {}
            }
        }
        parking_lot::MutexGuard::unlocked(&mut memory, || disk.write(&rows))?;
        let changed: Vec<_> = changes.iter().map(|change| change.key().to_owned()).collect();
        changes.into_iter().for_each(|change| memory.apply(change));
        memory.announce(&changed);
        Ok(true)
    }
}

#[async_trait]
impl Registry for EmbeddedRegistry {
    async fn get(&self, key: &str) -> Result<Option<Entry>> {
        Ok(self.0.memory.lock().keys.get(key).cloned())
    }

    async fn transact(&self, conditions: Vec<Condition>, changes: Vec<Change>) -> Result<bool> {
        let registry = self.0.clone();
        blocking(move || registry.transact(&conditions, changes)).await
    }

    fn watch(&self, prefix: &str) -> watch::Receiver<Arc<Entries>> {
        let mut memory = self.0.memory.lock();
        let (sender, receiver) = watch::channel(memory.under(prefix));
        memory.watchers.push((prefix.to_owned(), sender));
        receiver
    }

    async fn lease(&self, _ttl: Duration) -> Result<Box<dyn Lease>> {
        let mut memory = self.0.memory.lock();
        let id = memory.count();
        memory.leases.insert(id);
        let (registry, ended) = (self.0.clone(), CancellationToken::new());
        Ok(Box::new(EmbeddedLease { registry, id, ended }))
    }
}

impl EmbeddedLease {
    fn end(&self) {
        self.ended.cancel();
        let mut memory = self.registry.memory.lock();
        memory.leases.remove(&self.id);
        let removed = memory.keys.extract_if(.., |_, entry| entry.lease == Some(self.id));
        let changed: Vec<_> = removed.map(|(key, _)| key).collect();
        memory.announce(&changed);
    }
}

#[async_trait]
impl Lease for EmbeddedLease {
    fn id(&self) -> LeaseId {
        self.id
    }

    async fn lost(&self) {
        self.ended.cancelled().await;
    }

    async fn revoke(&self) {
        self.end();
    }
}

impl Drop for EmbeddedLease {
    fn drop(&mut self) {
        self.end();
    }
}
