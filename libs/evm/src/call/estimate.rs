//! Finds the least gas that a call succeeds with, by the same search as geth, so that the two agree.

use alloy_eips::eip7825::MAX_TX_GAS_LIMIT_OSAKA;
use alloy_primitives::U256;
use revm::{Database, context::Transaction, primitives::hardfork::SpecId};

use super::{CallError, CallRequest, Invalid, Session, outcome::Outcome, request::Message};

const TRANSFER_GAS: u64 = 21_000;
const CALL_STIPEND: u64 = 2_300;
/// The search stops when it is this close.
const TOLERANCE: f64 = 0.015;

impl Session<'_> {
    /// Leafage's `estimateGas`, which does not check the sender's balance.
    pub fn estimate_gas_leniently(&mut self, request: &CallRequest) -> Result<u64, CallError> {
        self.lenient = true;
        self.estimate_gas(request)
    }

    /// `eth_estimateGas`.
    pub fn estimate_gas(&mut self, request: &CallRequest) -> Result<u64, CallError> {
        self.state.remember_reads();
        let message = Message { capped: true, ..self.message(request)? };
        let mut enough = self.ceiling(request, &message)?;

        if let Some(&to) = message.tx.kind.to().filter(|_| message.tx.data.is_empty())
            && self.state.basic(to)?.is_none_or(|account| account.is_empty_code_hash())
        {
            match self.attempt(&message, TRANSFER_GAS) {
                Ok(Some(Outcome { result: Ok(_), gas_used, .. })) => return Ok(gas_used),
                Ok(_) | Err(CallError::Invalid { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        let Outcome { result, gas_used, peak_gas } =
            self.attempt(&message, enough)?.ok_or(CallError::Allowance(enough))?;
        match result {
            Err(CallError::Halted(halt)) if halt.is_out_of_gas() => {
                return Err(CallError::Allowance(enough));
            }
            result => result?,
        };

        // Most calls need only what they used, and the share that each nested call holds back.
        let mut too_little = gas_used.saturating_sub(1);
        let likely = peak_gas.saturating_add(CALL_STIPEND).saturating_mul(64) / 63;
        let mut guess = (likely < enough).then_some(likely);
        loop {
            let gap = enough - too_little;
            let gas = match guess.take() {
                Some(gas) => gas,
                None if gap <= 1 || (gap as f64) / (enough as f64) < TOLERANCE => {
                    return Ok(enough);
                }
                None => (too_little + gap / 2).min(too_little.saturating_mul(2).max(1)),
            };
            match self.attempt(&message, gas)? {
                Some(Outcome { result: Ok(_), .. }) => enough = gas,
                _ => too_little = gas,
            }
        }
    }

    /// The most gas that the request, the block, the fork and the sender's balance allow.
    fn ceiling(&mut self, request: &CallRequest, message: &Message) -> Result<u64, CallError> {
        let Message { tx, block, .. } = message;
        let named = request.gas.map(|gas| gas.to()).filter(|&gas| gas >= TRANSFER_GAS);
        let mut ceiling = named.unwrap_or(block.gas_limit).min(self.meter.limits.gas_cap);
        let spec = self.context().cfg.spec;
        if spec.is_enabled_in(SpecId::OSAKA) && !spec.is_enabled_in(SpecId::AMSTERDAM) {
            ceiling = ceiling.min(MAX_TX_GAS_LIMIT_OSAKA);
        }
        if tx.gas_price == 0 {
            return Ok(ceiling);
        }
        let balance = self.state.basic(tx.caller)?.unwrap_or_default().balance;
        let poor = |text: &str| message.invalid(Invalid::Funds, text.to_owned());
        if tx.value >= balance {
            return Err(poor("insufficient funds for transfer"));
        }
        let blob_fee = U256::from(tx.total_blob_gas()) * U256::from(tx.max_fee_per_blob_gas);
        if blob_fee >= balance - tx.value {
            return Err(poor("insufficient funds for gas * price + value"));
        }
        let affordable = (balance - tx.value - blob_fee) / U256::from(tx.gas_price);
        Ok(ceiling.min(affordable.saturating_to()))
    }

    /// `None` when `gas` is below the intrinsic cost.
    fn attempt(&mut self, message: &Message, gas: u64) -> Result<Option<Outcome>, CallError> {
        let mut message = message.clone();
        message.tx.gas_limit = gas;
        match self.run(message, None) {
            Ok(outcome) => Ok(Some(outcome)),
            Err(CallError::Invalid { kind: Invalid::IntrinsicGas, .. }) => Ok(None),
            Err(error) => Err(error.reword(|text, gas| format!("failed with {gas} gas: {text}"))),
        }
    }
}
