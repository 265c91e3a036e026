//! The records of the published and confirmed logs: gzipped JSON.

use alloy_primitives::B256;
use sapwood_chain::{BlockId, BlockRef, hash_bytes, parse_hash};
use sapwood_sdk::v1;
use serde::{Deserialize, Serialize};

use super::{Attempt, Encoding, gunzip, gzip, is_default, optional_hash};

/// Room for a change of some 80,000 blocks.
const MAX_RECORD_BYTES: usize = 16 << 20;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Context {
    hash: B256,
    parent_hash: B256,
    block_number: u64,
    timestamp: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Published {
    change_type: u64,
    new_blocks: Vec<Context>,
    drop_blocks: Option<Vec<Context>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    finalized: Option<BlockId>,
    #[serde(default, skip_serializing_if = "is_default")]
    epoch: u64,
}

impl Encoding for v1::PublishedRecord {
    const NAME: &'static str = "a block change notification";

    fn to_stored(&self) -> Attempt<Vec<u8>> {
        let contexts = |blocks| -> Attempt<Vec<Context>> {
            let context = |BlockRef { number, hash, parent_hash, timestamp }| Context {
                hash,
                parent_hash,
                block_number: number,
                timestamp,
            };
            Ok(BlockRef::parse_all(blocks)?.into_iter().map(context).collect())
        };
        let reorg = !self.drop_blocks.is_empty();
        let json = serde_json::to_vec(&Published {
            change_type: if reorg { 2 } else { 1 },
            new_blocks: contexts(&self.new_blocks)?,
            drop_blocks: reorg.then(|| contexts(&self.drop_blocks)).transpose()?,
            finalized: BlockId::parse_optional(&self.finalized)?,
            epoch: self.epoch,
        })?;
        gzip(&json, MAX_RECORD_BYTES)
    }

    fn from_stored(bytes: &[u8]) -> Attempt<Self> {
        let stored: Published = serde_json::from_slice(&gunzip(bytes, MAX_RECORD_BYTES)?)?;
        let block = |Context { hash, parent_hash, block_number, timestamp }| {
            BlockRef { number: block_number, hash, parent_hash, timestamp }.into()
        };
        if stored.new_blocks.is_empty() {
            return Err("newBlocks is empty".into());
        }
        Ok(Self {
            new_blocks: stored.new_blocks.into_iter().map(block).collect(),
            drop_blocks: stored.drop_blocks.into_iter().flatten().map(block).collect(),
            finalized: stored.finalized.map(Into::into),
            epoch: stored.epoch,
        })
    }
}

#[derive(Serialize, Deserialize)]
struct Confirmed {
    chain_id: u64,
    block_id: B256,
    block_height: u64,
    block_timestamp: u64,
    is_fork: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    parent_id: Option<B256>,
    #[serde(skip_serializing_if = "Option::is_none")]
    finalized: Option<BlockId>,
    #[serde(default, skip_serializing_if = "is_default")]
    epoch: u64,
}

impl Encoding for v1::ConfirmedRecord {
    const NAME: &'static str = "a confirmed-block notification";

    fn to_stored(&self) -> Attempt<Vec<u8>> {
        let block = self.block.as_ref().ok_or("it names no block")?;
        let json = serde_json::to_vec(&Confirmed {
            chain_id: self.chain_id,
            block_id: parse_hash(&block.hash)?,
            block_height: block.number,
            block_timestamp: block.timestamp,
            is_fork: self.is_fork,
            parent_id: optional_hash(&block.parent_hash)?,
            finalized: BlockId::parse_optional(&self.finalized)?,
            epoch: self.epoch,
        })?;
        gzip(&json, MAX_RECORD_BYTES)
    }

    fn from_stored(bytes: &[u8]) -> Attempt<Self> {
        let stored: Confirmed = serde_json::from_slice(&gunzip(bytes, MAX_RECORD_BYTES)?)?;
        Ok(Self {
            chain_id: stored.chain_id,
            block: Some(v1::BlockRef {
                number: stored.block_height,
                hash: hash_bytes(stored.block_id),
                parent_hash: stored.parent_id.map(hash_bytes).unwrap_or_default(),
                timestamp: stored.block_timestamp,
            }),
            is_fork: stored.is_fork,
            finalized: stored.finalized.map(Into::into),
            epoch: stored.epoch,
        })
    }
}
