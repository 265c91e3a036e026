//! JSON-RPC over HTTP.

use alloy_primitives::hex;
use http::{HeaderName, HeaderValue, Request, Response, StatusCode, header, request::Parts};
use http_body_util::Full;
use hyper::body::Incoming;
use sapwood_sdk::v1::Pool;
use tokio::time::Instant;
use tonic::body::Body;

use super::{body, cohort::Cohort, respond};
use crate::{
    access::Pass,
    chains::Chains,
    exchange::{self, Exchanged},
    rpc::envelope,
    stack::Client,
};

/// Says what answered a single call: the cache, the gateway, or a pool.
const SERVED: HeaderName = HeaderName::from_static("x-sapwood-served");
/// The number and hash of the block that it was answered at.
const BLOCK: HeaderName = HeaderName::from_static("x-sapwood-block");
/// With the value `archive`, only the Archive pool is asked.
const NODE_TYPE: HeaderName = HeaderName::from_static("x-nodex-node-type");

pub(super) fn pool(head: &Parts) -> Option<Pool> {
    head.headers.get(NODE_TYPE).is_some_and(|value| value == "archive").then_some(Pool::Archive)
}

pub(super) async fn answer(chains: &Chains, request: Request<Incoming>) -> Response<Body> {
    let (head, incoming) = request.into_parts();
    let (limits, compress_above) = {
        let config = chains.config.load();
        (config.limits, config.compress_above)
    };
    let caller = match Pass::of(chains, &head).map(|pass| pass.show(chains)).transpose() {
        Ok(caller) => caller,
        Err(error) => {
            body::discard(incoming);
            return response(Exchanged::refusal(None, &error));
        }
    };
    let (chain, pool) = (chains.select(head.uri.path().trim_matches('/')), pool(&head));
    let (coding, takes_gzip) =
        (head.headers.get(header::CONTENT_ENCODING).cloned(), body::takes_gzip(&head.headers));
    // The head shares hyper's read buffer, which can be reused once nothing else holds it.
    drop(head);
    let mut room = None;
    let read = body::read(incoming, coding, limits.body_bytes, &mut room).await;
    let cohort = Cohort::join();
    let size = read.as_ref().map_or(0, |body| body.len());
    let mut exchanged = match (read.and_then(|body| envelope::parse(&body, &limits)), chain) {
        (Ok(envelope), Ok(chain)) => {
            let accounted = caller.clone().map(|caller| (caller, chain.clone(), Instant::now()));
            let exchanged =
                exchange::run(Client { chain, pool, caller, message: None }, envelope).await;
            if let Some((caller, chain, started)) = accounted {
                chains.account(&chain, &caller, size, &exchanged, started.elapsed());
            }
            exchanged
        }
        (Ok(envelope), Err(error)) => Exchanged::refusal(envelope.id(), &error.into()),
        (Err(error), _) => Exchanged::refusal(None, &error),
    };
    cohort.wait_for_the_rest().await;
    if !takes_gzip || exchanged.output.len() <= compress_above {
        return response(exchanged);
    }
    let packed = body::compress(std::mem::take(&mut exchanged.output)).await;
    let mut response = response(exchanged).map(|_| Body::new(Full::new(packed)));
    response.headers_mut().insert(header::CONTENT_ENCODING, HeaderValue::from_static("gzip"));
    response
}

pub(super) fn response(
    Exchanged { output, status, answer, retry_after, .. }: Exchanged,
) -> Response<Body> {
    let mut response = respond(status, "application/json", Body::new(output));
    let headers = response.headers_mut();
    if let Some(answer) = answer {
        headers.insert(SERVED, HeaderValue::from_static(answer.served.name()));
        let block = answer.block.map(|(number, hash)| match hash {
            Some(hash) => format!("{number} {}", hex::Buffer::<32, true>::new().format(&hash.0)),
            None => number.to_string(),
        });
        block
            .and_then(|block| HeaderValue::try_from(block).ok())
            .map(|block| headers.insert(BLOCK, block));
    }
    retry_after.map(|wait| headers.insert(header::RETRY_AFTER, (wait.as_secs() + 1).into()));
    if status == StatusCode::UNAUTHORIZED {
        headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}
