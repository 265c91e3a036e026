//! The block-aware gateway: JSON-RPC and gRPC for many chains on one port.
//!
//! `front` reads requests, `stack` answers each call, `head` decides what `latest` means, and
//! `backend` knows what each backend can be asked.

mod access;
mod backend;
mod chains;
mod config;
mod crowd;
mod error;
mod exchange;
mod front;
#[doc(hidden)]
pub mod fuzzing;
mod head;
mod jrpcx;
mod metrics;
mod query;
mod report;
mod rpc;
mod serve;
mod stack;
mod state;
mod stream;
mod supervise;
mod usage;
mod watching;

use std::{
    collections::BTreeMap,
    convert::Infallible,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

pub use access::{Access, Grant, Jwt};
pub use backend::identify::Abilities;
use bytes::Bytes;
use chains::Chains;
pub use config::{Balance, Config, Limits, Reporting};
use http::{Request, Response};
use hyper::body::Incoming;
use sapwood_chain::ChainKey;
use sapwood_mesh::{Directory, Registry, UsageTopic};
use sapwood_sdk::v1::{ChainStatus, Pool};
use sapwood_upstream::Members;
pub use serve::{Peer, serve};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tonic::body::Body;
use tower::{BoxError, Service, service_fn, util::BoxCloneSyncService};

/// A way to a checker's gRPC services: a channel, or the checker itself.
pub type Transport = BoxCloneSyncService<Request<Body>, Response<Body>, BoxError>;

/// Turns the address in a checker's registry record into a [`Transport`].
pub type Dialer = Arc<dyn Fn(&str) -> Result<Transport, BoxError> + Send + Sync>;

/// Registry entries that hold for one gateway alone, by name within their chain.
pub type LocalEntries = watch::Sender<BTreeMap<String, Bytes>>;

/// A gateway. Clones share it.
#[derive(Clone)]
pub struct Gateway(Arc<Chains>);

impl Gateway {
    /// A gateway with no chain yet. Its tasks end when `stop` is cancelled.
    pub fn new(
        config: Config,
        metrics: &mut prometheus_client::registry::Registry,
        dialer: Dialer,
        stop: CancellationToken,
    ) -> Self {
        Self(Arc::new(Chains::new(config, metrics::Metrics::register(metrics), dialer, stop)))
    }

    /// Serves a chain from these backends and those in its directory.
    pub fn add_chain(&self, directory: Directory, members: Members) {
        self.0.add(directory, members);
    }

    /// Also serves every chain that `registry` lists, for as long as it does.
    pub fn discover(&self, registry: Arc<dyn Registry>) {
        tokio::spawn(self.0.clone().discover(registry));
    }

    /// Passes `IndexService` calls to this indexer, and asks it first for logs.
    pub fn use_index(&self, index: Transport) {
        self.0.index.get_or_init(|| index);
    }

    /// The chains that it serves.
    pub fn chains(&self) -> Vec<ChainKey> {
        self.0.all().iter().map(|chain| chain.key.clone()).collect()
    }

    /// Adds what it knows of a chain.
    pub fn report(&self, chain: &ChainKey, status: &mut ChainStatus) {
        self.0.all().iter().filter(|state| state.key == *chain).for_each(|s| s.report(status));
    }

    /// Puts new settings in force. No connection is closed, unless its key no longer holds.
    pub fn reload(&self, config: Config) {
        self.0.config.store(Arc::new(config));
    }

    /// Reports the time spent on each client, this often and once more when it stops.
    pub fn report_usage(&self, topic: UsageTopic, every: Duration) {
        self.0.tasks.spawn(usage::run(self.0.clone(), topic, every));
    }

    /// Fails the readiness checks from now on. Calls are still answered.
    pub fn drain(&self) {
        self.0.draining.store(true, Ordering::Relaxed);
    }

    /// Resolves once its WebSockets have closed and its usage is reported.
    pub async fn stopped(&self) {
        self.0.tasks.close();
        self.0.tasks.wait().await;
    }

    /// The nodes and mirrors that only this gateway has for a chain.
    pub fn local(&self, chain: &ChainKey) -> Option<LocalEntries> {
        Some(self.0.all().iter().find(|state| state.key == *chain)?.local.clone())
    }

    /// The key of the backend that a call at the head would go to.
    pub fn choose(&self, chain: &ChainKey, pool: Option<Pool>) -> Option<String> {
        self.0.all().iter().find(|state| state.key == *chain)?.choose(pool)
    }

    /// The client port: JSON-RPC, WebSocket, gRPC and health checks.
    pub fn service(
        &self,
    ) -> impl Service<Request<Incoming>, Response = Response<Body>, Error = Infallible, Future: Send>
    + Clone
    + Send
    + Sync
    + use<> {
        let chains = self.0.clone();
        service_fn(move |request| front::route(chains.clone(), request))
    }
}
