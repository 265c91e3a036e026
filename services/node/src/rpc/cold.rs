//! Calls that need state which a node that started from nothing has not fetched yet. A standard
//! method is forwarded, and the state fetched behind it; one of Leafage's waits for the state.

use std::{sync::Arc, time::Instant};

use alloy_primitives::B256;
use parking_lot::Mutex;
use sapwood_chain::StateKey;
use sapwood_sdk::v1::Pool;
use sapwood_upstream::{
    Allowance, Cause, Client, ErrorKind, Members, Options, Reply, Resend, RpcError, StateValues,
};
use tokio::sync::Semaphore;

use super::{
    Outcome, Ran, lanes,
    request::{Params, Request},
};
use crate::role::Context;

/// How many calls are warmed at once. Others are left cold until they are made again.
const WARMING: usize = 16;
/// How often one call is run, each time with what the last run lacked.
const MAX_ROUNDS: usize = 256;
/// The most values that are fetched for one call.
const MAX_VALUES: usize = 20_000;

pub(crate) struct Upstreams {
    members: Members,
    clients: Mutex<Vec<Client>>,
    warming: Arc<Semaphore>,
    /// Values a second.
    rate: u32,
    allowance: Allowance,
}

impl Upstreams {
    pub(crate) fn new(members: Members, rate: u32) -> Self {
        Self {
            members,
            clients: Mutex::default(),
            warming: Arc::new(Semaphore::new(WARMING)),
            rate,
            allowance: Allowance::default(),
        }
    }

    /// Those that are not metered, the one that answered last first.
    fn clients(&self) -> Vec<Client> {
        let mut clients = self.clients.lock();
        let members = self.members.borrow();
        clients.retain(|client| members.iter().any(|member| member.endpoint == *client.endpoint()));
        for member in members.iter().filter(|member| member.pool != Pool::Fallback) {
            if clients.iter().all(|client| *client.endpoint() != member.endpoint) {
                clients.push(Client::new(
                    member.endpoint.clone(),
                    Options { bundle: 64, ..Cause::Warm.into() },
                ));
            }
        }
        clients.clone()
    }

    async fn first_answer<T, F>(&self, ask: impl Fn(Client) -> F) -> Option<T>
    where
        F: Future<Output = Option<T>>,
    {
        for client in self.clients() {
            if let Some(answer) = ask(client.clone()).await {
                self.clients.lock().sort_by_key(|other| other.endpoint() != client.endpoint());
                return Some(answer);
            }
        }
        None
    }

    async fn fetch(&self, keys: &[StateKey], block: B256) -> Option<StateValues> {
        self.first_answer(|client| async move { client.state(keys.to_vec(), block).await.ok() })
            .await
    }
}

pub(super) async fn answer(
    context: &Arc<Context>,
    request: Arc<Request>,
    method: &str,
    params: &[u8],
    block: B256,
) -> Outcome {
    if request.is_leafages {
        return context.finish(&request, warm(context, &request, block, false).await?);
    }
    context.meters.forwarded.inc();
    let pinned = format!(r#"{{"blockHash":"{block}"}}"#);
    let mut items: Vec<_> = Params::split(params)?.0.iter().map(|item| item.get()).collect();
    items.resize(items.len().max(request.position + 1), "null");
    items[request.position] = &pinned;
    let params = format!("[{}]", items.join(","));
    if let Ok(permit) = context.upstreams.warming.clone().try_acquire_owned() {
        let context = context.clone();
        tokio::spawn(async move {
            context.stop.run_until_cancelled(warm(&context, &request, block, true)).await;
            drop(permit);
        });
    }
    let (params, limit) = (params.as_bytes(), context.config.limits.time * 2);
    let forward = |client: Client| async move {
        match tokio::time::timeout(limit, client.send(method, params, Resend::Allowed))
            .await
            .ok()?
            .ok()?
        {
            Reply::Result(json) if *json != *b"null" => Some(Ok(json.into())),
            Reply::Error(error) if matches!(error.kind(), ErrorKind::Revert | ErrorKind::Other) => {
                Some(Err(*error))
            }
            _ => None,
        }
    };
    context.upstreams.first_answer(forward).await.unwrap_or_else(|| Err(unfetched(context)))
}

fn unfetched(context: &Context) -> RpcError {
    context.lacks("that state, and cannot fetch it")
}

/// Runs the call until it lacks nothing.
async fn warm(
    context: &Arc<Context>,
    request: &Arc<Request>,
    block: B256,
    in_background: bool,
) -> Result<Result<Vec<u8>, sapwood_evm::call::CallError>, RpcError> {
    let mut fetched = 0;
    for _ in 0..MAX_ROUNDS {
        let view = context.serving_view()?;
        let keys =
            match lanes::run_aside(context, request, view, block, true, Instant::now()).await? {
                Ran::Done(outcome) => return Ok(outcome),
                Ran::Cold(keys) => keys,
            };
        fetched += keys.len();
        if fetched > MAX_VALUES {
            break;
        }
        let wait = context.upstreams.allowance.overdraw(keys.len() as u64, context.upstreams.rate);
        if in_background && !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }
        let Some(values) = context.upstreams.fetch(&keys, block).await else { break };
        context.meters.fetched.inc_by(values.len() as u64);
        context.tree.learn(block, values);
    }
    Err(unfetched(context))
}
