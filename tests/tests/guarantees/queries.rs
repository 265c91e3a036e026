//! Guarantees 1 to 3, under load, with backends on different heads.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use alloy_primitives::Address;
use rand::{RngExt, SeedableRng};
use sapwood_tests::{Anvil, Emitter, Link, Rpc, Sapwood, ScriptedNode, eventually, quantity};
use serde_json::json;
use tokio::time::sleep;

use crate::up;

#[tokio::test]
async fn one_block_per_answer_through_random_reorgs_with_a_lagging_and_a_dying_backend() {
    let node = ScriptedNode::start(100).await;
    let (lagging, dying) = (node.node().await, node.node().await);
    let nodes = [("--archive", &node), ("--state", &lagging), ("--state", &dying)];
    let sapwood = up(&nodes, &["--check-timeout-ms=300", "--block-wait-ms=6000"]).await;
    let (rpc, done) = (sapwood.rpc(), AtomicBool::new(false));
    let moves = async {
        let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(3);
        for round in 0..80 {
            lagging.lag(rng.random_range(0..3));
            match round {
                20 => dying.stop().await,
                50 => dying.restart().await,
                _ => {}
            }
            let depth = rng.random_range(0..8u64).saturating_sub(4);
            node.fork(depth, rng.random_range(1..=3));
            sleep(Duration::from_millis(80)).await;
        }
        done.store(true, Relaxed);
    };
    let reads = async {
        let mut answered = 0;
        while !done.load(Relaxed) {
            let call = json!({ "to": Address::ZERO, "data": format!("{:#06x}", answered % 3) });
            let batch = json!([
                Rpc::request(0, "eth_getBlockByNumber", json!(["latest", false])),
                Rpc::request(1, "eth_call", json!([call])),
                Rpc::request(2, "eth_getBalance", json!([Address::ZERO, "latest"])),
                Rpc::request(3, "eth_estimateGas", json!([call])),
                Rpc::request(4, "eth_blockNumber", json!([])),
            ]);
            let reply = rpc.post(batch.to_string()).await.json();
            let [block, call, balance, gas, height] = [0, 1, 2, 3, 4].map(|i| &reply[i]["result"]);
            assert!(block["hash"].is_string() && *call == block["hash"], "{reply}");
            assert_eq!(node.source_of(balance), node.source_of(call), "{reply}");
            assert!(*gas == block["number"] && *height == block["number"], "{reply}");
            answered += 1;
        }
        answered
    };
    assert!(tokio::join!(moves, reads).1 > 10);
}

#[tokio::test]
async fn servable_as_soon_as_the_height_is_told_although_a_member_lacks_it() {
    let node = ScriptedNode::start(100).await;
    let behind = node.node().await;
    let sapwood = up(&[("--state", &behind), ("--state", &node)], &["--ready-ratio", "0.5"]).await;
    behind.stay_at(node.head());
    let rpc = sapwood.rpc();
    for serial in 0..10 {
        let head = node.extend(1);
        eventually("the height", async || (rpc.block_number().await == head.number).then_some(()))
            .await;
        let call = json!({ "to": Address::repeat_byte(serial) });
        let answer = rpc.call("eth_call", json!([call, format!("{:#x}", head.number)])).await;
        assert_eq!(node.source_of(&answer), head);
    }
}

#[tokio::test]
async fn read_your_writes_while_confirmation_waits_for_a_slow_backend() {
    let anvil = Anvil::start().await;
    let (emitter, slow) = (Emitter::deploy(&anvil).await, Link::to(anvil.addr()).await);
    let up = Sapwood::up().flag("--state", anvil.url()).flag("--archive", slow.url());
    let sapwood = up.start().await;
    slow.delay(Duration::from_millis(100));
    let rpc = sapwood.rpc();
    for value in 1..=8 {
        let raw = anvil.sign(emitter.write(value)).await;
        let hash = rpc.call("eth_sendRawTransaction", json!([raw])).await;
        anvil.mine(1).await;
        let receipt = eventually("a receipt", async || {
            Some(rpc.call("eth_getTransactionReceipt", json!([hash])).await)
                .filter(|r| !r.is_null())
        });
        let expected = Emitter::reading(value, quantity(&receipt.await["blockNumber"]));
        assert_eq!(rpc.call("eth_call", json!([emitter.read()])).await, expected);
    }
}
