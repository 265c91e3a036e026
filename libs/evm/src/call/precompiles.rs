//! A fork's precompiles, which state overrides can replace or move.

use alloy_primitives::{
    Address,
    map::{AddressMap, AddressSet},
};
use revm::{
    context::{Cfg, ContextTr},
    handler::{EthPrecompiles, PrecompileProvider},
    interpreter::{CallInputs, InterpreterResult},
    primitives::hardfork::SpecId,
};

use super::{CallError, StateOverride};

/// ecrecover, sha256, ripemd160 and identity: quick for any input that a quick call can build.
const LAST_QUICK: Address = Address::with_last_byte(4);

pub(super) struct Precompiles {
    standard: EthPrecompiles,
    /// The standard precompile that runs at each changed address, if any.
    changed: AddressMap<Option<Address>>,
}

impl Precompiles {
    pub(super) fn new(spec: SpecId) -> Self {
        Self { standard: EthPrecompiles::new(spec), changed: AddressMap::default() }
    }

    /// An overridden precompile becomes an ordinary account, and may go on at another address.
    pub(super) fn apply(&mut self, overrides: &StateOverride) -> Result<(), CallError> {
        for (&address, change) in overrides {
            let standard = self.standard.contains(&address);
            if let Some(target) = change.move_precompile_to {
                if !standard {
                    let message = format!("account {address} is not a precompile");
                    return Err(CallError::Conflict(message));
                }
                if overrides.contains_key(&target) {
                    let message = format!("account {target} is already overridden");
                    return Err(CallError::Conflict(message));
                }
                self.changed.insert(target, Some(address));
            }
            if standard {
                self.changed.insert(address, None);
            }
        }
        Ok(())
    }

    fn at(&self, address: Address) -> Option<Address> {
        let standard = || self.standard.contains(&address).then_some(address);
        self.changed.get(&address).copied().unwrap_or_else(standard)
    }

    /// Whether `address` runs a precompile that can take long.
    pub(super) fn is_slow(&self, address: Address) -> bool {
        self.at(address).is_some_and(|address| address > LAST_QUICK)
    }

    pub(super) fn addresses(&self) -> &AddressSet {
        self.standard.warm_addresses()
    }
}

impl<CTX: ContextTr> PrecompileProvider<CTX> for Precompiles {
    type Output = InterpreterResult;

    /// The journal is reused between blocks, so it always needs the warm addresses again.
    fn set_spec(&mut self, _: <CTX::Cfg as Cfg>::Spec) -> bool {
        true
    }

    fn run(&mut self, ctx: &mut CTX, inputs: &CallInputs) -> Result<Option<Self::Output>, String> {
        match self.at(inputs.bytecode_address) {
            None => Ok(None),
            Some(address) if address == inputs.bytecode_address => self.standard.run(ctx, inputs),
            Some(bytecode_address) => {
                self.standard.run(ctx, &CallInputs { bytecode_address, ..inputs.clone() })
            }
        }
    }

    fn warm_addresses(&self) -> &AddressSet {
        self.addresses()
    }

    fn contains(&self, address: &Address) -> bool {
        self.at(*address).is_some()
    }
}
