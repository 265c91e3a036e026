//! Everything that the gateway holds for one chain. Chains share nothing but the listener.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use arc_swap::{ArcSwap, ArcSwapOption};
use parking_lot::Mutex;
use sapwood_chain::{BlockId, ChainKey, Violation};
use sapwood_mesh::{ChainRecords, Directory};
use sapwood_sdk::v1::Pool;
use sapwood_upstream::{Allowance, Member, QueryError, TransportError};
use tokio::{sync::watch, time::Instant};
use tokio_util::sync::CancellationToken;
use tower::retry::budget::TpsBudget;

use crate::{
    Config, LocalEntries,
    backend::{Backend, Health, Status},
    error::Error,
    head::{
        Confirmed, Pulse, Tracker, View,
        feed::{Channel, Link},
    },
    metrics::{ChainMetrics, Metrics},
    stack::{Disk, Locations, Mirror, Replies, Sent, Transactions},
    stream::History,
    watching::{Filters, Pending},
};

/// How long a backend that throttles without saying for how long is left alone.
const DEFAULT_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

pub(crate) struct ChainState {
    pub(crate) key: ChainKey,
    pub(crate) config: Arc<ArcSwap<Config>>,
    pub(crate) index: Arc<std::sync::OnceLock<crate::Transport>>,
    pub(crate) directory: Directory,
    pub(crate) records: watch::Receiver<Arc<ChainRecords>>,
    pub(crate) stop: CancellationToken,
    /// Fires when the view, a backend's status or the registry changes.
    pub(crate) changes: watch::Sender<()>,

    tracker: Mutex<Tracker>,
    pub(crate) view: ArcSwapOption<View>,
    pub(crate) confirmed: watch::Sender<Option<Arc<Confirmed>>>,
    /// Why the chain is halted.
    pub(crate) halt: ArcSwapOption<Arc<str>>,
    /// A violation that this gateway found, and the epoch in which it did.
    pub(crate) violation: watch::Sender<Option<(Violation, u64)>>,
    pub(crate) link: Mutex<Option<Link>>,
    pub(crate) checker: ArcSwapOption<Channel>,
    /// Why the head is being taken from the backends.
    pub(crate) following: Mutex<Option<String>>,
    /// The same as a flag, for the monitors, which then poll more often.
    pub(crate) eager: AtomicBool,
    pub(crate) pulse: Pulse,

    pub(crate) backends: ArcSwap<Vec<Arc<Backend>>>,
    pub(crate) relays: Arc<Vec<Arc<Backend>>>,
    pub(crate) retry_budget: TpsBudget,
    pub(crate) in_flight: AtomicUsize,
    pub(crate) replies: Replies,
    pub(crate) locations: Locations,
    pub(crate) transactions: Transactions,
    pub(crate) history: History,
    pub(crate) local: LocalEntries,
    pub(crate) mirrors: ArcSwap<Vec<Arc<Mirror>>>,
    pub(crate) method_allowances: Mutex<BTreeMap<String, Allowance>>,
    pub(crate) sent: Sent,
    pub(crate) disk: Disk,
    pub(crate) filters: Filters,
    pub(crate) pending: Pending,
    pub(crate) metrics: ChainMetrics,
}

impl ChainState {
    pub(crate) fn new(
        directory: Directory,
        live: Arc<ArcSwap<Config>>,
        index: Arc<std::sync::OnceLock<crate::Transport>>,
        metrics: &Metrics,
        stop: CancellationToken,
    ) -> Self {
        let config = live.load_full();
        let metrics = metrics.chain(&directory.chain);
        let relay = |endpoint: &sapwood_upstream::Endpoint| {
            let member = Member { endpoint: endpoint.clone(), pool: Pool::Native };
            Arc::new(Backend::new(member, &config, metrics.backend(endpoint.id())))
        };
        Self {
            key: directory.chain.clone(),
            records: directory.watch(),
            index,
            directory,
            stop,
            changes: watch::Sender::default(),
            tracker: Mutex::default(),
            view: ArcSwapOption::empty(),
            confirmed: watch::Sender::default(),
            halt: ArcSwapOption::empty(),
            violation: watch::Sender::default(),
            link: Mutex::default(),
            checker: ArcSwapOption::empty(),
            following: Mutex::default(),
            eager: AtomicBool::new(false),
            pulse: Pulse::new(),
            backends: ArcSwap::default(),
            relays: Arc::new(config.send_to.iter().map(relay).collect()),
            // A fifth of the calls, and enough besides to move every call in flight off a dead backend.
            retry_budget: TpsBudget::new(Duration::from_secs(10), 200, 0.2),
            in_flight: AtomicUsize::new(0),
            replies: Replies::new(config.cache_bytes),
            locations: Locations::default(),
            transactions: Transactions::new(config.cache_bytes / 8),
            history: History::new(config.cache_bytes / 2),
            local: LocalEntries::default(),
            mirrors: ArcSwap::default(),
            method_allowances: Mutex::default(),
            sent: Sent::default(),
            disk: Disk::default(),
            filters: Filters::default(),
            pending: Pending::default(),
            metrics,
            config: live,
        }
    }

