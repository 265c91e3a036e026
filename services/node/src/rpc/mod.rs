//! Answers one call, whichever way it came.

mod blocks;
mod cold;
mod lanes;
mod request;
mod server;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use alloy_eips::{BlockId as BlockParam, BlockNumberOrTag as Tag};
pub(crate) use cold::Upstreams;
pub(crate) use lanes::Lanes;
use lanes::Pace;
use request::{Request, Selector};
use sapwood_chain::StateKey;
use sapwood_evm::call::{CallError, Meter, noting_block_reads};
use sapwood_upstream::{
    NODE_VERSION_PREFIX, Reply, RpcError,
    trace::{self, SpanKind},
};
use serde_json::json;
pub(crate) use server::methods;

use crate::{
    Kind,
    role::Context,
    state::{At, ReadError, Reader, View, Wanted},
};

/// A quicker call costs less to run again than to keep.
const WORTH_KEEPING: Duration = Duration::from_micros(30);

/// A call's `result`, or its `error`.
type Outcome = Result<Vec<u8>, RpcError>;

/// `parent` is the caller's span, when that is in another process.
pub(crate) fn answer(
    context: &Arc<Context>,
    method: &str,
    params: &[u8],
    parent: Option<&str>,
) -> impl Future<Output = Reply> {
    trace::span("node", SpanKind::Server, parent, reply(context, method, params))
}

async fn reply(context: &Arc<Context>, method: &str, params: &[u8]) -> Reply {
    trace::note("rpc.method", || method.to_owned());
    let text = |text: String| Ok(json!(text).to_string().into());
    let outcome = match method {
        "web3_clientVersion" => text(format!("{NODE_VERSION_PREFIX}{}", env!("CARGO_PKG_VERSION"))),
        "eth_chainId" => text(format!("{:#x}", context.mesh.chain.id)),
        "version" => text(context.mesh.chain.version.clone().unwrap_or_default()),
        _ => query(context, method, params).await,
    };
    outcome.map_or_else(|error| Reply::Error(Box::new(error)), |json| Reply::Result(json.into()))
}

async fn query(context: &Arc<Context>, method: &str, params: &[u8]) -> Outcome {
    let started = Instant::now();
    if blocks::METHODS.contains(&method) {
        return blocks::answer(context, method, params);
    }
    let request = Request::parse(method, params)?;
    let view = context.serving_view()?;
    // A query that is run again stays at the same block.
    let (hash, ran) = {
        let at = context.find(&view, request.selector)?;
        if let Some(json) =
            request.plain_call.as_ref().and_then(|call| context.results.get(call, &at))
        {
            context.meters.reused.inc();
            return context.finish(&request, Ok(json));
        }
        let light = !context.lanes.is_heavy(&request);
        let ran =
            light.then(|| run(context, &request, &at, false, started, &mut lanes::inline(started)));
        (at.block.link.hash, ran.filter(|ran| !ran.was_interrupted()))
    };
    let (request, ran) = match ran {
        Some(Ran::Done(outcome)) => return context.finish(&request, outcome),
        Some(ran) => (Arc::new(request), ran),
        None => {
            let request = Arc::new(request);
            let ran =
                Box::pin(lanes::run_aside(context, &request, view, hash, false, started)).await?;
            (request, ran)
        }
    };
    match ran {
        Ran::Done(outcome) => context.finish(&request, outcome),
        Ran::Cold(_) => Box::pin(cold::answer(context, request, method, params, hash)).await,
    }
}

/// How one run of a request ended.
enum Ran {
    Done(Result<Vec<u8>, CallError>),
    /// It needs these, which have not been fetched.
    Cold(Vec<StateKey>),
}

impl Ran {
    fn was_interrupted(&self) -> bool {
        matches!(self, Self::Done(Err(CallError::Interrupted)))
    }
}

fn run(
    context: &Context,
    request: &Request,
    at: &At<'_>,
    guesses: bool,
    started: Instant,
    pace: Pace<'_>,
) -> Ran {
    let mut reader = Reader::new(at, guesses);
    let meter = Meter::new(context.config.limits, started, pace);
    let began = Instant::now();
    let (outcome, read_block) =
        noting_block_reads(|| request.query.run(&at.block.context, &mut reader, meter));
    if let (Some(call), Ok(json), false) = (&request.plain_call, &outcome, read_block)
        && reader.lacking.is_empty()
        && began.elapsed() > WORTH_KEEPING
        && context.results.admits(call, json)
    {
        context.results.keep(call, at, std::mem::take(&mut reader.reads), json.clone());
    }
    match reader.lacking.is_empty() {
        true => Ran::Done(outcome),
        false => Ran::Cold(reader.lacking.into_iter().collect()),
    }
}

fn error(code: i64, message: impl ToString) -> RpcError {
    RpcError::new(code, message.to_string(), None)
}

impl Context {
    /// The error that sends a gateway to another backend.
    fn lacks(&self, what: impl std::fmt::Display) -> RpcError {
        let code = if self.config.kind == Kind::Archive { -39007 } else { -39006 };
        error(code, format!("block not found: this node does not have {what}"))
    }

    fn serving_view(&self) -> Result<Arc<View>, RpcError> {
        let view = self.tree.view.load_full().filter(|_| self.is_serving());
        view.ok_or_else(|| self.lacks("the state at the moment"))
    }

    fn find<'v>(
        &self,
        view: &'v View,
        Selector { block, or_later }: Selector,
    ) -> Result<At<'v>, RpcError> {
        let head = view.head().number;
        let wanted = match block {
            BlockParam::Hash(hash) => Wanted::Hash(hash.block_hash),
            BlockParam::Number(Tag::Number(number)) => Wanted::Number(number),
            BlockParam::Number(Tag::Earliest) => Wanted::Number(0),
            BlockParam::Number(Tag::Latest | Tag::Pending) => Wanted::Number(head),
            BlockParam::Number(Tag::Safe | Tag::Finalized) => {
                Wanted::Number(view.finalized.ok_or_else(|| self.lacks("a finalized block"))?)
            }
        };
        let strict = or_later
            || matches!(block, BlockParam::Hash(hash) if hash.require_canonical == Some(true));
        let at = |wanted| {
            let found = view.at(wanted).map_err(|failure| error(-39005, failure))?;
            found.ok_or_else(|| self.lacks(format_args!("block {block}")))
        };
        match wanted {
            Wanted::Number(number) if or_later && number <= head => at(Wanted::Number(head)),
            wanted => match at(wanted)? {
                found if strict && !found.is_canonical => {
                    Err(error(-32000, "hash is not currently canonical"))
                }
                _ if or_later => at(Wanted::Number(head)),
                found => Ok(found),
            },
        }
    }

    fn finish(&self, request: &Request, outcome: Result<Vec<u8>, CallError>) -> Outcome {
        self.meters.answered.inc();
        outcome.map_err(|failure| match failure {
            CallError::State(cause) if matches!(cause.downcast_ref(), Some(ReadError::Gone)) => {
                self.lacks("the block any more")
            }
            failure if request.is_leafages => {
                let (code, message) = failure.for_leafage();
                error(code.into(), message)
            }
            CallError::Reverted(ref data) => {
                RpcError::new(failure.code().into(), failure.to_string(), Some(data.to_string()))
            }
            failure => error(failure.code().into(), failure),
        })
    }
}
