//! Renews an etcd lease, and gives it up for lost no later than etcd may.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use etcd_client::Client;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::connection::{Connection, TIMEOUT};
use crate::{Lease, LeaseId, Result};

const RENEWALS_PER_TTL: u32 = 5;
const RETRY: Duration = Duration::from_millis(50);

pub(super) struct EtcdLease {
    id: LeaseId,
    lost: CancellationToken,
    revoked: CancellationToken,
}

pub(super) async fn grant(connection: Arc<Connection>, ttl: Duration) -> Result<EtcdLease> {
    let (asked, seconds) = (Instant::now(), ttl.as_secs_f64().ceil() as i64);
    let grant = async |mut client: Client| client.lease_grant(seconds, None).await;
    let granted = connection.call(TIMEOUT, grant).await?;
    // etcd raises a time to live that is below its minimum.
    let (id, ttl) = (granted.id(), Duration::from_secs(granted.ttl().unsigned_abs()));
    let (lost, revoked) = (CancellationToken::new(), CancellationToken::new());
    let lease = EtcdLease { id, lost: lost.clone(), revoked: revoked.clone() };
    tokio::spawn(async move {
        let _revoked = revoked.drop_guard();
        lost.run_until_cancelled(renew(&connection, id, ttl, asked)).await;
        lost.cancel();
        // If this fails, the lease runs out by itself.
        let revoke = async |mut client: Client| client.lease_revoke(id).await;
        let _ = connection.call(ttl.min(TIMEOUT), revoke).await;
    });
    Ok(lease)
}

/// Returns once the lease may have expired. Its time counts from when a renewal was sent.
async fn renew(connection: &Connection, id: LeaseId, ttl: Duration, mut renewed: Instant) {
    let mut pause = ttl / RENEWALS_PER_TTL;
    loop {
        sleep(pause.min(ttl.saturating_sub(renewed.elapsed()))).await;
        let (sent, left) = (Instant::now(), ttl.saturating_sub(renewed.elapsed()));
        if left.is_zero() {
            return;
        }
        // A silent member must leave time to try another.
        let timeout = if connection.has_spare_member() { left.min(ttl / 3) } else { left };
        let keep_alive = async |mut client: Client| match client.lease_keep_alive(id).await {
            Err(etcd_client::Error::LeaseKeepAliveError(_)) => Ok(false),
            answer => answer.map(|_| true),
        };
        match connection.call(timeout, keep_alive).await {
            Ok(true) => (renewed, pause) = (sent, ttl / RENEWALS_PER_TTL),
            Ok(false) => return,
            Err(_) => pause = RETRY,
        }
    }
}

#[async_trait]
impl Lease for EtcdLease {
    fn id(&self) -> LeaseId {
        self.id
    }

    async fn lost(&self) {
        self.lost.cancelled().await;
    }

    async fn revoke(&self) {
        self.lost.cancel();
        self.revoked.cancelled().await;
    }
}

impl Drop for EtcdLease {
    fn drop(&mut self) {
        self.lost.cancel();
    }
}
