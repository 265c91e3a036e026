//! Records a transaction's tree of calls and logs, from which each trace format is written.
//! The tree is a flat list in order of entry, so that no depth of calls can overflow a stack.

use alloy_primitives::{Address, B256, Bytes, Log, U256};
use revm::{
    Inspector,
    bytecode::opcode as op,
    context::{ContextTr, CreateScheme},
    handler::FrameResult,
    interpreter::{
        CallScheme, FrameInput, InstructionResult, Interpreter, interpreter_types::Jumps,
    },
};

use super::{
    CallError, Session,
    engine::{Ctx, Tracer},
    outcome::{Outcome, Site, failure_text},
    request::Message,
};

/// What a frame or a log takes on its way to JSON, apart from its data.
const ENTRY_BYTES: usize = 2048;

/// A call, a creation or a self-destruction.
#[derive(Clone, Debug, Default)]
pub(crate) struct Frame {
    /// The instruction that starts such a frame.
    pub(super) opcode: u8,
    pub(super) parent: Option<usize>,
    depth: usize,
    pub(super) from: Address,
    /// Whose code runs. `None` for a creation that failed.
    pub(super) to: Option<Address>,
    /// `None` for a static call.
    pub(super) value: Option<U256>,
    pub(super) gas: u64,
    pub(super) gas_used: u64,
    pub(super) input: Bytes,
    pub(super) output: Bytes,
    /// In geth's words.
    pub(super) error: Option<String>,
    /// It, or a frame above it, failed.
    pub(super) undone: bool,
    pub(super) writes_storage: bool,
    pub(super) entries: Vec<Entry>,
}

/// Something that a frame did.
#[derive(Clone, Debug)]
pub(super) enum Entry {
    /// It started the frame at this place in the list.
    Frame(usize),
    /// It emitted the transaction's log with this index.
    Log(usize, Log),
}

impl Frame {
    /// A frame that never ran, and whose input is its output.
    pub(super) fn synthetic(opcode: u8, to: Address, value: U256, code: Bytes) -> Self {
        let (to, value, input) = (Some(to), Some(value), code.clone());
        Self { opcode, to, value, input, output: code, ..Self::default() }
    }

    /// Each of its logs, after its position in the frame and its index in the transaction.
    pub(super) fn logs(&self) -> impl Iterator<Item = (usize, usize, &Log)> {
        self.entries.iter().enumerate().filter_map(|(position, entry)| match entry {
            Entry::Log(index, log) => Some((position, *index, log)),
            Entry::Frame(_) => None,
        })
    }

    pub(super) fn is_creation(&self) -> bool {
        matches!(self.opcode, op::CREATE | op::CREATE2)
    }

    pub(super) fn children(&self) -> impl Iterator<Item = usize> {
        self.entries.iter().filter_map(|entry| match entry {
            Entry::Frame(child) => Some(*child),
            Entry::Log(..) => None,
        })
    }
}

/// For each frame, whether it or a descendant that did not fail wrote to storage.
pub(super) fn storage_changes(frames: &[Frame]) -> Vec<bool> {
    let mut changes: Vec<_> = frames.iter().map(|frame| frame.writes_storage).collect();
    for (index, frame) in frames.iter().enumerate().rev() {
        if let Some(parent) = frame.parent.filter(|_| frame.error.is_none()) {
            changes[parent] |= changes[index];
        }
    }
    changes
}

#[derive(Debug, Default)]
pub(crate) struct Frames {
    list: Vec<Frame>,
    current: Option<usize>,
    logs_seen: usize,
    /// The self-destruction that the running instruction attempts.
    destruction: Option<Frame>,
    bytes: usize,
}

impl Frames {
    fn push(&mut self, frame: Frame) -> usize {
        let index = self.list.len();
        let depth = self.current.map_or(0, |parent| self.list[parent].depth + 1);
        // One format gives each frame its whole path.
        self.bytes += ENTRY_BYTES + 3 * frame.input.len() + 40 * depth;
        if let Some(parent) = self.current {
            self.list[parent].entries.push(Entry::Frame(index));
        }
        self.list.push(Frame { parent: self.current, depth, ..frame });
        index
    }

    fn collect_logs(&mut self, ctx: &Ctx<'_, '_>) {
        let (logs, Some(current)) = (&ctx.journaled_state.logs, self.current) else { return };
        for (index, log) in logs.iter().enumerate().skip(self.logs_seen) {
            self.bytes += ENTRY_BYTES + 2 * log.data.data.len();
            self.list[current].entries.push(Entry::Log(index, log.clone()));
        }
        self.logs_seen = logs.len();
    }

    /// The frames of the transaction that has just ended.
    pub(crate) fn take(&mut self) -> Vec<Frame> {
        let mut list = std::mem::take(self).list;
        for index in 0..list.len() {
            let Frame { parent, ref error, .. } = list[index];
            list[index].undone =
                error.is_some() || parent.is_some_and(|parent| list[parent].undone);
        }
        list
    }

