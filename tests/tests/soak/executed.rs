//! A second chain on the same servers and gateways: a real anvil's, with two query nodes.
//! The one that faults strike keeps its state on disk.
//! Its answers are checked as they come.

use sapwood_sdk::v1::{
    ChainStatus, Health, NodeState, SubscribeBlocksRequest, subscribe_blocks_request::Start,
};
use sapwood_tests::{Anvil, Churn, Rpc, Sapwood, Subscriber, eventually, eventually_eq};
use serde_json::json;
use tokio::time::{Duration, Instant, sleep};

use crate::{
    cluster::{Cluster, Role},
    history::Halt,
};

const CHAIN: &str = "31337";
const FINALITY: u64 = 8;
/// Anvil keeps every state in memory: a rollback to one that it has moved to disk loses contracts.
pub(crate) const ANVIL: [&str; 3] =
    ["--hardfork=cancun", "--disable-default-create2-deployer", "--prune-history=100000"];

pub(crate) struct Executed<'a> {
    anvil: &'a Anvil,
    churn: Churn<'a>,
    subscriber: Subscriber,
    gateways: Vec<String>,
    publisher: Sapwood,
    checker: Sapwood,
    pub(crate) nodes: [Sapwood; 2],
    pub(crate) failures: Vec<String>,
}

async fn status(gateway: &Sapwood) -> ChainStatus {
    gateway.chains().await.into_iter().find(|status| status.chain == CHAIN).unwrap_or_default()
}

async fn subscribe(url: &str, from: u64) -> Subscriber {
    let (chain, start) = (CHAIN.to_owned(), Some(Start::FromNumber(from)));
    let request = SubscribeBlocksRequest { chain, start, ..Default::default() };
    eventually("a stream", async || Subscriber::open(url, request.clone()).await.ok()).await
}

impl<'a> Executed<'a> {
    pub(crate) async fn start(cluster: &Cluster, anvil: &'a Anvil, seed: u64) -> Self {
        let (genesis, churn) = (anvil.genesis_file().await, Churn::start(anvil, seed).await);
        let head = anvil.mine(3 * FINALITY).await;
        let (etcd, kafka) = (cluster.etcd.url(), cluster.kafka.brokers());
        let role = |name| cluster.role(name, &etcd, &kafka).flag("--upstream", anvil.url());
        let publisher = role("publisher").flag("--finality-depth", FINALITY.to_string());
        let publisher = publisher.flag("--genesis", genesis).args(["--from-genesis"]).start().await;
        let checker = role("checker").start().await;
        let stored = role("node").args(["--keep", "archive", "--state-window", "2"]);
        let nodes = [role("node").start().await, stored.start().await];
        let url = |index| format!("{}/{CHAIN}", cluster.get(Role::Gateway, index).url());
        let gateways = vec![url(0), url(1)];
        let subscriber = subscribe(&gateways[0], head.number - Churn::DEPTH).await;
        let failures = Vec::new();
        let mut this =
            Self { anvil, churn, subscriber, gateways, publisher, checker, nodes, failures };
        this.settle(cluster).await;
        this
    }

    pub(crate) fn processes(&self) -> impl Iterator<Item = (String, &Sapwood)> {
        let roles = [("Executing publisher", &self.publisher), ("Its checker", &self.checker)];
        let nodes = self.nodes.iter().map(|node| ("Node", node));
        roles.into_iter().chain(nodes).map(|(name, process)| (name.to_owned(), process))
    }

    /// Moves the chain, and checks what is answered at `latest` for this long.
    pub(crate) async fn exercise(&mut self, time: Duration) {
        let end = Instant::now() + time;
        for serial in (0_u32..).take_while(|_| Instant::now() < end) {
            if serial % 20 == 0 {
                self.churn.step().await;
            }
            let mut call = self.churn.emitter.read();
            call["gas"] = json!(format!("{:#x}", 1_000_000 + serial));
            let request = Rpc::request(1, "eth_call", json!([call, "latest"]));
            let reply = Rpc::new(&self.gateways[0]).post(request.to_string()).await;
            let named = reply.headers.get("x-sapwood-block").map(|block| block.to_str().unwrap());
            let Some((_, hash)) = named.and_then(|it| it.split_once(' ')) else {
                let failure = format!("a read of the second chain failed: {}", reply.text());
                println!("{failure}");
                self.failures.push(failure);
                continue;
            };
            // Anvil forgets a dropped block, and a query node need not.
            let params = json!([call, { "blockHash": hash }]);
            if let Ok(expected) = self.anvil.rpc().try_call("eth_call", params).await {
                assert_eq!(reply.json()["result"], expected, "at {hash}");
            }
            sleep(Duration::from_millis(100)).await;
        }
    }

    /// Checks the stream up to a new head, and that both nodes serve it.
    pub(crate) async fn settle(&mut self, cluster: &Cluster) {
        for gateway in [0, 1].map(|index| cluster.get(Role::Gateway, index)) {
            let health = async || Some(status(gateway).await).map(|s| (s.health(), s.problems));
            eventually_eq("a healthy second chain", Some((Health::Ok, Vec::new())), health).await;
        }
        let head = self.churn.step().await;
        self.churn.verify(&mut self.subscriber, &self.gateways, head).await;
        let held = (Some(head.id().into()), NodeState::CaughtUp);
        eventually_eq("the query nodes", vec![held; 3], async || {
            let backends = status(cluster.get(Role::Gateway, 0)).await.backends;
            backends.iter().map(|backend| (backend.head.clone(), backend.state())).collect()
        })
        .await;
    }

    /// Replaces a final block, and sees what the cluster makes of that.
    pub(crate) async fn violate_finality(&mut self, cluster: &Cluster) -> Halt {
        let gateway = cluster.get(Role::Gateway, 0);
        let finalized = status(gateway).await.finalized.expect("a finalized block").number;
        let (old, head) = (self.anvil.rpc().block_at(finalized).await, self.anvil.head().await);
        self.anvil.reorg(head.number - finalized + 1, head.number - finalized + 2).await;
        let halted = async || status(gateway).await.halt;
        eventually("the halt", halted).await;
        let rpc = Rpc::new(&self.gateways[0]);
        let refusal = rpc.try_call("eth_call", json!([self.churn.emitter.read()])).await.err();
        let published = async {
            loop {
                match self.subscriber.step().await {
                    Ok(step) if step.step() == sapwood_sdk::v1::Step::Final => {}
                    other => break other.is_ok(),
                }
            }
        };
        Halt {
            hashes: [old.hash, self.anvil.rpc().block_at(finalized).await.hash],
            refusal: refusal.map(|error| error["message"].to_string()),
            streamed_on: published.await,
        }
    }

    pub(crate) async fn recover(&mut self) {
        let url = self.checker.admin_url();
        let mut command = Sapwood::run(&["admin", "recover", "--url", &url]).await;
        assert!(command.exited().await.success(), "{}", command.log());
        let head = self.anvil.mine(2 * FINALITY).await;
        for url in &self.gateways {
            Rpc::new(url).reaches(head).await;
        }
        self.subscriber = subscribe(&self.gateways[0], head.number - Churn::DEPTH).await;
    }
}
