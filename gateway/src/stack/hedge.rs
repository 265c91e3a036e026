//! Puts a slow read to a second backend as well. The first real answer wins; a `null` is not one.

use std::{pin::pin, slice};

use futures::future::{Either, select};
use sapwood_upstream::Cause;
use tokio::time::timeout;
use tower::retry::budget::Budget;

use super::{
    Attempt, Next, Outcome,
    failover::{Verdict, judge},
};
use crate::backend::{Pick, pick};

pub(super) async fn hedge(attempt: Attempt, next: impl Next<Attempt>) -> Outcome {
    let (query, spec) = (&attempt.query, attempt.query.method.spec);
    let (chain, mut first) = (query.chain(), pin!(next.run(attempt.clone())));
    let alone = query.only.is_some() || chain.backends.load().len() < 2;
    if alone || spec.heavy || !spec.only_reads() {
        return first.await;
    }
    if let Ok(outcome) = timeout(chain.config.load().hedge_after, &mut first).await {
        return outcome;
    }
    let Some(second) = second(&attempt).filter(|_| chain.retry_budget.withdraw()) else {
        return first.await;
    };
    chain.metrics.hedges.inc();
    let real = |outcome: &Outcome| {
        judge(query, outcome) == Verdict::Final
            && outcome.as_ref().is_ok_and(|answer| !answer.reply.is_null())
    };
    match select(first, Box::pin(next.run(second))).await {
        Either::Left((outcome, _)) | Either::Right((outcome, _)) if real(&outcome) => outcome,
        Either::Left((outcome, second)) => Some(second.await).filter(real).unwrap_or(outcome),
        Either::Right((_, first)) => first.await,
    }
}

fn second(first: &Attempt) -> Option<Attempt> {
    let (query, tried) = (&first.query, slice::from_ref(&first.backend));
    let chain = query.chain();
    let (backends, view) = (chain.backends.load(), chain.view.load());
    match pick(&backends, &query.need(), view.as_deref(), tried, &chain.config.load()) {
        Pick::Backend(backend) if !backend.is_metered() => {
            Some(Attempt { query: query.clone(), backend: backend.clone(), cause: Cause::Hedge })
        }
        _ => None,
    }
}
