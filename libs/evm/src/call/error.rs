//! Why a call has no result, and the codes that geth and Leafage give each cause.

use std::{error::Error, time::Duration};

use alloy_primitives::Bytes;
use revm::database_interface::DBErrorMarker;

use super::outcome::{Halt, leafage_revert_text, revert_reason};

/// Why a call has no result. Its text is geth's.
#[derive(Debug, thiserror::Error)]
pub enum CallError {
    /// The parameters are malformed.
    #[error("{0}")]
    Params(String),
    /// The parameters contradict each other or the chain.
    #[error("{0}")]
    Conflict(String),
    /// No block could include such a transaction.
    #[error("{message}")]
    Invalid {
        /// The kind of fault.
        kind: Invalid,
        /// The fault.
        message: String,
        /// The gas that the call was given.
        gas: u64,
    },
    /// It reverted with this data.
    #[error("execution reverted{}", revert_reason(.0).map(|text| format!(": {text}")).unwrap_or_default())]
    Reverted(Bytes),
    /// It stopped on an exception.
    #[error("{}", .0.message)]
    Halted(Halt),
    /// It runs out of gas with the most that it may be given.
    #[error("gas required exceeds allowance ({0})")]
    Allowance(u64),
    /// It ran past the time limit.
    #[error("execution aborted (timeout = {0:?})")]
    Timeout(Duration),
    /// It grew past the memory limit.
    #[error("execution aborted (memory limit = {0} bytes)")]
    Memory(usize),
    /// The caller's pace function stopped it.
    #[error("execution was interrupted")]
    Interrupted,
    /// It needs something that this build lacks, and another node may have.
    #[error("{0}")]
    Unsupported(String),
    /// The database failed.
    #[error("cannot read the state: {0}")]
    State(Box<dyn Error + Send + Sync>),
}

/// What is wrong with a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Invalid {
    /// Its gas is below the intrinsic cost.
    IntrinsicGas,
    /// Its gas is below the least that its data costs.
    FloorGas,
    /// The sender cannot pay.
    Funds,
    /// Anything else.
    Other,
}

impl DBErrorMarker for CallError {}

impl CallError {
    /// The JSON-RPC code in a standard method.
    pub fn code(&self) -> i32 {
        match self {
            Self::Reverted(_) => 3,
            Self::Params(_) => -32602,
            Self::Unsupported(_) => -32601,
            Self::State(_) | Self::Interrupted => -32603,
            _ => -32000,
        }
    }

    /// The JSON-RPC code and message in one of Leafage's methods.
    pub fn for_leafage(&self) -> (i32, String) {
        let code = match self {
            Self::Reverted(data) => return (-39000, leafage_revert_text(data)),
            Self::Halted(halt) => {
                return (halt.leafage_code(), format!("Halted: {:?}", halt.reason));
            }
            Self::Params(_) | Self::Conflict(_) => -32602,
            Self::Allowance(_) => -39001,
            Self::Invalid { kind: Invalid::IntrinsicGas | Invalid::FloorGas, .. } => -39001,
            Self::Invalid { kind: Invalid::Funds, .. } => -39002,
            Self::Invalid { kind: Invalid::Other, .. } => -39004,
            Self::State(_) => -39005,
            Self::Unsupported(_) => -39008,
            Self::Timeout(_) | Self::Memory(_) | Self::Interrupted => -32603,
        };
        (code, self.to_string())
    }

    /// Puts an invalid transaction's fault in a method's own words.
    pub(super) fn reword(self, words: impl FnOnce(&str, u64) -> String) -> Self {
        match self {
            Self::Invalid { kind, message, gas } => {
                Self::Invalid { kind, message: words(&message, gas), gas }
            }
            other => other,
        }
    }
}
