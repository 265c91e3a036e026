//! What it means to break finality, and how deep it lies on chains that do not say.

use crate::{BlockId, BlockRef};

/// The finality depth of a chain whose blocks are at least two seconds apart.
pub const DEFAULT_DEPTH: u64 = 64;

/// How many final blocks checkers and gateways keep in memory, so that they can be asked for by hash.
pub const FINAL_BLOCKS_KEPT: u64 = 256;

const COVERED_SECONDS: u64 = 128;
const MAX_DEPTH: u64 = 1024;

/// A branch that does not contain the finalized block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("finality violated: block {finalized} is final, but block {conflicting} contradicts it")]
pub struct Violation {
    /// The watermark.
    pub finalized: BlockId,
    /// The other branch's block at that height, or its tip when it is shorter.
    pub conflicting: BlockId,
}

/// The finality depth for a chain with no `finalized` tag, judged by two of its blocks: enough to
/// cover 128 seconds, from 64 to 1,024 blocks.
pub fn depth_for(older: &BlockRef, newer: &BlockRef) -> u64 {
    let blocks = newer.number.saturating_sub(older.number);
    let seconds = newer.timestamp.saturating_sub(older.timestamp).max(1);
    blocks.saturating_mul(COVERED_SECONDS).div_ceil(seconds).clamp(DEFAULT_DEPTH, MAX_DEPTH)
}
