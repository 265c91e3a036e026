//! The two ways to name a block.

use std::fmt;

use alloy_primitives::B256;
use serde::{Deserialize, Serialize};

/// A block's height and hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct BlockId {
    /// Height.
    pub number: u64,
    /// Hash, as the chain's own nodes report it; never recomputed.
    pub hash: B256,
}

/// A block and its link to its parent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BlockRef {
    /// Height.
    pub number: u64,
    /// Hash.
    pub hash: B256,
    /// The parent's hash.
    pub parent_hash: B256,
    /// Unix seconds.
    pub timestamp: u64,
}

impl BlockRef {
    /// Its height and hash.
    pub fn id(&self) -> BlockId {
        BlockId { number: self.number, hash: self.hash }
    }

    /// Its parent; `None` for genesis.
    pub fn parent(&self) -> Option<BlockId> {
        Some(BlockId { number: self.number.checked_sub(1)?, hash: self.parent_hash })
    }
}

impl fmt::Display for BlockId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.number, self.hash)
    }
}

impl fmt::Display for BlockRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.id().fmt(f)
    }
}
