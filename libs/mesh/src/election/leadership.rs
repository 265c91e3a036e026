//! One term as leader.

use std::sync::Arc;

use tokio::sync::watch;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::rules::Seat;
use crate::{
    Condition, Entries, Error, Lease, Log, LogWriter, Registry, Result, registration::RETRY,
};

/// Holds the leader key. Dropping it gives the key up.
///
/// A paused process learns late that it has lost the key, so a leader fences what it writes: the
/// registry with [`Leadership::condition`], and a log with [`Leadership::writer`].
pub struct Leadership {
    registry: Arc<dyn Registry>,
    lease: Arc<dyn Lease>,
    condition: Condition,
    lost: CancellationToken,
    _guard: AbortOnDropHandle<()>,
}

impl Leadership {
    pub(super) fn begin(
        registry: Arc<dyn Registry>,
        entries: watch::Receiver<Arc<Entries>>,
        seat: Seat,
        lease: Arc<dyn Lease>,
        revision: i64,
    ) -> Self {
        let condition = Condition::Revision(seat.key.clone(), revision);
        let lost = CancellationToken::new();
        let held = [Some(condition.clone()), seat.requires].into_iter().flatten().collect();
        let (guarded, ending) = (lease.clone(), lost.clone().drop_guard());
        let watched = registry.clone();
        let guard = tokio::spawn(async move {
            tokio::select! {
                () = guarded.lost() => {}
                () = deposed(&*watched, entries, held) => {}
            }
            drop(ending);
            guarded.revoke().await;
        });
        Self { registry, lease, condition, lost, _guard: AbortOnDropHandle::new(guard) }
    }

    /// Resolves once another may lead: the lease may have run out, or the key was changed.
    pub async fn lost(&self) {
        self.lost.cancelled().await;
    }

    /// Whether [`Leadership::lost`] has resolved.
    pub fn is_lost(&self) -> bool {
        self.lost.is_cancelled()
    }

    /// Holds during this term only. Add it to every transaction that only the leader may make.
    pub fn condition(&self) -> Condition {
        self.condition.clone()
    }

    /// Takes a log's writer. That fences whoever has it, so a leader that was paused asks first.
    pub async fn writer(&self, log: &dyn Log) -> Result<Box<dyn LogWriter>> {
        match self.registry.transact(vec![self.condition()], Vec::new()).await? {
            true => log.writer().await,
            false => Err(Error::Fenced { log: log.name().to_owned() }),
        }
    }

    /// Gives the key up, and waits for that, so that a standby takes over at once.
    pub async fn resign(self) {
        self.lease.revoke().await;
    }
}

/// Resolves once the registry denies one of the conditions.
async fn deposed(
    registry: &dyn Registry,
    mut entries: watch::Receiver<Arc<Entries>>,
    held: Vec<Condition>,
) {
    loop {
        let seen = entries.borrow_and_update().clone();
        if held.iter().all(|condition| condition.holds(&seen.keys)) {
            if entries.changed().await.is_err() {
                return;
            }
        // The watch may not have seen this term begin yet, so ask.
        } else if let Ok(false) = registry.transact(held.clone(), Vec::new()).await {
            return;
        } else if let Ok(Err(_)) = tokio::time::timeout(RETRY, entries.changed()).await {
            return;
        }
    }
}
