//! The public gRPC services.

use std::sync::{Arc, LazyLock};

use http::{Request, Response};
use hyper::body::Incoming;
use sapwood_sdk::v1::{
    block_service_server::{self, BlockServiceServer},
    checker_service_server::{self, CheckerServiceServer},
    index_service_server,
    query_service_server::{self, QueryServiceServer},
};
use tonic::{Status, body::Body};
use tonic_health::pb::health_server::{self, HealthServer};
use tonic_reflection::server::Builder;
use tower::{ServiceExt, util::BoxCloneSyncService};

use super::{checker::CheckerRelay, health::Checks};
use crate::{access::Pass, chains::Chains, error::Error, query::Queries, stream::Blocks};

/// Those that reflection and the health service name.
pub(super) const SERVICES: &[&str] = &[
    block_service_server::SERVICE_NAME,
    checker_service_server::SERVICE_NAME,
    index_service_server::SERVICE_NAME,
    query_service_server::SERVICE_NAME,
];

/// Decoded, an empty call takes eighty times its size on the wire.
const MOST_QUERY_BYTES: usize = 4 << 20;

type Reflection = BoxCloneSyncService<Request<Incoming>, Response<Body>, std::convert::Infallible>;

/// The current version of the protocol, and the one before it.
static REFLECTION: LazyLock<[Reflection; 2]> = LazyLock::new(|| {
    let builder = || {
        let files = [sapwood_sdk::DESCRIPTORS, tonic_health::pb::FILE_DESCRIPTOR_SET];
        let builder = files
            .into_iter()
            .fold(Builder::configure(), Builder::register_encoded_file_descriptor_set);
        SERVICES
            .iter()
            .chain([&health_server::SERVICE_NAME])
            .fold(builder, |all, name| all.with_service_name(*name))
    };
    let valid = "the descriptors were compiled with this program";
    [
        Reflection::new(builder().build_v1().expect(valid)),
        Reflection::new(builder().build_v1alpha().expect(valid)),
    ]
});

pub(super) async fn route(chains: Arc<Chains>, request: Request<Incoming>) -> Response<Body> {
    serve(chains, request).await.unwrap_or_else(|error| Status::from(error).into_http())
}

async fn serve(chains: Arc<Chains>, request: Request<Incoming>) -> Result<Response<Body>, Error> {
    let (head, body) = request.into_parts();
    let (uri, caller) = (head.uri.clone(), Pass::read(&chains, &head).show(&chains));
    let (service, method) = uri.path().trim_start_matches('/').split_once('/').unwrap_or_default();
    let admitted = || caller.clone().and_then(|caller| caller.admit(method).map(|()| caller));
    let request = Request::from_parts(head, body);
    let Ok(response) = match service {
        health_server::SERVICE_NAME => HealthServer::new(Checks(chains)).oneshot(request).await,
        "grpc.reflection.v1.ServerReflection" => REFLECTION[0].clone().oneshot(request).await,
        "grpc.reflection.v1alpha.ServerReflection" => REFLECTION[1].clone().oneshot(request).await,
        block_service_server::SERVICE_NAME => {
            BlockServiceServer::new(Blocks(chains, admitted()?)).oneshot(request).await
        }
        checker_service_server::SERVICE_NAME => {
            admitted()?;
            CheckerServiceServer::new(CheckerRelay(chains)).oneshot(request).await
        }
        // Its calls are admitted one by one, as the JSON-RPC methods that they stand for.
        query_service_server::SERVICE_NAME => {
            let limit = chains.config.load().limits.body_bytes.min(MOST_QUERY_BYTES);
            QueryServiceServer::new(Queries(chains, caller?))
                .max_decoding_message_size(limit)
                .oneshot(request)
                .await
        }
        index_service_server::SERVICE_NAME => {
            admitted()?;
            Ok(super::index::relay(&chains, request.map(Body::new)).await)
        }
        _ => Ok(Status::unimplemented("this port has no such service").into_http()),
    };
    Ok(response)
}
