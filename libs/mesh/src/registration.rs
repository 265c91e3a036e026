//! Keeps a key in the registry for as long as its process lives.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use tokio::{sync::watch, task::JoinHandle};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{Change, Condition, Lease, LeaseId, Registry, Result};

/// The shortest lease that etcd grants under its default election timeout.
pub const LEASE_TTL: Duration = Duration::from_secs(2);
/// The pause before trying the registry again.
pub(crate) const RETRY: Duration = Duration::from_millis(250);

/// A leased key that is put back whenever it is lost. Dropping this removes it.
///
/// While another lease holds the key, as after a quick restart, this waits for that one to end.
/// Others may change the value, provided that they keep the lease.
pub struct Registration {
    /// The lease that the key was last put under.
    pub(crate) lease: watch::Receiver<Option<LeaseId>>,
    task: JoinHandle<()>,
    stop: DropGuard,
}

struct Keeper {
    registry: Arc<dyn Registry>,
    key: String,
    value: Bytes,
    lease: Option<Box<dyn Lease>>,
    announced: watch::Sender<Option<LeaseId>>,
}

impl Registration {
    /// Starts keeping `key`.
    pub fn keep(registry: Arc<dyn Registry>, key: String, value: Bytes) -> Self {
        let (announced, lease) = watch::channel(None);
        let stop = CancellationToken::new();
        let keeper = Keeper { registry, key, value, lease: None, announced };
        Self { lease, task: tokio::spawn(keeper.run(stop.clone())), stop: stop.drop_guard() }
    }

    /// Removes the key, and waits for that.
    pub async fn withdraw(self) {
        drop(self.stop);
        let _ = self.task.await;
    }
}

impl Keeper {
    async fn run(mut self, stop: CancellationToken) {
        while let Some(ended) = stop.run_until_cancelled(self.keep_under_one_lease()).await {
            if let Err(error) = ended {
                tracing::debug!("cannot register {}: {error}", self.key);
                stop.run_until_cancelled(tokio::time::sleep(RETRY)).await;
            }
        }
        if let Some(lease) = self.lease {
            lease.revoke().await;
        }
    }

    async fn keep_under_one_lease(&mut self) -> Result<()> {
        self.lease = None;
        let lease = &*self.lease.insert(self.registry.lease(LEASE_TTL).await?);
        self.announced.send_replace(Some(lease.id()));
        let mut entries = self.registry.watch(&self.key);
        loop {
            let seen = entries.borrow_and_update().clone();
            let entry = seen.keys.get(&self.key);
            if seen.connected && entry.is_none_or(|entry| entry.lease.is_none()) {
                let put = Change::Put(self.key.clone(), self.value.clone(), Some(lease.id()));
                let unchanged = Condition::unchanged(&self.key, entry);
                self.registry.transact(vec![unchanged], vec![put]).await?;
            }
            tokio::select! {
                () = lease.lost() => return Ok(()),
                Ok(()) = entries.changed() => {}
            }
        }
    }
}
