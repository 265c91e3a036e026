//! A whole state in memory, built from diffs: for genesis allocations and small chains.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    sync::{Arc, OnceLock},
};

use alloy_consensus::{EMPTY_ROOT_HASH, constants::KECCAK_EMPTY};
use alloy_primitives::{Address, B256, U256};
use alloy_trie::{TrieAccount, root};
use revm::{DatabaseRef, bytecode::Bytecode, database::WrapDatabaseRef, state::AccountInfo};

use crate::{AccountDiff, CodeDiff, SlotDiff, StateDiff, StorageDiff, hash_address, hash_slot};

/// Every account, slot and contract at one block. A clone shares what it does not change.
#[derive(Clone, Debug, Default)]
pub struct MemoryState {
    accounts: BTreeMap<B256, AccountDiff>,
    storage: BTreeMap<B256, Arc<Storage>>,
    code: Arc<BTreeMap<B256, Bytecode>>,
}

#[derive(Clone, Debug, Default)]
struct Storage {
    slots: BTreeMap<B256, U256>,
    root: OnceLock<B256>,
}

impl MemoryState {
    /// The state that a genesis diff describes.
    pub fn new(genesis: &StateDiff) -> Self {
        let mut state = Self::default();
        state.apply(genesis);
        state
    }

    /// Moves on by one block.
    pub fn apply(&mut self, diff: &StateDiff) {
        for address_hash in &diff.deleted {
            self.accounts.remove(address_hash);
            self.storage.remove(address_hash);
        }
        self.accounts.extend(diff.accounts.iter().map(|account| (account.address_hash, *account)));
        for changed in diff.storage.iter().filter(|changed| !changed.slots.is_empty()) {
            let storage = Arc::make_mut(self.storage.entry(changed.address_hash).or_default());
            storage.root.take();
            for slot in &changed.slots {
                match slot.value.is_zero() {
                    true => storage.slots.remove(&slot.slot_hash),
                    false => storage.slots.insert(slot.slot_hash, slot.value),
                };
            }
        }
        for CodeDiff { hash, code } in &diff.code {
            Arc::make_mut(&mut self.code).insert(*hash, bytecode(code.clone()));
        }
    }

    /// The root of the state trie.
    pub fn root(&self) -> B256 {
        root::state_root(self.accounts.iter().map(|(key, account)| {
            let storage_root = self.storage.get(key).map_or(EMPTY_ROOT_HASH, |storage| {
                let slots = storage.slots.iter().map(|(key, value)| (*key, *value));
                *storage.root.get_or_init(|| root::storage_root(slots))
            });
            let AccountDiff { nonce, balance, code_hash, .. } = *account;
            (*key, TrieAccount { nonce, balance, storage_root, code_hash })
        }))
    }

    /// The diff that makes this state from nothing.
    pub fn to_diff(&self) -> StateDiff {
        let storage = self.storage.iter().map(|(&address_hash, storage)| {
            let slots =
                storage.slots.iter().map(|(&slot_hash, &value)| SlotDiff { slot_hash, value });
            StorageDiff { address_hash, slots: slots.collect() }
        });
        let code =
            self.code.iter().map(|(&hash, code)| CodeDiff { hash, code: code.original_bytes() });
        StateDiff {
            root: self.root(),
            parent_root: EMPTY_ROOT_HASH,
            accounts: self.accounts.values().copied().collect(),
            deleted: Vec::new(),
            storage: storage.collect(),
            code: code.collect(),
        }
    }

    /// An account with its code, if it exists.
    pub fn account(&self, address: Address) -> Option<AccountInfo> {
        let AccountDiff { balance, nonce, code_hash, .. } =
            *self.accounts.get(&hash_address(address))?;
        Some(AccountInfo::new(balance, nonce, code_hash, self.code(code_hash)))
    }

    /// The value of a slot.
    pub fn slot(&self, address: Address, slot: U256) -> U256 {
        let storage = self.storage.get(&hash_address(address));
        storage.and_then(|storage| storage.slots.get(&hash_slot(slot)).copied()).unwrap_or_default()
    }

    /// This state as the EVM reads it; `block_hash` gives the hash of the ancestor at a height.
    pub fn database<'a>(
        &'a self,
        block_hash: &'a dyn Fn(u64) -> B256,
    ) -> impl alloy_evm::Database<Error = Infallible> + 'a {
        WrapDatabaseRef(Reader { state: self, block_hash })
    }

    fn code(&self, hash: B256) -> Bytecode {
        self.code.get(&hash).filter(|_| hash != KECCAK_EMPTY).cloned().unwrap_or_default()
    }
}

/// Stored code as the EVM runs it. Code from before London can look like a broken delegation.
pub fn bytecode(code: alloy_primitives::Bytes) -> Bytecode {
    Bytecode::new_raw_checked(code.clone()).unwrap_or_else(|_| Bytecode::new_legacy(code))
}

struct Reader<'a> {
    state: &'a MemoryState,
    block_hash: &'a dyn Fn(u64) -> B256,
}

impl std::fmt::Debug for Reader<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.state.fmt(f)
    }
}

impl DatabaseRef for Reader<'_> {
    type Error = Infallible;

    fn basic_ref(&self, address: Address) -> Result<Option<AccountInfo>, Infallible> {
        Ok(self.state.account(address))
    }

    fn code_by_hash_ref(&self, hash: B256) -> Result<Bytecode, Infallible> {
        Ok(self.state.code(hash))
    }

    fn storage_ref(&self, address: Address, slot: U256) -> Result<U256, Infallible> {
        Ok(self.state.slot(address, slot))
    }

    fn block_hash_ref(&self, number: u64) -> Result<B256, Infallible> {
        Ok((self.block_hash)(number))
    }
}
