//! Block execution and calls on revm.

mod block;
pub mod call;
mod changes;
mod diff;
mod memory;
mod partial;
mod rules;

pub use block::{Block, ExecuteError, Executed, Mismatch, Traces, execute, execute_traced};
pub use call::block_file::{BlockFile, Digested};
pub use changes::{AccountChange, Changes};
pub use diff::{AccountDiff, CodeDiff, SlotDiff, StateDiff, StorageDiff, hash_address, hash_slot};
pub use memory::{MemoryState, bytecode};
pub use partial::{PartialState, account_info};
pub use rules::{Rules, RulesError};
