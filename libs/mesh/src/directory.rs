//! One chain's part of the registry, as typed records.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{SystemTime, UNIX_EPOCH},
};

use sapwood_chain::{ChainKey, Report, Violation};
use sapwood_sdk::v1::{
    ChainStatus, CheckerRecord, HaltRecord, HeadRecord, Health, MirrorRecord, NodeRecord, Pool,
    RoutingRecord, WriterRecord,
};
use tokio::sync::watch;

use crate::{Change, Condition, Entries, Entry, Registry, Result, codec, keys};

/// Reads and writes one chain's keys.
#[derive(Clone)]
pub struct Directory {
    /// The registry behind it.
    pub registry: Arc<dyn Registry>,
    /// The chain.
    pub chain: ChainKey,
}

/// All that the registry says of one chain.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ChainRecords {
    /// False until the first read, and while the registry cannot be reached.
    pub connected: bool,
    /// The confirmed head.
    pub head: Option<HeadRecord>,
    /// Backends, by name within the chain, such as `nodes/10.0.0.5_8545`.
    pub nodes: BTreeMap<String, NodeRecord>,
    /// Weights and method routes.
    pub routing: RoutingRecord,
    /// Where reads are copied to, by name within the chain.
    pub mirrors: BTreeMap<String, MirrorRecord>,
    /// The leading checker.
    pub checker: Option<CheckerRecord>,
    /// The leading publisher's id.
    pub publisher: Option<String>,
    /// The ids of the publishers that are running.
    pub publishers: Vec<String>,
    /// Set while the chain is halted.
    pub halt: Option<HaltRecord>,
    /// The count of recoveries from a halt.
    pub epoch: u64,
    /// A message for each key whose value could not be read.
    pub unreadable: Vec<String>,
    /// Every key of the chain, by name within it.
    pub entries: BTreeMap<String, Entry>,
}

impl ChainRecords {
    /// Picks out and decodes one chain's keys.
    pub fn of(chain: &ChainKey, entries: &Entries) -> Self {
        let mut records = Self { connected: entries.connected, ..Self::default() };
        for (key, entry) in &entries.keys {
            let Some((_, name)) = keys::split(key).filter(|(of, _)| of == chain) else { continue };
            if let Err(error) = records.read(name, &entry.value) {
                records.unreadable.push(format!("registry key {key:?}: {error}"));
            }
            records.entries.insert(name.to_owned(), entry.clone());
        }
        records
    }

    /// Takes in the value of the key with this name.
    pub fn read(&mut self, name: &str, value: &[u8]) -> Result<()> {
        match name {
            keys::HEAD => self.head = Some(codec::decode(value)?),
            keys::LEADING_CHECKER => self.checker = Some(codec::decode(value)?),
            keys::LEADING_WRITER => self.publisher = Some(String::from_utf8_lossy(value).into()),
            keys::EPOCH => self.epoch = codec::decode(value)?,
            keys::GATEWAY => self.routing = codec::decode(value)?,
            _ if name.starts_with(keys::MIRRORS) => {
                self.mirrors.insert(name.to_owned(), codec::decode(value)?);
            }
            keys::HALT => {
                // A halt that cannot be read still halts.
                self.halt = Some(HaltRecord::default());
                self.halt = Some(codec::decode(value)?);
            }
            _ if name.starts_with(keys::NODES) || name.starts_with(keys::NATIVE_NODES) => {
                let mut node: NodeRecord = codec::decode(value)?;
                if name.starts_with(keys::NATIVE_NODES) {
                    node.set_pool(Pool::Native);
                }
                self.nodes.insert(name.to_owned(), node);
            }
            // Later Leafage releases keep a lock below the leader key.
            _ => {
                let id = name.strip_prefix(keys::WRITERS).filter(|id| !id.contains('/'));
                if let Some(id) = id {
                    self.publishers.push(id.to_owned());
                    codec::decode::<WriterRecord>(value)?;
                }
            }
        }
        Ok(())
    }

    /// Why the chain is halted, naming both blocks and the way out.
    pub fn halt_reason(&self) -> Option<String> {
        let cause = Violation::try_from(self.halt.as_ref()?)
            .map_or_else(|_| "finality violated".to_owned(), |violation| violation.to_string());
        Some(format!("the chain is halted: {cause}; `sapwood admin recover` lifts the halt"))
    }

