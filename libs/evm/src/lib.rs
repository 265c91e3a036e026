//! Block execution and calls on revm.

mod diff;
mod rules;

pub use diff::{AccountDiff, CodeDiff, SlotDiff, StateDiff, StorageDiff, hash_address, hash_slot};
pub use rules::{Rules, RulesError};