    pub(crate) fn is_eager(&self) -> bool {
        self.eager.load(Relaxed)
    }

    pub(crate) fn serves_confirmed(&self) -> bool {
        self.tracker.lock().serves_confirmed()
    }

    pub(crate) fn check_halt(&self) -> Result<(), Error> {
        self.halt.load().as_deref().map_or(Ok(()), |reason| Err(Error::Halted(reason.clone())))
    }

    /// Halts the chain here; its supervisor then records that in the registry.
    pub(crate) fn halt_for(&self, violation: Violation) {
        let found = (violation, self.tracker.lock().epoch());
        self.violation.send_if_modified(|slot| slot.replace(found).is_none());
    }

    /// Changes the tracker and publishes the outcome. `held` says which backends have which block.
    pub(crate) fn track<T>(
        &self,
        held: &[(&str, BlockId)],
        change: impl FnOnce(&mut Tracker) -> T,
    ) -> T {
        let mut tracker = self.tracker.lock();
        let outcome = change(&mut tracker);
        let (old, new) = (self.view.load_full(), tracker.view().map(Arc::new));
        let moved = old != new;
        if moved {
            self.view.store(new.clone());
        }
        if moved || !held.is_empty() {
            for backend in self.backends.load().iter() {
                let told = held.iter().find(|(id, _)| *id == backend.id()).map(|(_, block)| *block);
                backend.update(|status| status.held = still_held(status, told, &old, &new));
                let tip = new.as_ref().map(|view| view.chain.tip().id());
                if backend.status().held != tip && backend.pool() != Pool::Fallback {
                    backend.poke();
                }
            }
            self.changes.send_replace(());
        }
        let confirmed = tracker.confirmed().cloned();
        self.confirmed.send_if_modified(|slot| {
            let same = slot.as_ref().map(Arc::as_ptr) == confirmed.as_ref().map(Arc::as_ptr);
            *slot = confirmed;
            !same
        });
        outcome
    }

    /// Changes a backend's status, and wakes the calls that wait for one.
    pub(crate) fn update(&self, backend: &Backend, change: impl FnOnce(&mut Status)) {
        let before = backend.status().health.clone();
        if !backend.update(change) {
            return;
        }
        let (chain, id) = (&self.key, backend.id());
        match (&before, &backend.status().health) {
            (Health::Down(_), Health::Down(_)) => {}
            (before, after) if before == after => {}
            (Health::Unknown, Health::Up) | (_, Health::Unknown) => {}
            (_, Health::Up) => tracing::info!(%chain, "backend {id} is back"),
            (_, Health::Down(why)) => tracing::warn!(%chain, "backend {id} is down: {why}"),
            (_, Health::WrongChain(other)) => {
                tracing::warn!(%chain, "backend {id} is refused: it serves chain {other}");
            }
        }
        self.changes.send_replace(());
    }

    pub(crate) fn failed_probe(&self, backend: &Backend, error: &QueryError) {
        match error {
            QueryError::Transport(TransportError::Status { status: 429, retry_after }) => {
                self.pause(backend, *retry_after);
            }
            _ => self.update(backend, |status| status.health = Health::Down(error.to_string())),
        }
    }

    pub(crate) fn pause(&self, backend: &Backend, retry_after: Option<Duration>) {
        let until = Instant::now() + retry_after.unwrap_or(DEFAULT_PAUSE).min(LONGEST_PAUSE);
        self.update(backend, |status| status.paused_until = Some(until));
    }

    /// Has the metered providers looked at, which are otherwise left alone.
    pub(crate) fn wake_fallbacks(&self) {
        let backends = self.backends.load();
        backends.iter().filter(|b| b.pool() == Pool::Fallback).for_each(|b| b.poke_after(1000));
    }
}

/// The highest block of the new view that a backend is known to have.
fn still_held(
    status: &Status,
    told: Option<BlockId>,
    old: &Option<Arc<View>>,
    new: &Option<Arc<View>>,
) -> Option<BlockId> {
    let new = new.as_ref()?;
    let old = old.as_ref().filter(|old| old.epoch == new.epoch);
    let surviving = old.zip(status.held).and_then(|(old, held)| {
        if held.number < old.chain.root().number {
            return Some(held);
        }
        let ancestors = old.chain.iter().rev().map(|block| block.id());
        let mut ancestors = ancestors.skip_while(|id| *id != held);
        ancestors.find(|id| new.chain.contains(*id))
    });
    let head = status.latest.filter(|_| status.is_up());
    let near = head.into_iter().flat_map(|head| [Some(head.id()), head.parent()]).flatten();
    let fresh = told.into_iter().chain(near).filter(|id| new.chain.contains(*id));
    fresh.chain(surviving).max_by_key(|id| id.number)
}
