//! A call's arguments, with geth's defaults and the checks that need no state.

use alloy_eips::{
    eip2930::AccessList, eip4844::VERSIONED_HASH_VERSION_KZG, eip7702::SignedAuthorization,
};
use alloy_primitives::{Address, B256, Bytes, U64, U128, U256};
use revm::{
    context::{BlockEnv, Cfg, TransactionType, TxEnv, either::Either},
    primitives::hardfork::SpecId,
};
use serde::Deserialize;

use super::{CallError, Invalid, Session};

/// The transaction object of `eth_call`. Its nonce and type are ignored.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a transaction object")]
pub struct CallRequest {
    pub(super) from: Option<Address>,
    pub(super) to: Option<Address>,
    pub(super) gas: Option<U64>,
    pub(super) gas_price: Option<U128>,
    pub(super) max_fee_per_gas: Option<U128>,
    pub(super) max_priority_fee_per_gas: Option<U128>,
    pub(super) value: Option<U256>,
    pub(super) data: Option<Bytes>,
    pub(super) input: Option<Bytes>,
    pub(super) access_list: Option<AccessList>,
    pub(super) chain_id: Option<U256>,
    pub(super) max_fee_per_blob_gas: Option<U128>,
    pub(super) blob_versioned_hashes: Option<Vec<B256>>,
    pub(super) authorization_list: Option<Vec<SignedAuthorization>>,
}

impl CallRequest {
    /// What calls of a similar cost have in common: the contract, the function, and roughly the
    /// size of the input.
    pub fn shape(&self) -> impl std::hash::Hash {
        let input = self.input.as_ref().or(self.data.as_ref()).map_or(&[][..], |input| input);
        (self.to, input.first_chunk::<4>().copied(), input.len().checked_ilog2())
    }

    pub(super) fn calldata(&self) -> Bytes {
        self.input.as_ref().or(self.data.as_ref()).cloned().unwrap_or_default()
    }
}

/// A transaction, and the block as it sees it.
#[derive(Clone, Debug)]
pub(super) struct Message {
    pub(super) tx: TxEnv,
    pub(super) block: BlockEnv,
    /// Why no block could include it, whatever its gas and the state.
    pub(super) fault: Option<String>,
    /// Whether the fork's cap on the gas that one transaction executes applies.
    pub(super) capped: bool,
}

impl Message {
    pub(super) fn invalid(&self, kind: Invalid, message: String) -> CallError {
        CallError::Invalid { kind, message, gas: self.tx.gas_limit }
    }
}

