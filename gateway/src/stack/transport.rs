//! Sends one attempt to its backend.

use sapwood_upstream::{
    Resend,
    trace::{self, SpanKind},
};
use tokio::time::Instant;

use super::{Answer, Attempt, Outcome, Served};
use crate::{backend::Patience, error::Error, rpc::matches_any};

/// What sends or withdraws a transaction, and is the last to be shed.
const PRECIOUS: &[&str] = &["eth_send*", "eth_cancel*", "mev_send*"];

pub(super) async fn send(attempt: Attempt) -> Outcome {
    let Attempt { query, backend, cause } = &attempt;
    let (method, params) = match attempt.target() {
        Some(target) => query.template.fill(&query.method, target),
        None => (query.method.name(), query.template.parts().0.clone()),
    };
    let spec = query.method.spec;
    let resend = if spec.only_reads() { Resend::Allowed } else { Resend::Never };
    let _under_way = backend.begin_call();
    let patience = || {
        let config = query.chain().config.load();
        let overload = config.queue_wait.min(config.timeout / 2);
        let precious = query.precious || matches_any(PRECIOUS, query.method.name());
        Patience { overload, own: attempt.time_limit() / 2, precious }
    };
    let Some(_slot) = backend.slots.take_within(patience).await else {
        backend.metrics.shed.inc();
        return Err(Error::Overloaded);
    };
    backend.client.charge(spec.name, *cause)?;
    backend.metrics.calls.inc();
    let started = Instant::now();
    let sending = async {
        trace::note("server.address", || backend.id().to_owned());
        backend.client.send_charged(method, &params, resend).await.inspect_err(trace::fail)
    };
    let reply = trace::span("backend", SpanKind::Client, None, sending).await?;
    if !spec.heavy {
        backend.observe_latency(started.elapsed());
    }
    Ok(Answer::new(reply, Served::Backend(backend.clone())))
}
