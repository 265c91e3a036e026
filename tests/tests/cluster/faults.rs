//! Every role and every server is killed and paused in turn, under a chain that keeps reorganising.

use std::time::Instant;

use sapwood_sdk::v1::Health;
use sapwood_tests::{Anvil, Churn, Link, Process, Sapwood, Subscriber, eventually_eq};
use serde_json::json;

use crate::rig::{Servers, Topic, gunzip_json, leader};

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    Pause,
}

impl Fault {
    fn strike(self, process: &mut Process) {
        match self {
            Self::Kill => process.kill(),
            Self::Pause => process.pause(),
        }
    }

    async fn lift(self, process: &mut Process) {
        match self {
            Self::Kill => process.restart().await,
            Self::Pause => process.resume(),
        }
    }
}

struct Observer<'a> {
    churn: Churn<'a>,
    subscriber: Subscriber,
}

impl Observer<'_> {
    async fn step(&mut self, gateways: &[Sapwood]) {
        let head = self.churn.step().await;
        let urls: Vec<_> = gateways.iter().map(Sapwood::url).collect();
        self.churn.verify(&mut self.subscriber, &urls, head).await;
    }
}

async fn healthy(gateways: &[Sapwood]) {
    for gateway in gateways {
        let problems = async || Some(gateway.status().await).map(|s| (s.health(), s.problems));
        eventually_eq("a healthy gateway", Some((Health::Ok, Vec::new())), problems).await;
    }
}

#[tokio::test]
async fn ordered_exactly_once_and_never_silently_stale_while_each_part_fails_in_turn() {
    let (mut servers, anvil) = tokio::join!(Servers::start(), Anvil::start());
    let churn = Churn::start(&anvil, 11).await;
    let backends =
        [Link::to(anvil.addr()).await, Link::to(anvil.addr()).await, Link::to(anvil.addr()).await];
    let pair = async |role| {
        let start = || {
            let flags = ["--state", "--state", "--archive"].iter().zip(&backends);
            let launch = servers.role(role).flag("--finality-depth", "12");
            flags.fold(launch, |launch, (flag, link)| launch.flag(flag, link.url())).start()
        };
        [start().await, start().await]
    };
    let (mut publishers, mut checkers) = (pair("publisher").await, pair("checker").await);
    let mut gateways = [servers.gateway().await, servers.gateway().await];
    let subscriber = Subscriber::from_number(&gateways[0].url(), 1).await;
    let mut observer = Observer { churn, subscriber };
    observer.step(&gateways).await;

    for fault in [Fault::Kill, Fault::Pause] {
        for (role, pair) in [("publisher", &mut publishers), ("checker", &mut checkers)] {
            healthy(&gateways).await;
            let leading = leader(pair).await;
            observer.churn.step().await;
            fault.strike(&mut pair[leading]);
            let struck = Instant::now();
            observer.step(&gateways).await;
            println!("{role} after {fault:?}: the stream went on in {:?}", struck.elapsed());
            fault.lift(&mut pair[leading]).await;
            observer.step(&gateways).await;
        }
        for (victim, survivor) in [(0, 1), (1, 0)] {
            fault.strike(&mut gateways[victim]);
            observer.subscriber.resume(&gateways[survivor].url()).await.unwrap();
            observer.step(&gateways[survivor..=survivor]).await;
            fault.lift(&mut gateways[victim]).await;
            gateways[victim].ready().await;
            observer.step(&gateways).await;
        }
        match fault {
            Fault::Kill => backends[0].cut().await,
            Fault::Pause => backends[2].blackhole(),
        }
        observer.step(&gateways).await;
        for backend in &backends {
            backend.heal().await;
        }
        for server in [&mut *servers.etcd, &mut *servers.kafka, &mut *servers.s3] {
            healthy(&gateways).await;
            fault.strike(server);
            let head = observer.churn.step().await;
            for gateway in &gateways {
                gateway.rpc().reaches(head).await;
                assert_eq!(gateway.status().await.health(), Health::Degraded);
                gateway.rpc().call("eth_call", json!([observer.churn.emitter.read()])).await;
            }
            fault.lift(server).await;
            observer.step(&gateways).await;
        }
    }

    let canonical = anvil.blocks_from(0).await;
    assert_eq!(observer.subscriber.fold.blocks(), canonical[1..]);
    let mut topic = Topic::open(&servers.kafka, "pipeline_31337");
    topic.reach(anvil.head().await).await;
    topic.assert_equals(&canonical);
}

#[tokio::test]
async fn up_runs_over_the_real_servers_and_kafkas_own_client_reads_both_topics() {
    let (servers, anvil) = tokio::join!(Servers::start(), Anvil::start());
    let sapwood = servers.role("up").flag("--upstream", anvil.url()).start().await;
    let mut subscriber = Subscriber::from_number(&sapwood.url(), 0).await;
    let genesis = anvil.head().await;
    subscriber.reach(genesis).await;
    let dropped = anvil.mine(1).await;
    subscriber.reach(dropped).await;
    anvil.reorg(1, 1).await;
    let head = anvil.head().await;
    subscriber.reach(head).await;

    let read = async |topic: &str, count: &str| {
        let brokers = servers.kafka.brokers();
        let args = [
            ["--bootstrap-server", &brokers],
            ["--topic", topic],
            ["--partition", "0"],
            ["--offset", "earliest"],
            ["--max-messages", count],
            ["--formatter-property", "print.key=true"],
            ["--formatter-property", "line.separator=<end>"],
        ];
        let class = "org.apache.kafka.tools.consumer.ConsoleConsumer";
        let output = servers.kafka.run_tool(class, args.as_flattened()).await;
        let starts = (0..output.len()).filter_map(|at| output[at..].strip_prefix(b"NewBlock\t"));
        starts.map(gunzip_json).collect::<Vec<_>>()
    };
    let context = |block: sapwood_chain::BlockRef| {
        json!([{
            "hash": block.hash, "parentHash": block.parent_hash,
            "blockNumber": block.number, "timestamp": block.timestamp,
        }])
    };
    let inner = read("nodex_pipeline_31337", "3").await;
    let changes = inner.iter().map(|r| json!([r["changeType"], r["newBlocks"], r["dropBlocks"]]));
    assert_eq!(
        changes.skip(1).collect::<Vec<_>>(),
        [json!([1, context(dropped), null]), json!([2, context(head), context(dropped)])]
    );
    let outer = read("pipeline_31337", "4").await;
    let members = ["chain_id", "block_id", "block_height", "block_timestamp", "is_fork"];
    let expected = [(genesis, false), (dropped, false), (dropped, true), (head, false)]
        .map(|(b, is_fork)| json!([31337, b.hash, b.number, b.timestamp, is_fork]));
    assert_eq!(outer.iter().map(|r| json!(members.map(|m| &r[m]))).collect::<Vec<_>>(), expected);
}
