//! The failures that a follower reports, because trying again would not help.

use prost::Message;
use tonic::{Code, Status};

use crate::{
    CURSOR_ERROR_TRAILER, SetupError,
    v1::{CursorError, cursor_error::Reason},
};

/// Why a follower cannot go on.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A URL, token or certificate is unusable.
    #[error(transparent)]
    Setup(#[from] SetupError),
    /// The stream cannot start, or go on, from where it was asked to.
    #[error("cannot follow from there: {message}; restart from block {restart_from}")]
    Cursor {
        /// The cause.
        reason: Reason,
        /// Discard everything from this height on, and follow from it.
        restart_from: u64,
        /// The gateway's words.
        message: String,
    },
    /// A reorg below the finalized block stopped the chain, until an operator recovers it.
    #[error("{message}")]
    Halted {
        /// The gateway's words, which name both blocks.
        message: String,
    },
    /// The request is at fault: its chain, filter or token, or the size limit.
    #[error("the request was refused ({code:?}): {message}")]
    BadRequest {
        /// The gRPC status.
        code: Code,
        /// The gateway's words.
        message: String,
    },
}

impl Error {
    /// The error in `status`, or `None` when the call is worth making again.
    ///
    /// Once a request has been `served`, a missing chain or service is a gateway that is starting.
    pub(crate) fn from_status(status: &Status, served: bool) -> Option<Self> {
        let (code, message) = (status.code(), status.message().to_owned());
        let trailer = status.metadata().get_bin(CURSOR_ERROR_TRAILER);
        if let Some(error) = trailer.and_then(|t| CursorError::decode(t.to_bytes().ok()?).ok()) {
            let (reason, restart_from) = (error.reason(), error.restart_from);
            return Some(Self::Cursor { reason, restart_from, message });
        }
        match code {
            Code::FailedPrecondition => Some(Self::Halted { message }),
            Code::NotFound | Code::Unimplemented if served => None,
            Code::InvalidArgument
            | Code::NotFound
            | Code::OutOfRange
            | Code::PermissionDenied
            | Code::Unauthenticated
            | Code::Unimplemented => Some(Self::BadRequest { code, message }),
            _ => None,
        }
    }
}
