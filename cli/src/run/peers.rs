//! How a gateway reaches a checker: by a direct call in one process, else over gRPC.

use std::sync::Arc;

use anyhow::Result;
use sapwood_gateway::{Dialer, Transport};
use sapwood_sdk::{Access, Remote};
use tonic::body::Body;
use tower::{BoxError, ServiceExt};

use crate::settings::{self, Ports};

pub(super) fn access(ports: &Ports) -> Result<Access> {
    settings::access(ports.cluster_token.as_ref(), ports.tls_ca.as_deref())
}

/// `own` is the address that this process's checker registers, and the way to it.
pub(super) fn dialer(access: Access, own: Option<(String, Transport)>) -> Dialer {
    Arc::new(move |address| {
        if let Some((_, direct)) = own.as_ref().filter(|(own, _)| own == address) {
            return Ok(direct.clone());
        }
        let connection = Remote::new(address, &access)?.connect();
        let connection = ServiceExt::<http::Request<Body>>::map_err(connection, BoxError::from);
        Ok(Transport::new(connection.map_response(|reply| reply.map(Body::new))))
    })
}
