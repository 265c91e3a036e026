//! The roles in this process, for each of its chains.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, atomic::AtomicBool},
};

use alloy_genesis::Genesis;
use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use sapwood_chain::ChainKey;
use sapwood_checker::{Checker, Checkers};
use sapwood_gateway::{Gateway, Transport};
use sapwood_mesh::Seams;
use sapwood_node::Node;
use sapwood_publisher::{Executing, Publisher};
use sapwood_sdk::v1::ChainStatus;
use sapwood_upstream::{Endpoint, Member};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tower::{BoxError, ServiceExt};

use super::{
    Roles, execution,
    indexing::Indexers,
    peers,
    ports::{Ports, host_name},
};
use crate::settings::Settings;

pub(crate) struct Process {
    pub(crate) settings: Settings,
    pub(crate) seams: Seams,
    pub(crate) metrics: Registry,
    pub(super) roles: Roles,
    pub(crate) gateway: Option<Gateway>,
    pub(super) checkers: Checkers,
    pub(super) indexers: Indexers,
    /// The settings of the last reload.
    pub(super) reloaded: Mutex<Option<Settings>>,
    /// The backends that those name.
    pub(super) wanted: watch::Sender<Vec<Member>>,
    /// With this the gateway lets in other roles.
    pub(super) own_key: String,
    /// Set once it has been asked to stop.
    pub(crate) draining: AtomicBool,
    pub(super) id: String,
    /// Where gateways reach this process's checkers, or its node.
    address: String,
    checker_metrics: Option<sapwood_checker::Metrics>,
    publisher_metrics: Option<sapwood_publisher::Metrics>,
    node_metrics: Option<sapwood_node::Metrics>,
    genesis: Option<Arc<Genesis>>,
    chains: Mutex<BTreeMap<ChainKey, Chain>>,
    /// Those of no chain, by what they are about.
    problems: Mutex<BTreeMap<String, String>>,
    stop: CancellationToken,
}

#[derive(Clone)]
struct Chain {
    /// The configured backends.
    upstreams: watch::Sender<Vec<Member>>,
    /// The same, and the query node in this process.
    members: watch::Sender<Vec<Member>>,
    node: Option<Node>,
    checker: Option<Checker>,
    publisher: Option<Publisher>,
}

impl Process {
    pub(super) fn new(
        roles: Roles,
        settings: Settings,
        is_demo: bool,
        seams: Seams,
        ports: &Ports,
        stop: CancellationToken,
    ) -> Result<Self> {
        let default_id = || format!("{}-{}", host_name(), ports.admin.address.port());
        let id = settings.id.clone().unwrap_or_else(default_id);
        let feed = ports.client.as_ref().filter(|_| roles != Roles::All).unwrap_or(&ports.admin);
        let address = feed.advertised(settings.ports.advertise.as_ref());
        let (clustered, checks) = (!settings.seams.etcd.is_empty(), roles.include(Roles::Checker));
        let exposed = !feed.address.ip().is_loopback() && settings.ports.cluster_token.is_none();
        if checks && clustered && exposed {
            tracing::warn!(
                "anyone who reaches {address} can attach as a gateway; set --cluster-token"
            );
        }

        let (mut metrics, checkers) = (Registry::default(), Checkers::default());
        let shared_key = settings.ports.cluster_token.as_ref().map(|token| token.reveal());
        let own_key = shared_key.unwrap_or_else(|| format!("{:x}", rand::random::<u128>()));
        let mut gateway = None;
        if let Some(pem) = peers::access(&settings.ports)?.ca_pem {
            sapwood_upstream::tls::trust(pem);
        }
        sapwood_upstream::set_budgets(settings.clients.budget.clone());
        if roles.include(Roles::Gateway) {
            let direct = Transport::new(checkers.service().map_err(BoxError::from));
            let own = checks.then(|| (address.clone(), direct));
            let dialer = peers::dialer(peers::access(&settings.ports)?, own);
            let mut config = settings.gateway_config(id.clone())?;
            config.access.trust_own(&own_key);
            let gateway = gateway.insert(Gateway::new(config, &mut metrics, dialer, stop.clone()));
            if let Some(topic) = settings.usage_topic()? {
                gateway.report_usage(
                    topic,
                    std::time::Duration::from_millis(settings.records.usage_interval_ms),
                );
            }
            if roles == Roles::Gateway && clustered && settings.backends.chain_id.is_empty() {
                gateway.discover(seams.registry()?);
            }
        }
        let checker_metrics = checks.then(|| sapwood_checker::Metrics::register(&mut metrics));
        let publisher_metrics = (roles.include(Roles::Publisher))
            .then(|| sapwood_publisher::Metrics::register(&mut metrics));
        let node_metrics =
            roles.include(Roles::Node).then(|| sapwood_node::Metrics::register(&mut metrics));
        let own = ports.client.as_ref().filter(|_| roles == Roles::All);
        let access = sapwood_sdk::Access { token: Some(own_key.clone()), ca_pem: None };
        let own = own.map(|port| (port.url(), access));
        let indexers = Indexers::new(roles, &settings, own, &mut metrics, stop.clone())?;
        if let Some((gateway, index)) = gateway.as_ref().zip(indexers.transport()) {
            gateway.use_index(index);
        }
        let demo_genesis = || is_demo.then(|| Arc::new(sapwood_demo::genesis().clone()));
        Ok(Self {
            indexers,
            genesis: settings.execution.genesis()?.or_else(demo_genesis),
            node_metrics,
            reloaded: Mutex::default(),
            wanted: watch::Sender::new(settings.backends.members()?),
            own_key,
            draining: AtomicBool::new(false),
            settings,
            seams,
            metrics,
            roles,
            gateway,
            checkers,
            id,
            address,
            checker_metrics,
            publisher_metrics,
            chains: Mutex::default(),
            problems: Mutex::default(),
            stop,
        })
    }

