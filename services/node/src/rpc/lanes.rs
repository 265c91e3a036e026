//! Where a call runs. A quick one runs on the thread that read it. One that takes longer starts
//! again on a thread of its own, and after a while makes way for others, so that long calls wait
//! only for each other.

use std::{
    hash::BuildHasher,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use foldhash::fast::RandomState;
use sapwood_upstream::RpcError;
use tokio::{runtime::Handle, sync::Semaphore};
use tokio_util::sync::CancellationToken;

use super::{
    Ran, error,
    request::{Query, Request, Work},
    run,
};
use crate::{
    role::Context,
    state::{View, Wanted},
};

const INLINE: Duration = Duration::from_micros(500);
/// A step that cannot be interrupted and may take this much gas is never run inline.
const INLINE_GAS: u64 = 5_000_000;
const SHORT: Duration = Duration::from_millis(20);
/// How many long calls may hold a thread and their memory while they wait for their turn.
const WAITING_LONG: usize = 128;
const HINTS: usize = 4096;

pub(super) type Pace<'a> = &'a mut dyn FnMut(u64, Instant) -> bool;

pub(crate) struct Lanes {
    short: Arc<Semaphore>,
    long: Arc<Semaphore>,
    waiting_long: Arc<Semaphore>,
    /// The shapes of the calls that were too slow to run inline last time.
    heavy: Box<[AtomicU64]>,
    hasher: RandomState,
}

impl Default for Lanes {
    fn default() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            short: Arc::new(Semaphore::new(cores * 2)),
            long: Arc::new(Semaphore::new(cores)),
            waiting_long: Arc::new(Semaphore::new(WAITING_LONG)),
            heavy: (0..HINTS).map(|_| AtomicU64::new(0)).collect(),
            hasher: RandomState::default(),
        }
    }
}

impl Lanes {
    fn hint(&self, request: &Request) -> Option<(&AtomicU64, u64)> {
        let shape = match &request.query {
            Query::Execute(Work::One(call, how), _) => {
                self.hasher.hash_one((call.shape(), std::mem::discriminant(how)))
            }
            Query::Execute(Work::Many(calls, _), _) => {
                self.hasher.hash_one((calls.first()?.shape(), calls.len().ilog2()))
            }
            _ => return None,
        };
        Some((&self.heavy[shape as usize % HINTS], shape))
    }

    pub(super) fn is_heavy(&self, request: &Request) -> bool {
        self.hint(request).is_some_and(|(slot, shape)| slot.load(Relaxed) == shape)
    }
}

pub(super) fn inline(started: Instant) -> impl FnMut(u64, Instant) -> bool {
    move |gas, now| gas < INLINE_GAS && now.saturating_duration_since(started) < INLINE
}

/// Runs the request off the I/O threads. Dropping the future stops it.
pub(super) async fn run_aside(
    context: &Arc<Context>,
    request: &Arc<Request>,
    view: Arc<View>,
    block: sapwood_chain::B256,
    guesses: bool,
    started: Instant,
) -> Result<Ran, RpcError> {
    let busy = || error(429, "too many requests: this node's long calls are all taken");
    let (context, request, abandoned) =
        (context.clone(), request.clone(), CancellationToken::new());
    let mut short = Some(context.lanes.short.clone().acquire_owned().await.map_err(|_| busy())?);
    let _guard = abandoned.clone().drop_guard();
    let work = move || {
        let at = view
            .at(Wanted::Hash(block))
            .ok()
            .flatten()
            .ok_or_else(|| context.lacks("the block any more"))?;
        let (lanes, began, mut long) = (&context.lanes, Instant::now(), None);
        let mut pace = |_, now: Instant| {
            if now.saturating_duration_since(began) > SHORT && short.take().is_some() {
                let Ok(_waiting) = lanes.waiting_long.try_acquire() else { return false };
                let turn = abandoned.run_until_cancelled(lanes.long.acquire());
                long = Handle::current().block_on(turn);
            }
            !abandoned.is_cancelled()
        };
        let ran = run(&context, &request, &at, guesses, started, &mut pace);
        if let Some((slot, shape)) = lanes.hint(&request) {
            slot.store(if began.elapsed() > INLINE { shape } else { 0 }, Relaxed);
        }
        if ran.was_interrupted() { Err(busy()) } else { Ok(ran) }
    };
    tokio::task::spawn_blocking(work).await.map_err(|cause| error(-32603, cause))?
}
