//! Picks a backend that is known to hold the block, and another when that one cannot answer.

use std::{sync::Arc, time::Duration};

use sapwood_sdk::v1::Pool;
use sapwood_upstream::{Cause, ErrorKind, Reply, TransportError};
use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};
use tower::retry::budget::Budget;

use super::{Attempt, Next, Outcome, Pin, Query};
use crate::{
    backend::{Backend, Need, Pick, pick},
    error::Error,
};

/// How long a backend that lacked the block is left before it is asked again. It doubles.
const FIRST_PAUSE: Duration = Duration::from_millis(50);

/// What an attempt's outcome calls for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// It is the answer.
    Final,
    /// The backend did not run the call, and never will: ask another.
    Elsewhere,
    /// The backend is behind, or a reorg is on its way here: ask another, or wait.
    Lacking,
    /// The backend is in trouble: ask another, if the budget allows.
    Failed,
    /// Ask the chain's own client.
    Native,
}

pub(super) fn judge(query: &Query, outcome: &Outcome) -> Verdict {
    let spec = query.method.spec;
    let lacking = match query.pin {
        Pin::Blocks(span) if !span.is_final => Verdict::Lacking,
        _ => Verdict::Elsewhere,
    };
    match outcome.as_ref().map(|answer| &answer.reply) {
        Ok(reply @ Reply::Result(_)) => match query.pin {
            Pin::Blocks(_) | Pin::Orphan(_) if reply.is_null() && !spec.nullable => lacking,
            _ => Verdict::Final,
        },
        Ok(Reply::Error(error)) => match error.kind() {
            ErrorKind::NoMethod => Verdict::Elsewhere,
            _ if !spec.only_reads() => Verdict::Final,
            ErrorKind::Revert | ErrorKind::Other => Verdict::Final,
            ErrorKind::Pruned => Verdict::Elsewhere,
            // A bare "internal error" is too common to wait on.
            ErrorKind::PrunedOrUnknown if error.code == -32603 => Verdict::Elsewhere,
            ErrorKind::UnknownBlock | ErrorKind::PrunedOrUnknown => lacking,
            ErrorKind::NeedsNative => Verdict::Native,
            ErrorKind::Throttled => Verdict::Failed,
        },
        Err(Error::NotHeld(_)) => lacking,
        Err(Error::Backend(TransportError::TooLarge(_))) => Verdict::Final,
        Err(Error::Backend(error)) if error.was_not_sent() => Verdict::Elsewhere,
        Err(Error::Backend(_) | Error::Overloaded) if spec.only_reads() => Verdict::Failed,
        Err(Error::Overloaded) => Verdict::Elsewhere,
        Err(_) => Verdict::Final,
    }
}

/// The search for a backend that answers one query.
struct Search {
    query: Arc<Query>,
    need: Need,
    tried: Vec<Arc<Backend>>,
    /// Those of `tried` that may have the block in a moment.
    lacking: Vec<Arc<Backend>>,
    last: Option<(Verdict, Outcome)>,
    /// A backend that might have answered had no room for it.
    was_shed: bool,
    waiting: Option<Waiting>,
}

struct Waiting {
    changes: watch::Receiver<()>,
    deadline: Instant,
    pause: Duration,
    pause_ends: Instant,
}

pub(super) async fn failover(query: Query, next: impl Next<Attempt>) -> Outcome {
    let (need, query) = (query.need(), Arc::new(query));
    let (chain, (tried, lacking)) = (query.chain(), Default::default());
    chain.retry_budget.deposit();
    let (last, waiting, was_shed) = Default::default();
    let mut search = Search { query: query.clone(), need, tried, lacking, last, was_shed, waiting };
    loop {
        let backend = match search.pick()? {
            Ok(backend) => backend,
            Err(unfit) => match Box::pin(search.wait(unfit)).await {
                Ok(()) => continue,
                Err(error) => return search.give_up(error),
            },
        };
        // A flood of calls must not run up a provider's bill.
        if search.was_shed && backend.is_metered() {
            search.tried.push(backend);
            continue;
        }
        if let Some((verdict, _)) = &search.last {
            if *verdict == Verdict::Failed && !chain.retry_budget.withdraw() {
                return search.give_up(Error::NoBackend);
            }
            chain.metrics.failovers.inc();
        }
        let cause = if search.last.is_some() { Cause::Failover } else { Cause::Client };
        let outcome =
            next.run(Attempt { query: query.clone(), backend: backend.clone(), cause }).await;
        search.was_shed |= matches!(outcome, Err(Error::Overloaded)) && backend.status().is_up();
        let verdict = judge(&query, &outcome);
        match verdict {
            Verdict::Final => return outcome,
            Verdict::Native => search.need.pool = Some(Pool::Native),
            Verdict::Lacking => {
                backend.poke_after(20);
                search.lacking.push(backend.clone());
            }
            Verdict::Elsewhere | Verdict::Failed => {}
        }
        search.tried.push(backend);
        search.last = Some((verdict, outcome));
    }
}