    /// Adds backends to a chain, which starts if it is new. It may wait for the disk.
    pub(super) async fn add(&self, id: u64, members: Vec<Member>) -> Result<()> {
        let key = self.settings.backends.key(id);
        if let Some(chain) = self.chain(&key) {
            chain.upstreams.send_modify(|known| known.extend(members.clone()));
            chain.members.send_modify(|known| known.extend(members));
            return Ok(());
        }
        ensure!(
            self.roles != Roles::Node || self.node().is_none(),
            "a node serves one chain, not also {key}"
        );
        let executing = match self.roles.include(Roles::Publisher) {
            true => execution::choose(self, id, &members).await,
            false => None,
        };
        let stop = self.stop.child_token();
        let undo = stop.clone().drop_guard();
        let chain = self.start(&key, members, executing, &stop);
        let chain = chain.with_context(|| format!("cannot start chain {key}"))?;
        undo.disarm();
        self.chains.lock().insert(key, chain);
        Ok(())
    }

    fn start(
        &self,
        key: &ChainKey,
        members: Vec<Member>,
        executing: Option<Executing>,
        stop: &CancellationToken,
    ) -> Result<Chain> {
        let (upstreams, members) =
            (watch::Sender::new(members.clone()), watch::Sender::new(members));
        let mut chain = Chain { upstreams, members, node: None, checker: None, publisher: None };
        let alone = self.roles == Roles::Node;
        if let Some(metrics) = self.node_metrics.as_ref().filter(|_| alone || executing.is_some()) {
            let mut config = self.settings.node_config(
                self.id.clone(),
                key.id,
                self.genesis_of(key.id).as_deref(),
            )?;
            config.advertise = alone.then(|| self.address.clone());
            let (pool, upstreams) = (config.kind.pool(), chain.upstreams.subscribe());
            let node =
                Node::start(config, self.seams.mesh(key)?, upstreams, metrics, stop.clone())?;
            let endpoint = Endpoint::local(format!("node_{}", self.id), Arc::new(node.clone()));
            chain.members.send_modify(|members| members.push(Member { endpoint, pool }));
            chain.node = Some(node);
        }
        if let Some(metrics) = &self.checker_metrics {
            let config = self.settings.checker_config(self.id.clone(), self.address.clone());
            let (mesh, members) = (self.seams.mesh(key)?, chain.members.subscribe());
            let checker = Checker::start(config, mesh, members, metrics, stop.clone())?;
            self.checkers.add(checker.clone());
            chain.checker = Some(checker);
        }
        if let Some(metrics) = &self.publisher_metrics {
            let config = self.settings.publisher_config(self.id.clone(), executing);
            let (mesh, members) = (self.seams.mesh(key)?, chain.upstreams.subscribe());
            chain.publisher = Some(Publisher::start(config, mesh, members, metrics, stop.clone())?);
        }
        if let Some(gateway) = &self.gateway {
            gateway.add_chain(self.seams.directory(key)?, chain.members.subscribe());
        }
        Ok(chain)
    }

