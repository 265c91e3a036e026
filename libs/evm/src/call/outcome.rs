//! How a call ended, and the words that geth and Leafage have for it.

use alloy_primitives::{Bytes, U256};
use alloy_sol_types::{Panic, Revert, SolError, SolType, sol_data};
use revm::{
    bytecode::opcode::{self, OpCode},
    context::result::HaltReason,
    interpreter::{InstructionResult, STACK_LIMIT},
};

use super::CallError;

/// An exception that stopped a call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Halt {
    /// As revm names it.
    pub reason: HaltReason,
    /// As geth names it.
    pub message: String,
}

impl Halt {
    pub(super) fn is_out_of_gas(&self) -> bool {
        self.message.starts_with(OUT_OF_GAS)
    }

    pub(super) fn leafage_code(&self) -> i32 {
        match self.reason {
            HaltReason::OutOfGas(_) => -39001,
            HaltReason::OutOfFunds => -39002,
            HaltReason::NonceOverflow => -39003,
            _ => -39004,
        }
    }
}

/// The end of a valid transaction.
#[derive(Debug)]
pub(super) struct Outcome {
    /// What it returned, or the revert or halt that it ended in.
    pub(super) result: Result<Bytes, CallError>,
    /// After refunds.
    pub(super) gas_used: u64,
    /// Before refunds.
    pub(super) peak_gas: u64,
}

/// The instruction that a frame stopped at.
#[derive(Clone, Copy, Debug)]
pub(super) struct Site {
    pub(super) opcode: u8,
    pub(super) stack: usize,
    /// What the interpreter said. Storing a created contract's code can fail after that.
    pub(super) result: InstructionResult,
}

pub(super) const REVERTED: &str = "execution reverted";
const OUT_OF_GAS: &str = "out of gas";

pub(super) fn opcode_name(opcode: u8) -> String {
    OpCode::new(opcode)
        .map_or_else(|| format!("opcode {opcode:#x} not defined"), |op| op.as_str().to_owned())
}

/// geth's text for a frame that failed with `result`.
pub(super) fn failure_text(result: InstructionResult, site: Option<Site>) -> String {
    use InstructionResult as R;
    let Site { opcode, stack, result: interpreted } =
        site.unwrap_or(Site { opcode: opcode::STOP, stack: 0, result });
    let text = match result {
        R::Revert => REVERTED,
        R::OutOfGas if interpreted.is_ok() => "contract creation code storage out of gas",
        R::OutOfGas | R::MemoryOOG | R::MemoryLimitOOG | R::PrecompileOOG => OUT_OF_GAS,
        R::ReentrancySentryOOG => "out of gas: not enough gas for reentrancy sentry",
        R::InvalidOperandOOG => "gas uint64 overflow",
        R::CallTooDeep => "max call depth exceeded",
        R::OutOfFunds => "insufficient balance for transfer",
        R::CallNotAllowedInsideStatic | R::StateChangeDuringStaticCall => "write protection",
        R::InvalidJump => "invalid jump destination",
        R::OutOfOffset => "return data out of bounds",
        R::CreateCollision => "contract address collision",
        R::NonceOverflow => "nonce uint64 overflow",
        R::CreateContractSizeLimit => "max code size exceeded",
        R::CreateInitCodeSizeLimit => "max initcode size exceeded",
        R::CreateContractStartingWithEF => "invalid code: must not begin with 0xef",
        R::PrecompileError => "precompiled contract failed",
        R::OpcodeNotFound | R::InvalidFEOpcode | R::NotActivated | R::InvalidImmediateEncoding => {
            return format!("invalid opcode: {}", opcode_name(opcode));
        }
        R::StackUnderflow => {
            let needed = OpCode::new(opcode).map_or(0, |op| op.inputs());
            return format!("stack underflow ({stack} <=> {needed})");
        }
        // revm reports a DUP or SWAP on a short stack as an overflow.
        R::StackOverflow if stack < STACK_LIMIT => return failure_text(R::StackUnderflow, site),
        R::StackOverflow => return format!("stack limit reached {stack} ({})", STACK_LIMIT - 1),
        other => return format!("{other:?}"),
    };
    text.to_owned()
}

enum Reason {
    Error(String),
    Panic(U256),
}

fn decode_reason(data: &[u8]) -> Option<Reason> {
    match data.split_first_chunk::<4>()? {
        (&Revert::SELECTOR, rest) => {
            let text = sol_data::Bytes::abi_decode(rest).ok()?;
            Some(Reason::Error(String::from_utf8_lossy(&text).into_owned()))
        }
        (&Panic::SELECTOR, rest) => {
            Some(Reason::Panic(U256::from_be_bytes(*rest.first_chunk::<32>()?)))
        }
        _ => None,
    }
}

/// The reason in Solidity's `Error(string)` or `Panic(uint256)`, in geth's words.
pub(super) fn revert_reason(data: &[u8]) -> Option<String> {
    let code = match decode_reason(data)? {
        Reason::Error(text) => return Some(text),
        Reason::Panic(code) => code,
    };
    let text = match code.saturating_to::<u64>() {
        0x00 => "generic panic",
        0x01 => "assert(false)",
        0x11 => "arithmetic underflow or overflow",
        0x12 => "division or modulo by zero",
        0x21 => "enum overflow",
        0x22 => "invalid encoded storage byte array accessed",
        0x31 => "out-of-bounds array access; popping on an empty array",
        0x32 => "out-of-bounds access of an array or bytesN",
        0x41 => "out of memory",
        0x51 => "uninitialized function",
        _ => return Some(format!("unknown panic code: {code:#x}")),
    };
    Some(text.to_owned())
}

/// Revert data in Leafage's words.
pub(super) fn leafage_revert_text(data: &[u8]) -> String {
    match decode_reason(data) {
        Some(Reason::Error(text)) => format!("revert: {text}"),
        Some(Reason::Panic(code)) => Panic { code }.to_string(),
        None => str::from_utf8(data).unwrap_or("execution revert").to_owned(),
    }
}
