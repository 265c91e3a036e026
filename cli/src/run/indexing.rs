//! The indexers of a process, and its gateway's way to an index.

use std::{collections::BTreeSet, net::Ipv4Addr, time::Duration};

use anyhow::{Context, Result, ensure};
use http::{Request, Response};
use prometheus_client::registry::Registry;
use sapwood_chain::{ChainKey, Report};
use sapwood_gateway::{Transport, serve};
use sapwood_indexer::{Config, Indexer, Links, Metrics, Service, gateway_client};
use sapwood_sdk::{
    Access, Remote,
    v1::{ChainStatus, Health, Pool},
};
use tokio::{net::TcpListener, time::sleep};
use tokio_util::sync::CancellationToken;
use tonic::body::Body;
use tower::{BoxError, ServiceExt};

use super::{Process, Roles, peers};
use crate::settings::Settings;

/// How often it looks for a chain that has been added.
const DISCOVERY: Duration = Duration::from_millis(100);
const GATEWAY_RETRY: Duration = Duration::from_secs(1);

pub(super) fn check(settings: &Settings) -> Result<()> {
    settings.indexer_config().map(drop)
}

pub(super) struct Indexers {
    service: Service,
    /// `None` in a process that indexes nothing.
    setup: Option<Setup>,
    transport: Option<Transport>,
    stop: CancellationToken,
}

struct Setup {
    config: Config,
    links: Links,
    metrics: Metrics,
    /// Those that are named, for an indexer on its own.
    chains: BTreeSet<ChainKey>,
}

impl Indexers {
    /// `own` is the way to the gateway in this process.
    pub(super) fn new(
        roles: Roles,
        settings: &Settings,
        own: Option<(String, Access)>,
        metrics: &mut Registry,
        stop: CancellationToken,
    ) -> Result<Self> {
        let (given, service) = (&settings.indexing, Service::default());
        let (access, backends) = (peers::access(&settings.ports)?, &settings.backends);
        let mut chains: BTreeSet<_> =
            backends.chain_id.iter().map(|id| backends.key(*id)).collect();
        let followed = if roles == Roles::Indexer {
            ensure!(!given.gateway_url.is_empty(), "an indexer needs --gateway-url URL");
            let mut gateways = Vec::new();
            for url in &given.gateway_url {
                let remote = Remote::new(url, &access)?;
                if !remote.chain().is_empty() {
                    chains.insert(remote.chain().parse().context("in --gateway-url")?);
                }
                gateways.push(remote.to_string());
            }
            Some((gateways, access.clone()))
        } else {
            own.filter(|_| given.is_on()).map(|(url, access)| (vec![url], access))
        };
        let transport = match (&followed, &given.indexer_url) {
            (Some(_), _) => Some(Transport::new(ServiceExt::<Request<Body>>::map_err(
                service.server(),
                BoxError::from,
            ))),
            (None, Some(url)) => {
                Some(peers::dialer(access, None)(url).map_err(anyhow::Error::from_boxed)?)
            }
            (None, None) => None,
        };
        let setup = followed.map(|(gateways, access)| {
            // A metered provider is left to the gateway, which uses it only as a last resort.
            let nodes = backends.members()?.into_iter().filter(|node| node.pool != Pool::Fallback);
            let links =
                Links { gateways, access, nodes: nodes.map(|node| node.endpoint).collect() };
            let (config, metrics) = (settings.indexer_config()?, Metrics::register(metrics));
            anyhow::Ok(Setup { config, links, metrics, chains })
        });
        Ok(Self { service, setup: setup.transpose()?, transport, stop })
    }

    /// Starts an indexer for each chain, as it becomes known. It returns only to fail.
    pub(super) async fn run(&self, process: &Process) -> Result<()> {
        let Some(setup) = &self.setup else { return std::future::pending().await };
        let mut links = setup.links.clone();
        if let Some(gateway) = &process.gateway
            && links.gateways.iter().any(|url| url.starts_with("https:"))
        {
            // The client port's certificate is not for a loopback address.
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
            links.gateways = vec![format!("http://{}", listener.local_addr()?)];
            tokio::spawn(serve(listener, None, gateway.service(), self.stop.clone()));
        }
        let mut named = setup.chains.clone();
        if process.gateway.is_none() && named.is_empty() {
            named.insert(process.settings.backends.key(only_chain(process, &links).await?));
        }
        loop {
            let known = self.chains();
            let wanted = match &process.gateway {
                Some(gateway) => gateway.chains(),
                None => named.iter().cloned().collect(),
            };
            for key in wanted.into_iter().filter(|key| !known.contains(key)) {
                let start = || {
                    let config = Config { id: process.id.clone(), ..setup.config.clone() };
                    let metrics = setup.metrics.clone();
                    let (directory, objects) =
                        (process.seams.directory(&key)?, process.seams.objects(&key)?);
                    let stop = self.stop.child_token();
                    Indexer::start(config, links.clone(), directory, &objects, metrics, stop)
                };
                let indexer = start().with_context(|| format!("cannot index chain {key}"))?;
                self.service.add(key, indexer);
            }
            sleep(DISCOVERY).await;
        }
    }

    /// Where this process's gateway asks for logs.
    pub(super) fn transport(&self) -> Option<Transport> {
        self.transport.clone()
    }

    /// The client port of an indexer on its own.
    pub(super) async fn answer(&self, request: Request<Body>) -> Response<Body> {
        let Ok(response) = self.service.server().oneshot(request).await;
        response
    }

    pub(super) fn chains(&self) -> Vec<ChainKey> {
        self.service.indexers().into_keys().collect()
    }

    pub(super) fn report(&self, key: &ChainKey, status: &mut ChainStatus) {
        match self.service.indexers().get(key) {
            Some(indexer) => indexer.report(status),
            None if self.setup.is_some() => status.problem(Health::Degraded, "not indexed yet"),
            None => {}
        }
    }

    pub(super) async fn stopped(&self) {
        for indexer in self.service.indexers().into_values() {
            indexer.stopped().await;
        }
    }
}

/// Waits for a gateway to name the one chain that it serves.
async fn only_chain(process: &Process, links: &Links) -> Result<u64> {
    const SUBJECT: &str = "the indexer's chain";
    loop {
        let mut failure = String::new();
        for url in &links.gateways {
            match gateway_client(url, &links.access)?.chain_id().await {
                Ok(id) => {
                    process.set_problem(SUBJECT, None);
                    return Ok(id);
                }
                Err(error) => failure = format!("{url} names no chain ({error}); see --chain-id"),
            }
        }
        if process.set_problem(SUBJECT, Some(failure.clone())) {
            tracing::warn!("{failure}");
        }
        sleep(GATEWAY_RETRY).await;
    }
}
