//! Answers one JSON-RPC request or batch, whichever transport it came by.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, stream};
use http::StatusCode;

use crate::{
    error::Error,
    head::View,
    rpc::{
        Route,
        envelope::{Envelope, Item},
        output::Output,
    },
    stack::{self, Answer, Call, Client, Outcome, PINNINGS},
};

/// How many of a batch's calls are under way at once.
const CONCURRENCY: usize = 64;

/// A request's response.
pub(crate) struct Exchanged {
    /// Empty when only notifications were sent.
    pub(crate) output: Output,
    pub(crate) status: StatusCode,
    /// Of a single call.
    pub(crate) answer: Option<Answer>,
    /// The single call's method, or `batch`.
    pub(crate) method: &'static str,
    pub(crate) retry_after: Option<Duration>,
}

impl Exchanged {
    /// One error for a whole request.
    pub(crate) fn refusal(id: Option<&Bytes>, error: &Error) -> Self {
        let mut output = Output::default();
        output.response(id.map_or(b"null", |id| id), Err(error));
        Self {
            output,
            status: error.status(),
            answer: None,
            method: "other",
            retry_after: error.retry_after(),
        }
    }
}

pub(crate) async fn run(client: Client, envelope: Envelope) -> Exchanged {
    let Item { id, call } = match envelope {
        Envelope::Single(item) => item,
        Envelope::Batch(items) => return Box::pin(batch(client, items)).await,
    };
    let method = call.as_ref().map_or("other", |(method, _)| method.spec.name);
    let outcome = match call {
        Ok((method, params)) => client.call(method, params).await,
        Err(error) => Err(error),
    };
    let mut output = Output::default();
    if let Some(id) = id {
        output.response(&id, outcome.as_ref().map(|answer| &answer.reply));
    }
    let status = outcome.as_ref().map_or_else(Error::status, |_| StatusCode::OK);
    let retry_after = outcome.as_ref().err().and_then(Error::retry_after);
    Exchanged { output, status, answer: outcome.ok(), method, retry_after }
}

async fn batch(client: Client, items: Vec<Item>) -> Exchanged {
    let mut output = Output::default();
    let (mut mark, mut retry_after) = (b'[', None);
    for (item, outcome) in items.iter().zip(client.call_together(&items).await) {
        retry_after = retry_after.max(outcome.as_ref().err().and_then(Error::retry_after));
        let Some(id) = &item.id else { continue };
        output.punctuate(std::mem::replace(&mut mark, b','));
        output.response(id, outcome.as_ref().map(|answer| &answer.reply));
    }
    if mark == b',' {
        output.punctuate(b']');
    }
    Exchanged { output, status: StatusCode::OK, answer: None, method: "batch", retry_after }
}

impl Client {
    /// Answers calls with one meaning of `latest`. If that block is dropped meanwhile, those that
    /// only read are run again. A transaction is sent after the calls before it, and before the rest.
    pub(crate) async fn call_together(&self, items: &[Item]) -> Vec<Outcome> {
        let spec = |index: usize| items[index].call.as_ref().ok().map(|(method, _)| method.spec);
        let reads = |index: &usize| spec(*index).is_some_and(|spec| spec.only_reads());
        let sends = |index: &usize| spec(*index).is_some_and(|spec| spec.route == Route::Send);
        let mut outcomes = vec![Err(Error::Dropped); items.len()];
        let mut due: Vec<_> = (0..items.len()).collect();
        for pinning in 0..PINNINGS {
            let view = self.chain.ready_view().await.ok();
            let bytes = AtomicUsize::new(0);
            for run in due.chunk_by(|a, b| !sends(a) && !sends(b)) {
                let mut answers = stream::iter(run.iter().copied())
                    .map(|index| self.call_item(index, &items[index], &view, &bytes, pinning > 0))
                    .buffer_unordered(CONCURRENCY);
                while let Some((index, outcome)) = answers.next().await {
                    outcomes[index] = outcome;
                }
            }
            let stands =
                view.is_none_or(|view| self.chain.keeps(view.chain.tip().id(), view.epoch));
            if stands && !outcomes.iter().any(|outcome| matches!(outcome, Err(Error::Dropped))) {
                break;
            }
            // A call that was refused has not been counted, and must not get in as a repeat.
            due.retain(|index| {
                reads(index)
                    && !matches!(
                        outcomes[*index],
                        Err(Error::Denied(_)
                            | Error::RateLimited(_)
                            | Error::BatchReplyTooLarge(_))
                    )
            });
            due.iter().for_each(|&index| outcomes[index] = Err(Error::Dropped));
        }
        outcomes
    }

    async fn call_item(
        &self,
        index: usize,
        item: &Item,
        view: &Option<Arc<View>>,
        bytes: &AtomicUsize,
        is_repeat: bool,
    ) -> (usize, Outcome) {
        let limit = self.chain.config.load().limits.reply_bytes;
        let outcome = async {
            let (method, params) = item.call.clone()?;
            if bytes.load(Relaxed) > limit {
                return Err(Error::BatchReplyTooLarge(limit));
            }
            let reads = method.spec.only_reads();
            let call = Call { client: self.clone(), method, params, view: view.clone(), is_repeat };
            let answer = stack::answer(call).await?;
            let size = answer.reply.json().len();
            if bytes.fetch_add(size, Relaxed) + size > limit && reads {
                return Err(Error::BatchReplyTooLarge(limit));
            }
            Ok(answer)
        };
        (index, outcome.await)
    }
}
