//! Transactions and receipts by hash. A client hears of one as mined only once its block is
//! announced, so that its next `latest` includes it.

use std::{sync::Arc, time::Duration};

use alloy_primitives::{B256, U64};
use bytes::Bytes;
use moka::sync::Cache;
use sapwood_chain::BlockId;
use sapwood_sdk::v1::Pool;
use sapwood_upstream::Reply;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{
    Answer, Detour, Next, Outcome, Pin, Query, Served, cache::ENTRY_OVERHEAD, detour, onward,
};
use crate::{
    backend::{Backend, Pick, pick},
    error::Error,
    head::View,
    rpc::{Data, Route},
    state::ChainState,
};

/// After this long without a request, nobody is taken to be polling for a transaction.
const POLLING_OVER: Duration = Duration::from_secs(300);

/// A method's place in the table, and a transaction's hash.
type Key = (usize, B256);

/// What is remembered of a chain's transactions.
pub(crate) struct Transactions {
    mined: Cache<Key, Mined>,
    /// Those that a second backend was asked for, and at which head.
    doubted: Cache<(Key, Option<B256>), ()>,
}

#[derive(Clone)]
struct Mined {
    json: Bytes,
    block: BlockId,
    was_final: bool,
    epoch: u64,
}

impl Transactions {
    pub(crate) fn new(bytes: u64) -> Self {
        let weigh = |_: &Key, mined: &Mined| (mined.json.len() + ENTRY_OVERHEAD) as u32;
        let mined = Cache::builder().max_capacity(bytes).weigher(weigh).build();
        let doubted = Cache::builder().max_capacity(65_536).time_to_idle(POLLING_OVER).build();
        Self { mined, doubted }
    }
}

pub(super) fn gate<S: Next<Query>>(query: Query, next: S) -> Detour<S::Future> {
    match query.method.spec.route {
        Route::Lookup => detour(look_up(query, next)),
        _ => onward(query, next),
    }
}

async fn look_up(query: Query, next: impl Next<Query>) -> Outcome {
    let chain = query.client.chain.clone();
    let Ok((hash,)) = serde_json::from_slice(query.template.parts().0) else {
        return Err(Error::InvalidParams("expected one 32-byte transaction hash".into()));
    };
    let (key, view) = ((query.method.index, hash), chain.ready_view().await?);
    if let Some(mined) = chain.transactions.mined.get(&key)
        && mined.epoch == view.epoch
        && (mined.was_final || view.chain.contains(mined.block))
    {
        chain.metrics.cache_hits.inc();
        return Ok(Answer::new(Reply::Result(mined.json), Served::Cache));
    }
    let mut answer = next.run(query.clone()).await?;
    if let (true, Served::Backend(first)) = (answer.reply.is_null(), &answer.served)
        && let Some(second) = second_opinion(&query, key, first, &view)
        && let Ok(other) = next.run(query.only_to(second)).await
        && other.result().is_some()
    {
        answer = other;
    }
    let (Some(block), Some(json)) = (block_named(&answer), answer.result()) else {
        return Ok(answer);
    };
    let Some(view) = announced(&chain, block).await else {
        return match query.pin {
            // The transaction may be in a block of the branch that won.
            Pin::Head(head) if !chain.keeps(head, view.epoch) => Err(Error::Dropped),
            _ if query.method.spec.name == "eth_getTransactionReceipt" => Ok(Answer::local("null")),
            _ => as_pending(json),
        };
    };
    let (json, was_final) = (Bytes::copy_from_slice(json), view.chain.is_final(block.number));
    chain.transactions.mined.insert(key, Mined { json, block, was_final, epoch: view.epoch });
    Ok(answer)
}

/// A node whose index lags says `null` too. Clients poll for receipts, so another backend is asked
/// once for each head at most, and a metered one only once, and only for what the first has pruned.
fn second_opinion(
    query: &Query,
    key: Key,
    first: &Arc<Backend>,
    view: &View,
) -> Option<Arc<Backend>> {
    let (chain, tip) = (query.chain(), view.chain.tip());
    let (backends, config) = (chain.backends.load(), chain.config.load());
    let pruned = first.status().depth.of(Data::Transactions).floor(tip.number) > 0;
    let mut need = query.need();
    if pruned {
        chain.wake_fallbacks();
        need.highest = None;
    }
    let tried = std::slice::from_ref(first);
    let Pick::Backend(second) = pick(&backends, &need, Some(view), tried, &config) else {
        return None;
    };
    let metered = second.pool() == Pool::Fallback;
    let once = (key, (!metered).then_some(tip.hash));
    let allowed =
        (pruned || !metered) && chain.transactions.doubted.entry(once).or_default().is_fresh();
    allowed.then(|| second.clone())
}

/// The view once clients may be told of `block`; `None` if that takes too long.
pub(super) async fn announced(chain: &ChainState, block: BlockId) -> Option<Arc<View>> {
    let told = |view: &View| view.announced >= block.number && view.keeps(block);
    chain.wait_for_view(chain.wait_deadline(), told).await
}

/// The block that a transaction or receipt says it is in.
pub(super) fn block_named(answer: &Answer) -> Option<BlockId> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Position {
        block_number: U64,
        block_hash: B256,
    }
    let Position { block_number, block_hash } = serde_json::from_slice(answer.result()?).ok()?;
    Some(BlockId { number: block_number.to(), hash: block_hash })
}

fn as_pending(transaction: &[u8]) -> Outcome {
    let mut members: Map<String, Value> =
        serde_json::from_slice(transaction).map_err(|_| Error::malformed())?;
    for name in ["blockHash", "blockNumber", "blockTimestamp", "transactionIndex"] {
        members.entry(name).and_modify(|value| *value = Value::Null);
    }
    Ok(Answer::local(Value::Object(members).to_string()))
}
