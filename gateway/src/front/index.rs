//! Passes `IndexService` calls on to the indexer.

use http::{Request, Response, header::AUTHORIZATION};
use tonic::{Status, body::Body};
use tower::ServiceExt;

use crate::chains::Chains;

pub(super) async fn relay(chains: &Chains, mut request: Request<Body>) -> Response<Body> {
    let Some(index) = chains.index.get() else {
        let reason = "this gateway has no index; see --index and --indexer-url";
        return Status::unimplemented(reason).into_http();
    };
    // The client's credentials were meant for this gateway.
    request.headers_mut().remove(AUTHORIZATION);
    let reply = index.clone().oneshot(request).await;
    reply.unwrap_or_else(|_| Status::unavailable("the indexer cannot be reached").into_http())
}
