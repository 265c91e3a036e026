//! Roles in processes of their own, over etcd, Kafka and S3.

use std::{
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use sapwood_tests::{Answer, Etcd, Kafka, S3, Sapwood, ScriptedChain, Subscriber, eventually};

use crate::{
    Options,
    calls::{balance_of, warm},
    chain::Genesis,
    load::Workload,
    peers,
    race::{Contender, Samples, race, under_test},
};

const REMOTE_MISS: &str = "A miss, to a query node in another process";

pub(crate) async fn run(options: &Options) {
    let (etcd, kafka, s3) = tokio::join!(Etcd::start(), Kafka::start(), S3::start());
    let role = |role, upstream: String| {
        let launch =
            Sapwood::role(role).flag("--etcd", etcd.url()).flag("--kafka", kafka.brokers());
        launch.flag("--s3", s3.url()).envs(s3.env()).flag("--upstream", upstream)
    };
    let gateway = under_test(Sapwood::role("gateway").flag("--etcd", etcd.url()).spawn()).await;

    // The checker's node gets each block after it is published, and notes when it is first asked.
    let source = ScriptedChain::new(7, 10).node().await;
    let member = source.node().await;
    let publisher = role("publisher", source.url()).flag("--execute", "off").start().await;
    let checker = under_test(role("checker", member.url()).start()).await;
    gateway.ready().await;
    let (mut subscriber, mut delays) =
        (Subscriber::from_number(&gateway.url(), 10).await, Samples::default());
    for _ in 0..options.rounds * 30 {
        member.stay_at(source.head());
        let block = source.extend(1);
        eventually("the checker to hear of it", async || {
            checker.status().await.published.filter(|id| id.number == block.number)
        })
        .await;
        tokio::time::sleep(Duration::from_millis(30)).await;
        let asked = Arc::new(OnceLock::new());
        let note = asked.clone();
        member.on("*", move |_| {
            note.get_or_init(Instant::now);
            Answer::normal()
        });
        member.stay_at(block);
        subscriber.reach(block).await;
        delays.0.push(asked.get().expect("a question").elapsed().as_secs_f64() * 1e3);
    }
    let (p50, p99) = (delays.median(), delays.percentile(99));
    println!("\nFrom a quorum to a subscriber, over Kafka: p50 {p50:.1} ms, p99 {p99:.1} ms");
    if options.profile {
        let metrics = checker.metrics().await;
        let steps = metrics
            .lines()
            .filter_map(|line| line.strip_prefix("sapwood_checker_step_seconds_sum"));
        for (labels, seconds) in steps.filter_map(|line| line.split_once(' ')) {
            let each = seconds.parse::<f64>().expect("a sum") * 1e3 / delays.0.len() as f64;
            println!("Profile: {labels} {each:.1} ms");
        }
    }
    drop((publisher, checker, subscriber, gateway));
    if !options.wants(REMOTE_MISS) {
        return;
    }

    let genesis = Genesis::write();
    let geth = genesis.geth(options, "12").await;
    let _publisher = role("publisher", geth.url()).flag("--execute", "on").start().await;
    let (_checker, node) =
        (role("checker", geth.url()).start().await, role("node", geth.url()).start().await);
    let gateway = under_test(
        Sapwood::role("gateway").flag("--etcd", etcd.url()).flag("--chain-id", "1337").start(),
    )
    .await;
    let (nginx, _nginx) = peers::nginx(node.addr()).await;
    let workload = Workload { name: REMOTE_MISS, connections: 64, make: Box::new(balance_of) };
    warm(&gateway, &node, &workload).await;
    let mut contenders = vec![Contender::new("Sapwood", gateway.url(), &gateway), nginx];
    let mut _nodex_proxy = None;
    if let Some(program) = &options.nodex_proxy {
        // It finds the node by the keys that Sapwood's roles wrote.
        let (contender, process) = peers::nodex_proxy(program, &etcd, 1337).await;
        contenders.push(contender);
        _nodex_proxy = Some(process);
    }
    race(options, &workload, &contenders).await;
}
