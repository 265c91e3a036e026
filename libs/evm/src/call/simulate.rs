//! Leafage's `simulateTransactions`: calls in sequence, each on what the one before left.

use alloy_eips::eip2935::{HISTORY_SERVE_WINDOW, HISTORY_STORAGE_ADDRESS};
use alloy_primitives::{Address, B256, Bytes, U256, hex, keccak256};
use alloy_sol_types::SolValue;
use md5::{Digest, Md5};
use revm::{Database, bytecode::opcode as op, primitives::hardfork::SpecId};
use serde::Serialize;

use super::{
    CallError, CallRequest, Session,
    frames::{Entry, Frame, storage_changes},
    multicall::Stats,
    outcome::{Outcome, opcode_name},
};

/// A simulation's result.
#[derive(Debug, Serialize)]
pub struct Simulation {
    results: Vec<Item>,
    stats: Stats,
}

#[derive(Clone, Debug, Default, Serialize)]
struct Item {
    traces: Vec<Trace>,
    events: Vec<Event>,
    code: i32,
    err: String,
    gas_used: u64,
}

#[derive(Clone, Debug, Serialize)]
struct Trace {
    id: String,
    tx_id: B256,
    parent_trace_id: String,
    pos_in_parent_trace: usize,
    from_addr: Address,
    to_addr: Address,
    input: Bytes,
    output: Bytes,
    value: U256,
    gas_limit: u64,
    gas_used: u64,
    r#type: &'static str,
    call_type: String,
    self_storage_change: bool,
    storage_change: bool,
}

#[derive(Clone, Debug, Serialize)]
struct Event {
    id: String,
    tx_id: B256,
    parent_trace_id: String,
    pos_in_parent_trace: usize,
    contract_id: Address,
    selector: String,
    topics: Vec<B256>,
    data: Bytes,
}

pub(super) fn id(text: String) -> String {
    hex::encode(Md5::digest(text))
}

impl Item {
    fn new(tx_id: B256, outcome: Outcome, frames: &[Frame]) -> Self {
        let (code, err) = outcome.result.err().map(|error| error.for_leafage()).unwrap_or_default();
        let mut item = Self { code, err, gas_used: outcome.gas_used, ..Self::default() };

        let changes = storage_changes(frames);
        // The parent's id and the position in it, for each frame that is listed.
        let mut places = vec![None; frames.len()];
        if let Some(root) = places.first_mut() {
            *root = Some((String::new(), 0));
        }
        for (index, frame) in frames.iter().enumerate() {
            let Some((parent_trace_id, position)) = places[index].take() else { continue };
            let own_id = id(format!("{tx_id}{parent_trace_id}{position}"));
            let destroys = |child: usize| frames[child].opcode == op::SELFDESTRUCT;
            let listed = frame.entries.iter().filter(|entry| match entry {
                Entry::Frame(child) => frames[*child].error.is_none() && !destroys(*child),
                Entry::Log(..) => !frame.undone,
            });
            for (position, entry) in listed.enumerate() {
                match entry {
                    Entry::Frame(child) => places[*child] = Some((own_id.clone(), position)),
                    Entry::Log(_, log) => item.events.push(Event {
                        id: id(format!("{own_id}{position}")),
                        tx_id,
                        parent_trace_id: own_id.clone(),
                        pos_in_parent_trace: position,
                        contract_id: log.address,
                        selector: log.topics().first().map(B256::to_string).unwrap_or_default(),
                        topics: log.topics().iter().skip(1).copied().collect(),
                        data: log.data.data.clone(),
                    }),
                }
            }
            let (kind, call_type) = match frame.is_creation() {
                true => ("create", String::new()),
                false => ("call", opcode_name(frame.opcode)),
            };
            item.traces.push(Trace {
                id: own_id,
                tx_id,
                parent_trace_id,
                pos_in_parent_trace: position,
                from_addr: frame.from,
                to_addr: frame.to.unwrap_or_default(),
                input: frame.input.clone(),
                output: frame.output.clone(),
                value: frame.value.unwrap_or_default(),
                gas_limit: frame.gas,
                gas_used: frame.gas_used,
                r#type: if frame.children().any(destroys) { "suicide" } else { kind },
                call_type,
                self_storage_change: frame.writes_storage,
                storage_change: changes[index],
            });
        }
        item
    }
}

impl Session<'_> {
    /// `simulateTransactions`. The calls after a failure repeat it.
    pub fn simulate(&mut self, requests: &[CallRequest]) -> Result<Simulation, CallError> {
        self.record_parent_hash()?;
        let results = self
            .in_sequence(requests, |_, hash, outcome, frames| Item::new(hash, outcome, frames))?;
        let stats = self.stats(None, results.iter().all(|item| item.code == 0));
        Ok(Simulation { results, stats })
    }

    /// Runs each call on the last one's state, and has `describe` turn its index, a made-up
    /// transaction hash, its outcome and its frames into an item. Nothing runs after a failure.
    pub(super) fn in_sequence<T: Clone>(
        &mut self,
        requests: &[CallRequest],
        mut describe: impl FnMut(usize, B256, Outcome, &[Frame]) -> T,
    ) -> Result<Vec<T>, CallError> {
        self.lenient = true;
        let mut items = Vec::with_capacity(requests.len());
        for (index, request) in requests.iter().enumerate() {
            let before = self.meter.retained();
            let (outcome, frames) = self.run_framed(self.message(request)?)?;
            let failed = outcome.result.is_err();
            let hash = keccak256((self.base.hash, index as u64, request.calldata()).abi_encode());
            let item = describe(index, hash, outcome, &frames);
            if failed {
                let repeats = requests.len() - index - 1;
                self.meter.retain((self.meter.retained() - before).saturating_mul(repeats))?;
                items.resize(requests.len(), item);
                break;
            }
            items.push(item);
        }
        Ok(items)
    }

    /// Does what EIP-2935's system call would at the start of the block after the base.
    fn record_parent_hash(&mut self) -> Result<(), CallError> {
        let (base, context) = (self.base.header.number, self.context());
        if context.header.number > base
            && context.cfg.spec.is_enabled_in(SpecId::PRAGUE)
            && self.state.basic(HISTORY_STORAGE_ADDRESS)?.is_some()
        {
            let slot = U256::from(base % HISTORY_SERVE_WINDOW as u64);
            self.state.set_slot(HISTORY_STORAGE_ADDRESS, slot, self.base.hash.into());
        }
        Ok(())
    }
}