impl Session<'_> {
    pub(super) fn message(&self, request: &CallRequest) -> Result<Message, CallError> {
        self.check_arguments(request).map_err(CallError::Conflict)?;
        let fee = |dynamic: Option<U128>| request.gas_price.or(dynamic).map_or(0, |fee| fee.to());
        let gas_cap = self.meter.limits.gas_cap;
        // A fixed price is a fee cap and a tip of that size, under any fork.
        let tx_type = match (&request.authorization_list, &request.blob_versioned_hashes) {
            (Some(_), _) => TransactionType::Eip7702,
            (None, Some(_)) => TransactionType::Eip4844,
            (None, None) => TransactionType::Eip1559,
        };
        let authorizations = request.authorization_list.iter().flatten().cloned();
        let tx = TxEnv {
            tx_type: tx_type as u8,
            caller: request.from.unwrap_or_default(),
            gas_limit: request.gas.map_or(gas_cap, |gas| gas_cap.min(gas.to())),
            gas_price: fee(request.max_fee_per_gas),
            gas_priority_fee: Some(fee(request.max_priority_fee_per_gas)),
            kind: request.to.into(),
            value: request.value.unwrap_or_default(),
            data: request.calldata(),
            nonce: 0,
            chain_id: Some(self.context().cfg.chain_id),
            access_list: request.access_list.clone().unwrap_or_default(),
            blob_hashes: request.blob_versioned_hashes.clone().unwrap_or_default(),
            max_fee_per_blob_gas: request.max_fee_per_blob_gas.map_or(0, |fee| fee.to()),
            authorization_list: authorizations.map(Either::Left).collect(),
        };

        // A call that offers no fee runs in a block that asks for none.
        let mut block = self.context().block.clone();
        if tx.gas_price == 0 && !self.lenient {
            block.basefee = 0;
        }
        let names_blobs = request.max_fee_per_blob_gas.is_some() || !tx.blob_hashes.is_empty();
        if let Some(blobs) = &mut block.blob_excess_gas_and_price
            && names_blobs
            && tx.max_fee_per_blob_gas == 0
        {
            blobs.blob_gasprice = 0;
        }
        if tx.gas_price != 0 || names_blobs || self.lenient {
            super::block_reads::note();
        }
        let fault = self.check_transaction(request, &tx, &block).err();
        Ok(Message { tx, block, fault, capped: false })
    }

    fn check_arguments(&self, request: &CallRequest) -> Result<(), String> {
        let cfg = &self.context().cfg;
        let dynamic = request.max_fee_per_gas.or(request.max_priority_fee_per_gas).is_some();
        let conflict = if request.gas_price.is_some() && dynamic {
            "both gasPrice and (maxFeePerGas or maxPriorityFeePerGas) specified"
        } else if request.to.is_none() && request.blob_versioned_hashes.is_some() {
            "blob transaction of type create"
        } else if request.to.is_none() && request.authorization_list.is_some() {
            "EIP-7702 transaction cannot be used to create contract"
        } else if let Some(have) = request.chain_id.filter(|id| *id != U256::from(cfg.chain_id)) {
            let want = cfg.chain_id;
            return Err(format!("chainId does not match node's (have={have}, want={want})"));
        } else if dynamic && !cfg.spec.is_enabled_in(SpecId::LONDON) {
            "maxFeePerGas and maxPriorityFeePerGas are not valid before London is active"
        } else {
            return Ok(());
        };
        Err(conflict.to_owned())
    }

    fn check_transaction(
        &self,
        request: &CallRequest,
        tx: &TxEnv,
        block: &BlockEnv,
    ) -> Result<(), String> {
        let cfg = &self.context().cfg;
        let (from, cap, tip) = (tx.caller, tx.gas_price, tx.gas_priority_fee.unwrap_or(0));
        if cap < tip {
            return Err(format!(
                "max priority fee per gas higher than max fee per gas: address {from}, \
                 maxPriorityFeePerGas: {tip}, maxFeePerGas: {cap}"
            ));
        }
        if cap < block.basefee.into() && !self.lenient {
            return Err(format!(
                "max fee per gas less than block base fee: address {from}, maxFeePerGas: {cap}, \
                 baseFee: {}",
                block.basefee
            ));
        }
        let blobs = &request.blob_versioned_hashes;
        for (used, fork, kind) in [
            (request.access_list.is_some(), SpecId::BERLIN, "access list"),
            (request.max_fee_per_blob_gas.is_some() || blobs.is_some(), SpecId::CANCUN, "blob"),
            (request.authorization_list.is_some(), SpecId::PRAGUE, "setcode"),
        ] {
            if used && !cfg.spec.is_enabled_in(fork) {
                return Err(format!("transaction type not supported: {kind} tx (sender {from})"));
            }
        }
        if let Some(blobs) = blobs {
            let most = cfg.max_blobs_per_tx.filter(|_| cfg.spec.is_enabled_in(SpecId::OSAKA));
            check_blobs(blobs, most, tx, block)?;
        }
        if request.authorization_list.as_ref().is_some_and(Vec::is_empty) {
            return Err(format!("EIP-7702 transaction with empty auth list (sender {from})"));
        }
        let (size, limit) = (tx.data.len(), cfg.max_initcode_size());
        if tx.kind.is_create() && cfg.spec.is_enabled_in(SpecId::SHANGHAI) && size > limit {
            return Err(format!("max initcode size exceeded: code size {size} limit {limit}"));
        }
        Ok(())
    }
}

fn check_blobs(
    blobs: &[B256],
    most: Option<u64>,
    tx: &TxEnv,
    block: &BlockEnv,
) -> Result<(), String> {
    if blobs.is_empty() {
        return Err("blob transaction missing blob hashes".into());
    }
    if most.is_some_and(|most| blobs.len() as u64 > most) {
        return Err("blob transaction has too many blobs".into());
    }
    if let Some(index) = blobs.iter().position(|hash| hash[0] != VERSIONED_HASH_VERSION_KZG) {
        return Err(format!("blob {index} has invalid hash version"));
    }
    let price = block.blob_excess_gas_and_price.map_or(0, |blobs| blobs.blob_gasprice);
    if tx.max_fee_per_blob_gas < price {
        return Err(format!(
            "max fee per blob gas less than block blob gas fee: address {} blobGasFeeCap: {}, \
             blobBaseFee: {price}",
            tx.caller, tx.max_fee_per_blob_gas
        ));
    }
    Ok(())
}