    fn open(&mut self, ctx: &impl ContextTr, input: &FrameInput) {
        let frame = match input {
            FrameInput::Call(call) => {
                let (opcode, from) = match call.scheme {
                    CallScheme::Call => (op::CALL, call.caller),
                    CallScheme::StaticCall => (op::STATICCALL, call.caller),
                    CallScheme::CallCode => (op::CALLCODE, call.target_address),
                    CallScheme::DelegateCall => (op::DELEGATECALL, call.target_address),
                };
                // For a delegated account, `bytecode_address` can name the delegate.
                let own = matches!(opcode, op::CALL | op::STATICCALL);
                Frame {
                    opcode,
                    from,
                    to: Some(if own { call.target_address } else { call.bytecode_address }),
                    value: (opcode != op::STATICCALL).then(|| call.value.get()),
                    gas: call.gas_limit,
                    input: call.input.bytes(ctx),
                    ..Frame::default()
                }
            }
            FrameInput::Create(create) => Frame {
                opcode: match create.scheme() {
                    CreateScheme::Create2 { .. } => op::CREATE2,
                    _ => op::CREATE,
                },
                from: create.caller(),
                value: Some(create.value()),
                gas: create.gas_limit(),
                input: create.init_code().clone(),
                ..Frame::default()
            },
            FrameInput::Empty => Frame::default(),
        };
        self.current = Some(self.push(frame));
    }

    fn close(&mut self, result: &FrameResult, error: Option<&str>) {
        let Some(frame) = self.current.map(|current| &mut self.list[current]) else { return };
        let status = result.instruction_result();
        frame.error = error.map(str::to_owned);
        frame.gas_used = frame.gas;
        if status.is_ok_or_revert() {
            frame.gas_used = frame.gas.saturating_sub(result.gas().remaining());
            frame.output = result.interpreter_result().output.clone();
        }
        if let FrameResult::Create(created) = result {
            frame.to = created.address.filter(|_| status.is_ok());
        }
        self.bytes += 3 * frame.output.len();
        self.current = frame.parent;
    }
}

/// Watches a block's transactions. Unlike [`Tracer`], it also sees the logs of frames that fail.
impl<C: ContextTr> Inspector<C> for Frames {
    fn frame_start(&mut self, ctx: &mut C, input: &mut FrameInput) -> Option<FrameResult> {
        self.open(ctx, input);
        None
    }

    fn frame_end(&mut self, _: &mut C, _: &FrameInput, result: &mut FrameResult) {
        let status = result.instruction_result();
        self.close(result, (!status.is_ok()).then(|| failure_text(status, None)).as_deref());
    }

    fn step(&mut self, interpreter: &mut Interpreter, _: &mut C) {
        if let (op::SSTORE, Some(current)) = (interpreter.bytecode.opcode(), self.current) {
            self.list[current].writes_storage = true;
        }
    }

    fn log(&mut self, _: &mut C, log: Log) {
        if let Some(current) = self.current {
            self.list[current].entries.push(Entry::Log(self.logs_seen, log));
            self.logs_seen += 1;
        }
    }

    fn selfdestruct(&mut self, from: Address, heir: Address, value: U256) {
        self.push(Frame { from, ..Frame::synthetic(op::SELFDESTRUCT, heir, value, Bytes::new()) });
    }
}

impl Tracer for Frames {
    fn enter(&mut self, ctx: &Ctx<'_, '_>, input: &FrameInput) {
        self.collect_logs(ctx);
        self.open(ctx, input);
    }

    fn exit(&mut self, ctx: &Ctx<'_, '_>, result: &FrameResult, error: Option<&str>) {
        self.collect_logs(ctx);
        self.close(result, error);
    }

    fn step(&mut self, ctx: &Ctx<'_, '_>, interpreter: &Interpreter) {
        match (interpreter.bytecode.opcode(), self.current) {
            (op::SSTORE, Some(current)) => self.list[current].writes_storage = true,
            (op::SELFDESTRUCT, _) => {
                let from = interpreter.input.target_address;
                let heir = interpreter.stack.peek(0).ok();
                self.destruction = Some(Frame {
                    opcode: op::SELFDESTRUCT,
                    from,
                    to: heir.map(|word| Address::from_word(B256::from(word))),
                    value: ctx.journaled_state.state.get(&from).map(|own| own.info.balance),
                    ..Frame::default()
                });
            }
            _ => {}
        }
    }

    fn stepped(&mut self, _: &Ctx<'_, '_>, _: &Interpreter, site: Option<Site>) {
        if let Some(site) = site
            && let Some(frame) = self.destruction.take()
            && site.result == InstructionResult::SelfDestruct
        {
            self.push(frame);
        }
    }

    fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Session<'_> {
    /// Runs `message`, keeps its effects for later calls, and returns its frames.
    pub(super) fn run_framed(
        &mut self,
        message: Message,
    ) -> Result<(Outcome, Vec<Frame>), CallError> {
        let (gas, mut frames) = (message.tx.gas_limit, Frames::default());
        let (outcome, state) = self.run_for_state(message, Some(&mut frames))?;
        self.meter.retain(frames.bytes)?;
        self.state.commit(state);
        let mut frames = frames.take();
        // The first frame accounts for all of the transaction's gas.
        if let Some(root) = frames.first_mut() {
            (root.gas, root.gas_used) = (gas, outcome.gas_used);
        }
        Ok((outcome, frames))
    }
}
