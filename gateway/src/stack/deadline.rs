//! Limits the time of one attempt.

use sapwood_upstream::TransportError;
use tokio::time::timeout;

use super::{Attempt, Next, Outcome};

pub(super) async fn limit(attempt: Attempt, next: impl Next<Attempt>) -> Outcome {
    let config = &attempt.query.chain().config;
    let limit = if attempt.query.method.spec.heavy { config.trace_timeout } else { config.timeout };
    timeout(limit, next.run(attempt)).await.unwrap_or(Err(TransportError::Timeout.into()))
}
