//! The errors that the gateway makes itself, and their JSON-RPC and gRPC codes.

use std::{borrow::Cow, sync::Arc, time::Duration};

use alloy_primitives::B256;
use http::StatusCode;
use sapwood_chain::ChainKeyError;
use sapwood_upstream::TransportError;
use serde_json::json;
use tonic::{Code, Status};

use crate::rpc::Data;

/// A call that no backend answered. Its text never names a backend.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("parse error: {0}")]
    Parse(String),
    #[error("invalid request: {0}")]
    InvalidRequest(Cow<'static, str>),
    #[error("the request is larger than the limit of {0} bytes")]
    BodyTooLarge(usize),
    #[error(transparent)]
    Chain(#[from] ChainKeyError),
    #[error("{0}")]
    InvalidParams(Cow<'static, str>),
    #[error("the method {0} is not allowed on this gateway")]
    Denied(String),
    #[error("the method {method} is not available: {reason}")]
    Unsupported { method: String, reason: &'static str },
    #[error("unauthorized: {0}")]
    Unauthorized(&'static str),
    /// With the time until a call would be taken.
    #[error("rate limit exceeded; try again in {} ms", .0.as_millis() + 1)]
    RateLimited(Duration),
    #[error("{0}")]
    OverLimit(String),
    #[error("filter not found")]
    NoFilter,
    /// What could not be reached.
    #[error("{0} is unavailable; try again")]
    Unavailable(&'static str),
    #[error("the chain has no head yet: no backend has answered")]
    NoHead,
    #[error("{0}")]
    Halted(Arc<str>),
    /// The block that the call was pinned to was dropped, so it must be pinned again.
    #[error("the chain kept reorganising while the call ran; try again")]
    Dropped,
    /// Worded as geth words it for the method.
    #[error("{0}")]
    UnknownBlock(Cow<'static, str>),
    /// The same for Leafage's methods.
    #[error("block not found")]
    NotOnChain,
    #[error("hash is not currently canonical")]
    NotCanonical,
    #[error("no backend keeps the {data} of block {number}")]
    NotKept { data: Data, number: u64 },
    #[error("no backend is available")]
    NoBackend,
    #[error("no backend holds block {0} at the moment")]
    NotHeld(u64),
    #[error("the backend failed: {0}")]
    Backend(#[from] TransportError),
    #[error("too many calls are waiting for this chain's backends; try again later")]
    Overloaded,
    #[error("the batch's replies are larger than the limit of {0} bytes")]
    BatchReplyTooLarge(usize),
    #[error(
        "the outcome of transaction {hash} is unknown: {cause}; look it up before replacing it"
    )]
    UnknownOutcome { hash: B256, cause: String },
}

impl Error {
    /// A backend's result that is not what its method returns.
    pub(crate) fn malformed() -> Self {
        TransportError::Malformed.into()
    }

    /// From JSON-RPC 2.0 and EIP-1474, except where clients know geth's code.
    pub(crate) fn code(&self) -> i64 {
        match self {
            Self::Parse(_) => -32700,
            // A gateway whose backends have not answered yet.
            Self::Chain(ChainKeyError::Ambiguous(0)) => -32002,
            Self::InvalidRequest(_)
            | Self::Unauthorized(_)
            | Self::BodyTooLarge(_)
            | Self::Chain(_) => -32600,
            Self::Denied(_) | Self::Unsupported { .. } => -32601,
            Self::InvalidParams(_) => -32602,
            Self::NotOnChain => -39007,
            Self::NoFilter | Self::UnknownBlock(_) | Self::NotCanonical | Self::NotKept { .. } => {
                -32000
            }
            Self::Unavailable(_)
            | Self::NoHead
            | Self::Halted(_)
            | Self::Dropped
            | Self::NoBackend
            | Self::NotHeld(_) => -32002,
            Self::Overloaded
            | Self::RateLimited(_)
            | Self::OverLimit(_)
            | Self::BatchReplyTooLarge(_)
            | Self::Backend(
                TransportError::TooLarge(_) | TransportError::Status { status: 429, .. },
            ) => -32005,
            Self::Backend(_) | Self::UnknownOutcome { .. } => -32603,
        }
    }

    /// The HTTP status when this is the whole response.
    pub(crate) fn status(&self) -> StatusCode {
        match self {
            Self::BodyTooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Chain(ChainKeyError::Ambiguous(0)) => StatusCode::SERVICE_UNAVAILABLE,
            Self::Chain(_) => StatusCode::NOT_FOUND,
            Self::Overloaded | Self::RateLimited(_) => StatusCode::TOO_MANY_REQUESTS,
            Self::Unauthorized(_) => StatusCode::UNAUTHORIZED,
            _ => StatusCode::OK,
        }
    }

    /// How long the client should wait, when that would help.
    pub(crate) fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::RateLimited(wait) => Some(*wait),
            Self::Overloaded => Some(Duration::ZERO),
            Self::Backend(TransportError::Status { status: 429, retry_after }) => *retry_after,
            _ => None,
        }
    }

    /// The `error` member.
    pub(crate) fn to_json(&self) -> String {
        let mut object = json!({ "code": self.code(), "message": self.to_string() });
        if let Self::UnknownOutcome { hash, .. } = self {
            object["data"] = json!({ "transactionHash": hash });
        }
        object.to_string()
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let code = match &error {
            Error::Chain(ChainKeyError::Unknown(_))
            | Error::UnknownBlock(_)
            | Error::NotOnChain
            | Error::NotCanonical => Code::NotFound,
            // A gateway that has only just started.
            Error::Chain(ChainKeyError::Ambiguous(0)) => Code::Unavailable,
            Error::Chain(_) => Code::InvalidArgument,
            Error::Unauthorized(_) => Code::Unauthenticated,
            Error::Denied(_) => Code::PermissionDenied,
            Error::Unsupported { .. } => Code::Unimplemented,
            Error::Halted(_) => Code::FailedPrecondition,
            Error::NotKept { .. } => Code::OutOfRange,
            other => match other.code() {
                -32700 | -32600 | -32602 => Code::InvalidArgument,
                -32005 => Code::ResourceExhausted,
                _ => Code::Unavailable,
            },
        };
        Self::new(code, error.to_string())
    }
}
