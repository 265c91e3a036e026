//! What one block did to the state, by plain address and slot.

use std::collections::BTreeMap;

use alloy_primitives::{Address, B256, Bytes, U256};
use revm::{database::BundleState, state::AccountInfo};

use crate::{AccountDiff, CodeDiff, SlotDiff, StateDiff, StorageDiff, hash_address, hash_slot};

/// What one block did to one account.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AccountChange {
    /// The account after the block; `None` when it no longer exists.
    pub info: Option<AccountInfo>,
    /// Whether the account that the block found was removed, with all its storage.
    pub wiped: bool,
    /// The code that the block gave it.
    pub new_code: Option<Bytes>,
    /// The slots that changed, ascending, with their new values.
    pub slots: Vec<(U256, U256)>,
}

/// The accounts that a block changed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Changes(pub BTreeMap<Address, AccountChange>);

impl From<BundleState> for Changes {
    fn from(bundle: BundleState) -> Self {
        let mut changes = BTreeMap::new();
        for (address, account) in bundle.state {
            let destroyed = account.was_destroyed();
            let wiped = destroyed && account.original_info.is_some();
            let before = account.original_info.filter(|_| !destroyed);
            let mut slots: Vec<_> =
                (account.storage.into_iter())
                    .filter(|(_, slot)| {
                        if destroyed { !slot.present_value.is_zero() } else { slot.is_changed() }
                    })
                    .map(|(key, slot)| (key, slot.present_value))
                    .collect();
            if !wiped && slots.is_empty() && account.info == before {
                continue;
            }
            slots.sort_unstable();
            let new_code = (account.info.as_ref())
                .filter(|info| before.is_none_or(|before| before.code_hash != info.code_hash))
                .and_then(|info| info.code.as_ref().or(bundle.contracts.get(&info.code_hash)))
                .map(|code| code.original_bytes())
                .filter(|code| !code.is_empty());
            changes.insert(address, AccountChange { info: account.info, wiped, new_code, slots });
        }
        Self(changes)
    }
}

impl Changes {
    /// The same changes by hashed key, between these two state roots.
    pub fn to_diff(&self, root: B256, parent_root: B256) -> StateDiff {
        let mut diff = StateDiff { root, parent_root, ..StateDiff::default() };
        let mut codes = BTreeMap::new();
        for (&address, change) in &self.0 {
            let address_hash = hash_address(address);
            if change.wiped {
                diff.deleted.push(address_hash);
            }
            let Some(&AccountInfo { balance, nonce, code_hash, .. }) = change.info.as_ref() else {
                continue;
            };
            diff.accounts.push(AccountDiff { address_hash, balance, nonce, code_hash });
            codes.extend(change.new_code.clone().map(|code| (code_hash, code)));
            if !change.slots.is_empty() {
                let slot = |&(slot, value)| SlotDiff { slot_hash: hash_slot(slot), value };
                let slots = change.slots.iter().map(slot).collect();
                diff.storage.push(StorageDiff { address_hash, slots });
            }
        }
        diff.code = codes.into_iter().map(|(hash, code)| CodeDiff { hash, code }).collect();
        diff
    }
}
