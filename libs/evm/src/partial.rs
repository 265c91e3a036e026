//! A state of which only some parts are known. Execution on it guesses what it lacks and notes the
//! keys, so that they can all be fetched at once before it runs again. Only a run that lacked
//! nothing counts.

use std::{collections::BTreeSet, convert::Infallible};

use alloy_primitives::{Address, B256, U256, map::HashMap};
use revm::{Database, bytecode::Bytecode, state::AccountInfo};
use sapwood_chain::{PlainAccount, StateKey, StateValue};

use crate::bytecode;

/// Parts of the state after one block.
#[derive(Debug, Default)]
pub struct PartialState {
    accounts: HashMap<StateKey, Option<AccountInfo>>,
    words: HashMap<StateKey, U256>,
    lacking: BTreeSet<StateKey>,
}

/// An account as the EVM runs it.
pub fn account_info(PlainAccount { balance, nonce, code }: PlainAccount) -> AccountInfo {
    let code = bytecode(code);
    AccountInfo::new(balance, nonce, code.hash_slow(), code)
}

impl PartialState {
    /// Adds a value, unless its key is known already.
    pub fn learn(&mut self, key: StateKey, value: StateValue) {
        match value {
            StateValue::Account(account) => {
                self.accounts.entry(key).or_insert_with(|| account.map(account_info));
            }
            StateValue::Word(word) => drop(self.words.entry(key).or_insert(word)),
        }
    }

    /// Notes that these keys will be read.
    pub fn expect(&mut self, keys: impl IntoIterator<Item = StateKey>) {
        let unknown = |key: &_| !self.accounts.contains_key(key) && !self.words.contains_key(key);
        self.lacking.extend(keys.into_iter().filter(unknown));
    }

    /// The keys that were wanted and not known, since the last call.
    pub fn take_lacking(&mut self) -> BTreeSet<StateKey> {
        std::mem::take(&mut self.lacking)
    }

    fn word(&mut self, key: StateKey) -> U256 {
        self.words.get(&key).copied().unwrap_or_else(|| {
            self.lacking.insert(key);
            U256::ZERO
        })
    }
}

impl Database for PartialState {
    type Error = Infallible;

    fn basic(&mut self, address: Address) -> Result<Option<AccountInfo>, Infallible> {
        let key = StateKey::Account(address);
        Ok(self.accounts.get(&key).cloned().unwrap_or_else(|| {
            self.lacking.insert(key);
            None
        }))
    }

    /// Never needed: each account comes with its code.
    fn code_by_hash(&mut self, _: B256) -> Result<Bytecode, Infallible> {
        Ok(Bytecode::default())
    }

    fn storage(&mut self, address: Address, slot: U256) -> Result<U256, Infallible> {
        Ok(self.word(StateKey::Slot(address, slot)))
    }

    fn block_hash(&mut self, number: u64) -> Result<B256, Infallible> {
        Ok(self.word(StateKey::BlockHash(number)).into())
    }
}
