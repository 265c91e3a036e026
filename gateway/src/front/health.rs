//! Liveness and readiness. They name no backend, since anyone may ask.

use http::{Response, StatusCode};
use sapwood_sdk::v1::{ChainStatus, Health};
use tonic::body::Body;

use super::text;
use crate::{chains::Chains, state::ChainState};

/// `None` for a path that is not a health check.
pub(super) fn answer(chains: &Chains, path: &str) -> Option<Response<Body>> {
    let best = match path.trim_matches('/') {
        "healthz" => Some(Health::Ok),
        "readyz" => chains.all().iter().map(|chain| health(chain)).min(),
        path => match chains.select(path.strip_suffix("/readyz")?) {
            Ok(chain) => Some(health(&chain)),
            Err(error) => return Some(text(StatusCode::NOT_FOUND, &error.to_string())),
        },
    };
    Some(match best {
        Some(Health::Ok) => text(StatusCode::OK, "ok"),
        Some(Health::Degraded) => text(StatusCode::OK, "degraded"),
        Some(Health::Halted) => text(StatusCode::SERVICE_UNAVAILABLE, "halted"),
        _ => text(StatusCode::SERVICE_UNAVAILABLE, "unavailable"),
    })
}

fn health(chain: &ChainState) -> Health {
    let mut status = ChainStatus::default();
    chain.report(&mut status);
    status.health()
}
