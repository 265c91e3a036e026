//! The typed queries that roles make of a node on their own account.

use alloy_primitives::{B256, U64};
use bytes::Bytes;
use sapwood_chain::{BlockId, BlockRef, json};
use sapwood_sdk::v1::{BlockLogs, Header};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{Client, ErrorKind, Reply, Resend, RpcError, TransportError};

/// Which block to ask a node for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BlockQuery {
    /// Its head.
    Latest,
    /// Its `safe` block.
    Safe,
    /// Its `finalized` block.
    Finalized,
    /// Its canonical block at this height.
    Number(u64),
    /// This block, on any branch that it keeps.
    Hash(B256),
}

/// A query that got no usable answer.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum QueryError {
    /// The node did not reply.
    #[error(transparent)]
    Transport(#[from] TransportError),
    /// The node replied with an error.
    #[error("the node replied {0}")]
    Refused(Box<RpcError>),
    /// The node's result is not what was asked for.
    #[error("unexpected reply: {0}")]
    Unexpected(String),
}

impl From<serde_json::Error> for QueryError {
    fn from(error: serde_json::Error) -> Self {
        Self::Unexpected(error.to_string())
    }
}

impl Client {
    /// The result of a call that only reads, as JSON text.
    pub async fn query_raw(&self, method: &str, params: Value) -> Result<Bytes, QueryError> {
        let params = serde_json::to_vec(&params)?;
        let sending = self.send(method, &params, Resend::Allowed);
        let reply = tokio::time::timeout(self.options().query_timeout, sending).await;
        match reply.unwrap_or(Err(TransportError::Timeout))? {
            Reply::Result(json) => Ok(json),
            Reply::Error(error) => Err(QueryError::Refused(error)),
        }
    }

    /// The result of a call that only reads.
    pub async fn query<T: DeserializeOwned>(
        &self,
        method: &str,
        params: Value,
    ) -> Result<T, QueryError> {
        Ok(serde_json::from_slice(&self.query_raw(method, params).await?)?)
    }

    /// The node's chain id.
    pub async fn chain_id(&self) -> Result<u64, QueryError> {
        Ok(self.query::<U64>("eth_chainId", json!([])).await?.to())
    }

    /// A block's reference, or `None` when the node does not have that block or tag.
    pub async fn block(&self, query: BlockQuery) -> Result<Option<BlockRef>, QueryError> {
        Ok(self.block_json(query).await?.map(|(block, _)| block))
    }

    /// A block's reference and header, or `None` when the node does not have that block or tag.
    pub async fn header(
        &self,
        query: BlockQuery,
    ) -> Result<Option<(BlockRef, Header)>, QueryError> {
        let Some((block, text)) = self.block_json(query).await? else { return Ok(None) };
        Ok(Some((block, json::header(&text)?)))
    }

    async fn block_json(&self, query: BlockQuery) -> Result<Option<(BlockRef, Bytes)>, QueryError> {
        let (method, block) = match query {
            BlockQuery::Latest => ("eth_getBlockByNumber", json!("latest")),
            BlockQuery::Safe => ("eth_getBlockByNumber", json!("safe")),
            BlockQuery::Finalized => ("eth_getBlockByNumber", json!("finalized")),
            BlockQuery::Number(number) => ("eth_getBlockByNumber", json!(U64::from(number))),
            BlockQuery::Hash(hash) => ("eth_getBlockByHash", json!(hash)),
        };
        let optional_tag = matches!(query, BlockQuery::Safe | BlockQuery::Finalized);
        let text = match self.query_raw(method, json!([block, false])).await {
            Ok(text) if *text == *b"null" => return Ok(None),
            Ok(text) => text,
            Err(QueryError::Refused(error)) => {
                return match error.kind() {
                    ErrorKind::Pruned | ErrorKind::UnknownBlock | ErrorKind::PrunedOrUnknown => {
                        Ok(None)
                    }
                    ErrorKind::Other if optional_tag => Ok(None),
                    _ => Err(QueryError::Refused(error)),
                };
            }
            Err(error) => return Err(error),
        };
        let found = json::block_ref(&text)?;
        let wrong = match query {
            BlockQuery::Number(number) => found.number != number,
            BlockQuery::Hash(hash) => found.hash != hash,
            _ => false,
        };
        if wrong {
            return Err(QueryError::Unexpected(format!("asked for {query:?}, got {found}")));
        }
        Ok(Some((found, text)))
    }

    /// All logs of the block with this header, asked for by hash.
    ///
    /// A node that has pruned a block's logs, or not indexed them yet, may answer with none; the
    /// header's bloom shows that up.
    pub async fn logs(&self, header: &Header) -> Result<BlockLogs, QueryError> {
        let block =
            BlockRef::try_from(header).map_err(|e| QueryError::Unexpected(e.to_string()))?;
        let text = self.query_raw("eth_getLogs", json!([{ "blockHash": block.hash }])).await?;
        let (blocks, mut logs): (Vec<BlockId>, Vec<_>) = json::logs(&text)?.into_iter().unzip();
        if blocks.iter().any(|id| *id != block.id()) {
            return Err(QueryError::Unexpected(format!("logs of a block other than {block}")));
        }
        // Some chains fill the bloom with ones in place of computing it.
        let bloom = &header.logs_bloom;
        if logs.is_empty() && bloom.iter().any(|&b| b != 0) && bloom.iter().any(|&b| b != 0xff) {
            return Err(QueryError::Unexpected(format!("no logs for {block}, which has some")));
        }
        logs.sort_by_key(|log| log.log_index);
        Ok(BlockLogs { logs })
    }
}
