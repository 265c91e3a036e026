//! geth's `prestateTracer`: what a call read, or what it changed.

use std::collections::BTreeMap;

use alloy_consensus::constants::KECCAK_EMPTY;
use alloy_primitives::{Address, B256, Bytes, U256};
use revm::{Database, state::Account};
use serde::{Deserialize, Serialize};

use super::{CallError, Session, request::Message};

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Options {
    diff_mode: bool,
    disable_code: bool,
    disable_storage: bool,
    include_empty: bool,
}

#[derive(Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Fields {
    #[serde(skip_serializing_if = "Option::is_none")]
    balance: Option<U256>,
    #[serde(skip_serializing_if = "Option::is_none")]
    code: Option<Bytes>,
    #[serde(skip_serializing_if = "Option::is_none")]
    code_hash: Option<B256>,
    #[serde(skip_serializing_if = "Option::is_none")]
    nonce: Option<u64>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    storage: BTreeMap<B256, B256>,
}

type Accounts = BTreeMap<Address, Fields>;

#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum Prestate {
    Read(Accounts),
    Changed { post: Accounts, pre: Accounts },
}

impl Session<'_> {
    pub(super) fn prestate(
        &mut self,
        message: Message,
        options: Options,
    ) -> Result<Prestate, CallError> {
        if options.diff_mode && options.include_empty {
            return Err(CallError::Conflict("cannot use diffMode with includeEmpty".into()));
        }
        self.state.remember_reads();
        let (mut pre, mut post) = (Accounts::new(), Accounts::new());
        for (address, after) in self.run_for_state(message, None)?.1 {
            let before = self.state.basic(address)?.unwrap_or_default();
            let has_code = !before.is_empty_code_hash();
            let code = self.state.code_of(&before)?;
            self.meter.retain(3 * code.len())?;
            let mut fields = Fields {
                balance: Some(before.balance),
                code: (has_code && !options.disable_code).then_some(code),
                code_hash: has_code.then_some(before.code_hash),
                nonce: (before.nonce > 0).then_some(before.nonce),
                storage: BTreeMap::new(),
            };
            let changes_only = options.diff_mode && !after.is_selfdestructed();
            for (&slot, value) in after.storage.iter().filter(|_| !options.disable_storage) {
                if !changes_only || value.is_changed() && !value.original_value.is_zero() {
                    fields.storage.insert(slot.into(), value.original_value.into());
                }
            }
            if changes_only {
                let Some(changes) = self.changes(&fields, &after, options)? else { continue };
                post.insert(address, changes);
            }
            if options.include_empty || !before.is_empty() {
                pre.insert(address, fields);
            }
        }
        Ok(if options.diff_mode { Prestate::Changed { post, pre } } else { Prestate::Read(pre) })
    }

    /// The fields that differ from `before`, or `None` when nothing does.
    fn changes(
        &mut self,
        before: &Fields,
        after: &Account,
        options: Options,
    ) -> Result<Option<Fields>, CallError> {
        let info = &after.info;
        let new_code = info.code_hash != before.code_hash.unwrap_or(KECCAK_EMPTY);
        let written = || after.changed_storage_slots().filter(|_| !options.disable_storage);
        let stored = written().filter(|(_, value)| !value.present_value.is_zero());
        let code = (new_code && !options.disable_code).then(|| self.state.code_of(info));
        let fields = Fields {
            balance: Some(info.balance).filter(|&balance| Some(balance) != before.balance),
            code: code.transpose()?,
            code_hash: new_code.then_some(info.code_hash),
            nonce: Some(info.nonce).filter(|&nonce| nonce != before.nonce.unwrap_or(0)),
            storage: stored
                .map(|(&slot, value)| (slot.into(), value.present_value.into()))
                .collect(),
        };
        Ok((fields != Fields::default() || written().next().is_some()).then_some(fields))
    }
}
