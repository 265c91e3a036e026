//! Read-only execution on the state after one block: calls, estimates, access lists, traces, and
//! Leafage's multicalls and simulations. The standard methods answer as geth does.

mod access_list;
pub(crate) mod block_file;
mod block_reads;
mod call_trace;
mod engine;
mod error;
mod estimate;
pub(crate) mod frames;
mod meter;
mod multicall;
mod outcome;
mod overlay;
mod pre;
mod precompiles;
mod prestate;
mod request;
mod simulate;
mod sprint;
mod struct_log;
#[cfg(test)]
mod tests;
mod trace;

use std::sync::Arc;

use alloy_consensus::Header;
use alloy_evm::EvmEnv;
use alloy_primitives::{B256, Bytes};
pub use alloy_rpc_types_eth::{BlockOverrides, state::StateOverride};
use revm::{
    Database,
    context::{BlockEnv, CfgEnv},
    interpreter::instructions::{GasTable, gas_table_spec},
};

pub use self::{
    access_list::AccessListResult,
    block_reads::noting_block_reads,
    error::{CallError, Invalid},
    meter::{Limits, Meter},
    multicall::{Dialect, Multicall},
    outcome::Halt,
    pre::PreResult,
    request::CallRequest,
    simulate::Simulation,
    trace::TraceOptions,
};
use self::{overlay::Overlay, precompiles::Precompiles};
use crate::{Rules, RulesError};

/// A block's header with the rules that apply to it. Make it once, and share it between calls.
#[derive(Clone, Debug)]
pub struct BlockContext {
    rules: Arc<Rules>,
    hash: B256,
    header: Header,
    cfg: CfgEnv,
    block: BlockEnv,
    gas_table: GasTable,
}

impl BlockContext {
    /// The context of the block with this hash and header, if `rules` cover it.
    pub fn new(rules: Arc<Rules>, hash: B256, header: Header) -> Result<Self, RulesError> {
        rules.check(&header)?;
        let EvmEnv { cfg_env: mut cfg, block_env: block } = rules.evm_env(&header);
        cfg.disable_nonce_check = true;
        cfg.disable_eip3607 = true;
        Ok(Self { gas_table: gas_table_spec(cfg.spec), rules, hash, header, cfg, block })
    }

    /// The block's header.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// Whether a call runs under the same rules in both.
    pub fn runs_like(&self, other: &Self) -> bool {
        self.cfg.spec == other.cfg.spec
    }

    /// The rules that it was made with.
    pub fn rules(&self) -> &Arc<Rules> {
        &self.rules
    }

    /// The context that `overrides` describe. A new number or time brings that moment's rules.
    fn overridden(&self, overrides: &BlockOverrides) -> Result<Self, CallError> {
        let unsupported = |name| {
            let message = format!("block override {name:?} is not supported for this RPC method");
            Err(CallError::Params(message))
        };
        if overrides.beacon_root.is_some() {
            return unsupported("beaconRoot");
        }
        if overrides.withdrawals.is_some() {
            return unsupported("withdrawals");
        }
        let mut header = self.header.clone();
        header.number = overrides.number.map_or(header.number, |number| number.saturating_to());
        header.timestamp = overrides.time.unwrap_or(header.timestamp);
        let mut context = Self::new(self.rules.clone(), self.hash, header)
            .map_err(|error| CallError::Unsupported(error.to_string()))?;
        let block = &mut context.block;
        block.number = overrides.number.unwrap_or(block.number);
        block.difficulty = overrides.difficulty.unwrap_or(block.difficulty);
        block.gas_limit = overrides.gas_limit.unwrap_or(block.gas_limit);
        block.beneficiary = overrides.coinbase.unwrap_or(block.beneficiary);
        block.prevrandao = overrides.random.or(block.prevrandao);
        block.basefee = overrides.base_fee.map_or(block.basefee, |fee| fee.saturating_to());
        if let (Some(fee), Some(blobs)) =
            (overrides.blob_base_fee, &mut block.blob_excess_gas_and_price)
        {
            blobs.blob_gasprice = fee.saturating_to();
        }
        Ok(context)
    }
}

/// Runs one request's calls on the state after a block. Nothing is ever written to the database.
pub struct Session<'a> {
    base: &'a BlockContext,
    overridden: Option<Box<BlockContext>>,
    state: Overlay<'a>,
    precompiles: Precompiles,
    meter: Meter<'a>,
    /// Leafage's methods check neither the sender's balance nor the base fee.
    lenient: bool,
}

impl<'a> Session<'a> {
    /// A session on `db`, which holds the state after `block` and the hashes up to its own.
    pub fn new(block: &'a BlockContext, db: &'a mut impl Database, meter: Meter<'a>) -> Self {
        Self {
            base: block,
            overridden: None,
            state: Overlay::new(db, block.header.number),
            precompiles: Precompiles::new(block.cfg.spec),
            meter,
            lenient: false,
        }
    }

    /// Replaces parts of the state and of the block for every later call.
    pub fn apply_overrides(
        &mut self,
        state: Option<&StateOverride>,
        block: Option<&BlockOverrides>,
    ) -> Result<(), CallError> {
        if let Some(overrides) = block {
            let context = self.base.overridden(overrides)?;
            self.precompiles = Precompiles::new(context.cfg.spec);
            self.overridden = Some(Box::new(context));
            self.state.override_hashes(overrides.block_hash.iter().flatten());
        }
        if let Some(overrides) = state {
            self.precompiles.apply(overrides)?;
            self.state.override_accounts(overrides)?;
        }
        Ok(())
    }

    /// `eth_call`.
    pub fn call(&mut self, request: &CallRequest) -> Result<Bytes, CallError> {
        let outcome = self.message(request).and_then(|message| self.run(message, None));
        outcome
            .map_err(|error| error.reword(|text, gas| format!("err: {text} (supplied gas {gas})")))?
            .result
    }

    /// The block that calls see.
    fn context(&self) -> &BlockContext {
        self.overridden.as_deref().unwrap_or(self.base)
    }
}
