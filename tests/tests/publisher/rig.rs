//! Publishers on one set of seams.

use prometheus_client::{encoding::text::encode, registry::Registry};
use sapwood_chain::ChainKey;
use sapwood_mesh::{Mesh, Seams, SeamsConfig};
use sapwood_publisher::{Config, Metrics, Publisher};
use sapwood_sdk::v1::{ChainStatus, Health, Pool};
use sapwood_tests::{Anvil, ScriptedChain, ScriptedNode, eventually, eventually_eq, within};
use sapwood_upstream::Member;
use tempfile::TempDir;
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::reader::Reader;

/// What the next publisher is started with.
pub(crate) struct Rig {
    pub(crate) config: Config,
    pub(crate) mesh: Mesh,
    pub(crate) members: watch::Sender<Vec<Member>>,
    _dir: TempDir,
}

pub(crate) struct Running {
    publisher: Publisher,
    metrics: Registry,
    stop: DropGuard,
}

pub(crate) fn member(url: &str, pool: Pool) -> Member {
    Member { endpoint: url.parse().unwrap(), pool }
}

impl Rig {
    pub(crate) fn new(chain: ChainKey, urls: &[String], seams: SeamsConfig) -> Self {
        let dir = TempDir::new().unwrap();
        let seams = Seams::open(SeamsConfig { data_dir: dir.path().into(), ..seams }).unwrap();
        let members = urls.iter().map(|url| member(url, Pool::Unspecified)).collect();
        let (mesh, members) = (seams.mesh(&chain).unwrap(), watch::Sender::new(members));
        Self { config: Config::default(), mesh, members, _dir: dir }
    }

    pub(crate) fn scripted(nodes: &[&ScriptedNode]) -> Self {
        let urls: Vec<_> = nodes.iter().map(|node| node.url()).collect();
        Self::new(ChainKey::new(ScriptedChain::ID), &urls, SeamsConfig::default())
    }

    pub(crate) fn anvil(url: String) -> Self {
        Self::new(ChainKey::new(Anvil::CHAIN_ID), &[url], SeamsConfig::default())
    }

    pub(crate) fn start(&self) -> Running {
        let (mut metrics, stop) = (Registry::default(), CancellationToken::new());
        let publisher = Publisher::start(
            self.config.clone(),
            self.mesh.clone(),
            self.members.subscribe(),
            &Metrics::register(&mut metrics),
            stop.clone(),
        );
        Running { publisher: publisher.unwrap(), metrics, stop: stop.drop_guard() }
    }

    pub(crate) fn start_as(&mut self, id: &str) -> Running {
        self.config.id = id.into();
        self.start()
    }

    pub(crate) fn reader(&self) -> Reader {
        Reader::new(&self.mesh, 0, Vec::new())
    }

    /// Starts a publisher and reads its first record.
    pub(crate) async fn open(&self) -> (Running, Reader) {
        let (running, mut log) = (self.start(), self.reader());
        log.next().await;
        (running, log)
    }

    /// How many records were ever published.
    pub(crate) async fn records(&self) -> u64 {
        self.mesh.published.tail(1).await.unwrap().next
    }
}

impl Running {
    pub(crate) fn status(&self) -> ChainStatus {
        let mut status = ChainStatus::default();
        self.publisher.report(&mut status);
        status
    }

    /// Waits for a problem that holds `text`.
    pub(crate) async fn reports(&self, text: &str) -> String {
        let found = async || self.status().problems.into_iter().find(|p| p.contains(text));
        eventually(text, found).await
    }

    pub(crate) async fn is(&self, health: Health) {
        eventually_eq("its health", health, async || self.status().health()).await;
    }

    pub(crate) async fn leads(&self, leading: bool) {
        eventually_eq("the leadership", leading, async || !self.status().roles[0].standby).await;
    }

    /// The value of `sapwood_publisher_{name}`.
    pub(crate) fn metric(&self, name: &str) -> u64 {
        let (mut text, prefix) = (String::new(), format!("sapwood_publisher_{name}{{"));
        encode(&mut text, &self.metrics).unwrap();
        let line = text.lines().find(|line| line.starts_with(&prefix)).expect("the metric");
        line.rsplit(' ').next().unwrap().parse().unwrap()
    }

    pub(crate) async fn stop(self) {
        drop(self.stop);
        within("the publisher to stop", self.publisher.stopped()).await;
    }
}

/// Waits until a publisher has been told the node's present head.
pub(crate) async fn seen(node: &ScriptedNode) {
    let polls = || node.calls().iter().filter(|call| call.params[0] == "latest").count();
    let before = polls();
    eventually("two polls", async || (polls() >= before + 2).then_some(())).await;
}
