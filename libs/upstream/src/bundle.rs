//! Sends quick reads that are waiting for one node together, as a JSON-RPC batch.
//!
//! A node answers a batch when its slowest call is done. So a call joins one only if calls of its
//! shape have been quick, and the calls of a batch that is late are sent again, each alone.

use std::{
    hash::BuildHasher,
    io::Write,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use foldhash::fast::FixedState;
use memchr::memmem::Finder;
use parking_lot::Mutex;
use tokio::{
    sync::oneshot,
    time::{Instant, timeout},
};

use crate::{Reply, Resend, TransportError, http::Pool, reply::Envelope};

const METHODS: [&str; 11] = [
    "eth_call",
    "eth_estimateGas",
    "eth_getBalance",
    "eth_getCode",
    "eth_getProof",
    "eth_getStorageAt",
    "eth_getTransactionByHash",
    "eth_getTransactionCount",
    "eth_getTransactionReceipt",
    "eth_syncing",
    "txpool_status",
];
const LARGEST_PARAMS: usize = 1024;
/// These two are on top of the node's round trip.
const QUICK: Duration = Duration::from_millis(2);
const LATE: Duration = Duration::from_millis(20);
/// How many quick answers make a shape quick. It fits the bits of a hint that its shape leaves free.
const PROOF: u64 = 7;
const HINTS: usize = 4096;
/// How geth says that a batch's replies have grown too large.
const BATCH_TOO_LARGE: i64 = -32003;

pub(crate) struct Bundler {
    pool: Arc<Pool>,
    most: usize,
    /// The node has refused a batch.
    refused: AtomicBool,
    under_way: AtomicUsize,
    round_trip_us: AtomicU64,
    /// Each a shape, and in its low bits its count of quick answers.
    hints: Box<[AtomicU64]>,
    waiting: Mutex<Vec<Waiting>>,
}

struct Waiting {
    shape: u64,
    method: &'static str,
    params: Box<[u8]>,
    /// Dropped to have the call sent alone.
    answer: oneshot::Sender<Reply>,
}

struct UnderWay<'a>(&'a AtomicUsize);

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

/// What calls of a similar cost have in common: the method, the contract, its function, and the size.
fn shape(method: &str, params: &[u8]) -> u64 {
    static NAMES: LazyLock<[Finder<'static>; 3]> =
        LazyLock::new(|| [r#""to""#, r#""data""#, r#""input""#].map(Finder::new));
    let after = |name: &Finder<'_>, length| {
        let rest = &params[name.find(params)? + name.needle().len()..];
        rest.get(memchr::memchr(b'x', rest)?..)?.get(..length)
    };
    let [to, data, input] = &*NAMES;
    let function = after(data, 9).or_else(|| after(input, 9));
    FixedState::default().hash_one((method, after(to, 41), function, params.len() / 64)) & !PROOF
}

impl Bundler {
    pub(crate) fn new(pool: Arc<Pool>, most: usize) -> Self {
        let (refused, under_way, waiting) = Default::default();
        let hints = (0..HINTS).map(|_| AtomicU64::new(0)).collect();
        Self {
            pool,
            most,
            refused,
            under_way,
            round_trip_us: AtomicU64::new(u64::MAX),
            hints,
            waiting,
        }
    }

    fn hint(&self, shape: u64) -> &AtomicU64 {
        &self.hints[(shape >> 32) as usize % HINTS]
    }

    /// Makes a call, by `alone` unless it can go with others.
    pub(crate) async fn call<F: Future<Output = Result<Reply, TransportError>>>(
        self: &Arc<Self>,
        method: &str,
        params: &[u8],
        alone: impl FnOnce() -> F,
    ) -> Result<Reply, TransportError> {
        let small = params.len() <= LARGEST_PARAMS && !self.refused.load(Relaxed);
        let method = METHODS.into_iter().find(|known| small && *known == method);
        let (shape, others) =
            (method.map(|method| shape(method, params)), self.under_way.fetch_add(1, Relaxed));
        let _under_way = UnderWay(&self.under_way);
        if let (Some(method), Some(shape), 1..) = (method, shape, others)
            && self.hint(shape).load(Relaxed) == shape | PROOF
        {
            let (answer, answered) = oneshot::channel();
            self.enqueue(Waiting { shape, method, params: params.into(), answer });
            if let Ok(reply) = answered.await {
                return Ok(reply);
            }
        }
        let (started, reply) = (Instant::now(), alone().await?);
        shape.inspect(|shape| self.learn(*shape, started.elapsed()));
        Ok(reply)
    }

    fn learn(&self, shape: u64, took: Duration) {
        let took_us = took.as_micros() as u64;
        let beyond = Duration::from_micros(
            took_us.saturating_sub(self.round_trip_us.fetch_min(took_us, Relaxed)),
        );
        let count = Some(self.hint(shape).load(Relaxed) ^ shape)
            .filter(|count| *count <= PROOF)
            .unwrap_or(0);
        if beyond < QUICK {
            self.hint(shape).store(shape | PROOF.min(count + 1), Relaxed);
        } else if beyond > LATE && count > 0 {
            self.hint(shape).store(0, Relaxed);
        }
    }

    fn enqueue(self: &Arc<Self>, call: Waiting) {
        let mut waiting = self.waiting.lock();
        waiting.push(call);
        if waiting.len() == 1 {
            let bundler = self.clone();
            tokio::spawn(async move {
                // The tasks that are ready to run go first, and their calls join this one. Nothing is waited for.
                tokio::task::yield_now().await;
                let mut calls = std::mem::take(&mut *bundler.waiting.lock());
                while calls.len() > bundler.most {
                    tokio::spawn(bundler.clone().send(calls.split_off(calls.len() - bundler.most)));
                }
                bundler.send(calls).await;
            });
        }
    }

    async fn send(self: Arc<Self>, calls: Vec<Waiting>) {
        if calls.len() < 2 {
            return;
        }
        let mut body = Vec::with_capacity(calls.iter().map(|call| call.params.len() + 80).sum());
        for (id, Waiting { method, params, .. }) in calls.iter().enumerate() {
            let mark = if id == 0 { '[' } else { ',' };
            // Writing to a vector cannot fail.
            let _ =
                write!(body, r#"{mark}{{"jsonrpc":"2.0","id":{id},"method":"{method}","params":"#);
            body.extend_from_slice(params);
            body.push(b'}');
        }
        body.push(b']');
        let late = Duration::from_micros(self.round_trip_us.load(Relaxed)) + LATE;
        let Ok(Ok((head, body))) =
            timeout(late, self.pool.post_raw(body.into(), Resend::Allowed)).await
        else {
            return calls.iter().for_each(|call| self.hint(call.shape).store(0, Relaxed));
        };
        let replies = serde_json::from_slice::<Vec<Envelope<'_>>>(&body).unwrap_or_default();
        if replies.len() != calls.len() {
            return self
                .refused
                .store(!head.status.is_server_error() && head.status != 429, Relaxed);
        }
        let mut calls: Vec<_> = calls.into_iter().map(Some).collect();
        for envelope in replies {
            let call =
                envelope.id.and_then(|id| calls.get_mut(id.get().parse::<usize>().ok()?)?.take());
            match (call, envelope.into_reply(&body, self.pool.endpoint())) {
                (_, Ok(Reply::Error(error))) if error.code == BATCH_TOO_LARGE => {}
                (Some(call), Ok(reply)) => drop(call.answer.send(reply)),
                _ => {}
            }
        }
    }
}