    /// The configured backends that have joined a chain.
    pub(super) fn joined(&self) -> Vec<Member> {
        self.chains.lock().values().flat_map(|chain| chain.upstreams.borrow().clone()).collect()
    }

    /// Takes a configured backend out of its chain.
    pub(super) fn remove(&self, member: &Member) {
        self.set_problem(member.endpoint.id(), None);
        for list in self.chains.lock().values().flat_map(|chain| [&chain.upstreams, &chain.members])
        {
            list.send_modify(|members| members.retain(|known| known != member));
        }
    }

    /// The genesis file, if it is this chain's. With one chain it is taken to be meant for it, so
    /// that a wrong file is named.
    pub(super) fn genesis_of(&self, id: u64) -> Option<Arc<Genesis>> {
        let others = self.settings.backends.members().map_or(0, |members| members.len()) > 1;
        self.genesis.clone().filter(|genesis| genesis.config.chain_id == id || !others)
    }

    /// The query node of a process that runs nothing else.
    pub(super) fn node(&self) -> Option<Node> {
        self.chains.lock().values().find_map(|chain| chain.node.clone())
    }

    fn chain(&self, key: &ChainKey) -> Option<Chain> {
        self.chains.lock().get(key).cloned()
    }

    /// Its chains, configured or discovered, in order.
    pub(crate) fn chains(&self) -> Vec<ChainKey> {
        let mut keys: BTreeSet<_> = self.gateway.iter().flat_map(Gateway::chains).collect();
        keys.extend(self.chains.lock().keys().cloned());
        keys.extend(self.indexers.chains());
        keys.into_iter().collect()
    }

    /// What every role knows of one chain.
    pub(crate) fn status(&self, key: &ChainKey) -> ChainStatus {
        let mut status = ChainStatus { chain: key.to_string(), ..ChainStatus::default() };
        if let Some(gateway) = &self.gateway {
            gateway.report(key, &mut status);
        }
        if let Some(chain) = self.chain(key) {
            chain.node.inspect(|node| node.report(&mut status, self.roles == Roles::Node));
            chain.checker.inspect(|checker| checker.report(&mut status));
            chain.publisher.inspect(|publisher| publisher.report(&mut status));
        }
        self.indexers.report(key, &mut status);
        status
    }

    pub(crate) fn statuses(&self) -> Vec<ChainStatus> {
        self.chains().iter().map(|key| self.status(key)).collect()
    }

    pub(crate) fn problems(&self) -> Vec<String> {
        self.problems.lock().values().cloned().collect()
    }

    /// Replaces the problem about `subject`, and says whether that changed it.
    pub(super) fn set_problem(&self, subject: &str, problem: Option<String>) -> bool {
        let mut problems = self.problems.lock();
        let before = problems.remove(subject);
        problems.extend(problem.clone().map(|problem| (subject.to_owned(), problem)));
        before != problem
    }

    /// Resolves once every role has stopped and given up its leadership.
    pub(super) async fn stopped(&self) {
        self.indexers.stopped().await;
        let chains: Vec<_> = self.chains.lock().values().cloned().collect();
        if let Some(gateway) = &self.gateway {
            gateway.stopped().await;
        }
        for chain in chains {
            if let Some(node) = chain.node {
                node.stopped().await;
            }
            if let Some(checker) = chain.checker {
                checker.stopped().await;
            }
            if let Some(publisher) = chain.publisher {
                publisher.stopped().await;
            }
        }
    }
}
