//! Several upstreams, and ones that misbehave.

use std::future::pending;

use sapwood_sdk::v1::{Health, Pool};
use sapwood_tests::{Answer, ScriptedChain, ScriptedNode};

use crate::rig::{Rig, member, seen};

async fn two(height: u64) -> (ScriptedNode, ScriptedNode) {
    let first = ScriptedNode::start(height).await;
    let second = first.node().await;
    (first, second)
}

#[tokio::test]
async fn it_fails_over_between_upstreams_and_reports_the_loss_of_all() {
    let (a, b) = two(5).await;
    let rig = Rig::scripted(&[&a, &b]);
    let (publisher, mut log) = rig.open().await;
    a.stop().await;
    log.extends(&a).await;
    log.reaches(a.fork(1, 1)).await;
    b.stop().await;
    publisher.reports("no upstream can supply").await;
    a.restart().await;
    log.extends(&a).await;
    publisher.is(Health::Ok).await;
}

#[tokio::test]
async fn an_upstream_that_hangs_or_withholds_logs_does_not_stop_the_chain() {
    let (a, b) = two(5).await;
    let rig = Rig::scripted(&[&a, &b]);
    let (_publisher, mut log) = rig.open().await;
    for (faulty, method, hangs) in [(&a, "*", true), (&b, "eth_getLogs", false)] {
        a.behave();
        faulty.on(method, move |_| match hangs {
            true => Answer::normal().until(pending()),
            false => Answer::result(serde_json::json!([])),
        });
        let block = log.extends(&a).await;
        assert_eq!(rig.mesh.objects.logs(block.hash).await.unwrap().unwrap().logs.len(), 1);
        // The calls that hang end with their connections.
        faulty.stop().await;
        faulty.restart().await;
    }
}

#[tokio::test]
async fn losing_the_upstream_that_is_ahead_is_no_reorg() {
    let (a, b) = two(20).await;
    b.lag(5);
    let rig = Rig::scripted(&[&b, &a]);
    let (_publisher, mut log) = rig.open().await;
    log.reaches(a.head()).await;
    a.stop().await;
    a.extend(1);
    seen(&b).await;
    b.lag(0);
    log.reaches(a.head()).await;
    assert_eq!((&log.chain, log.reorgs), (&a.blocks_from(0), 0));
}

#[tokio::test]
async fn a_fallback_gets_no_call_until_it_is_needed() {
    let (own, fallback) = two(5).await;
    let rig = Rig::scripted(&[&own]);
    rig.members.send_modify(|members| members.insert(0, member(&fallback.url(), Pool::Fallback)));
    let (_publisher, mut log) = rig.open().await;
    log.extends(&own).await;
    assert!(fallback.calls().is_empty());
    own.stop().await;
    log.extends(&own).await;
}

#[tokio::test]
async fn an_upstream_on_another_chain_is_refused_without_showing_its_key() {
    let (node, stranger) = (ScriptedNode::start(5).await, ScriptedChain::new(5, 50).node().await);
    let rig = Rig::scripted(&[]);
    let publisher = rig.start();
    publisher.reports("has no upstream").await;
    let urls = [format!("{}/v2/hunter2", stranger.url()), node.url()];
    rig.members.send_replace(urls.iter().map(|url| member(url, Pool::Unspecified)).collect());
    let problem = publisher.reports("it is on chain 5, not on chain 1337").await;
    assert!(!problem.contains("hunter2"));
    let mut log = rig.reader();
    assert_eq!(log.next().await.added, node.blocks_from(0));
}

#[tokio::test]
async fn one_upstream_below_finality_is_reported_and_halts_nothing() {
    let (a, b) = two(20).await;
    let mut rig = Rig::scripted(&[&a, &b]);
    rig.config.finality_depth = Some(3);
    let (publisher, mut log) = rig.open().await;
    seen(&b).await;
    a.stay_at(a.side_branch(a.block(10), 15));
    publisher.reports("finality violated").await;
    log.extends(&b).await;
    assert_eq!(publisher.status().health(), Health::Degraded);
}

#[tokio::test]
async fn a_query_node_does_not_hide_the_loss_of_the_only_full_node() {
    let (full, query) = two(5).await;
    query.on("eth_getLogs", |_| Answer::error(-32601, "Method not found"));
    let rig = Rig::scripted(&[&full, &query]);
    let (publisher, _log) = rig.open().await;
    full.stop().await;
    publisher.reports("no upstream can supply").await;
    seen(&query).await;
    publisher.reports("is not followed").await;
}
