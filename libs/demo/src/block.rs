//! One executed block of the demo chain, and its forms in JSON-RPC.

use alloy_consensus::{
    BlockBody, EMPTY_ROOT_HASH, Header, ReceiptEnvelope, Sealable, Sealed, Transaction as _,
    TxEnvelope,
    proofs::{calculate_transaction_root, calculate_withdrawals_root},
    transaction::{Recovered, TransactionInfo, TransactionMeta},
};
use alloy_eips::{eip1559::BaseFeeParams, eip4895::Withdrawal};
use alloy_primitives::{Address, B256, U256};
use alloy_rpc_types_eth::{self as rpc, BlockTransactions};
use rand::{Rng, RngExt};
use sapwood_chain::BlockRef;
use sapwood_evm::{MemoryState, StateDiff};

use crate::{genesis, rules, traffic};

/// A block, with all that came of executing it.
#[derive(Clone, Debug)]
pub struct Block {
    /// Its header and hash.
    pub header: Sealed<Header>,
    /// Its transactions.
    pub transactions: Vec<Recovered<TxEnvelope>>,
    /// Its withdrawals.
    pub withdrawals: Vec<Withdrawal>,
    /// One for each transaction.
    pub receipts: Vec<ReceiptEnvelope>,
    /// What it changed.
    pub diff: StateDiff,
    /// The whole state after it.
    pub state: MemoryState,
}

impl Block {
    pub(crate) fn genesis() -> Self {
        let genesis = genesis();
        let mut diff = StateDiff::genesis(B256::ZERO, &genesis.alloc);
        diff.root = MemoryState::new(&diff).root();
        let header = Header {
            state_root: diff.root,
            gas_limit: genesis.gas_limit,
            timestamp: genesis.timestamp,
            extra_data: genesis.extra_data.clone(),
            base_fee_per_gas: genesis.base_fee_per_gas.map(|fee| fee as u64),
            withdrawals_root: Some(EMPTY_ROOT_HASH),
            blob_gas_used: Some(0),
            excess_blob_gas: Some(0),
            parent_beacon_block_root: Some(B256::ZERO),
            ..Header::default()
        };
        Self::bare(header, diff)
    }

    /// A block to build on, from its header and its whole state. It has no body.
    pub(crate) fn bare(header: Header, diff: StateDiff) -> Self {
        let (header, state) = (header.seal_slow(), MemoryState::new(&diff));
        Self { header, transactions: vec![], withdrawals: vec![], receipts: vec![], diff, state }
    }

    /// Builds and executes a child at `timestamp`, or a second after this block if that is later.
    pub(crate) fn child(&self, rng: &mut impl Rng, timestamp: u64) -> Self {
        let transactions = traffic::transactions(rng, self);
        let withdrawals = traffic::withdrawals(rng, self);
        let header = Header {
            parent_hash: self.header.hash(),
            number: self.header.number + 1,
            timestamp: timestamp.max(self.header.timestamp + 1),
            beneficiary: Address::repeat_byte(0xfe),
            mix_hash: B256::new(rng.random()),
            base_fee_per_gas: self.header.next_block_base_fee(BaseFeeParams::ethereum()),
            transactions_root: calculate_transaction_root(&transactions),
            withdrawals_root: Some(calculate_withdrawals_root(&withdrawals)),
            ..self.header.inner().clone()
        };
        let block = sapwood_evm::Block {
            header,
            transactions,
            ommers: vec![],
            withdrawals: Some(withdrawals),
        };
        // No demo transaction reads a block hash.
        let executed = sapwood_evm::execute(rules(), &block, self.state.database(&|_| B256::ZERO));
        let executed = executed.expect("generated transactions are valid");

        let mut diff = executed.changes.to_diff(self.header.state_root, self.header.state_root);
        let mut state = self.state.clone();
        if !diff.is_empty() {
            state.apply(&diff);
            diff.root = state.root();
        }
        let header = Header {
            state_root: diff.root,
            receipts_root: executed.receipts_root(),
            logs_bloom: executed.logs_bloom(),
            gas_used: executed.gas_used,
            ..block.header
        };
        Self {
            header: header.seal_slow(),
            transactions: block.transactions,
            withdrawals: block.withdrawals.unwrap_or_default(),
            receipts: executed.receipts,
            diff,
            state,
        }
    }

