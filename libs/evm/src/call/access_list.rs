//! `eth_createAccessList`: reruns a call with what it touched, until that no longer changes.

use std::collections::{BTreeMap, BTreeSet};

use alloy_eips::eip2930::{AccessList, AccessListItem};
use alloy_primitives::{Address, B256, U64, U128, map::AddressSet};
use revm::{
    Database,
    bytecode::opcode as op,
    interpreter::{Interpreter, interpreter_types::Jumps},
};
use serde::Serialize;

use super::{
    CallError, CallRequest, Session,
    engine::{Ctx, Tracer},
    outcome::REVERTED,
    request::Message,
};

/// The result of `eth_createAccessList`.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AccessListResult {
    access_list: AccessList,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    gas_used: U64,
}

struct Touched {
    /// Warm in any case.
    excluded: AddressSet,
    slots: BTreeMap<Address, BTreeSet<B256>>,
    count: usize,
}

impl Touched {
    fn add(&mut self, address: Address, slot: Option<B256>) {
        self.count += usize::from(!self.slots.contains_key(&address));
        let slots = self.slots.entry(address).or_default();
        self.count += usize::from(slot.is_some_and(|slot| slots.insert(slot)));
    }

    fn list(&self) -> AccessList {
        let item = |(&address, slots): (_, &BTreeSet<_>)| AccessListItem {
            address,
            storage_keys: slots.iter().copied().collect(),
        };
        AccessList(self.slots.iter().map(item).collect())
    }
}

impl Tracer for Touched {
    fn step(&mut self, _: &Ctx<'_, '_>, interpreter: &Interpreter) {
        let word = |depth| interpreter.stack.peek(depth).ok().map(B256::from);
        let account = match interpreter.bytecode.opcode() {
            op::SLOAD | op::SSTORE if word(0).is_some() => {
                return self.add(interpreter.input.target_address, word(0));
            }
            op::EXTCODECOPY | op::EXTCODEHASH | op::EXTCODESIZE => word(0),
            op::BALANCE | op::SELFDESTRUCT => word(0),
            op::CALL | op::CALLCODE | op::DELEGATECALL | op::STATICCALL => word(1),
            _ => None,
        };
        if let Some(address) = account.map(Address::from_word)
            && !self.excluded.contains(&address)
        {
            self.add(address, None);
        }
    }

    fn bytes(&self) -> usize {
        self.count * 2 * size_of::<B256>()
    }
}

impl Session<'_> {
    /// `eth_createAccessList`.
    pub fn create_access_list(
        &mut self,
        request: &CallRequest,
    ) -> Result<AccessListResult, CallError> {
        self.state.remember_reads();
        let mut request = request.clone();
        if let (None, Some(tip)) = (request.max_fee_per_gas, request.max_priority_fee_per_gas) {
            let twice_base = U128::from(self.context().block.basefee) << 1;
            request.max_fee_per_gas = Some(tip.saturating_add(twice_base));
        }
        let mut touched =
            Touched { excluded: self.always_warm(&request)?, slots: BTreeMap::new(), count: 0 };
        for item in request.access_list.iter().flat_map(|list| &list.0) {
            if !touched.excluded.contains(&item.address) {
                touched.add(item.address, None);
                item.storage_keys.iter().for_each(|&slot| touched.add(item.address, Some(slot)));
            }
        }
        loop {
            let known = touched.count;
            request.access_list = Some(touched.list());
            let message = Message { capped: true, ..self.message(&request)? };
            let outcome = self.run(message, Some(&mut touched)).map_err(|error| {
                error.reword(|text, _| format!("failed to apply transaction: {text}"))
            })?;
            if touched.count == known {
                let error = outcome.result.err().map(|error| match error {
                    CallError::Reverted(_) => REVERTED.to_owned(),
                    error => error.to_string(),
                });
                let gas_used = U64::from(outcome.gas_used);
                return Ok(AccessListResult { access_list: touched.list(), error, gas_used });
            }
        }
    }

    fn always_warm(&mut self, request: &CallRequest) -> Result<AddressSet, CallError> {
        let from = request.from.unwrap_or_default();
        let nonce = self.state.basic(from)?.map_or(0, |account| account.nonce);
        let mut warm = self.precompiles.addresses().clone();
        warm.extend([from, request.to.unwrap_or_else(|| from.create(nonce))]);
        let chain = self.context().cfg.chain_id;
        for signed in request.authorization_list.iter().flatten() {
            self.meter.foresee(0)?;
            let here = signed.chain_id.is_zero() || signed.chain_id == chain;
            if here && signed.nonce < u64::MAX {
                warm.extend(signed.recover_authority());
            }
        }
        Ok(warm)
    }
}
