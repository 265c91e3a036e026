//! The calls under way on one Exchange stream.
//! Invariant: a call is in `waiting` from when it is made until it is answered, failed or dropped.

use std::{
    collections::VecDeque,
    mem,
    sync::Arc,
    task::{Context, Poll, Waker},
};

use bytes::Bytes;
use foldhash::HashMap;
use futures::Stream;
use parking_lot::Mutex;
use sapwood_sdk::v1::{ExchangeRequest, NodeCall, NodeReply, node_reply::Outcome};
use tokio::sync::oneshot;

use crate::TransportError;

/// The most that a node takes in one message.
const MESSAGE_BYTES: usize = 16 << 20;
/// More than the tags, lengths and id that surround a call, with its trace.
const FRAMING_BYTES: usize = 96;

type Answer = Result<Option<Outcome>, TransportError>;

#[derive(Default)]
pub(super) struct Exchange(Mutex<Calls>);

#[derive(Default)]
struct Calls {
    next_id: u64,
    /// In order of id.
    unsent: VecDeque<NodeCall>,
    waiting: HashMap<u64, oneshot::Sender<Answer>>,
    writer: Option<Waker>,
    closed: bool,
}

/// Forgets a call whose caller has gone.
struct Claim<'a>(&'a Exchange, u64);

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        let mut calls = self.0.0.lock();
        calls.waiting.remove(&self.1);
        if let Ok(index) = calls.unsent.binary_search_by_key(&self.1, |call| call.id) {
            calls.unsent.remove(index);
        }
    }
}

fn size(method: &str, params: &[u8]) -> usize {
    method.len() + params.len() + FRAMING_BYTES
}

impl Exchange {
    /// Makes a call. `None` means that it was not sent, and must go another way.
    pub(super) async fn call(&self, method: &str, params: &[u8]) -> Option<Answer> {
        if size(method, params) > MESSAGE_BYTES {
            return None;
        }
        let (method, params) = (method.to_owned(), Bytes::copy_from_slice(params));
        let traceparent = crate::trace::current().unwrap_or_default();
        let (answer, answered) = oneshot::channel();
        let (id, writer) = {
            let mut calls = self.0.lock();
            if calls.closed {
                return None;
            }
            let id = calls.next_id;
            calls.next_id += 1;
            calls.waiting.insert(id, answer);
            calls.unsent.push_back(NodeCall { id, method, params, traceparent });
            (id, calls.writer.take())
        };
        if let Some(writer) = writer {
            writer.wake();
        }
        let claim = Claim(self, id);
        let answer = answered.await.ok();
        mem::forget(claim);
        answer
    }

    /// The messages to send, until the exchange closes.
    pub(super) fn requests(self: Arc<Self>) -> impl Stream<Item = ExchangeRequest> {
        let mut yielded = false;
        futures::stream::poll_fn(move |cx| self.poll_request(cx, &mut yielded))
    }

    fn poll_request(
        &self,
        cx: &mut Context<'_>,
        yielded: &mut bool,
    ) -> Poll<Option<ExchangeRequest>> {
        let mut calls = self.0.lock();
        if calls.closed {
            return Poll::Ready(None);
        }
        if calls.unsent.is_empty() {
            calls.writer = Some(cx.waker().clone());
            return Poll::Pending;
        }
        // Tokio runs a woken task next, which would cost a system call for each call. Under load,
        // the tasks that are already runnable go first, and their calls share this message.
        if calls.waiting.len() > 1 && !mem::replace(yielded, true) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        *yielded = false;
        let mut bytes = 0;
        let fitting = calls.unsent.iter().take_while(|call| {
            bytes += size(&call.method, &call.params);
            bytes <= MESSAGE_BYTES
        });
        let count = fitting.count();
        Poll::Ready(Some(ExchangeRequest { calls: calls.unsent.drain(..count).collect() }))
    }

    pub(super) fn deliver(&self, replies: Vec<NodeReply>) {
        for NodeReply { id, outcome } in replies {
            let caller = self.0.lock().waiting.remove(&id);
            if let Some(caller) = caller {
                let _ = caller.send(Ok(outcome));
            }
        }
    }

    /// Fails the calls that were sent, and hands the others back.
    pub(super) fn close(&self, why: &str) {
        let closed = Calls { closed: true, ..Calls::default() };
        let Calls { unsent, mut waiting, writer, .. } = mem::replace(&mut *self.0.lock(), closed);
        for call in unsent {
            waiting.remove(&call.id);
        }
        for caller in waiting.into_values() {
            let _ = caller.send(Err(TransportError::Broken(why.into())));
        }
        if let Some(writer) = writer {
            writer.wake();
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, StreamExt, poll};

    use super::*;

    #[tokio::test]
    async fn a_dropped_call_leaves_nothing_behind() {
        let exchange = Arc::new(Exchange::default());
        let mut sent = Box::pin(exchange.call("sent", b"[]"));
        assert!(poll!(&mut sent).is_pending());
        assert_eq!(exchange.clone().requests().next().await.unwrap().calls.len(), 1);
        assert!(exchange.call("unsent", b"[]").now_or_never().is_none());
        drop(sent);
        let calls = exchange.0.lock();
        assert!(calls.waiting.is_empty() && calls.unsent.is_empty());
    }

    #[tokio::test]
    async fn what_is_ready_shares_a_message_up_to_the_limit() {
        let exchange = Arc::new(Exchange::default());
        let params = vec![b' '; MESSAGE_BYTES / 3];
        let mut calls = futures::future::join_all((0..3).map(|_| exchange.call("m", &params)));
        assert!(poll!(&mut calls).is_pending());
        let mut requests = exchange.clone().requests();
        assert_eq!(requests.next().await.unwrap().calls.len(), 2);

        exchange.close("gone");
        let broken = Some(Err(TransportError::Broken("gone".into())));
        assert_eq!(calls.await, [broken.clone(), broken, None]);
        assert_eq!(requests.next().await, None);
    }
}
