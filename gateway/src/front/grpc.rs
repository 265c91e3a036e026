//! The public gRPC services.

use std::sync::Arc;

use http::{Request, Response};
use hyper::body::Incoming;
use sapwood_sdk::v1::{
    block_service_server::{self, BlockServiceServer},
    checker_service_server::{self, CheckerServiceServer},
    query_service_server::{self, QueryServiceServer},
};
use tonic::{Status, body::Body};
use tower::ServiceExt;

use super::checker::CheckerRelay;
use crate::{chains::Chains, query::Queries, stream::Blocks};

pub(super) async fn route(chains: Arc<Chains>, request: Request<Incoming>) -> Response<Body> {
    let Ok(response) = match request.uri().path().split('/').nth(1).unwrap_or_default() {
        block_service_server::SERVICE_NAME => {
            BlockServiceServer::new(Blocks(chains)).oneshot(request).await
        }
        checker_service_server::SERVICE_NAME => {
            CheckerServiceServer::new(CheckerRelay(chains)).oneshot(request).await
        }
        query_service_server::SERVICE_NAME => {
            let limit = chains.config.limits.body_bytes;
            QueryServiceServer::new(Queries(chains))
                .max_decoding_message_size(limit)
                .oneshot(request)
                .await
        }
        sapwood_sdk::v1::index_service_server::SERVICE_NAME => {
            Ok(super::index::relay(&chains, request.map(Body::new)).await)
        }
        _ => Ok(Status::unimplemented("this port has no such service").into_http()),
    };
    response
}
