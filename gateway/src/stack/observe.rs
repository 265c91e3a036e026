//! Times each call, and counts the errors that the gateway makes itself.

use tokio::time::Instant;

use super::{Call, Next, Outcome};

pub(super) async fn observe(call: Call, next: impl Next<Call>) -> Outcome {
    let (chain, method, started) = (call.client.chain.clone(), call.method.clone(), Instant::now());
    let outcome = next.run(call).await;
    chain.metrics.observe_call(&method, started.elapsed());
    outcome.inspect_err(|error| chain.metrics.count_error(error.code()))
}
