//! Leafage's BlockFile: a block's transactions, with each one's calls and logs.

use std::collections::{BTreeMap, BTreeSet};

use alloy_consensus::{Header, Transaction as _};
use alloy_genesis::GenesisAccount;
use alloy_primitives::{Address, B256, Bytes, Log, U256};
use revm::bytecode::opcode as op;
use serde::{Deserialize, Serialize, de::IgnoredAny};
use sha1::{Digest, Sha1};

use super::{
    frames::{Entry, Frame, storage_changes},
    outcome::{REVERTED, opcode_name, revert_reason},
    simulate::id,
};
use crate::{Block, Executed};

/// What a block did, for consumers that want more than its logs.
#[derive(Debug, Serialize)]
pub struct BlockFile {
    block: Summary,
    txs: Vec<Tx>,
    events: Vec<Event>,
    traces: Vec<Trace>,
    error_events: Vec<Event>,
    error_traces: Vec<Trace>,
    storage_contracts: BTreeSet<Address>,
}

#[derive(Debug, Serialize)]
struct Summary {
    id: B256,
    parent_id: B256,
    miner: Address,
    height: u64,
    base_fee_per_gas: u64,
    gas_limit: u64,
    gas_used: u64,
    timestamp: u64,
    process_start_timestamp: u64,
}

#[derive(Debug, Default, Serialize)]
struct Tx {
    id: String,
    from_addr: Address,
    to_addr: Address,
    gas_limit: u64,
    gas_price: u128,
    gas_used: u64,
    max_fee_per_gas: u128,
    max_priority_fee_per_gas: u128,
    nonce: u64,
    idx: usize,
    status: bool,
    input: Bytes,
    value: U256,
}

#[derive(Debug, Serialize)]
struct Trace {
    id: String,
    tx_id: String,
    parent_trace_id: String,
    from_addr: Address,
    to_addr: Address,
    input: Bytes,
    output: Bytes,
    value: U256,
    gas_limit: u64,
    gas_used: u64,
    pos_in_parent_trace: usize,
    subtraces: usize,
    trace_address: Vec<usize>,
    r#type: &'static str,
    call_type: String,
    self_storage_change: bool,
    storage_change: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

#[derive(Debug, Serialize)]
struct Event {
    id: String,
    contract_id: Address,
    selector: String,
    topics: Option<Vec<B256>>,
    data: Bytes,
    parent_trace_id: String,
    pos_in_parent_trace: usize,
    idx: usize,
}

/// A BlockFile's checksum, and the lengths of its lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Digested {
    /// Leafage's `validation_hash`.
    pub hash: u64,
    /// Of `txs`, `events`, `traces`, `error_events`, `error_traces` and `storage_contracts`.
    pub counts: [u64; 6],
}

impl BlockFile {
    fn empty(hash: B256, header: &Header, started_ms: u64) -> Self {
        let block = Summary {
            id: hash,
            parent_id: header.parent_hash,
            miner: header.beneficiary,
            height: header.number,
            base_fee_per_gas: header.base_fee_per_gas.unwrap_or(0),
            gas_limit: header.gas_limit,
            gas_used: header.gas_used,
            timestamp: header.timestamp,
            process_start_timestamp: started_ms,
        };
        let (txs, events, traces, error_events, error_traces, storage_contracts) =
            Default::default();
        Self { block, txs, events, traces, error_events, error_traces, storage_contracts }
    }

    /// The file of a block that [`execute_traced`](crate::execute_traced) ran.
    pub fn new(hash: B256, block: &Block, executed: &Executed, started_ms: u64) -> Self {
        let (mut file, mut spent) = (Self::empty(hash, &block.header, started_ms), 0);
        let outcomes = executed.receipts.iter().zip(&executed.frames.0);
        for (tx, (receipt, frames)) in block.transactions.iter().zip(outcomes) {
            let dynamic = |fee| if tx.is_dynamic_fee() { fee } else { 0 };
            let tx = Tx {
                id: tx.tx_hash().to_string(),
                from_addr: tx.signer(),
                to_addr: tx.to().unwrap_or_else(|| tx.signer().create(tx.nonce())),
                gas_limit: tx.gas_limit(),
                gas_price: tx.effective_gas_price(block.header.base_fee_per_gas),
                gas_used: receipt.cumulative_gas_used() - spent,
                max_fee_per_gas: dynamic(tx.max_fee_per_gas()),
                max_priority_fee_per_gas: dynamic(tx.max_priority_fee_per_gas().unwrap_or(0)),
                nonce: tx.nonce(),
                idx: file.txs.len(),
                status: receipt.status(),
                input: tx.input().clone(),
                value: tx.value(),
            };
            spent = receipt.cumulative_gas_used();
            file.add(tx, frames);
        }
        file
    }

