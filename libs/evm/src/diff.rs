//! What one block did to the state, in Leafage's RLP encoding: keyed by hashed address and slot.

use std::collections::BTreeMap;

use alloy_consensus::{EMPTY_ROOT_HASH, constants::KECCAK_EMPTY};
use alloy_genesis::GenesisAccount;
use alloy_primitives::{Address, B256, Bytes, U256, keccak256};
use alloy_rlp::{RlpDecodable, RlpEncodable};

/// The key of an account in a diff.
pub fn hash_address(address: Address) -> B256 {
    keccak256(address)
}

/// The key of a storage slot in a diff.
pub fn hash_slot(slot: U256) -> B256 {
    keccak256(B256::from(slot))
}

/// One block's changes. Apply `deleted` first, then the rest: an account can be in both.
#[derive(Clone, Debug, Default, PartialEq, Eq, RlpEncodable, RlpDecodable)]
pub struct StateDiff {
    /// The state root after the block.
    pub root: B256,
    /// The state root before it.
    pub parent_root: B256,
    /// Accounts as the block left them.
    pub accounts: Vec<AccountDiff>,
    /// Hashed addresses of accounts that were removed, with all their storage.
    pub deleted: Vec<B256>,
    /// Slots that changed. An account can be here and not in `accounts`.
    pub storage: Vec<StorageDiff>,
    /// Code that the block deployed.
    pub code: Vec<CodeDiff>,
}

/// The whole value of an account.
#[derive(Clone, Copy, Debug, PartialEq, Eq, RlpEncodable, RlpDecodable)]
pub struct AccountDiff {
    /// See [`hash_address`].
    pub address_hash: B256,
    /// In wei.
    pub balance: U256,
    /// Transactions sent, or contracts created.
    pub nonce: u64,
    /// The hash of empty input when it has no code.
    pub code_hash: B256,
}

/// The changed slots of one account.
#[derive(Clone, Debug, PartialEq, Eq, RlpEncodable, RlpDecodable)]
pub struct StorageDiff {
    /// See [`hash_address`].
    pub address_hash: B256,
    /// The new values.
    pub slots: Vec<SlotDiff>,
}

/// The new value of a slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, RlpEncodable, RlpDecodable)]
pub struct SlotDiff {
    /// See [`hash_slot`].
    pub slot_hash: B256,
    /// Zero clears the slot.
    pub value: U256,
}

/// A contract's code.
#[derive(Clone, Debug, PartialEq, Eq, RlpEncodable, RlpDecodable)]
pub struct CodeDiff {
    /// The hash of `code`.
    pub hash: B256,
    /// The bytecode.
    pub code: Bytes,
}

impl StateDiff {
    /// The diff of a block that left the state at `root` unchanged.
    pub fn unchanged(root: B256) -> Self {
        Self { root, parent_root: root, ..Self::default() }
    }

    /// The diff of a genesis block whose state root is `root`: its whole allocation.
    pub fn genesis(root: B256, alloc: &BTreeMap<Address, GenesisAccount>) -> Self {
        let mut diff = Self { root, parent_root: EMPTY_ROOT_HASH, ..Self::default() };
        let mut codes = BTreeMap::new();
        for (&address, account) in alloc {
            let address_hash = hash_address(address);
            let code = account.code.as_ref().filter(|code| !code.is_empty());
            let code_hash = code.map_or(KECCAK_EMPTY, keccak256);
            codes.extend(code.map(|code| (code_hash, code.clone())));
            let (balance, nonce) = (account.balance, account.nonce.unwrap_or(0));
            diff.accounts.push(AccountDiff { address_hash, balance, nonce, code_hash });
            let slots = account.storage_slots().filter(|(_, value)| !value.is_zero());
            let slots = slots.map(|(slot, value)| SlotDiff { slot_hash: keccak256(slot), value });
            diff.storage.push(StorageDiff { address_hash, slots: slots.collect() });
        }
        diff.code = codes.into_iter().map(|(hash, code)| CodeDiff { hash, code }).collect();
        diff
    }

    /// Whether it changes nothing.
    pub fn is_empty(&self) -> bool {
        self.accounts.is_empty() && self.deleted.is_empty() && self.storage.is_empty()
    }

    /// Its encoding in the object store.
    pub fn to_rlp(&self) -> Vec<u8> {
        alloy_rlp::encode(self)
    }

    /// Reads a whole stored object.
    pub fn from_rlp(bytes: &[u8]) -> Result<Self, alloy_rlp::Error> {
        alloy_rlp::decode_exact(bytes)
    }
}

#[cfg(test)]
mod tests {
    use alloy_primitives::hex;

    use super::*;

    #[test]
    fn an_empty_diff_has_leafages_encoding() {
        let diff = StateDiff {
            root: B256::repeat_byte(0x11),
            parent_root: B256::repeat_byte(0x22),
            ..StateDiff::default()
        };
        let expected = format!("f846a0{}a0{}c0c0c0c0", "11".repeat(32), "22".repeat(32));
        assert_eq!(hex::encode(diff.to_rlp()), expected);
    }

    #[test]
    fn integers_are_minimal_and_hashes_keep_their_zeros() {
        let slot = SlotDiff { slot_hash: B256::with_last_byte(1), value: U256::ZERO };
        assert_eq!(hex::encode(alloy_rlp::encode(slot)), format!("e2a0{}0180", "00".repeat(31)));
    }

    #[test]
    fn genesis_lists_storage_for_every_account_and_survives_encoding() {
        let contract = GenesisAccount::default()
            .with_code(Some(Bytes::from_static(&[0x00])))
            .with_storage(Some([(B256::ZERO, B256::with_last_byte(7))].into()));
        let alloc = [(Address::ZERO, contract), (Address::with_last_byte(1), Default::default())];
        let diff = StateDiff::genesis(B256::repeat_byte(1), &alloc.into());
        assert_eq!((diff.accounts.len(), diff.storage.len(), diff.code.len()), (2, 2, 1));
        assert_eq!(diff.storage[0].slots[0].slot_hash, hash_slot(U256::ZERO));

        let mut bytes = diff.to_rlp();
        assert_eq!(StateDiff::from_rlp(&bytes), Ok(diff));
        bytes.push(0);
        assert!(StateDiff::from_rlp(&bytes).is_err());
    }
}
