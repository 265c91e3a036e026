//! Times each call, counts the errors that the gateway makes itself, and logs what operators ask for.

use std::time::Duration;

use sapwood_upstream::{
    Reply,
    trace::{self, SpanKind},
};
use tokio::time::Instant;

use super::{Call, Client, Next, Outcome};
use crate::{access::Caller, rpc::Method};

pub(super) fn observe<S: Next<Call>>(call: Call, next: S) -> impl Future<Output = Outcome> {
    trace::span(call.method.spec.name, SpanKind::Internal, None, async move {
        let (Client { chain, caller, .. }, method) = (call.client.clone(), call.method.clone());
        let (started, outcome) = (Instant::now(), next.run(call).await);
        let elapsed = started.elapsed();
        chain.metrics.observe_call(&method, elapsed);
        match &outcome {
            Ok(answer) => trace::note("sapwood.served", || answer.served.name().to_owned()),
            Err(error) => {
                chain.metrics.count_error(error.code());
                trace::fail(error);
            }
        }
        if let Some(caller) = caller {
            report(&chain, &caller, &method, &outcome, elapsed);
        }
        outcome
    })
}

/// Params are never logged: they may hold a private transaction.
fn report(
    chain: &crate::state::ChainState,
    caller: &Caller,
    method: &Method,
    outcome: &Outcome,
    elapsed: Duration,
) {
    let (reporting, key, name) = (&chain.config.load().reporting, &chain.key, method.name());
    if reporting.jrpcx {
        chain.metrics.jrpcx().call(key, caller, method.spec.name, outcome, elapsed);
    }
    if reporting
        .slow_methods
        .get(name)
        .or(reporting.slow.as_ref())
        .is_some_and(|slow| elapsed > *slow)
    {
        tracing::warn!(chain = %key, "slow call: {:?} took {elapsed:.0?} for {caller}", format!("{name:.128}"));
    }
    let failure = match outcome.as_ref().map(|answer| &answer.reply) {
        Ok(Reply::Error(error)) if reporting.errors => format!("{:.200}", error.message),
        Err(error) if reporting.errors => error.to_string(),
        _ => return,
    };
    tracing::warn!(chain = %key, "failed call: {:?} gave {failure:?} for {caller}", format!("{name:.128}"));
}