    /// The file of a genesis block, whose allocation is written as transactions.
    pub fn genesis(
        hash: B256,
        header: &Header,
        alloc: &BTreeMap<Address, GenesisAccount>,
        started_ms: u64,
    ) -> Self {
        let mut file = Self::empty(hash, header, started_ms);
        let mut add = |kind: u8, to: Address, value, code: &Bytes| {
            let (opcode, input) = (if kind == 1 { op::CALL } else { op::CREATE }, code.clone());
            let id = format!("0xgenesis{kind:02}0000000000000{to:#x}");
            let idx = file.txs.len();
            let tx = Tx { id, to_addr: to, idx, status: true, input, value, ..Tx::default() };
            file.add(tx, &[Frame::synthetic(opcode, to, value, code.clone())]);
        };
        let mut accounts: Vec<_> = alloc.iter().collect();
        accounts.sort_by_cached_key(|(address, _)| address.to_checksum(None));
        for (&address, account) in accounts {
            if !account.balance.is_zero() {
                add(1, address, account.balance, &Bytes::new());
            }
            if let Some(code) = account.code.as_ref().filter(|code| !code.is_empty()) {
                add(2, address, U256::ZERO, code);
            }
        }
        add(3, Address::repeat_byte(0xee), U256::ZERO, &Bytes::new());
        let stored = alloc.iter().filter(|(_, account)| account.storage_slots().next().is_some());
        file.storage_contracts.extend(stored.map(|(address, _)| *address));
        file
    }

    fn add(&mut self, tx: Tx, frames: &[Frame]) {
        let changes = storage_changes(frames);
        let mut places = vec![(String::new(), 0, Vec::new()); frames.len()];
        let mut traces = Vec::with_capacity(frames.len());
        for (index, frame) in frames.iter().enumerate() {
            let (parent_trace_id, position, trace_address) = std::mem::take(&mut places[index]);
            let own = id(format!("{}{parent_trace_id}{position}", tx.id));
            let mut subtraces = 0;
            for (position, entry) in frame.entries.iter().enumerate() {
                if let Entry::Frame(child) = entry {
                    let path = [&trace_address[..], &[subtraces]].concat();
                    (places[*child], subtraces) = ((own.clone(), position, path), subtraces + 1);
                }
            }
            let borrows = matches!(frame.opcode, op::DELEGATECALL | op::CALLCODE);
            let owner = if borrows { Some(frame.from) } else { frame.to };
            self.storage_contracts.extend(owner.filter(|_| frame.writes_storage));
            let (kind, call_type) = match frame.opcode {
                op::CREATE | op::CREATE2 => ("create", String::new()),
                op::SELFDESTRUCT => ("suicide", String::new()),
                opcode => ("call", opcode_name(opcode).to_lowercase()),
            };
            let reason = revert_reason(&frame.output).map(|reason| format!("{REVERTED}: {reason}"));
            traces.push(Some(Trace {
                id: own,
                tx_id: tx.id.clone(),
                parent_trace_id,
                from_addr: frame.from,
                to_addr: frame.to.unwrap_or_default(),
                input: frame.input.clone(),
                output: frame.output.clone(),
                value: frame.value.unwrap_or_default(),
                gas_limit: if index == 0 { tx.gas_limit } else { frame.gas },
                gas_used: if index == 0 { tx.gas_used } else { frame.gas_used },
                pos_in_parent_trace: position,
                subtraces,
                trace_address,
                r#type: kind,
                call_type,
                self_storage_change: frame.writes_storage,
                storage_change: changes[index],
                error: frame.error.clone().map(|error| reason.unwrap_or(error)),
            }));
        }
        let kept = frames.iter().filter(|frame| !frame.undone).flat_map(|frame| frame.logs());
        let mut order: Vec<_> = kept.map(|(_, emitted, _)| emitted).collect();
        order.sort_unstable();
        let ids: Vec<_> = traces.iter().flatten().map(|trace| trace.id.clone()).collect();
        let (earlier, mut open) = (self.events.len(), Vec::new());
        if let Some(root) = frames.first() {
            self.list(traces[0].take());
            open.push((0, root.children()));
        }
        // Each frame's logs and children are listed after those of all its descendants.
        while let Some((index, children)) = open.last_mut() {
            if let Some(child) = children.next() {
                open.push((child, frames[child].children()));
                continue;
            }
            let (frame, parent) = (&frames[*index], &ids[*index]);
            for (position, emitted, log) in frame.logs() {
                match order.binary_search(&emitted) {
                    Ok(rank) => self.events.push(Event::new(log, parent, position, earlier + rank)),
                    Err(_) => self.error_events.push(Event::new(log, parent, position, 0)),
                }
            }
            frame.children().for_each(|child| self.list(traces[child].take()));
            open.pop();
        }
        self.txs.push(tx);
    }

