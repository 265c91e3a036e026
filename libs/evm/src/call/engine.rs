//! Runs one transaction on revm in slices of gas, so that it can be paused, stopped and traced.

use std::{cell::Cell, marker::PhantomData};

use revm::{
    Context, Journal,
    context::{
        BlockEnv, CfgEnv, ContextTr, Evm, FrameStack, JournalEntry, JournalInner, LocalContext,
        LocalContextTr, TxEnv,
        result::{EVMError, ExecutionResult, HaltReason, InvalidTransaction},
    },
    handler::{
        EthFrame, EvmTr, FrameResult, Handler, ItemOrResult, instructions::InstructionProvider,
        post_execution, pre_execution,
    },
    interpreter::{
        FrameInput, InitialAndFloorGas, InstructionResult, InstructionTable, Interpreter,
        InterpreterAction,
        instructions::GasTable,
        interpreter::EthInterpreter,
        interpreter_action::FrameInit,
        interpreter_types::{Jumps, LegacyBytecode, LoopControl},
    },
    primitives::hardfork::SpecId,
    state::{EvmState, TransactionId},
};

use super::{
    CallError, Halt, Invalid, Meter, Session,
    meter::SLICE_GAS,
    outcome::{Outcome, Site, failure_text},
    overlay::Overlay,
    precompiles::Precompiles,
    request::Message,
    sprint::sprint,
};

/// About what one changed or loaded value takes, with the maps that hold it.
const ENTRY_BYTES: usize = 256;

/// What setting up a transaction costs, as gas of execution.
const SETUP_GAS: u64 = 1_000;
/// What recovering one authority costs, as gas of execution.
const AUTHORITY_GAS: u64 = 50_000;
/// Buffers that a call of more gas may have grown are not kept.
const REUSE_GAS: u64 = 1_000_000;

pub(super) type Ctx<'r, 's> = Context<BlockEnv, TxEnv, CfgEnv, &'r mut Overlay<'s>>;
type Machine<'r, 's> = Evm<Ctx<'r, 's>, (), Tables<'r, 's>, &'r mut Precompiles, EthFrame>;
type Error = EVMError<CallError>;

/// Watches a transaction run.
pub(super) trait Tracer {
    /// A frame is about to start.
    fn enter(&mut self, _ctx: &Ctx<'_, '_>, _input: &FrameInput) {}
    /// The frame that started last has ended, with geth's text when it failed.
    fn exit(&mut self, _ctx: &Ctx<'_, '_>, _result: &FrameResult, _error: Option<&str>) {}
    /// An instruction is about to run.
    fn step(&mut self, ctx: &Ctx<'_, '_>, interpreter: &Interpreter);
    /// It has run, and when it ended or left the frame, this is how.
    fn stepped(&mut self, _ctx: &Ctx<'_, '_>, _interpreter: &Interpreter, _site: Option<Site>) {}
    /// The memory that the trace takes so far.
    fn bytes(&self) -> usize;
}

/// Allocations that one thread's calls hand on to each other.
#[derive(Default)]
struct Buffers {
    journal: JournalInner<JournalEntry>,
    local: LocalContext,
    frames: FrameStack<EthFrame>,
}

thread_local!(static BUFFERS: Cell<Option<Buffers>> = const { Cell::new(None) });

impl Session<'_> {
    /// Runs `message`, and forgets its effects.
    pub(super) fn run(
        &mut self,
        message: Message,
        tracer: Option<&mut dyn Tracer>,
    ) -> Result<Outcome, CallError> {
        self.execute(message, tracer, None)
    }

    /// Runs `message`, and also returns every account that it loaded, as it left them.
    pub(super) fn run_for_state(
        &mut self,
        message: Message,
        tracer: Option<&mut dyn Tracer>,
    ) -> Result<(Outcome, EvmState), CallError> {
        let mut state = EvmState::default();
        Ok((self.execute(message, tracer, Some(&mut state))?, state))
    }

    fn execute(
        &mut self,
        mut message: Message,
        tracer: Option<&mut dyn Tracer>,
        state: Option<&mut EvmState>,
    ) -> Result<Outcome, CallError> {
        if let Some(fault) = message.fault.take() {
            return Err(message.invalid(Invalid::Other, fault));
        }
        let Message { tx, block, capped, .. } = message;
        let gas_before = self.meter.gas();
        self.meter.spend(SETUP_GAS + AUTHORITY_GAS * tx.authorization_list.len() as u64)?;

        let context = self.overridden.as_deref().unwrap_or(self.base);
        let mut cfg = context.cfg.clone();
        cfg.disable_balance_check = self.lenient;
        if !(capped && cfg.spec.is_enabled_in(SpecId::AMSTERDAM)) {
            cfg.tx_gas_limit_cap = Some(u64::MAX);
        }
        let Buffers { mut journal, local, frames } = BUFFERS.take().unwrap_or_default();
        journal.set_spec_id(cfg.spec);
        let journaled_state = Journal::new_with_inner(&mut self.state, journal);
        let mut machine: Machine<'_, '_> = Evm {
            ctx: Context { block, tx, cfg, journaled_state, chain: (), local, error: Ok(()) },
            inspector: (),
            instruction: Tables(&context.gas_table, PhantomData),
            precompiles: &mut self.precompiles,
            frame_stack: frames,
        };
        let mut driver = Driver {
            meter: &mut self.meter,
            tracer: tracer.map(|tracer| tracer as _),
            pays_miner: state.is_some(),
            error: None,
        };
        let result = driver.run(&mut machine);
        let error = driver.error;

        let Evm { ctx: Context { tx, journaled_state, local, .. }, frame_stack, .. } = machine;
        let mut journal = journaled_state.inner;
        if let Some(state) = state {
            *state = journal.finalize();
        }
        if self.meter.gas() - gas_before < REUSE_GAS {
            journal.state.clear();
            journal.transaction_id = TransactionId::ZERO;
            BUFFERS.set(Some(Buffers { journal, local, frames: frame_stack }));
        }
        result.map(|result| outcome(result, error)).map_err(|error| refusal(error, &tx))
    }
}

