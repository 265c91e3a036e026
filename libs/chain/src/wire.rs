//! Conversions between block references and their protobuf forms.

use alloy_primitives::B256;
use bytes::Bytes;
use sapwood_sdk::v1;

use crate::{BlockId, BlockRef, Violation};

/// A message whose block is absent, or whose hash is not 32 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a block hash must be 32 bytes")]
pub struct MalformedBlock;

/// A hash as a protobuf field.
pub fn hash_bytes(hash: B256) -> Bytes {
    Bytes::copy_from_slice(hash.as_slice())
}

/// A protobuf field as a hash.
pub fn parse_hash(bytes: &[u8]) -> Result<B256, MalformedBlock> {
    B256::try_from(bytes).map_err(|_| MalformedBlock)
}

impl From<BlockId> for v1::BlockId {
    fn from(id: BlockId) -> Self {
        Self { number: id.number, hash: hash_bytes(id.hash) }
    }
}

impl TryFrom<&v1::BlockId> for BlockId {
    type Error = MalformedBlock;

    fn try_from(id: &v1::BlockId) -> Result<Self, MalformedBlock> {
        Ok(Self { number: id.number, hash: parse_hash(&id.hash)? })
    }
}

impl From<BlockRef> for v1::BlockRef {
    fn from(BlockRef { number, hash, parent_hash, timestamp }: BlockRef) -> Self {
        Self { number, hash: hash_bytes(hash), parent_hash: hash_bytes(parent_hash), timestamp }
    }
}

macro_rules! block_ref_from {
    ($($message:ty),*) => {$(
        impl TryFrom<&$message> for BlockRef {
            type Error = MalformedBlock;

            fn try_from(block: &$message) -> Result<Self, MalformedBlock> {
                Ok(Self {
                    number: block.number,
                    hash: parse_hash(&block.hash)?,
                    parent_hash: parse_hash(&block.parent_hash)?,
                    timestamp: block.timestamp,
                })
            }
        }
    )*};
}
block_ref_from!(v1::BlockRef, v1::Header);

impl BlockRef {
    /// Reads a repeated field.
    pub fn parse_all(blocks: &[v1::BlockRef]) -> Result<Vec<Self>, MalformedBlock> {
        blocks.iter().map(Self::try_from).collect()
    }
}

impl BlockId {
    /// Reads an optional field.
    pub fn parse_optional(id: &Option<v1::BlockId>) -> Result<Option<Self>, MalformedBlock> {
        id.as_ref().map(Self::try_from).transpose()
    }
}

impl TryFrom<&v1::HaltRecord> for Violation {
    type Error = MalformedBlock;

    fn try_from(halt: &v1::HaltRecord) -> Result<Self, MalformedBlock> {
        let required = |id| BlockId::parse_optional(id)?.ok_or(MalformedBlock);
        Ok(Self {
            finalized: required(&halt.finalized)?,
            conflicting: required(&halt.conflicting)?,
        })
    }
}
