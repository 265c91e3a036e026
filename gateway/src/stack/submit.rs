//! Sends signed transactions. One that may have arrived is never sent again: its hash is looked up.

use alloy_primitives::{B256, Bytes as HexBytes, keccak256};
use alloy_rlp::Header;
use sapwood_upstream::{Reply, TransportError};

use super::{Answer, Detour, Next, Outcome, Pin, Query, Served, detour, lookup, onward};
use crate::{
    error::Error,
    rpc::{Method, Route, matches_any, positional},
};

/// What goes to the relays alone, when there are any.
const PRIVATE: &[&str] = &["eth_send*", "eth_cancel*", "eth_callBundle", "mev_*"];
/// How nodes say that they have this very transaction.
const KNOWN: [&str; 4] = ["already known", "alreadyknown", "known transaction", "already imported"];
/// The codes with which a relay refuses a method: not found, not allowed, not supported.
const NOT_OFFERED: [i64; 3] = [-32601, -32600, -32004];
const BLOB_TYPE: u8 = 3;

pub(super) fn submit<S: Next<Query>>(mut query: Query, next: S) -> Detour<S::Future> {
    let relays = &query.client.chain.relays;
    if !relays.is_empty() && matches_any(PRIVATE, query.method.name()) {
        (query.only, query.client.pool) = (Some(relays.clone()), None);
    }
    match query.method.spec.route {
        Route::Send => detour(send(query, next)),
        _ => onward(query, next),
    }
}

async fn send(query: Query, next: impl Next<Query>) -> Outcome {
    let outcome = next.run(query.clone()).await;
    let returns_hash = query.method.spec.name != "eth_sendRawTransactionSync";
    let hash = || transaction_hash(query.template.parts().0);
    let accepted = |hash| Ok(Answer::local(format!(r#""{hash}""#)));
    match outcome {
        Ok(answer) => {
            if let Reply::Error(error) = &answer.reply
                && KNOWN.iter().any(|text| {
                    error.message.to_ascii_lowercase().starts_with(text)
                        || error.message.ends_with(text)
                })
                && let (true, Some(hash)) = (returns_hash, hash())
            {
                return accepted(hash);
            }
            // A node says this of the very transaction too, once it is mined.
            if let Reply::Error(error) = &answer.reply
                && error.message.to_ascii_lowercase().contains("nonce too low")
                && let (true, Some(hash)) = (returns_hash, hash())
                && let Served::Backend(node) = &answer.served
                && is_known(query.only_to(node.clone()), hash, next).await?
            {
                return accepted(hash);
            }
            if let Some(block) = lookup::block_named(&answer) {
                lookup::announced(query.chain(), block).await;
            }
            Ok(answer)
        }
        Err(Error::Backend(cause)) if !cause.was_not_sent() => match hash() {
            Some(hash)
                if returns_hash
                    && matches!(is_known(query.clone(), hash, next).await, Ok(true)) =>
            {
                accepted(hash)
            }
            Some(hash) => Err(Error::UnknownOutcome { hash, cause: cause.to_string() }),
            None => Err(cause.into()),
        },
        Err(error) => Err(error),
    }
}

/// Whether the places that it was sent to have this transaction. It fails if they could say, but
/// did not: the client should then send it again, and not sign another.
async fn is_known(sent: Query, hash: B256, next: impl Next<Query>) -> Result<bool, Error> {
    let (method, params) = (Method::named("eth_getTransactionByHash"), format!(r#"["{hash}"]"#));
    let query = Query::verbatim(sent.client, method, params.into(), Pin::Nothing);
    let unknown = |cause| Err(Error::UnknownOutcome { hash, cause });
    let answer = match next.run(Query { only: sent.only, precious: true, ..query }).await {
        Ok(answer) => answer,
        // A relay need not answer reads.
        Err(Error::Backend(TransportError::Status { status: 400..=405, .. })) => return Ok(false),
        Err(Error::Overloaded) => return Err(Error::Overloaded),
        Err(error) => return unknown(error.to_string()),
    };
    match &answer.reply {
        Reply::Error(error) if !NOT_OFFERED.contains(&error.code) => {
            unknown(format!("its lookup failed with code {}", error.code))
        }
        _ => Ok(answer.result().is_some()),
    }
}

fn transaction_hash(params: &[u8]) -> Option<B256> {
    signed_part(params).map(keccak256)
}

/// The transaction in a call's params. One with blobs travels in a list with them, which this leaves out.
pub(super) fn signed_part(params: &[u8]) -> Option<Vec<u8>> {
    let raw: HexBytes = serde_json::from_str(positional(params).ok()?.first()?.get()).ok()?;
    if let Some(mut wrapped) = raw.strip_prefix(&[BLOB_TYPE]) {
        Header::decode(&mut wrapped).ok()?;
        let first = Header::decode(&mut &*wrapped).ok()?;
        if first.list {
            return Some([&[BLOB_TYPE], wrapped.get(..first.length_with_payload())?].concat());
        }
    }
    Some(raw.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_blob_transaction_has_one_hash_with_and_without_its_blobs() {
        let bare = keccak256([0x03, 0xc2, 0x01, 0x02]);
        assert_eq!(transaction_hash(br#"["0x03c20102"]"#), Some(bare));
        assert_eq!(transaction_hash(br#"["0x03c6c20102c0c0c0"]"#), Some(bare));
    }
}