fn outcome(result: ExecutionResult, error: Option<String>) -> Outcome {
    let gas = *result.gas();
    let result = match result {
        ExecutionResult::Success { output, .. } => Ok(output.into_data()),
        ExecutionResult::Revert { output, .. } => Err(CallError::Reverted(output)),
        ExecutionResult::Halt { reason, .. } => {
            let message = match &reason {
                HaltReason::PrecompileErrorWithContext(text) => text.clone(),
                _ => error.unwrap_or_else(|| failure_text(reason.clone().into(), None)),
            };
            Err(CallError::Halted(Halt { reason, message }))
        }
    };
    let gas_used = gas.tx_gas_used();
    Outcome { result, gas_used, peak_gas: gas.total_gas_spent().max(gas_used) }
}

fn refusal(error: Error, tx: &TxEnv) -> CallError {
    use InvalidTransaction as Tx;
    const FUNDS: &str = "insufficient funds for gas * price + value";
    let (from, gas) = (tx.caller, tx.gas_limit);
    let (kind, message) = match error {
        EVMError::Database(error) => return error,
        EVMError::Transaction(Tx::LackOfFundForMaxFee { fee, balance }) => {
            (Invalid::Funds, format!("{FUNDS}: address {from} have {balance} want {fee}"))
        }
        EVMError::Transaction(Tx::OverflowPaymentInTransaction) => {
            (Invalid::Funds, format!("{FUNDS}: address {from} required balance exceeds 256 bits"))
        }
        EVMError::Transaction(Tx::CallGasCostMoreThanGasLimit { initial_gas, .. }) => (
            Invalid::IntrinsicGas,
            format!("intrinsic gas too low: have {gas}, want {initial_gas}"),
        ),
        EVMError::Transaction(Tx::GasFloorMoreThanGasLimit { gas_floor, .. }) => (
            Invalid::FloorGas,
            format!("insufficient gas for floor data gas cost: have {gas}, want {gas_floor}"),
        ),
        other => (Invalid::Other, other.to_string()),
    };
    CallError::Invalid { kind, message, gas }
}

