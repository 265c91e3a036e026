//! Limits the time of one attempt.

use std::time::Duration;

use sapwood_upstream::TransportError;
use tokio::time::timeout;

use super::{Attempt, Next, Outcome};

pub(super) async fn limit(attempt: Attempt, next: impl Next<Attempt>) -> Outcome {
    let limit = attempt.time_limit();
    timeout(limit, next.run(attempt)).await.unwrap_or(Err(TransportError::Timeout.into()))
}

impl Attempt {
    pub(super) fn time_limit(&self) -> Duration {
        let (config, method) = (self.query.chain().config.load(), &self.query.method);
        let general = if method.spec.heavy { config.trace_timeout } else { config.timeout };
        config.method_timeouts.get(method.name()).copied().unwrap_or(general)
    }
}
