//! What a checker answers: the gateways' feed, and block lookups over gRPC and JSON-RPC.

mod feed;
mod json_rpc;
mod lookups;

use std::{convert::Infallible, sync::Arc};

use http::{Request, Response};
use parking_lot::RwLock;
use sapwood_chain::{ChainKeyError, select_chain};
use sapwood_sdk::v1::{
    checker_service_server::{self, CheckerServiceServer},
    feed_service_server::{self, FeedServiceServer},
};
use tonic::{Status, body::Body};
use tower::{Service, ServiceExt, service_fn};

use crate::{Checker, role::Context};

/// The checkers in a process, behind one port. Clones share them.
#[derive(Clone, Default)]
pub struct Checkers(Arc<RwLock<Vec<Checker>>>);

impl Checkers {
    /// Serves one more chain.
    pub fn add(&self, checker: Checker) {
        self.0.write().push(checker);
    }

    /// `FeedService`, `CheckerService`, and JSON-RPC at `/{chain}`, or at `/` for a lone chain.
    pub fn service(
        &self,
    ) -> impl Service<Request<Body>, Response = Response<Body>, Error = Infallible, Future: Send>
    + Clone
    + Send
    + Sync
    + use<> {
        let checkers = self.clone();
        service_fn(move |request| checkers.clone().route(request))
    }

    async fn route(self, request: Request<Body>) -> Result<Response<Body>, Infallible> {
        if !sapwood_upstream::is_grpc(&request) {
            return Ok(json_rpc::answer(&self, request).await);
        }
        match request.uri().path().split('/').nth(1).unwrap_or_default() {
            feed_service_server::SERVICE_NAME => {
                FeedServiceServer::new(self).oneshot(request).await
            }
            checker_service_server::SERVICE_NAME => {
                CheckerServiceServer::new(self).oneshot(request).await
            }
            _ => Ok(Status::unimplemented("this port has no such service").into_http()),
        }
    }

    fn select(&self, chain: &str) -> Result<Arc<Context>, Status> {
        let checkers = self.0.read();
        let found = select_chain(chain, checkers.iter().map(|checker| (checker.chain(), checker)));
        found.map(|checker| checker.context.clone()).map_err(|error| match error {
            ChainKeyError::Unknown(_) => Status::not_found(error.to_string()),
            _ => Status::invalid_argument(error.to_string()),
        })
    }
}
