//! Serves a set of methods as JSON-RPC over HTTP, on a port that is shared with gRPC.

use http::{HeaderValue, Request, Response, StatusCode, header};
use jsonrpsee::{
    Methods,
    server::{Server, ServerConfig, ServerHandle, TowerService, stop_channel},
};
use tonic::body::Body;
use tower::{Service, layer::util::Identity};

/// As a gateway's limits.
const MAX_REQUEST_BYTES: u32 = 32 << 20;
const MAX_REPLY_BYTES: u32 = 256 << 20;
const MAX_REQUESTS: u32 = 16_384;

/// Whether a request is for gRPC.
pub fn is_grpc<B>(request: &Request<B>) -> bool {
    let kind = request.headers().get(header::CONTENT_TYPE);
    kind.is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
}

/// Methods that only read. Clones share them.
#[derive(Clone)]
pub struct JsonRpcServer {
    service: TowerService<Identity, Identity>,
    _running: ServerHandle,
}

impl JsonRpcServer {
    /// Serves these methods.
    pub fn new(methods: impl Into<Methods>) -> Self {
        let config = ServerConfig::builder().http_only().max_connections(MAX_REQUESTS);
        let config =
            config.max_request_body_size(MAX_REQUEST_BYTES).max_response_body_size(MAX_REPLY_BYTES);
        let (stop, _running) = stop_channel();
        let builder = Server::builder().set_config(config.build()).to_service_builder();
        Self { service: builder.build(methods, stop), _running }
    }

    /// Answers a request, whatever its content type says, as Leafage's servers do.
    pub fn answer(
        &self,
        mut request: Request<Body>,
    ) -> impl Future<Output = Response<Body>> + Send + use<> {
        let json = HeaderValue::from_static("application/json");
        request.headers_mut().insert(header::CONTENT_TYPE, json);
        let answering = self.service.clone().call(request);
        async move {
            answering.await.map(|response| response.map(Body::new)).unwrap_or_else(|error| {
                let mut response = Response::new(Body::new(error.to_string()));
                *response.status_mut() = StatusCode::BAD_REQUEST;
                response
            })
        }
    }
}
