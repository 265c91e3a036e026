//! Why a stream ends, and the gRPC status that says so.

use std::sync::Arc;

use prost::Message;
use sapwood_chain::BlockId;
use sapwood_sdk::{
    CURSOR_ERROR_TRAILER,
    v1::{CursorError, cursor_error::Reason},
};
use tonic::{Status, metadata::MetadataValue};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Ended {
    #[error("the cursor is damaged, or comes from a newer Sapwood")]
    Malformed,
    #[error("the cursor belongs to chain {0}")]
    WrongChain(u64),
    #[error("block {block} is not canonical and is no longer stored, so it cannot be undone")]
    UnknownBlock { block: BlockId, restart_from: u64 },
    #[error("block {block} was sent as final and is no longer canonical")]
    FinalityViolated { block: BlockId, restart_from: u64 },
    #[error("no backend keeps the header or the logs of block {number}")]
    HistoryUnavailable { number: u64, restart_from: u64 },
    #[error("{0}")]
    Halted(Arc<str>),
    #[error("this gateway has stopped serving the chain")]
    Stopped,
}

impl From<Ended> for crate::error::Error {
    fn from(ended: Ended) -> Self {
        match ended {
            Ended::Halted(reason) => Self::Halted(reason),
            Ended::Stopped => Self::Unavailable("this gateway"),
            // Clients make a new filter when they hear this.
            _ => Self::NoFilter,
        }
    }
}

impl From<Ended> for Status {
    fn from(ended: Ended) -> Self {
        let message = ended.to_string();
        let (reason, restart_from) = match ended {
            Ended::Halted(_) => return Self::failed_precondition(message),
            Ended::Stopped => return Self::unavailable(message),
            Ended::Malformed => (Reason::Malformed, 0),
            Ended::WrongChain(_) => (Reason::WrongChain, 0),
            Ended::UnknownBlock { restart_from, .. } => (Reason::UnknownBlock, restart_from),
            Ended::FinalityViolated { restart_from, .. } => {
                (Reason::FinalityViolated, restart_from)
            }
            Ended::HistoryUnavailable { restart_from, .. } => {
                (Reason::HistoryUnavailable, restart_from)
            }
        };
        let detail = CursorError { reason: reason.into(), restart_from }.encode_to_vec();
        let mut status = Self::out_of_range(message);
        status.metadata_mut().insert_bin(CURSOR_ERROR_TRAILER, MetadataValue::from_bytes(&detail));
        status
    }
}
