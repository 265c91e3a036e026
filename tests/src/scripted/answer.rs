//! What a scripted node is asked, and what a test can make it say.

use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;
use http::{HeaderMap, Response};
use serde_json::{Value, json};

/// One call that a node received.
#[derive(Clone, Debug)]
pub struct Call {
    /// Its method.
    pub method: String,
    /// Its parameters; null when it had none.
    pub params: Value,
    /// Its id.
    pub id: Value,
    /// The path and query that it was posted to.
    pub target: String,
    /// The headers that it came with.
    pub headers: HeaderMap,
}

pub(super) enum Outcome {
    Normal,
    Reply(Result<Value, Value>),
    Http(Response<Bytes>),
    HangUp,
}

/// How a node answers one call. The answer is fixed when the call arrives, even if it is sent later.
pub struct Answer {
    pub(super) outcome: Outcome,
    pub(super) holds: Vec<BoxFuture<'static, ()>>,
}

impl Answer {
    fn new(outcome: Outcome) -> Self {
        Self { outcome, holds: Vec::new() }
    }

    /// What the node would say anyway.
    pub fn normal() -> Self {
        Self::new(Outcome::Normal)
    }

    /// This result.
    pub fn result(result: impl Into<Value>) -> Self {
        Self::new(Outcome::Reply(Ok(result.into())))
    }

    /// An error with no data.
    pub fn error(code: i64, message: &str) -> Self {
        Self::error_object(error(code, message))
    }

    /// This error object.
    pub fn error_object(error: Value) -> Self {
        Self::new(Outcome::Reply(Err(error)))
    }

    /// This HTTP response, whatever it holds.
    pub fn http(response: Response<impl Into<Bytes>>) -> Self {
        Self::new(Outcome::Http(response.map(Into::into)))
    }

    /// Carries the call out, then closes the connection without a word.
    pub fn hang_up() -> Self {
        Self::new(Outcome::HangUp)
    }

    /// Holds the answer back for this long.
    pub fn after(self, delay: Duration) -> Self {
        self.until(tokio::time::sleep(delay))
    }

    /// Holds the answer back until `event`, which may be [`std::future::pending`].
    pub fn until(mut self, event: impl Future<Output = ()> + Send + 'static) -> Self {
        self.holds.push(Box::pin(event));
        self
    }
}

pub(super) fn error(code: i64, message: &str) -> Value {
    json!({ "code": code, "message": message })
}
