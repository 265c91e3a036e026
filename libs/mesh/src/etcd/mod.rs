//! The registry in etcd.

mod connection;
mod lease;
mod watch;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use connection::{Connection, TIMEOUT};
use etcd_client::{Compare, CompareOp::Equal, KeyValue, PutOptions, Txn, TxnOp};

use crate::{Change, Condition, Entries, Entry, EtcdConfig, Lease, Registry, Result};

pub(crate) struct EtcdRegistry {
    connection: Arc<Connection>,
    /// Begins every key in etcd, and none that callers see.
    prefix: String,
}

impl EtcdRegistry {
    /// Checks the settings. It connects when it is first used.
    pub(crate) fn new(config: &EtcdConfig) -> Result<Self> {
        Ok(Self { connection: Arc::new(Connection::new(config)?), prefix: config.prefix.clone() })
    }

    fn stored(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }

    fn compare(&self, condition: Condition) -> Compare {
        match condition {
            Condition::Absent(key) => Compare::create_revision(self.stored(&key), Equal, 0),
            Condition::Value(key, value) => Compare::value(self.stored(&key), Equal, value),
            Condition::Revision(key, at) => Compare::mod_revision(self.stored(&key), Equal, at),
        }
    }

    fn operation(&self, change: Change) -> TxnOp {
        match change {
            Change::Put(key, value, lease) => {
                let options = lease.map(|lease| PutOptions::new().with_lease(lease));
                TxnOp::put(self.stored(&key), value, options)
            }
            Change::Delete(key) => TxnOp::delete(self.stored(&key), None),
        }
    }
}

fn entry(pair: &KeyValue) -> Entry {
    Entry {
        value: Bytes::copy_from_slice(pair.value()),
        revision: pair.mod_revision(),
        lease: Some(pair.lease()).filter(|&lease| lease != 0),
    }
}

#[async_trait]
impl Registry for EtcdRegistry {
    async fn get(&self, key: &str) -> Result<Option<Entry>> {
        let key = self.stored(key);
        let get = async |mut client: etcd_client::Client| client.get(key, None).await;
        Ok(self.connection.call(TIMEOUT, get).await?.kvs().first().map(entry))
    }

    async fn transact(&self, conditions: Vec<Condition>, changes: Vec<Change>) -> Result<bool> {
        let compares: Vec<_> = conditions.into_iter().map(|c| self.compare(c)).collect();
        let operations: Vec<_> = changes.into_iter().map(|c| self.operation(c)).collect();
        let txn = Txn::new().when(compares).and_then(operations);
        let commit = async |mut client: etcd_client::Client| client.txn(txn).await;
        Ok(self.connection.call(TIMEOUT, commit).await?.succeeded())
    }

    fn watch(&self, prefix: &str) -> tokio::sync::watch::Receiver<Arc<Entries>> {
        watch::spawn(self.connection.clone(), &self.prefix, prefix)
    }

    async fn lease(&self, ttl: Duration) -> Result<Box<dyn Lease>> {
        Ok(Box::new(lease::grant(self.connection.clone(), ttl).await?))
    }
}
