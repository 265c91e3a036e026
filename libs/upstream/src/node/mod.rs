//! Sapwood's own query nodes: one in this process is called directly, and a remote one over a
//! multiplexed stream.

mod exchange;
mod link;

use std::sync::Arc;

use futures::future::BoxFuture;
pub(crate) use link::Link;
use sapwood_sdk::v1::NodeStatus;
use tokio::sync::watch;

use crate::Reply;

/// How a query node's `web3_clientVersion` begins.
pub const NODE_VERSION_PREFIX: &str = "sapwood/";

/// A query node in this process. [`Endpoint::local`](crate::Endpoint::local) makes it a backend.
pub trait LocalNode: Send + Sync + 'static {
    /// Answers one JSON-RPC call. `params` is JSON. The caller's task runs the future.
    fn call<'a>(&'a self, method: &'a str, params: &'a [u8]) -> BoxFuture<'a, Reply>;

    /// What it can answer; `None` once it has stopped.
    fn status(&self) -> watch::Receiver<Option<NodeStatus>>;
}

/// A local node, equal only to itself.
#[derive(Clone)]
pub(crate) struct Local(pub(crate) Arc<dyn LocalNode>);

impl PartialEq for Local {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Local {}
