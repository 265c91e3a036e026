//! The public gRPC services.

use std::sync::Arc;

use http::{Request, Response};
use hyper::body::Incoming;
use sapwood_sdk::v1::checker_service_server::{self, CheckerServiceServer};
use tonic::{Status, body::Body};
use tower::ServiceExt;

use super::checker::CheckerRelay;
use crate::chains::Chains;

pub(super) async fn route(chains: Arc<Chains>, request: Request<Incoming>) -> Response<Body> {
    let Ok(response) = match request.uri().path().split('/').nth(1).unwrap_or_default() {
        checker_service_server::SERVICE_NAME => {
            CheckerServiceServer::new(CheckerRelay(chains)).oneshot(request).await
        }
        _ => Ok(Status::unimplemented("this port has no such service").into_http()),
    };
    response
}
