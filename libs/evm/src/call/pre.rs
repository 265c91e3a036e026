//! Leafage's `pre_traceMany`: calls in sequence, each with Parity's traces and its logs.

use alloy_primitives::{B256, U64};
use alloy_rpc_types_eth::Log;
use revm::{bytecode::opcode as op, context::result::HaltReason};
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    BlockContext, CallError, CallRequest, Session,
    frames::{Entry, Frame},
    outcome::{REVERTED, opcode_name},
};

/// One call's part of the result of `pre_traceMany`.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PreResult {
    trace: Vec<Value>,
    logs: Vec<Log>,
    error: Failure,
    gas_used: u64,
}

#[derive(Clone, Debug, Default, Serialize)]
struct Failure {
    code: i32,
    msg: String,
}

impl From<CallError> for Failure {
    fn from(error: CallError) -> Self {
        let CallError::Halted(halt) = error else {
            return Self { code: 1002, msg: error.for_leafage().1 };
        };
        let code = if halt.reason == HaltReason::OutOfFunds { 1001 } else { 1000 };
        Self { code, msg: format!("{:?}", halt.reason) }
    }
}

/// Where a call would stand in the chain.
struct Place<'a> {
    block: &'a BlockContext,
    index: usize,
    hash: B256,
}

impl Place<'_> {
    fn traces(&self, frames: &[Frame]) -> Vec<Value> {
        let mut paths = vec![Vec::new(); frames.len()];
        let mut traces = Vec::with_capacity(frames.len());
        for (index, frame) in frames.iter().enumerate() {
            let path: Vec<usize> = std::mem::take(&mut paths[index]);
            for (position, child) in frame.children().enumerate() {
                paths[child] = [&path[..], &[position]].concat();
            }
            let (kind, action, result) = describe(frame);
            let reverted = frame.error.as_deref() == Some(REVERTED);
            let mut trace = json!({
                "type": kind,
                "action": action,
                "result": (frame.error.is_none() || reverted).then_some(result),
                "subtraces": frame.children().count(),
                "traceAddress": path,
                "blockHash": self.block.hash,
                "blockNumber": self.block.header.number,
                "transactionHash": self.hash,
                "transactionPosition": self.index,
            });
            if let Some(error) = &frame.error {
                trace["error"] = if reverted { "Reverted" } else { error }.into();
            }
            traces.push(trace);
        }
        traces
    }

    fn logs(&self, frames: &[Frame], earlier: usize) -> Vec<Log> {
        let entries = frames.iter().filter(|frame| !frame.undone).flat_map(|frame| &frame.entries);
        let log = |entry: &Entry| match entry {
            Entry::Frame(_) => None,
            Entry::Log(index, log) => Some(Log {
                inner: log.clone(),
                block_hash: Some(self.block.hash),
                block_number: Some(self.block.header.number),
                block_timestamp: Some(self.block.header.timestamp),
                transaction_hash: Some(self.hash),
                transaction_index: Some(self.index as u64),
                log_index: Some((earlier + index) as u64),
                removed: false,
            }),
        };
        let mut logs: Vec<_> = entries.filter_map(log).collect();
        logs.sort_by_key(|log| log.log_index);
        logs
    }
}

/// A frame's `type`, `action` and `result`.
fn describe(frame: &Frame) -> (&'static str, Value, Value) {
    let Frame { from, to, input, output, .. } = frame;
    let (gas, used) = (U64::from(frame.gas), U64::from(frame.gas_used));
    let (value, how) = (frame.value.unwrap_or_default(), opcode_name(frame.opcode).to_lowercase());
    match frame.opcode {
        op::SELFDESTRUCT => (
            "suicide",
            json!({ "address": from, "refundAddress": to, "balance": value }),
            Value::Null,
        ),
        op::CREATE | op::CREATE2 => (
            "create",
            json!({ "from": from, "gas": gas, "init": input, "value": value, "creationMethod": how }),
            json!({ "address": to.unwrap_or_default(), "code": output, "gasUsed": used }),
        ),
        _ => (
            "call",
            json!({ "from": from, "to": to, "gas": gas, "input": input, "value": value, "callType": how }),
            json!({ "gasUsed": used, "output": output }),
        ),
    }
}

impl Session<'_> {
    /// `pre_traceMany`. The calls after a failure repeat it.
    pub fn pre_trace_many(
        &mut self,
        requests: &[CallRequest],
    ) -> Result<Vec<PreResult>, CallError> {
        let (block, mut earlier) = (self.base, 0);
        self.in_sequence(requests, |index, hash, outcome, frames| {
            let place = Place { block, index, hash };
            let logs = place.logs(frames, earlier);
            earlier += logs.len();
            let error = outcome.result.err().map(Failure::from).unwrap_or_default();
            PreResult { trace: place.traces(frames), logs, error, gas_used: outcome.gas_used }
        })
    }
}
