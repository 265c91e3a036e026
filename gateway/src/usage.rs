//! Sums the time spent on each client, and reports it to the usage topic.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::future::join_all;
use parking_lot::Mutex;
use sapwood_mesh::UsageTopic;
use tokio::{sync::Notify, time::timeout};

use crate::{access::Caller, chains::Chains, exchange::Exchanged, state::ChainState};

/// With this many clients the report is made early.
const FULL: usize = 10_000;
/// While a report is held up, clients beyond this many count as unknown.
const MOST: usize = 10 * FULL;
const UNKNOWN: &str = "unknown";

#[derive(Default)]
pub(crate) struct Usage {
    on: AtomicBool,
    spent: Mutex<HashMap<String, Duration>>,
    full: Notify,
}

impl Usage {
    pub(crate) fn is_on(&self) -> bool {
        self.on.load(Relaxed)
    }

    /// A key's or token's name beats the `client-id` header, which anyone can send.
    pub(crate) fn add(&self, caller: &Caller, elapsed: Duration) {
        if self.is_on() {
            let mut spent = self.spent.lock();
            let id = caller.name.as_deref().or(caller.pass.tag("client-id"));
            let id =
                id.filter(|id| spent.len() < MOST || spent.contains_key(*id)).unwrap_or(UNKNOWN);
            *spent.entry(id.to_owned()).or_default() += elapsed;
            if spent.len() >= FULL {
                self.full.notify_one();
            }
        }
    }
}

impl Chains {
    /// Records a whole request of `size` bytes.
    pub(crate) fn account(
        &self,
        chain: &ChainState,
        caller: &Caller,
        size: usize,
        exchanged: &Exchanged,
        elapsed: Duration,
    ) {
        self.usage.add(caller, elapsed);
        if self.config.load().reporting.jrpcx {
            self.metrics.jrpcx.request(&chain.key, caller, size, exchanged, elapsed);
        }
    }
}

pub(crate) fn run(
    chains: Arc<Chains>,
    topic: UsageTopic,
    every: Duration,
) -> impl Future<Output = ()> {
    chains.usage.on.store(true, Relaxed);
    async move {
        let Chains { usage, stop, metrics, .. } = &*chains;
        // Requests finish after the stop, so reports go on until one is empty.
        loop {
            let stopped = stop.is_cancelled();
            let _ = timeout(every, stop.run_until_cancelled(usage.full.notified())).await;
            if stop.is_cancelled() {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            let spent = std::mem::take(&mut *usage.spent.lock());
            match spent.len() {
                0 if stopped => return,
                0 => continue,
                _ => {}
            }
            let outcomes =
                join_all(spent.into_iter().map(|(id, spent)| topic.send(id, spent))).await;
            let lost = outcomes.iter().filter(|sent| !**sent).count();
            metrics.jrpcx.usage_report(outcomes.len() - lost, lost);
            if lost > 0 {
                tracing::warn!("{lost} usage records did not reach Kafka, and are lost");
            }
        }
    }
}
