//! What operators reach: health, metrics, the status page and AdminService.

mod guard;
mod metrics;
mod page;
mod proxy_routes;
mod routing;
mod service;
pub(crate) mod words;

use std::sync::Arc;

pub(crate) use guard::require;
use http::{Method, Request, Response, StatusCode, header};
use sapwood_chain::select_chain;
use sapwood_sdk::v1::{
    BlockId, ChainStatus, Health,
    admin_service_server::{AdminServiceServer, SERVICE_NAME},
};
use tonic::{Status, body::Body};
use tower::ServiceExt;

use crate::run::Process;

pub(crate) fn is_ready(status: &ChainStatus) -> bool {
    matches!(status.health(), Health::Ok | Health::Degraded)
}

/// The blocks in a status, by name.
pub(crate) fn blocks(chain: &ChainStatus) -> [(&'static str, &Option<BlockId>); 4] {
    [
        ("published", &chain.published),
        ("confirmed", &chain.confirmed),
        ("latest", &chain.latest),
        ("finalized", &chain.finalized),
    ]
}

/// Whether the request calls the gRPC service `name`.
pub(crate) fn calls<B>(request: &Request<B>, name: &str) -> bool {
    request.uri().path().split('/').nth(1) == Some(name)
}

/// The refusal of a request that a page in a browser could have sent.
pub(crate) fn refuse_web_page<B>(
    process: &Process,
    request: &Request<B>,
) -> Option<Response<Body>> {
    let why = "the admin port takes no call from a web page, and on loopback it answers only to \
               `localhost` or an IP address";
    guard::is_from_web_page(request, process.settings.ports.admin_listen.ip().is_loopback())
        .then(|| refuse(request, StatusCode::FORBIDDEN, Status::permission_denied(why)))
}

/// Answers AdminService and `/metrics`.
pub(crate) async fn answer(process: Arc<Process>, request: Request<Body>) -> Response<Body> {
    if calls(&request, SERVICE_NAME) {
        let Ok(reply) = AdminServiceServer::new(service::Admin(process)).oneshot(request).await;
        return reply;
    }
    if let Some(response) = scrape(&process, &request) {
        return response;
    }
    if is_page(&request) {
        return page::answer(process, request.into_parts().0.headers).await;
    }
    let (head, body) = request.into_parts();
    if let Some(response) = proxy_routes::answer(service::Admin(process), &head, body).await {
        return response;
    }
    let request = Request::from_parts(head, ());
    let why = "this is the admin port: it serves a status page at /, /healthz, /readyz, /CHAIN/readyz, \
               /metrics and sapwood.v1.AdminService. Clients use the --listen port";
    refuse(&request, StatusCode::NOT_FOUND, Status::unimplemented(why))
}

fn reads<B>(request: &Request<B>) -> bool {
    [Method::GET, Method::HEAD].contains(request.method())
}

fn is_page<B>(request: &Request<B>) -> bool {
    reads(request) && request.uri().path() == "/"
}

/// The reply to a request for `/metrics`.
pub(crate) fn scrape<B>(process: &Process, request: &Request<B>) -> Option<Response<Body>> {
    (reads(request) && request.uri().path() == "/metrics").then(|| match metrics::text(process) {
        Ok(text) => reply(StatusCode::OK, metrics::CONTENT_TYPE, text),
        Err(_) => plain(StatusCode::INTERNAL_SERVER_ERROR, "cannot encode the metrics"),
    })
}

/// The reply to a health check. It names no backend, since anyone may ask.
pub(crate) fn health<B>(process: &Process, request: &Request<B>) -> Option<Response<Body>> {
    let path = Some(request.uri().path()).filter(|_| reads(request))?;
    if path == "/healthz" {
        return Some(plain(StatusCode::OK, "alive"));
    }
    let (named, chains) = (path.strip_suffix("/readyz")?.trim_start_matches('/'), process.chains());
    let ready = match select_chain(named, chains.iter().map(|key| (key, key))) {
        _ if named.is_empty() => chains.iter().any(|key| is_ready(&process.status(key))),
        Ok(key) => is_ready(&process.status(key)),
        Err(error) => return Some(plain(StatusCode::NOT_FOUND, &error.to_string())),
    };
    Some(match ready && !process.draining.load(std::sync::atomic::Ordering::Relaxed) {
        true => plain(StatusCode::OK, "ready"),
        false => plain(StatusCode::SERVICE_UNAVAILABLE, "not ready; `sapwood status` says why"),
    })
}

/// The reply of a role that does not know its chain yet.
pub(crate) fn starting<B>(request: &Request<B>) -> Response<Body> {
    refuse(request, StatusCode::SERVICE_UNAVAILABLE, Status::unavailable("it is starting"))
}

/// A refusal in the caller's own protocol.
fn refuse<B>(request: &Request<B>, code: StatusCode, status: Status) -> Response<Body> {
    match sapwood_upstream::is_grpc(request) {
        true => status.into_http(),
        false => plain(code, status.message()),
    }
}

fn plain(code: StatusCode, text: &str) -> Response<Body> {
    reply(code, "text/plain; charset=utf-8", format!("{text}\n"))
}

fn reply(code: StatusCode, kind: &'static str, text: String) -> Response<Body> {
    let mut response = Response::new(Body::new(text));
    *response.status_mut() = code;
    response.headers_mut().insert(header::CONTENT_TYPE, header::HeaderValue::from_static(kind));
    response
}
