//! What comes back from a node: its answer, its refusal, or neither.

use std::{borrow::Cow, time::Duration};

use bytes::Bytes;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::Endpoint;

/// A node's JSON-RPC reply, byte for byte.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    /// The `result` member.
    Result(Bytes),
    /// The `error` member.
    Error(Box<RpcError>),
}

/// A JSON-RPC error object.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message:?} (code {code})")]
pub struct RpcError {
    /// Its code.
    pub code: i64,
    /// Its message.
    pub message: String,
    /// The whole object, `data` included.
    pub json: Bytes,
}

/// A call that got no JSON-RPC reply.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TransportError {
    /// The request was not sent.
    #[error("cannot connect: {0}")]
    Connect(String),
    /// The request may have been carried out.
    #[error("the connection broke: {0}")]
    Broken(String),
    /// The request may have been carried out.
    #[error("no reply in time")]
    Timeout,
    /// An HTTP refusal.
    #[error("HTTP status {status}")]
    Status {
        /// The status code.
        status: u16,
        /// The `Retry-After` header.
        retry_after: Option<Duration>,
    },
    /// The reply is over the limit.
    #[error("the reply is larger than the limit of {0} bytes")]
    TooLarge(usize),
    /// The reply is not JSON-RPC.
    #[error("the reply is not JSON-RPC")]
    Malformed,
}

impl RpcError {
    /// An error object with these members.
    pub fn new(code: i64, message: String, data: Option<String>) -> Self {
        let mut object = serde_json::json!({ "code": code, "message": message });
        if let Some(data) = data {
            object["data"] = data.into();
        }
        Self { code, message, json: object.to_string().into() }
    }
}

impl TransportError {
    /// Whether the node certainly did not carry out the request.
    pub fn was_not_sent(&self) -> bool {
        matches!(self, Self::Connect(_) | Self::Status { status: 401..=405 | 413 | 429, .. })
    }
}

/// For `deserialize_with`: tells a member that is `null` from one that is absent.
pub fn present<'de, D: Deserializer<'de>>(member: D) -> Result<Option<&'de RawValue>, D::Error> {
    <&RawValue>::deserialize(member).map(Some)
}

/// A response object.
#[derive(Deserialize)]
pub(crate) struct Envelope<'a> {
    #[serde(borrow)]
    pub(crate) id: Option<&'a RawValue>,
    #[serde(borrow, default, deserialize_with = "present")]
    result: Option<&'a RawValue>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

impl Envelope<'_> {
    /// `body` is the text that it was read from.
    pub(crate) fn into_reply(self, body: &Bytes, from: &Endpoint) -> Result<Reply, TransportError> {
        match (self.error, self.result) {
            (Some(error), _) => Reply::error(error.get(), from),
            (None, Some(result)) => Ok(Reply::Result(body.slice_ref(result.get().as_bytes()))),
            (None, None) => Err(TransportError::Malformed),
        }
    }
}

impl Reply {
    /// Reads a response object.
    pub(crate) fn parse(body: &Bytes, from: &Endpoint) -> Result<Self, TransportError> {
        serde_json::from_slice::<Envelope<'_>>(body)
            .map_err(|_| TransportError::Malformed)?
            .into_reply(body, from)
    }

    pub(crate) fn error(json: &str, from: &Endpoint) -> Result<Self, TransportError> {
        #[derive(Deserialize)]
        struct Object<'a> {
            code: i64,
            #[serde(borrow, default)]
            message: Cow<'a, str>,
        }
        let json = from.scrub(json);
        let Object { code, message } =
            serde_json::from_str(&json).map_err(|_| TransportError::Malformed)?;
        let message = message.into_owned();
        Ok(Self::Error(Box::new(RpcError { code, message, json: json.into_owned().into() })))
    }

    /// The `result` or `error` member's text.
    pub fn json(&self) -> &Bytes {
        match self {
            Self::Result(json) => json,
            Self::Error(error) => &error.json,
        }
    }

    /// Whether this is the result `null`.
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Result(json) if **json == *b"null")
    }
}
