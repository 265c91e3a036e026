//! The harness keeps the promises that other tests lean on.

use std::{path::Path, time::Duration};

use alloy_primitives::U64;
use sapwood_tests::{
    Answer, Anvil, Certs, Emitter, Etcd, Fold, Kafka, Link, Process, Ready, Rpc, S3, ScriptedChain,
    ScriptedNode, eventually,
};
use serde_json::json;
use tokio::time::{Instant, timeout};

#[tokio::test]
async fn anvil_forks_and_returns_to_an_earlier_branch() {
    let anvil = Anvil::start().await;
    let emitter = Emitter::deploy(&anvil).await;
    emitter.emit(&anvil, 7).await;
    let first = emitter.emit(&anvil, 8).await;
    let read = async || anvil.rpc().call("eth_call", json!([emitter.read(), "latest"])).await;

    let branch = anvil.reorg(2, 2).await;
    assert_ne!(anvil.head().await.hash, first.hash);
    assert_eq!(read().await, Emitter::reading(0, 3));
    anvil.reorg(2, 1).await;
    assert_eq!(anvil.head().await.number, 2);
    anvil.reorg(1, 4).await;

    anvil.switch_to(&branch).await;
    assert_eq!(anvil.head().await, first);
    assert_eq!(read().await, Emitter::reading(8, 3));
    let logs = anvil.rpc().call("eth_getLogs", json!([{ "blockHash": first.hash }])).await;
    assert_eq!(logs[0]["topics"], json!([Emitter::TOPIC, Emitter::word(8)]));
}

#[tokio::test]
async fn scripted_nodes_answer_from_their_own_view() {
    let ahead = ScriptedNode::start(10).await;
    let behind = ahead.node().await;
    behind.lag(2);
    let dropped = ahead.head();
    let head = ahead.fork(1, 1);
    let call = async |node: &ScriptedNode, block| {
        let answer = node.rpc().try_call("eth_call", json!([{}, block])).await;
        answer.ok().map(|answer| node.source_of(&answer))
    };

    assert_eq!(ahead.rpc().head().await, head);
    assert_eq!(call(&behind, json!("latest")).await, Some(ahead.block(8)));
    assert_eq!(call(&ahead, json!({ "blockHash": dropped.hash })).await, Some(dropped));
    assert_eq!(call(&behind, json!(dropped.hash)).await, None);
    ahead.keep_state(3);
    assert_eq!(call(&ahead, json!(U64::from(8))).await, Some(ahead.block(8)));
    assert_eq!(call(&ahead, json!(U64::from(7))).await, None);
    ahead.switch_to(dropped);
    assert_eq!(call(&ahead, json!("latest")).await, Some(dropped));

    behind.on("eth_call", |_| Answer::hang_up());
    assert_eq!(call(&behind, json!("latest")).await, None);
    assert_eq!(behind.calls_to("eth_call").len(), 3);
    ahead.stop().await;
    assert_eq!(call(&ahead, json!("latest")).await, None);
    ahead.restart().await;
    assert_eq!(call(&ahead, json!("latest")).await, Some(dropped));
}

#[tokio::test]
async fn a_link_delays_cuts_and_stalls() {
    let node = ScriptedNode::start(1).await;
    let link = Link::to(node.addr()).await;
    let rpc = Rpc::new(link.url());
    let moment = Duration::from_millis(100);

    link.delay(moment);
    let started = Instant::now();
    rpc.head().await;
    assert!(started.elapsed() >= 2 * moment);
    link.cut().await;
    assert_eq!(rpc.block("latest").await, None);
    link.heal().await;
    link.blackhole();
    let mut stalled = Box::pin(rpc.head());
    assert!(timeout(moment, &mut stalled).await.is_err());
    link.heal().await;
    assert_eq!(stalled.await, node.head());
}

#[test]
#[should_panic = "does not follow"]
fn a_fold_refuses_a_gap() {
    let (chain, mut fold) = (ScriptedChain::new(1, 3), Fold::default());
    fold.push(chain.block(1), Vec::new());
    fold.push(chain.block(3), Vec::new());
}

#[tokio::test]
async fn a_paused_child_and_its_own_children_die_on_drop() {
    let mut shell = Process::new("shell", "sh", Ready::Printed("\n"));
    shell.command().args(["-c", "sleep 600 & echo $!; wait"]);
    shell.restart().await;
    let pids = [shell.pid().to_string(), shell.log().trim().to_owned()];
    shell.pause();
    drop(shell);
    for pid in pids {
        // A zombie has no executable.
        let gone = async || (!Path::new(&format!("/proc/{pid}/exe")).exists()).then_some(());
        eventually("the process to go", gone).await;
    }
}

#[tokio::test]
async fn etcd_keeps_its_keys_across_a_kill() {
    let certs = Certs::generate();
    let mut etcd = Etcd::start_secure(&certs).await;
    etcd.put("1/a", "kept").await;
    etcd.put("1/b", "deleted").await;
    etcd.delete("1/b").await;
    etcd.compact().await;
    etcd.restart().await;
    assert_eq!(etcd.list("").await, [("1/a".to_owned(), "kept".to_owned())].into());
}

#[tokio::test]
async fn s3_comes_back_and_demands_credentials() {
    let mut s3 = S3::start().await;
    s3.restart().await;
    let reply = Rpc::new(s3.endpoint()).get(&format!("/{}", S3::BUCKET)).await.unwrap();
    assert_eq!(reply.status, 403);
}

#[tokio::test]
async fn kafka_keeps_its_topics_across_a_kill() {
    let certs = Certs::generate();
    let mut kafka = Kafka::start_with(Some(&certs), "").await;
    let tool = "org.apache.kafka.tools.TopicCommand";
    let server = format!("--bootstrap-server={}", kafka.brokers());
    kafka.run_tool(tool, &[&server, "--create", "--topic=kept"]).await;
    kafka.restart().await;
    assert_eq!(kafka.run_tool(tool, &[&server, "--list"]).await, b"kept\n");
}
