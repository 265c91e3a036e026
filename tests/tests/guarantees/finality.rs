//! Guarantee 7.

use sapwood_sdk::v1::{Health, Step};
use sapwood_tests::{Sapwood, ScriptedNode, Subscriber, eventually, eventually_eq};
use serde_json::json;
use tonic::Code;

use crate::{confirms, up};

#[tokio::test]
async fn finality_halts_loudly_outlasts_a_kill_and_is_recovered_by_command() {
    let node = ScriptedNode::start(20).await;
    node.finalize(17);
    let mut sapwood = up(&[("--upstream", &node)], &[]).await;
    let (old, finalized) = (node.head(), node.block(17));
    let mut subscriber = Subscriber::from_number(&sapwood.url(), 15).await;
    subscriber
        .read_until(|fold| fold.tip() == Some(old) && fold.finalized() == Some(finalized))
        .await;

    node.fork(5, 7);
    let ended = subscriber.step().await.unwrap_err();
    assert_eq!(ended.code(), Code::FailedPrecondition);
    for hash in [finalized.hash, node.block(17).hash] {
        assert!(ended.message().contains(&hash.to_string()), "{ended}");
    }
    eventually("the halt record", async || sapwood.status().await.halt).await;
    sapwood.restart().await;
    eventually_eq("the halt", Health::Halted, async || sapwood.status().await.health()).await;
    assert_eq!(sapwood.status().await.confirmed, Some(old.id().into()));
    assert!(sapwood.metrics().await.contains("sapwood_chain_halted{chain=\"1337\"} 1\n"));
    let error = sapwood.rpc().error("eth_call", json!([{}, "latest"])).await;
    assert!(error["message"].as_str().unwrap().contains("halted"), "{error}");

    let mut recover = Sapwood::run(&["admin", "recover", "--url", &sapwood.admin_url()]).await;
    assert!(recover.exited().await.success());
    confirms(&sapwood, node.head()).await;
    let head = node.extend(1);
    sapwood.rpc().reaches(head).await;
    subscriber.resume(&sapwood.url()).await.unwrap();
    assert_eq!(subscriber.step().await.unwrap_err().code(), Code::OutOfRange);
    let steps = Subscriber::from_number(&sapwood.url(), 16).await.reach(head).await;
    assert!(steps.iter().all(|step| step.step() != Step::Undo));
}
