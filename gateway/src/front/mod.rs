//! The client port: tells JSON-RPC, WebSocket, gRPC and health checks apart.

mod body;
mod checker;
mod cohort;
mod cors;
mod grpc;
mod health;
mod index;
mod json_rpc;
mod websocket;

use std::{convert::Infallible, sync::Arc};

use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use hyper::body::Incoming;
use sapwood_upstream::trace::{self, SpanKind};
use tonic::body::Body;

use crate::chains::Chains;

pub(crate) fn route(
    chains: Arc<Chains>,
    request: Request<Incoming>,
) -> impl Future<Output = Result<Response<Body>, Infallible>> {
    let parent =
        trace::is_enabled().then(|| request.headers().get(trace::PARENT).cloned()).flatten();
    let parent = parent.as_ref().and_then(|parent| parent.to_str().ok());
    trace::span("gateway", SpanKind::Server, parent, dispatch(chains, request))
}

async fn dispatch(
    chains: Arc<Chains>,
    request: Request<Incoming>,
) -> Result<Response<Body>, Infallible> {
    let headers = request.headers();
    let is_grpc = sapwood_upstream::is_grpc(&request);
    let origin = chains.config.load().access.allowed_origin(headers).cloned();
    let mut response = match *request.method() {
        Method::POST if is_grpc => Box::pin(grpc::route(chains, request)).await,
        Method::POST => json_rpc::answer(&chains, request).await,
        Method::GET if websocket::is_wanted(headers) => {
            websocket::accept(chains, request, origin.is_some())
        }
        Method::GET | Method::HEAD => {
            health::answer(&chains, request.uri().path()).unwrap_or_else(wrong_method)
        }
        Method::OPTIONS if origin.is_some() => cors::preflight(headers),
        _ => wrong_method(),
    };
    if let Some(origin) = origin {
        cors::allow(response.headers_mut(), origin);
    }
    Ok(response)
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