    fn list(&mut self, trace: Option<Trace>) {
        match trace {
            Some(Trace { error: None, .. }) => self.traces.extend(trace),
            _ => self.error_traces.extend(trace),
        }
    }

    /// The checksum of a BlockFile in JSON, whoever wrote it.
    pub fn digest(json: &[u8]) -> serde_json::Result<Digested> {
        #[derive(Deserialize)]
        struct Named<'a> {
            id: &'a str,
        }
        #[derive(Deserialize)]
        struct Lists<'a> {
            #[serde(borrow)]
            block: Named<'a>,
            txs: Vec<Named<'a>>,
            events: Vec<Named<'a>>,
            traces: Vec<Named<'a>>,
            error_events: Vec<IgnoredAny>,
            error_traces: Vec<IgnoredAny>,
            storage_contracts: Vec<IgnoredAny>,
        }
        let file: Lists<'_> = serde_json::from_slice(json)?;
        let named =
            [&file.block].into_iter().chain(&file.txs).chain(&file.events).chain(&file.traces);
        let sum: U256 = named.map(|named| U256::from_be_slice(&Sha1::digest(named.id))).sum();
        let counts = [
            file.txs.len(),
            file.events.len(),
            file.traces.len(),
            file.error_events.len(),
            file.error_traces.len(),
            file.storage_contracts.len(),
        ];
        Ok(Digested { hash: (sum % U256::from(1_000_000)).to(), counts: counts.map(|n| n as u64) })
    }
}

impl Event {
    fn new(log: &Log, parent: &str, position: usize, idx: usize) -> Self {
        let topics = log.topics().split_first();
        Self {
            id: id(format!("{parent}{position}")),
            contract_id: log.address,
            selector: topics.map(|(first, _)| first.to_string()).unwrap_or_default(),
            topics: topics.map(|(_, rest)| rest.to_vec()),
            data: log.data.data.clone(),
            parent_trace_id: parent.to_owned(),
            pos_in_parent_trace: position,
            idx,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_and_the_checksum_match_leafages_vectors() {
        let digest =
            |file: &BlockFile| BlockFile::digest(&serde_json::to_vec(file).unwrap()).unwrap();
        let mut file = BlockFile::empty(B256::repeat_byte(0x11), &Header::default(), 0);
        assert_eq!(digest(&file).hash, 120_450);
        let mut frame = Frame::synthetic(op::CALL, Address::ZERO, U256::ZERO, Bytes::new());
        frame.entries.push(Entry::Log(0, Log::default()));
        file.add(Tx { id: B256::repeat_byte(0x22).to_string(), ..Tx::default() }, &[frame]);
        assert_eq!(file.traces[0].id, "e58e3bc12099f1249a1b1dc74327b3b4");
        assert_eq!(file.events[0].id, "67932fc39d2ee603343311833537ad1d");
        assert_eq!(digest(&file), Digested { hash: 96_182, counts: [1, 1, 1, 0, 0, 0] });
    }
}
