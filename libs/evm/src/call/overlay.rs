//! The state that a session sees: its overrides and earlier calls' effects, over a database.

use std::collections::BTreeMap;

use alloy_primitives::{
    Address, B256, Bytes, U256, keccak256,
    map::{AddressMap, HashMap},
};
use revm::{
    Database,
    state::{AccountInfo, Bytecode, EvmState},
};

use super::{CallError, StateOverride};
use crate::bytecode;

/// Any revm database, with its type erased so that the interpreter is compiled once.
trait Source {
    fn account(&mut self, address: Address) -> Result<Option<AccountInfo>, CallError>;
    fn code(&mut self, hash: B256) -> Result<Bytecode, CallError>;
    fn slot(&mut self, address: Address, slot: U256) -> Result<U256, CallError>;
    fn hash(&mut self, number: u64) -> Result<B256, CallError>;
}

impl<D: Database> Source for D {
    fn account(&mut self, address: Address) -> Result<Option<AccountInfo>, CallError> {
        self.basic(address).map_err(|error| CallError::State(error.into()))
    }

    fn code(&mut self, hash: B256) -> Result<Bytecode, CallError> {
        self.code_by_hash(hash).map_err(|error| CallError::State(error.into()))
    }

    fn slot(&mut self, address: Address, slot: U256) -> Result<U256, CallError> {
        self.storage(address, slot).map_err(|error| CallError::State(error.into()))
    }

    fn hash(&mut self, number: u64) -> Result<B256, CallError> {
        self.block_hash(number).map_err(|error| CallError::State(error.into()))
    }
}

#[derive(Default)]
struct Storage {
    slots: HashMap<U256, U256>,
    /// Slots that are not listed are zero.
    complete: bool,
}

pub(super) struct Overlay<'a> {
    source: &'a mut dyn Source,
    /// The source knows no block above this.
    number: u64,
    accounts: AddressMap<Option<AccountInfo>>,
    storage: AddressMap<Storage>,
    hashes: BTreeMap<u64, B256>,
    remembers: bool,
    /// The accounts and slots that have been read or set.
    pub(super) entries: usize,
}

impl<'a> Overlay<'a> {
    pub(super) fn new(source: &'a mut impl Database, number: u64) -> Self {
        Self {
            source,
            number,
            accounts: AddressMap::default(),
            storage: AddressMap::default(),
            hashes: BTreeMap::new(),
            remembers: false,
            entries: 0,
        }
    }

    /// Keeps what it reads from now on, for a request that runs more than once.
    pub(super) fn remember_reads(&mut self) {
        self.remembers = true;
    }

    pub(super) fn override_hashes<'h>(
        &mut self,
        hashes: impl Iterator<Item = (&'h u64, &'h B256)>,
    ) {
        self.hashes.extend(hashes);
    }

    pub(super) fn override_accounts(&mut self, overrides: &StateOverride) -> Result<(), CallError> {
        for (&address, change) in overrides {
            if change.state.is_some() && change.state_diff.is_some() {
                let message = format!("account {address} has both 'state' and 'stateDiff'");
                return Err(CallError::Params(message));
            }
            let mut info = self.basic(address)?.unwrap_or_default();
            info.balance = change.balance.unwrap_or(info.balance);
            info.nonce = change.nonce.unwrap_or(info.nonce);
            if let Some(code) = &change.code {
                info.code_hash = keccak256(code);
                info.code = Some(bytecode(code.clone()));
            }
            self.accounts.insert(address, Some(info));
            if change.state.is_some() {
                self.wipe(address);
            }
            for (&slot, &value) in change.state.iter().chain(&change.state_diff).flatten() {
                self.set_slot(address, slot.into(), value.into());
            }
        }
        Ok(())
    }

    pub(super) fn set_slot(&mut self, address: Address, slot: U256, value: U256) {
        let replaced = self.storage.entry(address).or_default().slots.insert(slot, value);
        self.entries += usize::from(replaced.is_none());
    }

    fn wipe(&mut self, address: Address) {
        self.storage.insert(address, Storage { slots: HashMap::default(), complete: true });
    }

    /// Lets later calls see what one did.
    pub(super) fn commit(&mut self, state: EvmState) {
        for (address, account) in state.into_iter().filter(|(_, account)| account.is_touched()) {
            let gone = account.is_selfdestructed() || account.is_empty() && !account.is_created();
            if account.is_selfdestructed() || account.is_created() {
                self.wipe(address);
            }
            for (&slot, value) in account.changed_storage_slots().filter(|_| !gone) {
                self.set_slot(address, slot, value.present_value);
            }
            self.accounts.insert(address, (!gone).then_some(account.info));
        }
    }

    /// An account's code, whether or not the database attached it.
    pub(super) fn code_of(&mut self, info: &AccountInfo) -> Result<Bytes, CallError> {
        Ok(match &info.code {
            Some(code) => code.original_bytes(),
            None if info.is_empty_code_hash() => Bytes::new(),
            None => self.source.code(info.code_hash)?.original_bytes(),
        })
    }
}

impl Database for Overlay<'_> {
    type Error = CallError;

    fn basic(&mut self, address: Address) -> Result<Option<AccountInfo>, CallError> {
        if let Some(info) = self.accounts.get(&address) {
            return Ok(info.clone());
        }
        let info = self.source.account(address)?;
        self.entries += 1;
        if self.remembers {
            self.accounts.insert(address, info.clone());
        }
        Ok(info)
    }

    fn code_by_hash(&mut self, hash: B256) -> Result<Bytecode, CallError> {
        self.source.code(hash)
    }

    fn storage(&mut self, address: Address, slot: U256) -> Result<U256, CallError> {
        if let Some(Storage { slots, complete }) = self.storage.get(&address)
            && let Some(value) = slots.get(&slot).copied().or(complete.then_some(U256::ZERO))
        {
            return Ok(value);
        }
        let value = self.source.slot(address, slot)?;
        if self.remembers {
            self.set_slot(address, slot, value);
        }
        Ok(value)
    }

    fn block_hash(&mut self, number: u64) -> Result<B256, CallError> {
        match self.hashes.get(&number) {
            Some(&hash) => Ok(hash),
            None if number > self.number => Ok(B256::ZERO),
            None => self.source.hash(number),
        }
    }
}
