//! What each port answers.
//!
//! Gateways attach to a checker on its client port. `sapwood up` gives that port to the public,
//! who could hold up every block by attaching, so there they attach on the admin port.

use std::{convert::Infallible, sync::Arc};

use http::{Request, Response};
use hyper::body::Incoming;
use sapwood_gateway::serve;
use sapwood_sdk::v1::{checker_service_server, feed_service_server};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tonic::body::Body;
use tower::{ServiceExt, service_fn};

use super::{
    Process, Roles,
    ports::{Port, Ports},
};
use crate::admin::{self, calls};

const FEED: &str = feed_service_server::SERVICE_NAME;
const LOOKUPS: &str = checker_service_server::SERVICE_NAME;

/// Serves both ports until `stop`. The tracker ends when their last requests have.
pub(super) fn open(process: &Arc<Process>, ports: Ports, stop: &CancellationToken) -> TaskTracker {
    let servers = TaskTracker::new();
    let routed = |Port { listener, tls, .. }, is_admin| {
        let process = process.clone();
        let service = service_fn(move |request: Request<Incoming>| {
            let (process, request) = (process.clone(), request.map(Body::new));
            async move {
                Ok::<_, Infallible>(match is_admin {
                    true => admin_port(process, request).await,
                    false => role_port(&process, request).await,
                })
            }
        });
        servers.spawn(serve(listener, tls, service, stop.clone()));
    };
    routed(ports.admin, true);
    match (ports.client, &process.gateway) {
        // Nothing stands between a client's connection and the gateway's own stack.
        (Some(Port { listener, tls, .. }), Some(gateway)) => {
            servers.spawn(serve(listener, tls, gateway.service(), stop.clone()));
        }
        (Some(port), None) => routed(port, false),
        (None, _) => {}
    }
    servers.close();
    servers
}

async fn admin_port(process: Arc<Process>, request: Request<Body>) -> Response<Body> {
    if let Some(response) = admin::health(&process, &request) {
        return response;
    }
    if let Some(refusal) = admin::refuse_web_page(&process, &request) {
        return refusal;
    }
    let shared = process.roles == Roles::All && !process.settings.seams.etcd.is_empty();
    if shared && (calls(&request, FEED) || calls(&request, LOOKUPS)) {
        return role_port(&process, request).await;
    }
    admin::answer(process, request).await
}

async fn role_port(process: &Process, request: Request<Body>) -> Response<Body> {
    // Leafage's checker has its metrics on this port.
    if let Some(response) =
        admin::health(process, &request).or_else(|| admin::scrape(process, &request))
    {
        return response;
    }
    if process.roles == Roles::Node {
        let Some(node) = process.node() else { return admin::starting(&request) };
        let Ok(response) = node.service().oneshot(request).await;
        return response;
    }
    let token = process.settings.ports.cluster_token.as_ref();
    let indexes = process.roles == Roles::Indexer;
    if (indexes || calls(&request, FEED))
        && let Err(refusal) = admin::require(token, "--cluster-token", request.headers())
    {
        return refusal.into_http();
    }
    if indexes {
        return process.indexers.answer(request).await;
    }
    let Ok(response) = process.checkers.service().oneshot(request).await;
    response
}
