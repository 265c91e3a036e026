//! A scripted block: a real header with its true hash, over made-up contents.

use alloy_consensus::Header;
use alloy_primitives::{B256, Bloom, BloomInput, U64, U256, keccak256};
use sapwood_chain::BlockRef;
use serde_json::{Value, json};

use crate::{ScriptedChain, wait::now};

#[derive(Debug)]
pub(super) struct Block {
    pub(super) at: BlockRef,
    header: Header,
    /// Above genesis, the first is the block's own, and emits its one log.
    pub(super) transactions: Vec<B256>,
}

impl Block {
    /// `serial` tells apart blocks that are otherwise alike.
    pub(super) fn new(parent: Option<BlockRef>, serial: u64, sent: Vec<B256>) -> Self {
        let mut header = Header {
            timestamp: now(),
            state_root: keccak256(serial.to_le_bytes()),
            gas_limit: 30_000_000,
            base_fee_per_gas: Some(7),
            ..Header::default()
        };
        let mut transactions = Vec::new();
        if let Some(parent) = parent {
            header.number = parent.number + 1;
            header.parent_hash = parent.hash;
            header.logs_bloom = bloom(header.number);
            transactions.push(keccak256(serial.to_be_bytes()));
            transactions.extend(sent);
        }
        let Header { number, parent_hash, timestamp, .. } = header;
        let at = BlockRef { number, hash: header.hash_slow(), parent_hash, timestamp };
        Self { at, header, transactions }
    }

    pub(super) fn json(&self, full: bool) -> Value {
        let mut block = json!(self.header);
        block["hash"] = json!(self.at.hash);
        block["uncles"] = json!([]);
        block["transactions"] = match full {
            true => (0..self.transactions.len()).map(|index| self.transaction(index)).collect(),
            false => json!(self.transactions),
        };
        block
    }

    /// An object that says where a transaction is, with its hash under `key`.
    fn placed(&self, index: usize, key: &str) -> Value {
        json!({
            key: self.transactions[index],
            "blockHash": self.at.hash,
            "blockNumber": U64::from(self.at.number),
            "transactionIndex": U64::from(index),
        })
    }

    pub(super) fn transaction(&self, index: usize) -> Value {
        self.placed(index, "hash")
    }

    pub(super) fn receipt(&self, index: usize) -> Value {
        let mut receipt = self.placed(index, "transactionHash");
        receipt["status"] = json!("0x1");
        receipt["logs"] = self.log().filter(|_| index == 0).into_iter().collect();
        receipt
    }

    pub(super) fn log(&self) -> Option<Value> {
        self.transactions.first()?;
        let mut log = self.placed(0, "transactionHash");
        log["address"] = json!(ScriptedChain::LOG_ADDRESS);
        log["topics"] = json!(topics(self.at.number));
        log["data"] = json!(self.at.hash);
        log["logIndex"] = json!("0x0");
        log["removed"] = json!(false);
        Some(log)
    }
}

fn topics(number: u64) -> [B256; 2] {
    [ScriptedChain::LOG_TOPIC, U256::from(number).into()]
}

fn bloom(number: u64) -> Bloom {
    let mut bloom = Bloom::from(BloomInput::Raw(ScriptedChain::LOG_ADDRESS.as_slice()));
    for topic in topics(number) {
        bloom.accrue(BloomInput::Raw(topic.as_slice()));
    }
    bloom
}
