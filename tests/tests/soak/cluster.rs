//! The servers, and two of each role, for a scripted chain with three backends.
//! The first of each pair is never killed, so that its memory can be watched.

use sapwood_sdk::v1::{Health, NodeState};
use sapwood_tests::{
    Etcd, Kafka, Launch, Link, S3, Sapwood, ScriptedChain, ScriptedNode, eventually, eventually_eq,
};

/// How far the source's `finalized` tag is below its highest head.
pub(crate) const FINALITY: u64 = 40;
/// How far the stream's finality may end below that: a block can be published before the tag moves.
pub(crate) const FINAL_LAG: u64 = 8;
pub(crate) const CHAIN: &str = "1337";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Gateway,
    Publisher,
    Checker,
    Indexer,
}

/// A way between processes that faults can close.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Way {
    GatewaysToEtcd,
    PublishersToEtcd,
    CheckersToEtcd,
    PublishersToKafka,
    CheckersToKafka,
    GatewaysToCheckers,
    ToS3,
    ToBackend,
}

pub(crate) struct Cluster {
    pub(crate) source: ScriptedChain,
    pub(crate) backends: Vec<ScriptedNode>,
    pub(crate) etcd: Etcd,
    pub(crate) kafka: Kafka,
    pub(crate) s3: S3,
    links: Vec<(Way, Link)>,
    roles: Vec<(Role, Sapwood)>,
}

impl Cluster {
    pub(crate) async fn start() -> Self {
        let (etcd, (kafka, [publishers, checkers]), s3) =
            tokio::join!(Etcd::start(), Kafka::start_linked(), S3::start());
        let source = ScriptedChain::new(CHAIN.parse().unwrap(), 2 * FINALITY);
        source.finalize(FINALITY);
        let backends = vec![source.node().await, source.node().await, source.node().await];
        backends[1].forget_orphans();
        let mut links = vec![
            (Way::PublishersToKafka, publishers),
            (Way::CheckersToKafka, checkers),
            (Way::ToS3, Link::to(s3.addr()).await),
            (Way::ToBackend, Link::to(backends[2].addr()).await),
        ];
        for way in [Way::GatewaysToEtcd, Way::PublishersToEtcd, Way::CheckersToEtcd] {
            links.push((way, Link::to(etcd.addr()).await));
        }
        let mut this = Self { source, backends, etcd, kafka, s3, links, roles: Vec::new() };
        for role in [Role::Publisher, Role::Checker, Role::Gateway, Role::Indexer] {
            for _ in 0..2 {
                let process = this.launch(role).await.start().await;
                this.roles.push((role, process));
            }
        }
        this.settle().await;
        this
    }

    async fn launch(&mut self, role: Role) -> Launch {
        let name = format!("{role:?}").to_lowercase();
        let url = |way| self.links(way).next().unwrap().url();
        let following = |etcd, kafka| {
            let kafka = self.links(kafka).next().unwrap().addr().to_string();
            let launch = self.role(&name, &url(etcd), &kafka);
            let launch = launch.envs([("AWS_ENDPOINT_URL", url(Way::ToS3))]);
            let urls = [self.backends[0].url(), self.backends[1].url(), url(Way::ToBackend)];
            urls.iter().fold(launch, |launch, url| launch.flag("--upstream", url))
        };
        match role {
            Role::Publisher => {
                following(Way::PublishersToEtcd, Way::PublishersToKafka).flag("--execute", "off")
            }
            Role::Checker => {
                let launch = following(Way::CheckersToEtcd, Way::CheckersToKafka);
                let link = Link::to(launch.addr()).await;
                let launch = launch.flag("--advertise", link.url());
                self.links.push((Way::GatewaysToCheckers, link));
                launch
            }
            Role::Gateway => Sapwood::role(&name)
                .flag("--etcd", url(Way::GatewaysToEtcd))
                // Both chains' caches fill early, so that later growth would be a leak.
                .flag("--cache-mb", "2")
                // An unoptimised build on a busy machine may be seconds behind.
                .args(cfg!(debug_assertions).then_some("--block-wait-ms=10000")),
            Role::Indexer => Sapwood::role(&name)
                .flag("--gateway-url", self.get(Role::Gateway, 0).url())
                .args(["--chain-id", CHAIN, "--index-from", "0", "--segment-blocks", "50"]),
        }
    }

    /// A role that uses all three servers.
    pub(crate) fn role(&self, name: &str, etcd: &str, kafka: &str) -> Launch {
        let launch = Sapwood::role(name).flag("--etcd", etcd).flag("--kafka", kafka);
        launch.flag("--s3", self.s3.url()).envs(self.s3.env())
    }

    pub(crate) fn links(&self, way: Way) -> impl Iterator<Item = &Link> {
        self.links.iter().filter(move |link| link.0 == way).map(|link| &link.1)
    }

    pub(crate) fn processes(&self) -> impl Iterator<Item = (String, &Sapwood)> {
        self.roles.iter().map(|(role, process)| (format!("{role:?}"), process))
    }

    pub(crate) fn get(&self, role: Role, index: usize) -> &Sapwood {
        &self.roles.iter().filter(|pair| pair.0 == role).nth(index).unwrap().1
    }

    pub(crate) fn get_mut(&mut self, role: Role, index: usize) -> &mut Sapwood {
        &mut self.roles.iter_mut().filter(|pair| pair.0 == role).nth(index).unwrap().1
    }

    async fn leads(&self, role: Role, index: usize) -> bool {
        self.get(role, index).status().await.roles.first().is_some_and(|role| !role.standby)
    }

    /// The publisher or checker that leads, and of other roles the second.
    pub(crate) async fn leader(&self, role: Role) -> usize {
        eventually("a leader", async || match self.leads(role, 1).await {
            true => Some(1),
            false => self.leads(role, 0).await.then_some(0),
        })
        .await
    }

    /// Holds the first of the pair still until the second leads.
    pub(crate) async fn hand_over(&mut self, role: Role) {
        self.get_mut(role, 0).pause();
        eventually("a successor", async || self.leads(role, 1).await.then_some(())).await;
        self.get_mut(role, 0).resume();
    }

    /// Waits until both gateways are healthy, and a new block is confirmed by all three backends.
    pub(crate) async fn settle(&self) {
        let height = self.source.head().number;
        for gateway in [0, 1].map(|index| self.get(Role::Gateway, index)) {
            let expected = (Health::Ok, Vec::new(), true, vec![NodeState::CaughtUp; 3]);
            eventually_eq("a healthy gateway", expected, async || {
                let status = gateway.status().await;
                let states = status.backends.iter().map(|backend| backend.state()).collect();
                let moved = status.confirmed.as_ref().is_some_and(|block| block.number >= height);
                (status.health(), status.problems, moved, states)
            })
            .await;
        }
        eventually_eq("three members", 3, async || {
            let nodes = self.etcd.list(&format!("{CHAIN}/nodes/")).await;
            nodes.values().filter(|node| node.contains(r#""stateType":1"#)).count()
        })
        .await;
    }
}
