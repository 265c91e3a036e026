//! What is stored before a record, and for how long.

use std::time::Duration;

use sapwood_chain::ChainKey;
use sapwood_mesh::{S3Config, SeamsConfig};
use sapwood_sdk::v1::Health;
use sapwood_tests::{Answer, Link, S3, ScriptedChain, ScriptedNode, eventually_eq};

use crate::rig::Rig;

#[tokio::test]
async fn no_record_precedes_its_objects_through_an_outage_of_s3() {
    let (s3, node) = tokio::join!(S3::start(), ScriptedNode::start(3));
    let link = Link::to(s3.addr()).await;
    let variables = s3.env().into_iter().chain([("AWS_ENDPOINT_URL", link.url())]);
    let variables = variables.map(|(name, value)| (name.into(), value.into())).collect();
    let bucket = S3Config { url: s3.url(), outer_url: None, variables };
    let chain = ChainKey { id: ScriptedChain::ID, version: Some("a-b".into()) };
    let seams = SeamsConfig { s3: Some(bucket), ..SeamsConfig::default() };
    let rig = Rig::new(chain, &[node.url()], seams);
    let (publisher, mut log) = rig.open().await;

    link.cut().await;
    let head = node.extend(2);
    publisher.reports("cannot store block").await;
    assert_eq!(rig.records().await, 1);
    link.heal().await;
    log.reaches(head).await;
    publisher.is(Health::Ok).await;
    let key = format!("data/{}/1337/a-b/{}/block", S3::BUCKET, head.hash);
    assert!(s3.dir().join(key).exists(), "a version keeps its hyphen");
}

#[tokio::test]
async fn blocks_whose_logs_are_refused_are_published_without_them() {
    let node = ScriptedNode::start(3).await;
    let mut rig = Rig::scripted(&[&node]);
    rig.config.stall_timeout = Duration::from_millis(300);
    let (publisher, mut log) = rig.open().await;
    node.on("eth_getLogs", |_| Answer::error(-32000, "logs are switched off"));
    for _ in 0..2 {
        let block = log.extends(&node).await;
        assert_eq!(rig.mesh.objects.logs(block.hash).await.unwrap(), None);
    }
    let failures = publisher.metric("failures_total");
    log.extends(&node).await;
    assert_eq!(publisher.metric("failures_total"), failures, "it no longer waits for them");
    assert_eq!(publisher.metric("blocks_without_logs_total"), 3);

    node.behave();
    let block = log.extends(&node).await;
    assert!(rig.mesh.objects.logs(block.hash).await.unwrap().is_some());
}

#[tokio::test]
async fn a_folder_keeps_only_recent_blocks_whichever_run_stored_them() {
    let node = ScriptedNode::start(4).await;
    let mut rig = Rig::scripted(&[&node]);
    (rig.config.finality_depth, rig.config.retain_blocks) = (Some(4), 10);
    let (publisher, mut log) = rig.open().await;
    log.reaches(node.fork(2, 3)).await;
    publisher.stop().await;

    let _publisher = rig.start();
    log.reaches(node.extend(14)).await;
    let mut kept: Vec<_> = node.blocks_from(19 - 4 - 10).iter().map(|block| block.hash).collect();
    let stored = async || {
        let mut hashes = rig.mesh.objects.stored_blocks().await.unwrap();
        hashes.sort();
        hashes
    };
    kept.sort();
    eventually_eq("the stored blocks", kept, stored).await;
}
