//! Reads the state after one block, as the EVM asks for it.

use std::collections::BTreeSet;

use alloy_consensus::constants::KECCAK_EMPTY;
use alloy_primitives::{Address, B256, U256};
use revm::{Database, bytecode::Bytecode, database_interface::DBErrorMarker, state::AccountInfo};
use sapwood_chain::StateKey;
use sapwood_evm::{bytecode, hash_address, hash_slot};
use sapwood_mesh::Snapshot;

use super::{
    At, Disk,
    fetched::{Key, Value},
    layer::{Account, SlotKey},
    results::Reads,
    view::Base,
};

#[derive(Debug, thiserror::Error)]
pub(crate) enum ReadError {
    #[error("it has not been fetched yet")]
    Cold,
    #[error("the block was dropped or pruned while it was being read")]
    Gone,
    #[error(transparent)]
    Store(#[from] sapwood_mesh::Error),
}

impl DBErrorMarker for ReadError {}

pub(crate) struct Reader<'a> {
    at: &'a At<'a>,
    /// The height at which the base is read.
    floor: u64,
    snapshot: Option<Snapshot>,
    /// The address read last, its hash, and the height of its last wipe on disk if that is known.
    recent: Option<(Address, B256, Option<u64>)>,
    /// Whether to go on past what has not been fetched, as if it were empty.
    guesses: bool,
    /// What was wanted and has not been fetched. Unless it is empty, the outcome does not count.
    pub(crate) lacking: BTreeSet<StateKey>,
    /// What the EVM has read.
    pub(crate) reads: Reads,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(at: &'a At<'a>, guesses: bool) -> Self {
        let floor = at.view.bottom.link.number.min(at.block.link.number);
        Self {
            at,
            floor,
            snapshot: None,
            recent: None,
            guesses,
            lacking: BTreeSet::new(),
            reads: Reads::default(),
        }
    }

    fn hashed(&mut self, address: Address) -> B256 {
        self.recent.take_if(|recent| recent.0 != address);
        self.recent.get_or_insert_with(|| (address, hash_address(address), None)).1
    }

    fn snapshot(&mut self, disk: &Disk, reverts: u64) -> Result<&Snapshot, ReadError> {
        if let Some(ref snapshot) = self.snapshot {
            return Ok(snapshot);
        }
        let snapshot = disk.snapshot()?;
        match disk.still_has(self.floor, reverts) {
            true => Ok(self.snapshot.insert(snapshot)),
            false => Err(ReadError::Gone),
        }
    }

    fn lack<T: Default>(&mut self, key: StateKey) -> Result<T, ReadError> {
        self.lacking.insert(key);
        self.guesses.then(T::default).ok_or(ReadError::Cold)
    }

    /// An account without its code.
    pub(crate) fn account(&mut self, address: Address) -> Result<Option<Account>, ReadError> {
        let (at, floor, hash) = (self.at, self.floor, self.hashed(address));
        if let Some(account) = at.layers.iter().rev().find_map(|layer| layer.accounts.get(&hash)) {
            return Ok(*account);
        }
        match &at.view.base {
            Base::Disk(disk, reverts) => {
                let row = disk.account(self.snapshot(disk, *reverts)?, &hash, floor)?;
                self.recent = Some((address, hash, Some(row.wiped_at)));
                Ok(row.account)
            }
            Base::Fetched(fetched) => match fetched.get(&Key::Account(hash), floor) {
                Some(Value::Account(account)) => Ok(account),
                _ => self.lack(StateKey::Account(address)),
            },
        }
    }

