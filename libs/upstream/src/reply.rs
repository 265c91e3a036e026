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

/// The result, if it is a long hex string that ends the object. Its digits are checked many at a
/// time, and only the text around them is parsed.
fn long_hex_result(body: &Bytes) -> Option<Bytes> {
    const OPENING: &[u8] = br#""result":"0x"#;
    let start = memchr::memmem::find(body.get(..1024)?, OPENING)? + OPENING.len();
    let digits = body.trim_ascii_end().strip_suffix(br#""}"#)?.get(start..)?;
    let is_hex = |run: &[u8]| run.iter().fold(true, |all, byte| all & byte.is_ascii_hexdigit());
    digits.chunks(4096).all(is_hex).then_some(())?;
    let around = [&body[..start], br#""}"#].concat();
    let Envelope { result, error, .. } = serde_json::from_slice(&around).ok()?;
    // The opening may be the tail of another member's name.
    let is_last = result?.get().as_bytes().as_ptr_range().end == around[start + 1..].as_ptr();
    (is_last && error.is_none()).then(|| body.slice(start - 3..start + digits.len() + 1))
}

impl Reply {
    /// Reads a response object.
    pub(crate) fn parse(body: &Bytes, from: &Endpoint) -> Result<Self, TransportError> {
        if let Some(result) = long_hex_result(body) {
            return Ok(Self::Result(result));
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shortcut_for_hex_takes_only_what_the_parser_reads_the_same() {
        let digits = "aB09".repeat(400);
        let read = |body: &str| long_hex_result(&body.replace('#', &digits).into());
        let expected = Some(Bytes::from(format!(r#""0x{digits}""#)));
        assert_eq!(read("{\"jsonrpc\":\"2.0\",\"id\":1,\"result\":\"0x#\"}\n"), expected);
        for body in [
            r#"{"id":1,"result":"0x#"#,
            r#"{"id":1,"result":"0x#","error":"0x"}"#,
            r#"{"id":1,"error":{"code":1},"result":"0x#"}"#,
            r#"{"result":"0x","a\"result":"0x#"}"#,
            r#"{"id":1,"x":{"result":"0x#"}"#,
            r#"{"id":,"result":"0x#"}"#,
        ] {
            assert_eq!(read(body), None, "{body}");
        }
    }
}
