//! An indexer in a process of its own.

use sapwood_sdk::v1::Health;
use sapwood_tests::{S3, Sapwood, ScriptedNode, eventually, eventually_eq};
use serde_json::json;

use crate::{agrees, get_logs, indexes, range, reports, seals_below, segment_names};

const FLAGS: [&str; 4] = ["--index-from", "0", "--segment-blocks", "10"];

#[tokio::test]
async fn an_indexer_seals_to_s3_and_a_gateway_does_without_it_when_it_dies() {
    let (node, s3) = (ScriptedNode::start(105).await, S3::start().await);
    node.finalize(100);
    let source = Sapwood::up().flag("--upstream", node.url()).start().await;
    let indexer = Sapwood::role("indexer").flag("--gateway-url", source.url()).args(FLAGS);
    let mut indexer = indexer.flag("--s3", s3.url()).envs(s3.env()).start().await;
    let gateway = Sapwood::role("gateway").flag("--upstream", node.url());
    let gateway = gateway.flag("--indexer-url", indexer.url()).start().await;
    seals_below(&indexer, 100).await;
    assert_eq!(segment_names(&indexer), [""; 0]);
    agrees(&gateway, &node).await;

    let expected = async |to| node.rpc().call("eth_getLogs", json!([range(3, to)])).await;
    assert_eq!(get_logs(&gateway.rpc(), &range(3, 99)).await, (expected(99).await, "index".into()));
    indexer.kill();
    let without = get_logs(&gateway.rpc(), &range(3, 98)).await;
    assert_eq!(without, (expected(98).await, "upstream".into()));
}

#[tokio::test]
async fn an_indexer_notices_a_finality_violation_for_itself() {
    let node = ScriptedNode::start(30).await;
    node.finalize(25);
    let mut source = Sapwood::up().flag("--upstream", node.url()).start().await;
    let indexer = Sapwood::role("indexer").flag("--gateway-url", source.url()).args(FLAGS);
    let mut indexer = indexer.start().await;
    indexes(&indexer, node.head()).await;
    eventually_eq("finality", Some(node.block(25).id().into()), async || {
        indexer.status().await.finalized
    })
    .await;
    let finalized = node.block(25);

    // A cluster that has lost its data knows nothing of the old branch.
    source.kill();
    reports(&indexer, "cannot ask the gateway").await;
    indexer.kill();
    std::fs::remove_dir_all(source.data_dir()).unwrap();
    node.fork(15, 16);
    source.restart().await;
    indexer.restart().await;
    reports(&indexer, &finalized.hash.to_string()).await;
    let halt = eventually("the halt", async || indexer.status().await.halt).await;
    assert_eq!((halt.role.as_str(), indexer.status().await.health()), ("indexer", Health::Halted));

    let mut recover = Sapwood::run(&["admin", "recover", "--url", &indexer.admin_url()]).await;
    assert!(recover.exited().await.success(), "{}", recover.log());
    agrees(&indexer, &node).await;
}
