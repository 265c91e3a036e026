//! The backends of a chain, from flags or from the registry.

use sapwood_sdk::v1::{NodeRecord, Pool};
use tokio::sync::watch;

use crate::{Endpoint, EndpointError};

/// A backend and what it is meant for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    /// Where it listens. Its id names the backend in every role.
    pub endpoint: Endpoint,
    /// Its pool.
    pub pool: Pool,
}

/// A chain's configured backends. The list changes when one that was down at start-up answers,
/// and at a reload.
pub type Members = watch::Receiver<Vec<Member>>;

impl Member {
    /// The backend that a registry record describes.
    pub fn from_record(node: &NodeRecord) -> Result<Self, EndpointError> {
        let NodeRecord { address, port, url, .. } = node;
        let endpoint = match (url.is_empty(), address.contains(':') && !address.starts_with('[')) {
            (false, _) => url.parse(),
            (true, true) => format!("http://[{address}]:{port}").parse(),
            (true, false) => format!("http://{address}:{port}").parse(),
        };
        Ok(Self { endpoint: endpoint?, pool: node.pool() })
    }

    /// The configured backends, then the registered ones that are not among them.
    pub fn merge<'a>(
        configured: &[Self],
        registered: impl IntoIterator<Item = &'a NodeRecord>,
    ) -> Vec<Self> {
        let mut members = configured.to_vec();
        for member in registered.into_iter().filter_map(|node| Self::from_record(node).ok()) {
            if members.iter().all(|known| known.endpoint.id() != member.endpoint.id()) {
                members.push(member);
            }
        }
        members
    }
}