    /// Adds a halt, the loss of the registry and its unreadable keys to a running role's status.
    pub fn report(&self, status: &mut ChainStatus) {
        status.worsen(Health::Ok);
        if let Some(reason) = self.halt_reason() {
            status.problem(Health::Halted, reason);
            status.halt.clone_from(&self.halt);
        }
        if !self.connected {
            status.problem(Health::Degraded, "the registry cannot be reached");
        }
        self.unreadable.iter().for_each(|key| status.problem(Health::Degraded, key));
    }

    fn warn_of_unreadable(&self, known: &[String]) {
        for key in self.unreadable.iter().filter(|key| !known.contains(key)) {
            tracing::warn!("passed over {key}");
        }
    }

    /// Waits until the chain is known not to be halted, and returns its epoch.
    pub async fn running(records: &mut watch::Receiver<Arc<Self>>) -> Option<u64> {
        let running = records.wait_for(|records| records.connected && records.halt.is_none());
        running.await.ok().map(|records| records.epoch)
    }

    /// Resolves once `epoch` has ended in a halt or a recovery.
    pub async fn ended(records: &mut watch::Receiver<Arc<Self>>, epoch: u64) {
        let over = |now: &Arc<Self>| now.connected && (now.halt.is_some() || now.epoch != epoch);
        let _ = records.wait_for(over).await;
    }
}

impl Directory {
    /// The whole key for `name`, one of those in [`keys`].
    pub fn key(&self, name: &str) -> String {
        keys::key(&self.chain, name)
    }

    /// The chain's records, kept current for as long as a receiver lives.
    pub fn watch(&self) -> watch::Receiver<Arc<ChainRecords>> {
        let chain = self.chain.clone();
        let mut entries = self.registry.watch(&chain.id.to_string());
        let first = ChainRecords::of(&chain, &entries.borrow_and_update());
        first.warn_of_unreadable(&[]);
        let (sender, receiver) = watch::channel(Arc::new(first));
        tokio::spawn(async move {
            loop {
                tokio::select! {
                    () = sender.closed() => return,
                    changed = entries.changed() => if changed.is_err() { return },
                }
                let records = ChainRecords::of(&chain, &entries.borrow_and_update());
                if **sender.borrow() != records {
                    records.warn_of_unreadable(&sender.borrow().unreadable);
                    sender.send_replace(Arc::new(records));
                }
            }
        });
        receiver
    }

    /// Halts the chain, unless it is halted already or has been recovered since `epoch`.
    pub async fn halt(&self, violation: Violation, role: &str, epoch: u64) -> Result<()> {
        let record = HaltRecord {
            finalized: Some(violation.finalized.into()),
            conflicting: Some(violation.conflicting.into()),
            role: role.to_owned(),
            time: SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs(),
        };
        let put = Change::Put(self.key(keys::HALT), codec::encode(&record)?, None);
        self.registry.transact(self.running_in(epoch), vec![put]).await.map(drop)
    }

    /// Conditions that hold until the chain halts or leaves `epoch`.
    pub fn running_in(&self, epoch: u64) -> Vec<Condition> {
        vec![Condition::Absent(self.key(keys::HALT)), self.epoch_is(epoch)]
    }

    /// Lifts the halt and starts a new epoch. Returns the halt, or `None` when there was none.
    pub async fn recover(&self) -> Result<Option<HaltRecord>> {
        loop {
            let Some(halt) = self.registry.get(&self.key(keys::HALT)).await? else {
                return Ok(None);
            };
            let stored = self.registry.get(&self.key(keys::EPOCH)).await?;
            let epoch: u64 = stored.map_or(Ok(0), |entry| codec::decode(&entry.value))?;
            let conditions = vec![Condition::Revision(self.key(keys::HALT), halt.revision)];
            let changes = vec![
                Change::Delete(self.key(keys::HALT)),
                Change::Put(self.key(keys::EPOCH), codec::encode(&(epoch + 1))?, None),
            ];
            if self.registry.transact(conditions, changes).await? {
                return Ok(Some(codec::decode(&halt.value).unwrap_or_default()));
            }
        }
    }

    /// Raises the epoch from `seen` to the one in a log, for a registry that has lost its data.
    pub async fn restore_epoch(&self, seen: u64, logged: u64) -> Result<()> {
        let put = Change::Put(self.key(keys::EPOCH), codec::encode(&logged)?, None);
        self.registry.transact(vec![self.epoch_is(seen)], vec![put]).await.map(drop)
    }

    fn epoch_is(&self, epoch: u64) -> Condition {
        match epoch {
            0 => Condition::Absent(self.key(keys::EPOCH)),
            _ => Condition::Value(self.key(keys::EPOCH), epoch.to_string().into()),
        }
    }
}
