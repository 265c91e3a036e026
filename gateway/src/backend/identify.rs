//! Finds out what kind of node a backend is, and how it takes blocks.

use alloy_primitives::Address;
use sapwood_chain::BlockRef;
use sapwood_sdk::v1::Pool;
use sapwood_upstream::{Client, ErrorKind, QueryError};
use serde_json::{Value, json};

use super::depth::{Capabilities, Probe};
use crate::rpc::{Data, NodeKind};

/// What a gateway would find out about a backend whose pool is not stated.
#[derive(Clone, Debug)]
pub struct Abilities {
    /// It has only a query node's methods.
    pub is_query_node: bool,
    /// It takes EIP-1898 block hashes.
    pub takes_hashes: bool,
    /// The lowest block of its state, blocks, logs and transactions; above its head for none.
    pub oldest: [u64; 4],
}

impl Abilities {
    /// Asks the backend, whose head this is.
    pub async fn of(client: &Client, head: &BlockRef) -> Result<Self, QueryError> {
        let (kind, takes_hashes, reported) =
            tokio::try_join!(kind(client), takes_hashes(client, head), Capabilities::of(client))?;
        let (pool, head) = (Pool::Unspecified, head.number);
        let probe = Probe { client, pool, kind, head, state_window: 0, reported: &reported };
        let mut oldest = [0; 4];
        for data in Data::ALL {
            oldest[data as usize] = probe.keeps(data).await?.floor(head);
        }
        Ok(Self { is_query_node: kind != NodeKind::Ordinary, takes_hashes, oldest })
    }
}

pub(super) async fn kind(client: &Client) -> Result<NodeKind, QueryError> {
    let answers = |outcome| match outcome {
        Err(QueryError::Transport(error)) => Err(QueryError::Transport(error)),
        outcome => Ok(outcome.ok()),
    };
    let block: Option<Value> = answers(client.query("getLatestBlock", json!([])).await)?;
    let leafage = block.is_some_and(|block| block["height"].is_u64())
        && answers(client.query("eth_gasPrice", json!([])).await)?.is_none();
    Ok(if leafage { NodeKind::Leafage } else { NodeKind::Ordinary })
}

pub(super) async fn takes_hashes(client: &Client, latest: &BlockRef) -> Result<bool, QueryError> {
    let params = json!([Address::ZERO, { "blockHash": latest.hash }]);
    match client.query_raw("eth_getBalance", params).await {
        Err(QueryError::Refused(error)) => Ok(error.kind() != ErrorKind::Other),
        outcome => outcome.map(|_| true),
    }
}
