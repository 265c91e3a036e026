//! The registry seam: keys, watches and leases.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use tokio::sync::watch;

use crate::Result;

/// Names a lease.
pub type LeaseId = i64;

/// A key's value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// Its bytes.
    pub value: Bytes,
    /// Rises with every put of this key.
    pub revision: i64,
    /// The key goes when this lease ends.
    pub lease: Option<LeaseId>,
}

/// The keys under a prefix, as last seen.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Entries {
    /// False until the first read, and while the registry cannot be reached.
    pub connected: bool,
    /// By whole key.
    pub keys: BTreeMap<String, Entry>,
}

/// What a transaction requires of a key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Condition {
    /// It does not exist.
    Absent(String),
    /// It has this value.
    Value(String, Bytes),
    /// It has this [`Entry::revision`].
    Revision(String, i64),
}

/// What a transaction does to a key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// Sets it, under a lease or for good.
    Put(String, Bytes, Option<LeaseId>),
    /// Removes it.
    Delete(String),
}

impl Condition {
    /// Holds while `key` is as it was `seen`.
    pub fn unchanged(key: &str, seen: Option<&Entry>) -> Self {
        match seen {
            Some(entry) => Self::Revision(key.to_owned(), entry.revision),
            None => Self::Absent(key.to_owned()),
        }
    }

    pub(crate) fn holds(&self, keys: &BTreeMap<String, Entry>) -> bool {
        match self {
            Self::Absent(key) => !keys.contains_key(key),
            Self::Value(key, value) => keys.get(key).is_some_and(|entry| entry.value == value),
            Self::Revision(key, at) => keys.get(key).is_some_and(|entry| entry.revision == *at),
        }
    }
}

impl Change {
    pub(crate) fn key(&self) -> &str {
        match self {
            Self::Put(key, ..) | Self::Delete(key) => key,
        }
    }
}

/// Whether a watch of `prefix` shows `key`.
pub(crate) fn covers(prefix: &str, key: &str) -> bool {
    match prefix {
        "" => key.starts_with(|first: char| first.is_ascii_digit()),
        _ => key.starts_with(prefix),
    }
}

/// A small, consistent key-value store.
#[async_trait]
pub trait Registry: Send + Sync {
    /// A key's current value.
    async fn get(&self, key: &str) -> Result<Option<Entry>>;

    /// Makes all the changes if all the conditions hold, and says whether they did. A key may
    /// be changed once in a transaction, which has at most 128 changes and 128 conditions.
    async fn transact(&self, conditions: Vec<Condition>, changes: Vec<Change>) -> Result<bool>;

    /// The keys under `prefix`, kept current through reconnects for as long as a receiver lives.
    /// The empty prefix gives every chain's keys: those that begin with a digit.
    fn watch(&self, prefix: &str) -> watch::Receiver<Arc<Entries>>;

    /// A lease that is renewed until it is dropped.
    async fn lease(&self, ttl: Duration) -> Result<Box<dyn Lease>>;
}

impl dyn Registry {
    /// The keys under `prefix` now.
    pub async fn list(&self, prefix: &str) -> Result<Arc<Entries>> {
        let mut entries = self.watch(prefix);
        let read =
            tokio::time::timeout(Duration::from_secs(5), entries.wait_for(|e| e.connected)).await;
        let silent =
            || crate::Error::Unavailable { service: "the registry", reason: "no answer".into() };
        Ok(read.ok().and_then(Result::ok).ok_or_else(silent)?.clone())
    }
}

/// A lease. Dropping it removes its keys, at once where the registry can be reached.
#[async_trait]
pub trait Lease: Send + Sync {
    /// Its id, for [`Change::Put`].
    fn id(&self) -> LeaseId;

    /// Resolves once the lease may have expired.
    async fn lost(&self);

    /// Removes its keys, and waits for that.
    async fn revoke(&self);
}
