//! The pieces of state that execution reads, as a node is asked for them.

use alloy_primitives::{Address, Bytes, U256};

/// Names one piece of the state after a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum StateKey {
    /// An account with its code.
    Account(Address),
    /// A storage slot.
    Slot(Address, U256),
    /// The hash of the ancestor at this height.
    BlockHash(u64),
}

/// What a [`StateKey`] names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StateValue {
    /// `None` when the account does not exist.
    Account(Option<PlainAccount>),
    /// A slot's value, or a block's hash.
    Word(U256),
}

/// An account as JSON-RPC shows it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PlainAccount {
    /// In wei.
    pub balance: U256,
    /// Transactions sent, or contracts created.
    pub nonce: u64,
    /// Empty when it has none.
    pub code: Bytes,
}

impl PlainAccount {
    /// An empty account is taken not to exist. Since the merge none does, and the standard methods
    /// cannot tell the two apart.
    pub fn into_value(self) -> StateValue {
        StateValue::Account(Some(self).filter(|account| *account != Self::default()))
    }
}
