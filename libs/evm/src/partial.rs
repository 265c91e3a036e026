//! A state of which only some parts are known. Execution on it guesses what it lacks and notes the
//! keys, so that they can all be fetched at once before it runs again. Only a run that lacked
//! nothing counts.

use std::{collections::BTreeSet, convert::Infallible};

use alloy_primitives::{Address, B256, U256, map::HashMap};
use revm::{Database, bytecode::Bytecode, state::AccountInfo};
use sapwood_chain::{PlainAccount, StateKey, StateValue};

use crate::bytecode;

/// Parts of the state that a block's parent left.
#[derive(Debug, Default)]
pub struct PartialState {
    known: HashMap<StateKey, StateValue>,
    /// What each transaction found when it began. That is the parent's value only for a key that
    /// nothing before it touched, which is so exactly when this transaction is the first to ask.
    traces: Vec<HashMap<StateKey, StateValue>>,
    running: Option<usize>,
    lacking: BTreeSet<StateKey>,
}

/// An account as the EVM runs it.
pub fn account_info(PlainAccount { balance, nonce, code }: PlainAccount) -> AccountInfo {
    let code = bytecode(code);
    AccountInfo::new(balance, nonce, code.hash_slow(), code)
}

impl PartialState {
    /// Starts from what a tracer saw each of the block's transactions read.
    pub fn traced(traces: Vec<Vec<(StateKey, StateValue)>>) -> Self {
        Self { traces: traces.into_iter().map(HashMap::from_iter).collect(), ..Self::default() }
    }

    /// Adds one of the parent's values.
    pub fn learn(&mut self, key: StateKey, value: StateValue) {
        self.known.insert(key, value);
    }

    /// Notes that these keys will be read.
    pub fn expect(&mut self, keys: impl IntoIterator<Item = StateKey>) {
        let traced: BTreeSet<_> = self.traces.iter().flat_map(HashMap::keys).collect();
        self.lacking.extend(keys.into_iter().filter(|key| !traced.contains(key)));
    }

    /// The keys that were wanted and not known, since the last call.
    pub fn take_lacking(&mut self) -> BTreeSet<StateKey> {
        std::mem::take(&mut self.lacking)
    }

    pub(crate) fn enter(&mut self, transaction: Option<usize>) {
        self.running = transaction;
    }

    fn value(&mut self, key: StateKey) -> Option<&StateValue> {
        let traced = || self.traces.get(self.running?)?.get(&key);
        let value = self.known.get(&key).or_else(traced);
        self.lacking.extend(value.is_none().then_some(key));
        value
    }

    fn word(&mut self, key: StateKey) -> U256 {
        match self.value(key) {
            Some(StateValue::Word(word)) => *word,
            _ => U256::ZERO,
        }
    }
}

impl Database for PartialState {
    type Error = Infallible;

    fn basic(&mut self, address: Address) -> Result<Option<AccountInfo>, Infallible> {
        Ok(match self.value(StateKey::Account(address)) {
            Some(StateValue::Account(account)) => account.clone().map(account_info),
            _ => None,
        })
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
