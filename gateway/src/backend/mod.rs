//! A backend: its connections, its load, and what it is known to hold.

mod branch;
mod depth;
pub(crate) mod identify;
pub(crate) mod monitor;
mod select;
mod slots;
mod steering;

use std::{
    sync::{
        Arc,
        atomic::{AtomicI64, AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use arc_swap::{ArcSwap, Guard};
pub(crate) use depth::Depth;
use parking_lot::Mutex;
use sapwood_chain::{BlockId, BlockRef};
use sapwood_sdk::v1::Pool;
use sapwood_upstream::{Cause, Client, Member, Options};
pub(crate) use select::{Need, Pick, pick};
pub(crate) use slots::Patience;
pub(crate) use steering::Steering;
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};

use crate::{Config, head::View, metrics::BackendMetrics, rpc::NodeKind};

const PROBE_TIMEOUT: Duration = Duration::from_secs(4);

pub(crate) struct Backend {
    pub(crate) member: Member,
    pub(crate) client: Client,
    pub(crate) slots: slots::Slots,
    pub(crate) metrics: BackendMetrics,
    status: ArcSwap<Status>,
    /// Serialises changes of the status, and holds the time of the last poke.
    poked_at: Mutex<Option<Instant>>,
    wake: Notify,
    /// When the last poll that it answered began.
    polled: watch::Sender<Option<Instant>>,
    checks: branch::Checks,
    in_flight: AtomicUsize,
    latency_us: AtomicU64,
    /// How overdue its turn is.
    credit: AtomicI64,
}

/// What the gateway knows of a backend.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Status {
    pub(crate) health: Health,
    /// `None` until it has been identified.
    pub(crate) kind: Option<NodeKind>,
    /// It takes EIP-1898 block hashes.
    pub(crate) takes_hashes: bool,
    /// Its own head, on whichever branch.
    pub(crate) latest: Option<BlockRef>,
    /// When that last changed.
    pub(crate) moved_at: Instant,
    /// The highest canonical block that it has.
    pub(crate) held: Option<BlockId>,
    pub(crate) depth: Depth,
    /// It asked not to be called before then.
    pub(crate) paused_until: Option<Instant>,
    pub(crate) steering: Arc<Steering>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Health {
    Unknown,
    Up,
    Down(String),
    /// It serves this other chain.
    WrongChain(u64),
}

/// Counts a call as under way until it is dropped.
pub(crate) struct InFlight<'a>(&'a AtomicUsize);

impl<'a> InFlight<'a> {
    /// Also returns how many were under way before.
    pub(crate) fn enter(counter: &'a AtomicUsize) -> (Self, usize) {
        (Self(counter), counter.fetch_add(1, Relaxed))
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Status {
    pub(crate) fn is_up(&self) -> bool {
        self.health == Health::Up
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.paused_until.is_some_and(|until| until > Instant::now())
    }

    /// Whether it has the canonical block at this height.
    pub(crate) fn holds(&self, number: u64, view: &View) -> bool {
        self.held.is_some_and(|held| held.number >= number && view.keeps(held))
    }
}

impl Backend {
    /// Its client, for work that a client causes: that gets no more than the budget.
    pub(crate) fn for_clients(&self) -> Client {
        self.client.on_behalf(Cause::Client)
    }

    pub(crate) fn new(member: Member, config: &Config, metrics: BackendMetrics) -> Self {
        let options = Options {
            max_reply_bytes: config.limits.reply_bytes,
            query_timeout: PROBE_TIMEOUT,
            cause: Cause::Probe,
            bundle: if member.pool == Pool::Fallback { 1 } else { config.limits.bundle },
        };
        let status = Status {
            health: Health::Unknown,
            kind: None,
            takes_hashes: true,
            latest: None,
            moved_at: Instant::now(),
            held: None,
            depth: Depth::assumed(member.pool, config.state_window),
            paused_until: None,
            steering: Steering::of(member.endpoint.id(), &Default::default()).into(),
        };
        Self {
            client: Client::new(member.endpoint.clone(), options),
            member,
            slots: slots::Slots::new(config.limits.calls_per_backend),
            metrics,
            status: ArcSwap::from_pointee(status),
            poked_at: Mutex::default(),
            wake: Notify::new(),
            polled: watch::Sender::default(),
            checks: Default::default(),
            in_flight: AtomicUsize::new(0),
            latency_us: AtomicU64::new(0),
            credit: AtomicI64::new(0),
        }
    }

    pub(crate) fn id(&self) -> &str {
        self.member.endpoint.id()
    }

    pub(crate) fn pool(&self) -> Pool {
        self.member.pool
    }

    /// Whether its calls cost money.
    pub(crate) fn is_metered(&self) -> bool {
        self.pool() == Pool::Fallback || self.client.has_budget()
    }

    pub(crate) fn status(&self) -> Guard<Arc<Status>> {
        self.status.load()
    }

    /// Whether there is no first probe to wait for.
    pub(crate) fn is_settled(&self) -> bool {
        self.pool() == Pool::Fallback || self.status().health != Health::Unknown
    }

    /// Changes the status, and says whether that made a difference.
    pub(crate) fn update(&self, change: impl FnOnce(&mut Status)) -> bool {
        let _writing = self.poked_at.lock();
        let old = self.status.load_full();
        let mut new = Status::clone(&old);
        change(&mut new);
        let changed = new != *old;
        if changed {
            self.status.store(Arc::new(new));
        }
        changed
    }

    /// Has its monitor look at it now.
    pub(crate) fn poke(&self) {
        self.wake.notify_one();
    }

    /// The same, unless that was asked for in the last `millis`. Clients can cause these.
    pub(crate) fn poke_after(&self, millis: u64) {
        let mut poked_at = self.poked_at.lock();
        if poked_at.is_none_or(|at| at.elapsed() >= Duration::from_millis(millis)) {
            *poked_at = Some(Instant::now());
            self.poke();
        }
    }

    /// Returns once its status is that of a poll which began after this call.
    pub(crate) async fn poll_anew(&self) {
        let now = Instant::now();
        self.poke();
        let _ = self.polled.subscribe().wait_for(|began| *began >= Some(now)).await;
    }

    pub(crate) fn begin_call(&self) -> InFlight<'_> {
        InFlight::enter(&self.in_flight).0
    }

    pub(crate) fn observe_latency(&self, sample: Duration) {
        let (old, sample) = (self.latency_us.load(Relaxed), sample.as_micros() as u64);
        self.latency_us.store(if old == 0 { sample } else { (old * 7 + sample) / 8 }, Relaxed);
    }

    /// Steers calls away from it after a failure, until quick answers outweigh that.
    pub(crate) fn penalise(&self) {
        self.observe_latency((self.latency() * 8).clamp(Duration::from_millis(80), PROBE_TIMEOUT));
    }

    pub(crate) fn latency(&self) -> Duration {
        Duration::from_micros(self.latency_us.load(Relaxed))
    }

    /// How long a new call can expect to take. Differences under a millisecond count for little.
    fn load(&self) -> u64 {
        (self.in_flight.load(Relaxed) as u64 + 1) * (self.latency_us.load(Relaxed) / 1000 + 1)
    }
}
