//! Notices a call that reads its block's number, time or other fields, at no cost to one that does not.

use std::cell::Cell;

use revm::{
    bytecode::opcode::*,
    interpreter::{
        Host, Instruction, InstructionContext, InstructionExecResult, InstructionTable,
        instruction_table, interpreter::EthInterpreter,
    },
};

thread_local!(static READ: Cell<bool> = const { Cell::new(false) });

/// Runs `calls`, and says whether their outcome may depend on the block, beyond its state and rules.
pub fn noting_block_reads<T>(calls: impl FnOnce() -> T) -> (T, bool) {
    READ.set(false);
    (calls(), READ.get())
}

pub(super) fn note() {
    READ.set(true);
}

fn noting<H: Host, const OPCODE: u8>(
    context: InstructionContext<'_, H, EthInterpreter>,
) -> InstructionExecResult {
    note();
    const { instruction_table()[OPCODE as usize] }.execute(context)
}

/// revm's own, with those that read the block wrapped.
pub(super) const fn instructions<H: Host>() -> InstructionTable<EthInterpreter, H> {
    let mut table = instruction_table();
    macro_rules! wrap {
        ($($opcode:ident)*) => { $(table[$opcode as usize] = Instruction::new(noting::<H, $opcode>);)* };
    }
    wrap!(BLOCKHASH COINBASE TIMESTAMP NUMBER DIFFICULTY GASLIMIT BASEFEE BLOBBASEFEE SLOTNUM);
    table
}
