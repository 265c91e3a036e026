//! Liveness and readiness, over HTTP and gRPC. They name no backend, since anyone may ask.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures::stream::BoxStream;
use http::{Response, StatusCode};
use sapwood_chain::ChainKeyError;
use sapwood_sdk::v1::{ChainStatus, Health};
use tonic::{Request, Status, body::Body};
use tonic_health::pb::{
    HealthCheckRequest, HealthCheckResponse, health_check_response::ServingStatus, health_server,
};

use super::{grpc::SERVICES, text};
use crate::{chains::Chains, state::ChainState};

/// `None` for a path that is not a health check.
pub(super) fn answer(chains: &Chains, path: &str) -> Option<Response<Body>> {
    let health = match path.trim_matches('/') {
        "healthz" => Ok(Health::Ok),
        "readyz" => readiness(chains, ""),
        path => readiness(chains, path.strip_suffix("/readyz")?),
    };
    Some(match health {
        Ok(Health::Ok) => text(StatusCode::OK, "ok"),
        Ok(Health::Degraded) => text(StatusCode::OK, "degraded"),
        Ok(Health::Halted) => text(StatusCode::SERVICE_UNAVAILABLE, "halted"),
        Ok(_) => text(StatusCode::SERVICE_UNAVAILABLE, "unavailable"),
        Err(error) => text(StatusCode::NOT_FOUND, &error.to_string()),
    })
}

/// That of one chain, or with no name the best of all.
fn readiness(chains: &Chains, name: &str) -> Result<Health, ChainKeyError> {
    let health = |chain: &Arc<ChainState>| {
        let mut status = ChainStatus::default();
        chain.report(&mut status);
        status.health()
    };
    let named = if name.is_empty() { chains.all() } else { vec![chains.select(name)?] };
    let best = named.iter().map(health).min().filter(|_| !chains.draining.load(Relaxed));
    Ok(best.unwrap_or(Health::Unavailable))
}

/// `grpc.health.v1`. A chain's id counts as a service's name.
pub(super) struct Checks(pub(super) Arc<Chains>);

fn serving(chains: &Chains, service: &str) -> HealthCheckResponse {
    let status = match readiness(chains, if SERVICES.contains(&service) { "" } else { service }) {
        Ok(Health::Ok | Health::Degraded) => ServingStatus::Serving,
        Ok(_) => ServingStatus::NotServing,
        Err(_) => ServingStatus::ServiceUnknown,
    };
    HealthCheckResponse { status: status.into() }
}

#[tonic::async_trait]
impl health_server::Health for Checks {
    type WatchStream = BoxStream<'static, Result<HealthCheckResponse, Status>>;

    async fn check(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<tonic::Response<HealthCheckResponse>, Status> {
        match serving(&self.0, &request.get_ref().service) {
            reply if reply.status() == ServingStatus::ServiceUnknown => {
                Err(Status::not_found("no such service or chain"))
            }
            reply => Ok(reply.into()),
        }
    }

    async fn watch(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<tonic::Response<Self::WatchStream>, Status> {
        let (chains, service, mut last) = (self.0.clone(), request.into_inner().service, None);
        Ok(tonic::Response::new(Box::pin(async_stream::stream! {
            while !chains.stop.is_cancelled() {
                let now = serving(&chains, &service);
                if last.replace(now) != Some(now) {
                    yield Ok(now);
                }
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
        })))
    }
}
