//! geth's default tracer, which lists every instruction.

use std::collections::BTreeMap;

use alloy_primitives::{B256, Bytes, U256, map::AddressMap};
use revm::{
    bytecode::opcode as op,
    handler::FrameResult,
    interpreter::{FrameInput, Interpreter, interpreter_types::Jumps},
};
use serde::{Deserialize, Serialize};

use super::{
    CallError, Session,
    engine::{Ctx, Tracer},
    outcome::{Site, failure_text, opcode_name},
    request::Message,
};

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Options {
    enable_memory: bool,
    disable_stack: bool,
    disable_storage: bool,
    enable_return_data: bool,
    /// The bytes after which no more steps are listed; zero for no limit.
    limit: usize,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Step {
    pc: usize,
    op: String,
    gas: u64,
    gas_cost: u64,
    depth: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stack: Option<Vec<U256>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    return_data: Option<Bytes>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    memory: Vec<B256>,
    #[serde(skip_serializing_if = "Option::is_none")]
    storage: Option<BTreeMap<B256, B256>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    refund: Option<i64>,
}

#[derive(Default)]
struct Logger {
    options: Options,
    /// The steps so far, with commas between them.
    json: Vec<u8>,
    /// The running instruction, and its opcode and first two operands.
    running: Option<(Step, u8, [U256; 2])>,
    storage: AddressMap<BTreeMap<B256, B256>>,
    /// What each open frame has earned in refunds, outermost first.
    refunds: Vec<i64>,
}

impl Tracer for Logger {
    fn enter(&mut self, _: &Ctx<'_, '_>, _: &FrameInput) {
        self.refunds.push(0);
    }

    fn exit(&mut self, _: &Ctx<'_, '_>, _: &FrameResult, _: Option<&str>) {
        self.refunds.pop();
    }

    fn step(&mut self, _: &Ctx<'_, '_>, interpreter: &Interpreter) {
        let Options { enable_memory, disable_stack, enable_return_data, limit, .. } = self.options;
        if limit != 0 && self.json.len() > limit {
            return;
        }
        if let Some(refund) = self.refunds.last_mut() {
            *refund = interpreter.gas.refunded();
        }
        let (opcode, stack) = (interpreter.bytecode.opcode(), &interpreter.stack);
        let returned = Some(&interpreter.return_data.0).filter(|data| !data.is_empty());
        let memory = interpreter.memory.context_memory();
        let words = memory.chunks_exact(32).take_while(|_| enable_memory);
        let step = Step {
            pc: interpreter.bytecode.pc(),
            op: opcode_name(opcode),
            gas: interpreter.gas.remaining(),
            gas_cost: 0,
            depth: self.refunds.len(),
            error: None,
            stack: (!disable_stack).then(|| stack.data().to_vec()),
            return_data: returned.filter(|_| enable_return_data).cloned(),
            memory: words.map(B256::from_slice).collect(),
            storage: None,
            refund: Some(self.refunds.iter().sum()).filter(|&refund| refund > 0),
        };
        self.running =
            Some((step, opcode, [0, 1].map(|depth| stack.peek(depth).unwrap_or_default())));
    }

    fn stepped(&mut self, _: &Ctx<'_, '_>, interpreter: &Interpreter, site: Option<Site>) {
        let Some((mut step, opcode, [slot, written])) = self.running.take() else { return };
        step.gas_cost = step.gas.saturating_sub(interpreter.gas.remaining());
        let halt = site.filter(|site| site.result.is_halt());
        step.error = halt.map(|site| failure_text(site.result, halt));
        let value = match opcode {
            op::SLOAD => interpreter.stack.peek(0).ok(),
            op::SSTORE => Some(written),
            _ => None,
        };
        if let Some(value) = value.filter(|_| halt.is_none() && !self.options.disable_storage) {
            let seen = self.storage.entry(interpreter.input.target_address).or_default();
            seen.insert(slot.into(), value.into());
            step.storage = Some(seen.clone());
        }
        if !self.json.is_empty() {
            self.json.push(b',');
        }
        serde_json::to_writer(&mut self.json, &step).expect("keys are strings");
    }

    fn bytes(&self) -> usize {
        self.json.len()
    }
}

impl Session<'_> {
    pub(super) fn struct_log(
        &mut self,
        message: Message,
        options: Options,
    ) -> Result<Vec<u8>, CallError> {
        let mut logger = Logger { options, ..Logger::default() };
        let outcome = self.run(message, Some(&mut logger))?;
        let (gas, failed) = (outcome.gas_used, outcome.result.is_err());
        let output = match outcome.result {
            Ok(output) | Err(CallError::Reverted(output)) => output,
            Err(_) => Bytes::new(),
        };
        let head =
            format!(r#"{{"gas":{gas},"failed":{failed},"returnValue":"{output}","structLogs":["#);
        let mut json = logger.json;
        json.splice(..0, head.into_bytes());
        json.extend_from_slice(b"]}");
        Ok(json)
    }

    /// Leafage's `pre_traceCall`, as JSON.
    pub fn pre_trace_call(&mut self, request: &super::CallRequest) -> Result<Vec<u8>, CallError> {
        self.lenient = true;
        self.struct_log(self.message(request)?, Options::default())
    }
}