/// Why no backend can be asked now.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Unfit {
    ForNow,
    NotKept,
    Never,
}

impl Search {
    fn pick(&self) -> Result<Result<Arc<Backend>, Unfit>, Error> {
        let chain = self.query.chain();
        let (view, all) = (chain.view.load(), chain.backends.load());
        let dropped = match self.query.pin {
            Pin::Blocks(span) => !chain.keeps(span.anchor, span.epoch),
            Pin::Head(head) => view.as_ref().is_none_or(|view| !view.keeps(head)),
            Pin::Pending(number) => view.as_ref().is_none_or(|v| v.chain.tip().number < number),
            Pin::Nothing | Pin::Orphan(_) => false,
        };
        if dropped {
            return Err(Error::Dropped);
        }
        let mut need = self.need.clone();
        let backends = self.query.only.as_ref().inspect(|_| need.highest = None).unwrap_or(&all);
        Ok(match pick(backends, &need, view.as_deref(), &self.tried, &chain.config.load()) {
            Pick::Backend(backend) => Ok(backend.clone()),
            Pick::Wait => Err(Unfit::ForNow),
            Pick::NotKept => Err(Unfit::NotKept),
            Pick::None => Err(Unfit::Never),
        })
    }

    /// Returns when it is worth picking again, or fails with the reason why there is no backend.
    async fn wait(&mut self, unfit: Unfit) -> Result<(), Error> {
        let (chain, now) = (self.query.chain(), Instant::now());
        let answered = match &self.last {
            Some((_, Ok(answer))) => matches!(&answer.reply, Reply::Error(error)
                if matches!(error.kind(), ErrorKind::NoMethod | ErrorKind::Throttled)),
            last => matches!(last, Some((_, Err(Error::Overloaded)))),
        };
        if self.lacking.is_empty() && (unfit != Unfit::ForNow || answered) {
            return Err(self.reason(unfit));
        }
        let Some(waiting) = &mut self.waiting else {
            // Subscribing before the next pick means that no change is missed.
            let (changes, deadline) = (chain.changes.subscribe(), chain.wait_deadline());
            let (pause, pause_ends) = (FIRST_PAUSE, now + FIRST_PAUSE);
            self.waiting = Some(Waiting { changes, deadline, pause, pause_ends });
            self.query.only.iter().flat_map(|only| only.iter()).for_each(|b| b.poke_after(100));
            return Ok(());
        };
        if now >= waiting.deadline {
            return Err(self.reason(Unfit::ForNow));
        }
        let stranded = || {
            let backends = chain.backends.load();
            backends.iter().all(|b| b.pool() == Pool::Fallback || !b.status().is_up())
        };
        if self.query.only.is_none() && (waiting.pause > FIRST_PAUSE || stranded()) {
            chain.wake_fallbacks();
        }
        let until = waiting.pause_ends.min(waiting.deadline);
        if timeout_at(until, waiting.changes.changed()).await.is_err() {
            waiting.pause *= 2;
            waiting.pause_ends = Instant::now() + waiting.pause;
            let lacking = std::mem::take(&mut self.lacking);
            self.tried.retain(|tried| !lacking.iter().any(|backend| Arc::ptr_eq(tried, backend)));
        }
        Ok(())
    }

    fn reason(&self, unfit: Unfit) -> Error {
        let (chain, spec, Need { lowest, highest, .. }) =
            (self.query.chain(), self.query.method.spec, self.need.clone());
        let any_up = chain.backends.load().iter().any(|backend| backend.status().is_up());
        match (unfit, lowest, highest) {
            _ if !any_up => Error::NoBackend,
            (Unfit::ForNow, _, Some(number)) => Error::NotHeld(number),
            (Unfit::NotKept, Some(number), _) => Error::NotKept { data: spec.data, number },
            (Unfit::Never, Some(number), _) if !self.tried.is_empty() => {
                Error::NotKept { data: spec.data, number }
            }
            (Unfit::Never, ..) if self.need.pool.is_none() && self.query.only.is_none() => {
                let method = self.query.method.name().to_owned();
                Error::Unsupported { method, reason: "no backend has it" }
            }
            _ => Error::NoBackend,
        }
    }

    /// The last backend's error says more than the gateway's. Its `null` would be a wrong answer,
    /// and so would its lack of what a busy backend has.
    fn give_up(self, error: Error) -> Outcome {
        match self.last {
            _ if self.was_shed => Err(Error::Overloaded),
            Some((_, Ok(answer))) if answer.reply.is_null() => Err(error),
            Some((_, outcome)) => outcome,
            None => Err(error),
        }
    }
}
