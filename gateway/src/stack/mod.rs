//! The tower stack that answers one call. Each layer has one concern and no state of its own:
//! what belongs to a chain travels with the request.

mod admit;
mod around;
mod cache;
mod deadline;
mod disk;
mod failover;
mod health;
mod hedge;
mod index;
mod local;
mod lookup;
mod mempool;
mod mirror;
mod observe;
mod pin;
mod policy;
mod reach;
mod request;
mod shed;
mod split;
mod submit;
mod transport;
mod verify;

use around::{Detour, Next, around, detour, onward};
use bytes::Bytes;
pub(crate) use cache::Replies;
pub(crate) use disk::Disk;
use futures::future::BoxFuture;
pub(crate) use lookup::Transactions;
pub(crate) use mempool::Sent;
pub(crate) use mirror::Mirror;
pub(crate) use pin::Locations;
pub(crate) use request::{Answer, Call, Client, Outcome, Served};
use request::{Attempt, Pin, Query, Span};
use tower::{ServiceBuilder, service_fn};

use crate::{error::Error, rpc::Method};

/// How often a call is pinned before the chain counts as too unsteady to answer.
pub(crate) const PINNINGS: usize = 8;

impl Client {
    /// Answers one call. If its block is dropped meanwhile, it is pinned and run again.
    pub(crate) async fn call(&self, method: Method, params: Bytes) -> Outcome {
        for pinning in 0..PINNINGS {
            let (client, method, params) = (self.clone(), method.clone(), params.clone());
            match answer(Call { client, method, params, view: None, is_repeat: pinning > 0 }).await
            {
                Err(Error::Dropped) => {}
                outcome => return outcome,
            }
        }
        Err(Error::Dropped)
    }
}

/// Everything that can be decided without a backend.
pub(crate) fn answer(call: Call) -> impl Future<Output = Outcome> + Send {
    ServiceBuilder::new()
        // Times the call and counts the gateway's own errors.
        .layer(around(observe::observe))
        // Applies the client's rules and the rate limits.
        .layer(around(admit::check))
        // Refuses what clients may not do to a node.
        .layer(around(policy::check))
        // Copies reads to mirrors.
        .layer(around(mirror::copy))
        // Answers from the confirmed head, and keeps filters and subscriptions.
        .layer(around(local::answer))
        // Turns the block parameter into one block. A `Call` becomes a `Query` here.
        .layer(around(pin::pin))
        // Applies the limits on depth and range.
        .layer(around(reach::limit))
        // Holds back transactions and receipts whose block is not announced.
        .layer(around(lookup::gate))
        // Finds a pending transaction in whichever mempool has it.
        .layer(around(mempool::show))
        // Finds out what became of a transaction whose sending broke.
        .layer(around(submit::submit))
        // Remembers answers by block, and merges identical calls.
        .layer(around(cache::cache))
        .service(service_fn(fetch))
        .run(call)
}

/// Gets an answer from a backend.
fn fetch(query: Query) -> BoxFuture<'static, Outcome> {
    let stack = ServiceBuilder::new()
        // Keeps a metered backend's final answers.
        .layer(around(disk::cache))
        // Refuses at once when too many calls wait.
        .layer(around(shed::shed))
        // Answers for logs from the index, where that covers them.
        .layer(around(index::answer))
        // Cuts up a range of logs that is too much for a backend.
        .layer(around(split::split))
        // Picks backends until one answers. A `Query` becomes an `Attempt` here.
        .layer(around(failover::failover))
        // Also asks a second backend when the first is slow.
        .layer(around(hedge::hedge))
        // Tells the backend's monitor of failures.
        .layer(around(health::report))
        .layer(around(deadline::limit))
        // Checks the backend's branch when only a number could be sent.
        .layer(around(verify::verify))
        .service(service_fn(transport::send));
    Box::pin(stack.run(query))
}
