//! Runs instructions that touch only the stack, with the program counter and the gas in registers.
//! It stops before any other instruction, and before one that would fail, and revm takes that one.

use std::{
    mem::{self, ManuallyDrop},
    sync::atomic::{Ordering, compiler_fence},
};

use alloy_primitives::U256;
use revm::{
    bytecode::{JumpTable, opcode::*},
    interpreter::{
        Interpreter, STACK_LIMIT,
        instructions::GasTable,
        interpreter_types::{Jumps, RuntimeFlag},
    },
    primitives::hardfork::SpecId,
};

/// Runs no further than to leave `floor` gas.
pub(super) fn sprint(interpreter: &mut Interpreter, costs: &GasTable, floor: u64) {
    let Interpreter { bytecode, gas, stack, runtime_flag, .. } = interpreter;
    // Every instruction below exists from Shanghai on.
    let modern = runtime_flag.spec_id().is_enabled_in(SpecId::SHANGHAI);
    let (Some(jumps), true) = (bytecode.legacy_jump_table(), modern) else { return };
    // Nothing takes the address of this copy, not even to drop it, so its length stays in a register.
    let (code, mut words) =
        (bytecode.bytes_slice(), ManuallyDrop::new(mem::take(stack.data_mut())));
    let (mut pc, mut spare) = (bytecode.pc(), gas.remaining().saturating_sub(floor));
    let allowed = spare;
    while let Some(&opcode) = code.get(pc)
        && let Some(left) = spare.checked_sub(costs[usize::from(opcode)].into())
        && let Some(next) = step(opcode, pc + 1, code, jumps, &mut words)
    {
        (pc, spare) = (next, left);
    }
    *stack.data_mut() = ManuallyDrop::into_inner(words);
    bytecode.absolute_jump(pc);
    gas.set_remaining(gas.remaining() - (allowed - spare));
}

/// Gives the next instruction's place, or `None` with the stack untouched.
#[inline(always)]
fn step(
    opcode: u8,
    after: usize,
    code: &[u8],
    jumps: &JumpTable,
    stack: &mut Vec<U256>,
) -> Option<usize> {
    let target = |word: &U256| usize::try_from(*word).ok().filter(|at| jumps.is_valid(*at));
    let distance = |word: U256| word.saturating_to::<usize>().min(256);
    match opcode {
        JUMPDEST => {}
        POP => _ = stack.pop()?,
        PUSH0 => push(stack, U256::ZERO)?,
        PUSH1 => return push(stack, U256::from(*code.get(after)?)).map(|()| after + 1),
        PUSH2 => {
            let value = u16::from_be_bytes(*code.get(after..)?.first_chunk()?);
            return push(stack, U256::from(value)).map(|()| after + 2);
        }
        PUSH4 => return push_bytes::<4>(stack, code, after),
        PUSH20 => return push_bytes::<20>(stack, code, after),
        PUSH32 => return push_bytes::<32>(stack, code, after),
        DUP1..=DUP16 => {
            let word = load(stack.get(stack.len().wrapping_sub(usize::from(opcode - DUP1) + 1))?);
            push(stack, word)?;
        }
        SWAP1..=SWAP16 => {
            let (top, rest) = stack.split_last_mut()?;
            let at = rest.len().wrapping_sub(usize::from(opcode - SWAP1) + 1);
            let other = rest.get_mut(at)?;
            (*top, *other) = (load(other), load(top));
        }
        JUMP => {
            let to = target(stack.last()?)?;
            stack.pop();
            return Some(to);
        }
        JUMPI => {
            let [condition, word] = stack.last_chunk()?;
            let to = if is_zero(condition) { after } else { target(word)? };
            stack.truncate(stack.len() - 2);
            return Some(to);
        }
        ISZERO => stack.last_mut().map(|top| *top = U256::from(is_zero(top)))?,
        NOT => stack.last_mut().map(|top| *top = !*top)?,
        ADD => binary(stack, U256::wrapping_add)?,
        SUB => binary(stack, U256::wrapping_sub)?,
        MUL => binary(stack, U256::wrapping_mul)?,
        LT => binary(stack, |a, b| U256::from(a < b))?,
        GT => binary(stack, |a, b| U256::from(a > b))?,
        EQ => binary(stack, |a, b| U256::from(a == b))?,
        AND => binary(stack, |a, b| a & b)?,
        OR => binary(stack, |a, b| a | b)?,
        XOR => binary(stack, |a, b| a ^ b)?,
        SHL => binary(stack, |by, word| word.wrapping_shl(distance(by)))?,
        SHR => binary(stack, |by, word| word.wrapping_shr(distance(by)))?,
        _ => return None,
    }
    Some(after)
}

/// Reads a word limb by limb, as arithmetic writes it. The fences keep the compiler from widening
/// the loads, which would then have to wait for those stores to reach the cache.
#[inline(always)]
fn load(word: &U256) -> U256 {
    let limb = |at: usize| {
        compiler_fence(Ordering::SeqCst);
        word.as_limbs()[at]
    };
    U256::from_limbs([limb(0), limb(1), limb(2), limb(3)])
}

#[inline(always)]
fn is_zero(word: &U256) -> bool {
    load(word).as_limbs().iter().fold(0, |all, limb| all | limb) == 0
}

#[inline(always)]
fn push(stack: &mut Vec<U256>, word: U256) -> Option<()> {
    // revm reserves the whole stack. Saying so spares the code that would grow it.
    let fits = stack.len() < STACK_LIMIT && stack.len() < stack.capacity();
    fits.then(|| stack.push(word))
}

#[inline(always)]
fn push_bytes<const N: usize>(stack: &mut Vec<U256>, code: &[u8], at: usize) -> Option<usize> {
    let mut word = [0; 32];
    word[32 - N..].copy_from_slice(code.get(at..)?.first_chunk::<N>()?);
    push(stack, U256::from_be_bytes(word)).map(|()| at + N)
}

/// `operation` gets the top of the stack first.
#[inline(always)]
fn binary(stack: &mut Vec<U256>, operation: impl FnOnce(U256, U256) -> U256) -> Option<()> {
    let [below, top] = stack.last_chunk_mut()?;
    *below = operation(*top, *below);
    stack.pop().map(drop)
}
