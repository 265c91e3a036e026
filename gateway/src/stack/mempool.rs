//! Shows a client its own transaction, although only one node has it yet.

use std::time::Duration;

use alloy_consensus::{Transaction, TxEnvelope, transaction::SignerRecoverable};
use alloy_eips::Decodable2718;
use alloy_primitives::{Address, B256, U64};
use bytes::Bytes;
use futures::future::join_all;
use moka::sync::Cache;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{Answer, Detour, Next, Outcome, Pin, Query, detour, onward, submit};
use crate::rpc::{Route, positional};

/// After this, a transaction that no backend shows is taken to be dropped.
const MEMORY: Duration = Duration::from_secs(60);

/// The transactions that this gateway sent lately. A relay may show them to nobody.
pub(crate) struct Sent {
    by_hash: Cache<B256, Bytes>,
    by_nonce: Cache<(Address, u64), B256>,
}

impl Default for Sent {
    fn default() -> Self {
        let by_hash =
            Cache::builder().weigher(|_, json: &Bytes| json.len() as u32).max_capacity(64 << 20);
        let by_nonce = Cache::builder().max_capacity(1 << 18);
        Self {
            by_hash: by_hash.time_to_live(MEMORY).build(),
            by_nonce: by_nonce.time_to_live(MEMORY).build(),
        }
    }
}

impl Sent {
    /// A kind of transaction that Ethereum lacks is left to the backends.
    fn remember(&self, params: &[u8]) -> Option<()> {
        let transaction = TxEnvelope::decode_2718_exact(&submit::signed_part(params)?).ok()?;
        let (sender, hash) = (transaction.recover_signer().ok()?, *transaction.tx_hash());
        let mut object = serde_json::to_value(&transaction).ok()?;
        object["from"] = json!(sender);
        object["gasPrice"] = json!(format!("{:#x}", transaction.max_fee_per_gas()));
        for name in ["blockHash", "blockNumber", "transactionIndex"] {
            object[name] = Value::Null;
        }
        let place = (sender, transaction.nonce());
        self.by_nonce.get(&place).inspect(|replaced| self.by_hash.invalidate(replaced));
        self.by_nonce.insert(place, hash);
        self.by_hash.insert(hash, object.to_string().into());
        Some(())
    }
}

pub(super) fn show<S: Next<Query>>(query: Query, next: S) -> Detour<S::Future> {
    let spec = query.method.spec;
    match (spec.route, query.pin) {
        (Route::Send, _) => detour(send(query, next)),
        (Route::Lookup, _) if spec.name == "eth_getTransactionByHash" && query.only.is_none() => {
            detour(look_up(query, next))
        }
        (_, Pin::Pending(_)) if spec.name == "eth_getTransactionCount" => {
            detour(nonce(query, next))
        }
        _ => onward(query, next),
    }
}

async fn send(query: Query, next: impl Next<Query>) -> Outcome {
    let answer = next.run(query.clone()).await?;
    answer.result().and_then(|_| query.chain().sent.remember(query.template.parts().0));
    Ok(answer)
}

fn argument<T: DeserializeOwned>(query: &Query) -> Option<T> {
    serde_json::from_str(positional(query.template.parts().0).ok()?.first()?.get()).ok()
}

/// What the mempools other than the `first` answer's say. One that is slow is left out.
async fn others(query: &Query, first: &Answer, next: impl Next<Query>) -> Vec<Answer> {
    let (mut backends, limit) = (query.chain().mempools(), query.chain().config.load().hedge_after);
    backends.retain(
        |other| !matches!(&first.served, super::Served::Backend(b) if b.id() == other.id()),
    );
    let asking =
        backends.into_iter().map(|backend| timeout(limit, next.run(query.only_to(backend))));
    join_all(asking).await.into_iter().flatten().flatten().collect()
}

async fn look_up(query: Query, next: impl Next<Query>) -> Outcome {
    let answer = next.run(query.clone()).await?;
    if !answer.reply.is_null() {
        return Ok(answer);
    }
    let found =
        others(&query, &answer, next).await.into_iter().find(|other| other.result().is_some());
    let remembered =
        || query.chain().sent.by_hash.get(&argument::<B256>(&query)?).map(Answer::local);
    Ok(found.or_else(remembered).unwrap_or(answer))
}

async fn nonce(query: Query, next: impl Next<Query>) -> Outcome {
    let count =
        |answer: &Answer| Some(serde_json::from_slice::<U64>(answer.result()?).ok()?.to::<u64>());
    let answer = next.run(query.clone()).await?;
    let (Some(first), Some(sender)) = (count(&answer), argument::<Address>(&query)) else {
        return Ok(answer);
    };
    let mut highest =
        others(&query, &answer, next).await.iter().filter_map(count).fold(first, u64::max);
    while query.chain().sent.by_nonce.contains_key(&(sender, highest)) && highest < u64::MAX {
        highest += 1;
    }
    Ok(Answer::new(
        sapwood_upstream::Reply::Result(format!(r#""{highest:#x}""#).into()),
        answer.served,
    ))
}
