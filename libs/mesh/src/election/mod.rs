//! Chooses one leader among the processes that run a role for a chain.

mod leadership;
mod rules;

use std::sync::Arc;

pub use leadership::Leadership;
use rules::{Opening, Seat};
use sapwood_chain::ChainKey;
use sapwood_sdk::v1::CheckerRecord;
use tokio::{sync::watch, time::Instant};

use crate::{
    Change, Condition, Directory, Entries, Error, LEASE_TTL, Lease, Mesh, Registration, Registry,
    Result, codec, keys, registration::RETRY,
};

/// One candidate's part in an election.
pub struct Election {
    registry: Arc<dyn Registry>,
    seat: Seat,
    entries: watch::Receiver<Arc<Entries>>,
    registration: Option<Registration>,
}

impl Election {
    /// For `{p}/writers/leader`. The publisher is registered as `{p}/writers/{id}` for as long as
    /// this lives, so that [`Directory::switch_leader`] and Leafage's proxy can choose it.
    pub fn publisher(mesh: &Mesh, id: &str) -> Result<Self> {
        let directory = &mesh.directory;
        let (own_key, record) = (directory.writer_key(id)?, codec::encode(&mesh.writer)?);
        let roll = directory.key(keys::WRITERS);
        let seat = Seat {
            key: directory.key(keys::LEADING_WRITER),
            value: id.to_owned().into(),
            roll: Some(roll.clone()),
            requires: None,
        };
        let registration = Registration::keep(directory.registry.clone(), own_key, record);
        Ok(Self { registration: Some(registration), ..Self::new(directory, &roll, seat) })
    }

    /// For `{p}/checker/leader`, which holds `record` while this checker leads.
    pub fn checker(directory: &Directory, record: &CheckerRecord) -> Result<Self> {
        let key = directory.key(keys::LEADING_CHECKER);
        let seat =
            Seat { key: key.clone(), value: codec::encode(record)?, roll: None, requires: None };
        Ok(Self::new(directory, &key, seat))
    }

    /// For `{id}/outer_block_notice`, the lock on the singleton topic. It is won and kept only
    /// while `{id}/version` names this chain's version. `None` outside version mode.
    pub fn singleton(directory: &Directory) -> Option<Self> {
        let version = bytes::Bytes::from(directory.chain.version.clone()?);
        let key = |name| keys::key(&ChainKey::new(directory.chain.id), name);
        let requires = Some(Condition::Value(key(keys::VERSION), version.clone()));
        let seat = Seat { key: key(keys::SINGLETON_LOCK), value: version, roll: None, requires };
        Some(Self::new(directory, &key(""), seat))
    }

    fn new(directory: &Directory, watched: &str, seat: Seat) -> Self {
        let registry = directory.registry.clone();
        Self { entries: registry.watch(watched), registry, seat, registration: None }
    }

    /// Waits until this candidate leads, through any outage of the registry. Dropping the future
    /// leaves nothing held. Drop the last [`Leadership`] before calling it again.
    pub async fn campaign(&self) -> Leadership {
        let mut entries = self.entries.clone();
        let mut open_since: Option<(Opening, Instant)> = None;
        let mut warned = false;
        loop {
            let seen = entries.borrow_and_update().clone();
            let own_lease = self.registration.as_ref().and_then(|own| *own.lease.borrow());
            open_since = self.seat.opening(&seen.keys, own_lease).filter(|_| seen.connected).map(
                |opening| {
                    let earlier = open_since.take().filter(|(earlier, _)| *earlier == opening);
                    earlier.unwrap_or((opening, Instant::now()))
                },
            );
            if let Some((opening, since)) = &open_since
                && since.elapsed() >= opening.after
            {
                match self.take(opening.conditions.clone()).await {
                    Ok(Some(leadership)) => return leadership,
                    Err(error) if !std::mem::replace(&mut warned, true) => {
                        tracing::warn!("cannot take {}: {error}", self.seat.key);
                    }
                    _ => {}
                }
            }
            tokio::select! {
                Ok(()) = entries.changed() => {}
                () = tokio::time::sleep(RETRY) => {}
            }
        }
    }

    /// Removes the candidate's registration, and waits for that.
    pub async fn withdraw(self) {
        if let Some(registration) = self.registration {
            registration.withdraw().await;
        }
    }

    /// Each attempt has its own lease, so one that is abandoned half-way undoes itself.
    async fn take(&self, conditions: Vec<Condition>) -> Result<Option<Leadership>> {
        let Self { registry, seat, entries, .. } = self;
        let lease: Arc<dyn Lease> = registry.lease(LEASE_TTL).await?.into();
        let put = Change::Put(seat.key.clone(), seat.value.clone(), Some(lease.id()));
        if !registry.transact(conditions, vec![put]).await? {
            return Ok(None);
        }
        let held = registry.get(&seat.key).await?.filter(|held| held.lease == Some(lease.id()));
        Ok(held.map(|held| {
            Leadership::begin(registry.clone(), entries.clone(), seat.clone(), lease, held.revision)
        }))
    }
}

impl Directory {
    /// Hands leadership to the running publisher `id`, and returns the one that had it. The old
    /// leader steps down at once. If one of Sapwood's publishers does not accept within 3 s, any
    /// other may lead.
    pub async fn switch_leader(&self, id: &str) -> Result<Option<String>> {
        let (writer, leader) = (self.writer_key(id)?, self.key(keys::LEADING_WRITER));
        loop {
            let Some(registered) = self.registry.get(&writer).await? else {
                let chain = &self.chain;
                return Err(Error::Refused(format!("chain {chain} has no publisher {id:?}")));
            };
            let held = self.registry.get(&leader).await?;
            let old = held.as_ref().map(|held| String::from_utf8_lossy(&held.value).into_owned());
            let conditions = vec![
                Condition::unchanged(&writer, Some(&registered)),
                Condition::unchanged(&leader, held.as_ref()),
            ];
            let put = Change::Put(leader.clone(), id.to_owned().into(), None);
            if old.as_deref() == Some(id) || self.registry.transact(conditions, vec![put]).await? {
                return Ok(old);
            }
        }
    }

    fn writer_key(&self, id: &str) -> Result<String> {
        let name = format!("{}{id}", keys::WRITERS);
        if id.is_empty() || id.contains('/') || name == keys::LEADING_WRITER {
            let rule = "it must not be empty, be `leader` or hold a slash";
            return Err(Error::Refused(format!("{id:?} cannot be a publisher's id: {rule}")));
        }
        Ok(self.key(&name))
    }
}
