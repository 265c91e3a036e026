//! Guarantee 9: which head a gateway takes from its backends, when nothing confirms one.

use std::time::Duration;

use sapwood_chain::BlockRef;
use sapwood_tests::{Answer, Launch, Sapwood, ScriptedNode, eventually};
use serde_json::json;
use tokio::time::sleep;

/// A gateway with no checker, which takes its head from these nodes.
fn lone_gateway(nodes: &[&ScriptedNode]) -> Launch {
    nodes
        .iter()
        .fold(Sapwood::role("gateway"), |launch, node| launch.flag("--upstream", node.url()))
}

/// Checks for some seconds that no call is answered from a block that `node` has never followed.
async fn keeps_to(gateway: &Sapwood, node: &ScriptedNode, blocks: &[BlockRef]) {
    for _ in 0..50 {
        let block = node.source_of(&gateway.rpc().call("eth_call", json!([{}])).await);
        assert!(blocks.contains(&block), "answered at {block}");
        sleep(Duration::from_millis(100)).await;
    }
}

#[tokio::test]
async fn backends_that_merely_lag_do_not_keep_the_head_on_a_dropped_block() {
    let node = ScriptedNode::start(20).await;
    let (second, third) = (node.node().await, node.node().await);
    let gateway =
        lone_gateway(&[&node, &second, &third]).flag("--block-wait-ms", "6000").start().await;
    gateway.rpc().reaches(node.head()).await;
    second.stay_at(node.head());
    third.stay_at(node.head());
    gateway.rpc().reaches(node.extend(2)).await;
    node.forget_orphans();
    let dropped = node.head();
    node.fork(3, 1);
    let answer = gateway.rpc().call("eth_call", json!([{}])).await;
    assert_eq!(node.source_of(&answer).number + 2, dropped.number);
}

#[tokio::test]
async fn one_backend_on_a_longer_fork_does_not_outvote_two_that_wait_for_the_next_block() {
    let node = ScriptedNode::start(20).await;
    let (second, stray) = (node.node().await, node.node().await);
    let gateway = lone_gateway(&[&node, &second, &stray]).start().await;
    gateway.rpc().reaches(node.extend(1)).await;
    sleep(Duration::from_secs(1)).await;
    stray.stay_at(node.side_branch(node.block(18), 9));
    keeps_to(&gateway, &node, &[node.head()]).await;
    gateway.rpc().reaches(node.extend(1)).await;
}

#[tokio::test]
async fn a_tied_vote_goes_to_the_branch_that_keeps_most_of_the_chain() {
    let node = ScriptedNode::start(20).await;
    let stray = node.node().await;
    let gateway = lone_gateway(&[&node, &stray]).start().await;
    let old = node.extend(1);
    gateway.rpc().reaches(old).await;
    stray.stay_at(node.side_branch(node.block(18), 9));
    sleep(Duration::from_secs(1)).await;
    let head = node.extend(2);
    keeps_to(&gateway, &node, &[old, head]).await;
    gateway.rpc().reaches(head).await;
}

#[tokio::test]
async fn a_vote_that_changes_nothing_does_not_start_the_next() {
    let node = ScriptedNode::start(20).await;
    let stray = node.node().await;
    let gateway = lone_gateway(&[&node, &stray]).start().await;
    gateway.rpc().reaches(node.extend(1)).await;
    stray.stay_at(node.side_branch(node.block(18), 9));
    sleep(Duration::from_secs(1)).await;
    let began = tokio::time::Instant::now();
    stray.clear_calls();
    sleep(Duration::from_secs(2)).await;
    let calls = stray.calls().len();
    assert!((calls as f64) < 60.0 * began.elapsed().as_secs_f64(), "{calls} calls");
}

/// So it is just after a reorg to a shorter branch, before their heads are polled again.
#[tokio::test]
async fn a_stray_does_not_win_because_the_others_have_no_block_at_its_height() {
    let node = ScriptedNode::start(20).await;
    let (second, stray) = (node.node().await, node.node().await);
    let gateway = lone_gateway(&[&node, &second, &stray]).start().await;
    let old = node.extend(1);
    gateway.rpc().reaches(old).await;
    for honest in [&node, &second] {
        honest.on("eth_getBlockByNumber", |call| match call.params[0] == "0x17" {
            true => Answer::result(json!(null)),
            false => Answer::normal(),
        });
    }
    stray.stay_at(node.side_branch(node.block(18), 5));
    sleep(Duration::from_secs(1)).await;
    let head = node.extend(4);
    keeps_to(&gateway, &node, &[old, head]).await;
    node.behave();
    second.behave();
    gateway.rpc().reaches(head).await;
}

