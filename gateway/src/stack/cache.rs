//! Remembers answers by the block that they came from, and merges identical calls.
//! A key names its block, so a reorg needs no invalidation.

use std::{
    hash::{BuildHasher, Hash, Hasher},
    sync::Arc,
};

use bytes::Bytes;
use foldhash::{HashMap, fast::RandomState};
use futures::future::{BoxFuture, Either, Ready, ready};
use moka::{policy::EvictionPolicy, sync::Cache};
use parking_lot::Mutex;
use sapwood_sdk::v1::Pool;
use sapwood_upstream::{Admission, ErrorKind, Reply, RpcError};
use tokio::sync::OnceCell;

use super::{Answer, Detour, Next, Outcome, Pin, Query, Served, detour};
use crate::rpc::Route;

/// What the cache itself spends on an entry, in bytes.
pub(super) const ENTRY_OVERHEAD: usize = 480;
/// No entry takes more than this part of the cache.
const LARGEST_SHARE: u64 = 16;

/// Everything that an answer depends on.
#[derive(Clone, PartialEq, Eq)]
struct Key {
    /// Of the other fields, so that they are hashed once.
    digest: u64,
    method: usize,
    pin: Pin,
    pool: Option<Pool>,
    gap: Option<usize>,
    params: Bytes,
}

type Flight = Arc<OnceCell<Outcome>>;

/// One chain's cache.
pub(crate) struct Replies {
    stored: Cache<Key, Reply, RandomState>,
    flights: Mutex<HashMap<Key, Flight>>,
    hasher: RandomState,
    admission: Admission,
    largest: usize,
}

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.digest);
    }
}

impl Replies {
    pub(crate) fn new(bytes: u64) -> Self {
        // Most entries are never asked for once the head has moved, so recency is what counts.
        let stored = Cache::builder()
            .eviction_policy(EvictionPolicy::lru())
            .max_capacity(bytes)
            .weigher(|key, reply| weight(key, reply).try_into().unwrap_or(u32::MAX))
            .build_with_hasher(RandomState::default());
        let largest = (bytes / LARGEST_SHARE) as usize;
        let (flights, hasher, admission) = Default::default();
        Self { stored, flights, hasher, admission, largest }
    }

    fn key(&self, query: &Query) -> Option<Key> {
        let spec = query.method.spec;
        let pin = match query.pin {
            _ if !spec.cacheable => return None,
            // A final block is named by its height, which outlasts its time in the view.
            Pin::Blocks(mut span) if span.is_final => {
                (span.hash, span.anchor.number, span.anchor.hash) = Default::default();
                Pin::Blocks(span)
            }
            Pin::Blocks(_) | Pin::Head(_) => query.pin,
            Pin::Nothing if spec.route == Route::Constant => Pin::Nothing,
            Pin::Nothing | Pin::Pending(_) | Pin::Orphan(_) => return None,
        };
        let (method, pool, (params, gap)) =
            (query.method.index, query.client.pool, query.template.parts());
        let digest = self.hasher.hash_one((method, pin, params));
        // Params with no gap are a slice of the connection's buffer, which a key must not hold.
        let params = if gap.is_some() { params.clone() } else { Bytes::copy_from_slice(params) };
        Some(Key { digest, method, pin, pool, gap, params })
    }

    fn store(&self, key: &Key, Answer { reply, served, .. }: &Answer) {
        let bytes = weight(key, reply);
        let admitted = || {
            matches!(served, Served::Backend(backend) if backend.is_metered())
                || self.admission.admits(self.hasher.hash_one((key.method, &key.params)), bytes)
        };
        let copy = match reply {
            _ if reply.is_null() || bytes > self.largest || !admitted() => return,
            Reply::Result(json) => Reply::Result(Bytes::copy_from_slice(json)),
            Reply::Error(error) if error.kind() == ErrorKind::Revert => {
                let json = Bytes::copy_from_slice(&error.json);
                Reply::Error(Box::new(RpcError { json, ..RpcError::clone(error) }))
            }
            Reply::Error(_) => return,
        };
        self.stored.insert(key.clone(), copy);
    }
}

fn weight(key: &Key, reply: &Reply) -> usize {
    let copies = if matches!(reply, Reply::Error(_)) { 2 } else { 1 };
    ENTRY_OVERHEAD + key.params.len() + copies * reply.json().len()
}

/// One caller's part in a flight. The flight ends with its answer, or with its last caller.
struct Seat<'a> {
    replies: &'a Replies,
    key: &'a Key,
    flight: Option<Flight>,
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        let mut flights = self.replies.flights.lock();
        let Some(flight) = self.flight.take() else { return };
        if (flight.initialized() || Arc::strong_count(&flight) == 2)
            && flights.get(self.key).is_some_and(|listed| Arc::ptr_eq(listed, &flight))
        {
            flights.remove(self.key);
        }
    }
}

/// All that lies beyond a hit is boxed, so that a hit does not pay for its size.
pub(super) fn cache<S>(query: Query, next: S) -> Detour<Ready<Outcome>>
where
    S: Next<Query, Future = BoxFuture<'static, Outcome>>,
{
    let Some(key) = query.chain().replies.key(&query) else { return Either::Left(next.run(query)) };
    let Some(reply) = query.chain().replies.stored.get(&key) else {
        return detour(miss(key, query, next));
    };
    query.chain().metrics.cache_hits.inc();
    Either::Right(ready(Ok(Answer::new(reply, Served::Cache))))
}

async fn miss(key: Key, query: Query, next: impl Next<Query>) -> Outcome {
    let chain = query.client.chain.clone();
    let replies = &chain.replies;
    let mut seat = Seat { replies, key: &key, flight: None };
    let flight = seat.flight.insert(replies.flights.lock().entry(key.clone()).or_default().clone());
    let mut led = false;
    // If the caller that leads goes away, one that waits takes over.
    let fetch = || async {
        led = true;
        chain.metrics.cache_misses.inc();
        next.run(query).await.inspect(|answer| replies.store(&key, answer))
    };
    let mut outcome = flight.get_or_init(fetch).await.clone();
    if let (false, Ok(answer)) = (led, &mut outcome) {
        chain.metrics.cache_merges.inc();
        answer.served = Served::Merged;
    }
    outcome
}
