//! Copies reads to the registry's mirrors. A mirror gets no transaction and no client's header, and
//! one that cannot keep up misses calls.

use std::sync::Arc;

use sapwood_mesh::ChainRecords;
use sapwood_sdk::v1::{MirrorRecord, NodeRecord};
use sapwood_upstream::{Allowance, Cause, Client, Member, Resend};
use tokio::{sync::Semaphore, time::timeout};

use super::{Call, Next, Outcome};

const IN_FLIGHT: usize = 256;

pub(crate) struct Mirror {
    record: MirrorRecord,
    client: Client,
    allowance: Allowance,
    slots: Arc<Semaphore>,
}

impl Mirror {
    /// Those in `records`. One that is `known` keeps its connections.
    pub(crate) fn all(records: &ChainRecords, known: &[Arc<Self>]) -> Vec<Arc<Self>> {
        let open = |record: &MirrorRecord| {
            let node = NodeRecord {
                address: record.address.clone(),
                port: record.port,
                ..Default::default()
            };
            let client =
                Client::new(Member::from_record(&node).ok()?.endpoint, Cause::Client.into());
            let slots = Arc::new(Semaphore::new(IN_FLIGHT));
            Some(Arc::new(Self {
                record: record.clone(),
                client,
                allowance: Allowance::default(),
                slots,
            }))
        };
        let kept =
            |record: &MirrorRecord| known.iter().find(|mirror| mirror.record == *record).cloned();
        records
            .mirrors
            .values()
            .filter_map(|record| kept(record).or_else(|| open(record)))
            .collect()
    }

    fn send(self: &Arc<Self>, call: &Call) {
        let limited = self
            .record
            .rate_limit
            .is_some_and(|rate| rate > 0 && self.allowance.take(rate).is_err());
        let (false, Ok(slot)) = (limited, self.slots.clone().try_acquire_owned()) else { return };
        let (mirror, method, params) = (self.clone(), call.method.spec.name, call.params.to_vec());
        let limit = call.client.chain.config.load().timeout;
        tokio::spawn(async move {
            let _ = timeout(limit, mirror.client.send(method, &params, Resend::Allowed)).await;
            drop(slot);
        });
    }
}

pub(super) fn copy<S: Next<Call>>(call: Call, next: S) -> impl Future<Output = Outcome> {
    let chain = &call.client.chain;
    if chain.config.load().mirror && call.method.spec.only_reads() && !call.is_repeat {
        chain.mirrors.load().iter().for_each(|mirror| mirror.send(&call));
    }
    next.run(call)
}
