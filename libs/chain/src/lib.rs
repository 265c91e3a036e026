//! Block references, the fork tree, reorg plans and finality. Pure: every role decides with these.

mod block;
mod chain;
mod finality;
mod fork_tree;
pub mod json;
mod key;
mod published;
mod state;
mod status;
mod wire;

pub use alloy_primitives::B256;
pub use block::{BlockId, BlockRef};
pub use chain::{Chain, Plan, PlanError};
pub use finality::{DEFAULT_DEPTH, FINAL_BLOCKS_KEPT, Violation, depth_for};
pub use fork_tree::ForkTree;
pub use key::{ChainKey, ChainKeyError, select_chain};
pub use published::Published;
pub use state::{PlainAccount, StateKey, StateValue};
pub use status::Report;
pub use wire::{MalformedBlock, hash_bytes, parse_hash};
