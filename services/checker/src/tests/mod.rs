//! The decisions, against simulated backends and logs.

mod properties;
mod quorum;
mod store;

use sapwood_chain::{B256, BlockRef};
use sapwood_sdk::v1::{ConfirmedRecord, PublishedRecord};

/// Blocks `from..=to` of the branch `name`, which leaves branch 0 above height `fork`.
fn branch(name: u8, fork: u8, from: u8, to: u8) -> Vec<BlockRef> {
    let hash = |n: u8| B256::left_padding_from(&[1, if n > fork { name } else { 0 }, n]);
    let block = |n: u8| BlockRef {
        number: n.into(),
        hash: hash(n),
        parent_hash: hash(n - 1),
        timestamp: u64::from(n) * 12,
    };
    (from..=to).map(block).collect()
}

fn main_block(number: u8) -> BlockRef {
    branch(0, 0, number, number)[0]
}

fn published(blocks: &[BlockRef], finalized: Option<BlockRef>) -> PublishedRecord {
    PublishedRecord {
        new_blocks: blocks.iter().map(|block| (*block).into()).collect(),
        finalized: finalized.map(|block| block.id().into()),
        ..PublishedRecord::default()
    }
}

fn confirmed(blocks: &[BlockRef], is_fork: bool) -> Vec<ConfirmedRecord> {
    let record = |block: &BlockRef| ConfirmedRecord {
        block: Some((*block).into()),
        is_fork,
        chain_id: 1,
        ..ConfirmedRecord::default()
    };
    blocks.iter().map(record).collect()
}
