//! JSON-RPC over HTTP.

use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use http::{HeaderName, HeaderValue, Request, Response};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use sapwood_sdk::v1::Pool;
use tokio::time::timeout;
use tonic::body::Body;

use super::respond;
use crate::{
    chains::Chains,
    error::Error,
    exchange::{self, Exchanged},
    rpc::envelope,
    stack::Client,
};

/// Says what answered a single call: the cache, the gateway, or a pool.
const SERVED: HeaderName = HeaderName::from_static("x-sapwood-served");
/// With the value `archive`, only the Archive pool is asked.
const NODE_TYPE: HeaderName = HeaderName::from_static("x-nodex-node-type");
/// How long a client may pause while it sends a body.
const BODY_PAUSE: Duration = Duration::from_secs(30);

pub(super) async fn answer(chains: &Chains, request: Request<Incoming>) -> Response<Body> {
    let (head, body) = request.into_parts();
    let limits = &chains.config.limits;
    let read = read(body, limits.body_bytes).await.and_then(|body| envelope::parse(&body, limits));
    let chain = chains.select(head.uri.path().trim_matches('/'));
    let archive = head.headers.get(NODE_TYPE).is_some_and(|value| value == "archive");
    // The head shares hyper's read buffer, which can be reused once nothing else holds it.
    drop(head);
    let Exchanged { output, status, served } = match (read, chain) {
        (Ok(envelope), Ok(chain)) => {
            exchange::run(Client { chain, pool: archive.then_some(Pool::Archive) }, envelope).await
        }
        (Ok(envelope), Err(error)) => Exchanged::refusal(envelope.id(), &error.into()),
        (Err(error), _) => Exchanged::refusal(None, &error),
    };
    let mut response = respond(status, "application/json", Body::new(output));
    if let Some(served) = served {
        response.headers_mut().insert(SERVED, HeaderValue::from_static(served.name()));
    }
    response
}

async fn read(mut body: Incoming, limit: usize) -> Result<Bytes, Error> {
    let broken = || Error::InvalidRequest("its body did not arrive".into());
    let mut whole = Vec::new();
    loop {
        if body.size_hint().lower().saturating_add(whole.len() as u64) > limit as u64 {
            return Err(Error::BodyTooLarge(limit));
        }
        // Most bodies arrive with their head, and need no timer.
        let frame = match body.frame().now_or_never() {
            Some(frame) => frame,
            None => timeout(BODY_PAUSE, body.frame()).await.map_err(|_| broken())?,
        };
        let Some(frame) = frame else { return Ok(whole.into()) };
        let Ok(chunk) = frame.map_err(|_| broken())?.into_data() else { continue };
        if whole.is_empty() && chunk.len() <= limit && body.is_end_stream() {
            return Ok(chunk);
        }
        whole.extend_from_slice(&chunk);
    }
}