    fn code(&mut self, address: Address, hash: B256) -> Result<Bytecode, ReadError> {
        let (at, codes) = (self.at, &self.at.view.codes);
        if hash == KECCAK_EMPTY || hash.is_zero() {
            return Ok(Bytecode::default());
        }
        if let Some(code) = codes.get(&hash) {
            return Ok(code);
        }
        let code = match (at.layers.iter().find_map(|layer| layer.code.get(&hash)), &at.view.base) {
            (Some(code), _) => code.clone(),
            (None, Base::Disk(disk, reverts)) => {
                bytecode(disk.code(self.snapshot(disk, *reverts)?, &hash)?)
            }
            (None, Base::Fetched(_)) => return self.lack(StateKey::Account(address)),
        };
        codes.insert(hash, code.clone());
        Ok(code)
    }

    fn slot(&mut self, address: Address, slot: U256, key: SlotKey) -> Result<U256, ReadError> {
        let (at, floor, hash) = (self.at, self.floor, self.hashed(address));
        if let Some(value) = at.layers.iter().rev().find_map(|layer| layer.slot(&hash, &key)) {
            return Ok(value);
        }
        match &at.view.base {
            Base::Disk(disk, reverts) => {
                let known = self.recent.and_then(|recent| recent.2);
                let txn = self.snapshot(disk, *reverts)?;
                let wiped_at = known
                    .map_or_else(|| disk.account(txn, &hash, floor).map(|row| row.wiped_at), Ok)?;
                let value = disk.slot(txn, &key, floor, wiped_at)?;
                self.recent = Some((address, hash, Some(wiped_at)));
                Ok(value)
            }
            Base::Fetched(fetched) => self
                .fetched_word(fetched.get(&Key::Slot(key), floor), StateKey::Slot(address, slot)),
        }
    }

    fn fetched_word(&mut self, found: Option<Value>, key: StateKey) -> Result<U256, ReadError> {
        match found {
            Some(Value::Word(word)) => Ok(word),
            _ => self.lack(key),
        }
    }
}

impl Database for Reader<'_> {
    type Error = ReadError;

    fn basic(&mut self, address: Address) -> Result<Option<AccountInfo>, ReadError> {
        let (account, hash) = (self.account(address)?, self.hashed(address));
        self.reads.accounts.push((hash, account));
        let Some(Account { balance, nonce, code_hash }) = account else {
            return Ok(None);
        };
        Ok(Some(AccountInfo::new(balance, nonce, code_hash, self.code(address, code_hash)?)))
    }

    /// Never needed: each account comes with its code.
    fn code_by_hash(&mut self, _: B256) -> Result<Bytecode, ReadError> {
        Ok(Bytecode::default())
    }

    fn storage(&mut self, address: Address, slot: U256) -> Result<U256, ReadError> {
        let (at, account) = (self.at, self.hashed(address));
        let place = (at.block.link.hash, address, slot);
        let (hash, value) = match at.view.hot.get(&place) {
            Some(known) => known,
            None => {
                let hash = hash_slot(slot);
                let value = self.slot(address, slot, account.concat_const(hash))?;
                // Otherwise it may be a guess.
                if self.lacking.is_empty() {
                    at.view.hot.insert(place, (hash, value));
                }
                (hash, value)
            }
        };
        self.reads.slots.push((account.concat_const(hash), value));
        Ok(value)
    }

    fn block_hash(&mut self, number: u64) -> Result<B256, ReadError> {
        let (at, floor) = (self.at, self.floor);
        let near = at.layers.iter().map(|layer| layer.link()).chain([&at.block.link]);
        let mut near = near.flat_map(|block| block.parent().into_iter().chain([block.id()]));
        if let Some(block) = near.find(|block| block.number == number) {
            return Ok(block.hash);
        }
        match &at.view.base {
            Base::Disk(disk, reverts) => {
                let header = disk.header(self.snapshot(disk, *reverts)?, number)?;
                header.map(|(hash, _)| hash).ok_or(ReadError::Gone)
            }
            Base::Fetched(fetched) => {
                let found = fetched.get(&Key::BlockHash(number), floor);
                self.fetched_word(found, StateKey::BlockHash(number)).map(B256::from)
            }
        }
    }
}