/// So it is when a second reorg comes between the polls of two honest backends.
#[tokio::test]
async fn a_stray_does_not_win_a_vote_that_is_split_three_ways() {
    let node = ScriptedNode::start(20).await;
    let (second, stray) = (node.node().await, node.node().await);
    let gateway = lone_gateway(&[&node, &second, &stray]).start().await;
    gateway.rpc().reaches(node.extend(1)).await;
    for (backend, kept) in [(&stray, 19), (&second, 10)] {
        backend.stay_at(node.side_branch(node.block(kept), 24 - kept));
        sleep(Duration::from_secs(1)).await;
    }
    let head = node.fork(11, 14);
    for _ in 0..40 {
        assert_eq!(gateway.rpc().call("eth_blockNumber", json!([])).await, "0x15");
        sleep(Duration::from_millis(100)).await;
    }
    second.stay_at(head);
    gateway.rpc().reaches(head).await;
}

#[tokio::test]
async fn a_gateway_that_was_frozen_does_not_answer_from_a_block_that_was_dropped_meanwhile() {
    let node = ScriptedNode::start(20).await;
    let mut gateway = lone_gateway(&[&node]).flag("--block-wait-ms", "6000").start().await;
    let rpc = gateway.rpc();
    let read = async || node.source_of(&rpc.call("eth_call", json!([{}, "0x14"])).await);
    assert_eq!(read().await, node.head());
    gateway.pause();
    node.fork(1, 3);
    // The polls that would show it are far slower than any before them.
    node.on("eth_getBlockByNumber", |call| match call.params[0] == "latest" {
        true => Answer::normal().after(Duration::from_millis(500)),
        false => Answer::normal(),
    });
    let thaw = async {
        sleep(Duration::from_secs(2)).await;
        gateway.resume();
    };
    assert_eq!(tokio::join!(read(), thaw).0, node.block(20));
}

#[tokio::test]
async fn a_burst_of_confirmed_blocks_between_two_polls_does_not_leave_the_say_to_a_stray() {
    let node = ScriptedNode::start(20).await;
    let (second, stray) = (node.node().await, node.node().await);
    let nodes = [("--state", &node), ("--state", &second), ("--state", &stray)];
    let sapwood = crate::up(&nodes, &["--block-wait-ms", "600"]).await;
    stray.stay_at(node.side_branch(node.block(18), 9));
    crate::confirms(&sapwood, node.extend(1)).await;
    for _ in 0..2 {
        crate::confirms(&sapwood, node.extend(5)).await;
        keeps_to(&sapwood, &node, &[node.head()]).await;
    }
}

#[tokio::test]
async fn a_backend_that_is_catching_up_does_not_hold_the_head_back() {
    let node = ScriptedNode::start(5000).await;
    let (second, slow) = (node.node().await, node.node().await);
    slow.stay_at(node.block(1));
    let import = async {
        for number in 2..4000 {
            slow.stay_at(node.block(number));
            sleep(Duration::from_millis(100)).await;
        }
    };
    let follow = async {
        let gateway = lone_gateway(&[&node, &second, &slow]).start().await;
        gateway.rpc().reaches(node.head()).await;
        gateway.rpc().reaches(node.extend(1)).await;
    };
    tokio::select! {
        () = import => panic!("the head waited for it"),
        () = follow => {}
    }
}

#[tokio::test]
async fn one_backend_of_three_cannot_halt_the_chain_though_it_alone_moves() {
    let node = ScriptedNode::start(20).await;
    let (second, stray) = (node.node().await, node.node().await);
    let gateway = lone_gateway(&[&node, &second, &stray]).flag("--finality-depth", "4");
    let gateway = gateway.start().await;
    eventually("finality", async || gateway.status().await.finalized).await;
    let mut astray = node.side_branch(node.block(10), 12);
    // That is longer than the two keep their say.
    for _ in 0..36 {
        stray.stay_at(astray);
        sleep(Duration::from_secs(1)).await;
        astray = node.side_branch(astray, 1);
    }
    stray.clear_calls();
    keeps_to(&gateway, &node, &[node.head()]).await;
    let traced = stray.calls_to("eth_getBlockByNumber");
    assert!(traced.iter().filter(|call| call.params[0] == "0x11").count() <= 4, "{traced:?}");

    second.stay_at(astray);
    eventually("the halt", async || gateway.status().await.halt).await;
}

#[tokio::test]
async fn a_query_node_that_echoes_the_old_branch_does_not_prevent_a_halt() {
    let node = ScriptedNode::start(20).await;
    let leafage = node.node().await;
    leafage.on("getLatestBlock", |_| Answer::result(json!({ "height": 20 })));
    leafage.on("eth_gasPrice", |_| Answer::error(-32601, "method not found"));
    leafage.stay_at(node.head());
    let gateway = lone_gateway(&[&node, &leafage]).flag("--finality-depth", "4").start().await;
    eventually("finality", async || gateway.status().await.finalized).await;
    node.fork(10, 12);
    eventually("the halt", async || {
        node.extend(1);
        sleep(Duration::from_millis(500)).await;
        gateway.status().await.halt
    })
    .await;
}
