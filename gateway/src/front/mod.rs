//! The client port: tells JSON-RPC, gRPC and health checks apart.

mod checker;
mod grpc;
mod health;
mod index;
mod json_rpc;

use std::{convert::Infallible, sync::Arc};

use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use hyper::body::Incoming;
use tonic::body::Body;

use crate::chains::Chains;

pub(crate) async fn route(
    chains: Arc<Chains>,
    request: Request<Incoming>,
) -> Result<Response<Body>, Infallible> {
    let content_type = request.headers().get(header::CONTENT_TYPE);
    let is_grpc = content_type.is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"));
    Ok(match *request.method() {
        Method::POST if is_grpc => Box::pin(grpc::route(chains, request)).await,
        Method::POST => json_rpc::answer(&chains, request).await,
        Method::GET | Method::HEAD => {
            health::answer(&chains, request.uri().path()).unwrap_or_else(wrong_method)
        }
        _ => wrong_method(),
    })
}

fn wrong_method() -> Response<Body> {
    let mut response = text(StatusCode::METHOD_NOT_ALLOWED, "POST a JSON-RPC request here");
    response.headers_mut().insert(header::ALLOW, HeaderValue::from_static("POST"));
    response
}

fn text(status: StatusCode, line: &str) -> Response<Body> {
    respond(status, "text/plain; charset=utf-8", Body::new(format!("{line}\n")))
}

fn respond(status: StatusCode, content_type: &'static str, body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