    /// Its place in the chain.
    pub fn reference(&self) -> BlockRef {
        let Header { number, parent_hash, timestamp, .. } = *self.header.inner();
        BlockRef { number, hash: self.header.hash(), parent_hash, timestamp }
    }

    /// As `eth_getBlockByHash` returns it, with whole transactions or their hashes.
    pub fn rpc_block(&self, full: bool) -> rpc::Block {
        let withdrawals = Some(self.withdrawals.clone().into());
        let transactions = self.transactions.iter().map(|tx| tx.inner().clone()).collect();
        let body = BlockBody::<TxEnvelope> { transactions, ommers: vec![], withdrawals };
        let size = alloy_consensus::Block::rlp_length_for(self.header.inner(), &body);
        let header = rpc::Header::from_consensus(self.header.clone(), None, Some(U256::from(size)));
        let transactions = match full {
            true => BlockTransactions::Full(self.rpc_transactions().collect()),
            false => BlockTransactions::Hashes(
                self.transactions.iter().map(|tx| *tx.tx_hash()).collect(),
            ),
        };
        rpc::Block { header, uncles: vec![], transactions, withdrawals: body.withdrawals }
    }

    /// Its transactions, as JSON-RPC returns them.
    pub fn rpc_transactions(&self) -> impl Iterator<Item = rpc::Transaction> {
        self.transactions.iter().zip(0..).map(|(transaction, index)| {
            let info = TransactionInfo {
                hash: Some(*transaction.tx_hash()),
                index: Some(index),
                block_hash: Some(self.header.hash()),
                block_number: Some(self.header.number),
                base_fee: self.header.base_fee_per_gas,
                block_timestamp: Some(self.header.timestamp),
            };
            rpc::Transaction::from_transaction(transaction.clone(), info)
        })
    }

    /// Its receipts, as JSON-RPC returns them.
    pub fn rpc_receipts(&self) -> impl Iterator<Item = rpc::TransactionReceipt> {
        let (mut gas_before, mut logs_before) = (0, 0);
        self.transactions.iter().zip(&self.receipts).zip(0..).map(move |((tx, receipt), index)| {
            let meta = TransactionMeta {
                tx_hash: *tx.tx_hash(),
                index,
                block_hash: self.header.hash(),
                block_number: self.header.number,
                timestamp: self.header.timestamp,
                ..TransactionMeta::default()
            };
            let mut logs =
                rpc::Log::collect_for_receipt(logs_before, meta, receipt.logs().to_vec())
                    .into_iter();
            let gas_used = receipt.cumulative_gas_used() - gas_before;
            (gas_before, logs_before) = (gas_before + gas_used, logs_before + logs.len());
            rpc::TransactionReceipt {
                inner: receipt.clone().map_logs(|_| logs.next().expect("one for each log")),
                transaction_hash: meta.tx_hash,
                transaction_index: Some(index),
                block_hash: Some(meta.block_hash),
                block_number: Some(meta.block_number),
                gas_used,
                effective_gas_price: tx.effective_gas_price(self.header.base_fee_per_gas),
                blob_gas_used: None,
                blob_gas_price: None,
                from: tx.signer(),
                to: tx.to(),
                contract_address: None,
            }
        })
    }

    /// Its logs in order, as `eth_getLogs` returns them.
    pub fn logs(&self) -> Vec<rpc::Log> {
        self.rpc_receipts().flat_map(|receipt| receipt.inner.logs().to_vec()).collect()
    }
}
