//! Guarantee 4, and the lookups of confirmed blocks.

use std::time::Duration;

use sapwood_chain::hash_bytes;
use sapwood_sdk::v1::{self, Step, checker_service_client::CheckerServiceClient};
use sapwood_tests::{Answer, Sapwood, ScriptedNode, Subscriber, eventually};
use tokio::time::sleep;
use tonic::Code;

use crate::{confirms, up};

/// Long enough that no member leaves during a test.
const PATIENT: [&str; 2] = ["--check-timeout-ms", "600000"];

/// Returns once the checker has asked `node` again and again for a block that it lacks.
async fn is_waited_for(node: &ScriptedNode) {
    node.clear_calls();
    eventually("the checker's questions", async || (node.calls().len() > 12).then_some(())).await;
}

async fn confirmed(sapwood: &Sapwood) -> Option<v1::BlockId> {
    sapwood.status().await.confirmed
}

#[tokio::test]
async fn confirmed_means_quorum_by_hash() {
    let node = ScriptedNode::start(20).await;
    let (second, third) = (node.node().await, node.node().await);
    let nodes = [("--state", &node), ("--state", &second), ("--state", &third)];
    let sapwood = up(&nodes, &PATIENT).await;
    let old = node.head();
    third.stay_at(old);
    let rival = node.fork(1, 1);
    eventually("publication", async || {
        sapwood.status().await.published.filter(|block| *block == rival.id().into())
    })
    .await;
    is_waited_for(&third).await;
    assert_eq!(confirmed(&sapwood).await, Some(old.id().into()));
    third.lag(0);
    confirms(&sapwood, rival).await;
}

#[tokio::test]
async fn a_block_that_is_replaced_before_its_quorum_is_never_sent() {
    let node = ScriptedNode::start(20).await;
    let archive = node.node().await;
    let sapwood = up(&[("--state", &node), ("--archive", &archive)], &PATIENT).await;
    let mut subscriber = Subscriber::from_number(&sapwood.url(), 21).await;
    archive.stay_at(node.head());
    node.extend(1);
    is_waited_for(&archive).await;
    let head = node.fork(1, 2);
    archive.lag(0);
    let steps = subscriber.reach(head).await;
    assert_eq!(steps.iter().map(|step| step.step()).collect::<Vec<_>>(), [Step::New; 2]);
}

#[tokio::test]
async fn a_checker_that_was_held_up_confirms_nothing_on_what_it_heard_before() {
    let node = ScriptedNode::start(20).await;
    let stuck = node.node().await;
    let mut sapwood = up(&[("--state", &node), ("--archive", &stuck)], &[]).await;
    let mut subscriber = Subscriber::from_number(&sapwood.url(), 21).await;
    stuck.stay_at(node.head());
    node.extend(1);
    is_waited_for(&stuck).await;
    sapwood.pause();
    let head = node.fork(1, 2);
    // That is longer than a member may miss a block.
    sleep(Duration::from_secs(5)).await;
    sapwood.resume();
    let steps = subscriber.reach(head).await;
    assert_eq!(steps.iter().map(|step| step.step()).collect::<Vec<_>>(), [Step::New; 2]);
}

#[tokio::test]
async fn a_backend_that_takes_most_of_the_timeout_for_each_call_still_confirms() {
    let node = ScriptedNode::start(20).await;
    for method in ["eth_chainId", "eth_getBlockByNumber"] {
        node.on(method, |_| Answer::normal().after(Duration::from_millis(600)));
    }
    let sapwood = Sapwood::up().flag("--upstream", node.url()).flag("--check-timeout-ms", "1100");
    confirms(&sapwood.start().await, node.head()).await;
}

#[tokio::test]
async fn a_member_that_dies_or_sticks_leaves_and_the_stream_goes_on() {
    let node = ScriptedNode::start(20).await;
    let (dead, stuck) = (node.node().await, node.node().await);
    let sapwood = up(&[("--state", &node), ("--state", &dead), ("--archive", &stuck)], &[]).await;
    dead.stop().await;
    stuck.stay_at(node.head());
    confirms(&sapwood, node.extend(1)).await;
    assert_eq!(sapwood.log().matches("leaves the quorum").count(), 2);
    stuck.lag(0);
    let joins = format!("{} joins the quorum", stuck.addr().port());
    eventually("its return", async || sapwood.log().find(&joins)).await;
}

#[tokio::test]
async fn confirmed_blocks_are_looked_up_by_height_and_hash_after_a_reorg_and_a_restart() {
    let node = ScriptedNode::start(20).await;
    let mut sapwood = up(&[("--upstream", &node)], &[]).await;
    let dropped = node.extend(2);
    confirms(&sapwood, dropped).await;
    let head = node.fork(2, 1);
    confirms(&sapwood, head).await;
    sapwood.restart().await;

    let client = CheckerServiceClient::connect(sapwood.url()).await.unwrap();
    let latest = eventually("the checker", async || {
        client.clone().get_latest_block(v1::GetLatestBlockRequest::default()).await.ok()
    });
    let info = |block: sapwood_chain::BlockRef, is_fork| {
        let (number, hash) = (block.number, hash_bytes(block.hash));
        Some(v1::ConfirmedBlock { number, hash, validation_hash: None, is_fork })
    };
    assert_eq!(latest.await.into_inner().block, info(head, false));
    let (mut client, chain, hash) = (client, String::new(), hash_bytes(dropped.hash));
    let request = v1::GetBlockByIdRequest { chain: chain.clone(), hash: hash.clone() };
    assert_eq!(client.get_block_by_id(request).await.unwrap().get_ref().block, info(dropped, true));
    let request = v1::BlockIsValidRequest { chain: chain.clone(), hash };
    assert!(!client.block_is_valid(request).await.unwrap().get_ref().valid);
    let request = v1::GetBlockByHeightRequest { chain, number: dropped.number };
    assert_eq!(client.get_block_by_height(request).await.unwrap_err().code(), Code::NotFound);
}

#[tokio::test]
async fn calls_are_answered_while_a_reorg_that_no_backend_survives_waits_for_its_quorum() {
    let node = ScriptedNode::start(20).await;
    let (second, stray) = (node.node().await, node.node().await);
    let nodes = [("--state", &node), ("--state", &second), ("--archive", &stray)];
    let sapwood = up(&nodes, &[PATIENT, ["--block-wait-ms", "6000"]].concat()).await;
    let old = node.head();
    stray.stay_at(node.side_branch(node.block(18), 9));
    // The two that agree hear of it some time apart, so the first has stood still for a while.
    second.stay_at(old);
    let head = node.fork(1, 2);
    sleep(Duration::from_secs(2)).await;
    second.lag(0);
    for serial in 0_u32.. {
        let call = serde_json::json!([{ "data": format!("{serial:#010x}") }]);
        match node.source_of(&sapwood.rpc().call("eth_call", call).await) {
            block if block == head => break,
            block => assert_eq!(block, old),
        }
    }
    assert_eq!(confirmed(&sapwood).await, Some(old.id().into()));
}