struct Tables<'r, 's>(&'r GasTable, PhantomData<Ctx<'r, 's>>);

impl<'r, 's> InstructionProvider for Tables<'r, 's> {
    type Context = Ctx<'r, 's>;
    type InterpreterTypes = EthInterpreter;

    fn instruction_table(&self) -> &InstructionTable<EthInterpreter, Self::Context> {
        &const { super::block_reads::instructions() }
    }

    fn gas_table(&self) -> &GasTable {
        self.0
    }
}

struct Driver<'r, 's> {
    meter: &'r mut Meter<'s>,
    tracer: Option<&'r mut dyn Tracer>,
    /// Paying reads the miner's account, which only matters to a caller that keeps the state.
    pays_miner: bool,
    /// Why the frame that ended last failed.
    error: Option<String>,
}

impl<'r, 's> Handler for Driver<'r, 's> {
    type Evm = Machine<'r, 's>;
    type Error = Error;
    type HaltReason = HaltReason;

    /// [`Session::message`] has checked the rest. geth looks at funds before gas.
    fn validate(&self, machine: &mut Self::Evm) -> Result<InitialAndFloorGas, Error> {
        revm::context::Transaction::max_balance_spending(&machine.ctx.tx)?;
        pre_execution::validate_against_state_and_deduct_caller::<_, Error>(&mut machine.ctx)?;
        self.validate_initial_tx_gas(machine)
    }

    fn run_exec_loop(
        &mut self,
        machine: &mut Self::Evm,
        first: FrameInit,
    ) -> Result<FrameResult, Error> {
        if let Some(result) = self.start_frame(machine, first)? {
            return Ok(result);
        }
        let mut ended = None;
        loop {
            if let Some(result) = ended
                && let Some(result) = machine.frame_return_result(result)?
            {
                return Ok(result);
            }
            let (action, site) = self.interpret(machine)?;
            let frame = machine.frame_stack.get();
            ended = match frame.process_next_action::<_, Error>(&mut machine.ctx, action)? {
                ItemOrResult::Item(child) => self.start_frame(machine, child)?,
                ItemOrResult::Result(result) => {
                    frame.set_finished(true);
                    self.end_frame(&machine.ctx, &result, Some(site));
                    Some(result)
                }
            };
        }
    }

    fn reward_beneficiary(
        &self,
        machine: &mut Self::Evm,
        result: &mut FrameResult,
    ) -> Result<(), Error> {
        if self.pays_miner {
            post_execution::reward_beneficiary(&mut machine.ctx, result.gas())?;
        }
        Ok(())
    }
}

impl<'r, 's> Driver<'r, 's> {
    /// Starts a frame, and returns its result if it has no code to run.
    fn start_frame(
        &mut self,
        machine: &mut Machine<'r, 's>,
        init: FrameInit,
    ) -> Result<Option<FrameResult>, Error> {
        if let FrameInput::Call(call) = &init.frame_input
            && machine.precompiles.is_slow(call.bytecode_address)
        {
            self.meter.foresee(call.gas_limit)?;
        }
        if let Some(tracer) = &mut self.tracer {
            tracer.enter(&machine.ctx, &init.frame_input);
        }
        let ItemOrResult::Result(result) = machine.frame_init(init)? else { return Ok(None) };
        self.meter.spend(result.gas().total_gas_spent())?;
        self.end_frame(&machine.ctx, &result, None);
        Ok(Some(result))
    }

    fn end_frame(&mut self, ctx: &Ctx<'_, '_>, result: &FrameResult, site: Option<Site>) {
        let status = result.instruction_result();
        self.error = (!status.is_ok()).then(|| failure_text(status, site));
        if let Some(tracer) = &mut self.tracer {
            tracer.exit(ctx, result, self.error.as_deref());
        }
    }

    /// Runs the top frame until it ends or calls out.
    fn interpret(
        &mut self,
        machine: &mut Machine<'r, 's>,
    ) -> Result<(InterpreterAction, Site), CallError> {
        let Evm { ctx, instruction, frame_stack, .. } = machine;
        let (code, costs) = (instruction.instruction_table(), instruction.gas_table());
        let interpreter = &mut frame_stack.get().interpreter;
        loop {
            let before = interpreter.gas.remaining();
            let site = if let Some(tracer) = &mut self.tracer {
                tracer.step(ctx, interpreter);
                let site =
                    interpreter.step(code, costs, ctx).err().map(|end| stop(interpreter, end));
                tracer.stepped(ctx, interpreter, site);
                site
            } else {
                let pause_below = before.saturating_sub(SLICE_GAS);
                loop {
                    sprint(interpreter, costs, pause_below);
                    if let Err(end) = interpreter.step(code, costs, ctx) {
                        break Some(stop(interpreter, end));
                    }
                    if interpreter.gas.remaining() < pause_below {
                        break None;
                    }
                }
            };
            let action = site.map(|site| (interpreter.take_next_action(), site));
            let unexecuted = match &action {
                Some((InterpreterAction::NewFrame(FrameInput::Call(call)), _)) => call.gas_limit,
                Some((InterpreterAction::NewFrame(FrameInput::Create(new)), _)) => new.gas_limit(),
                _ => 0,
            };
            let left = interpreter.gas.remaining().saturating_add(unexecuted);
            self.meter.spend(before.saturating_sub(left))?;
            let journal = &ctx.journaled_state;
            let entries = journal.inner.journal.len() + journal.database.entries;
            let memory = ctx.local().shared_memory_buffer().borrow().len() + entries * ENTRY_BYTES;
            self.meter.fit(memory + self.tracer.as_ref().map_or(0, |tracer| tracer.bytes()))?;
            if let Some(action) = action {
                return Ok(action);
            }
        }
    }
}

/// Settles an interpreter whose last instruction ended its run with `result`.
fn stop(interpreter: &mut Interpreter, result: InstructionResult) -> Site {
    let at = interpreter.bytecode.pc().saturating_sub(1);
    let opcode = interpreter.bytecode.bytecode_slice().get(at).copied().unwrap_or_default();
    if interpreter.bytecode.action().is_none() {
        interpreter.halt(result);
    }
    Site { opcode, stack: interpreter.stack.len(), result }
}
