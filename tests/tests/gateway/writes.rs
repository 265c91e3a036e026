//! Transactions, and the methods that no client may call by default.

use alloy_primitives::keccak256;
use http::Response;
use sapwood_tests::{Answer, Anvil, Emitter, Sapwood, ScriptedNode, eventually};
use serde_json::json;

use crate::{assert_error, single, state_and_archive, up};

const SEND: &str = "eth_sendRawTransaction";

#[tokio::test]
async fn after_a_receipt_latest_shows_the_transaction() {
    let anvil = Anvil::start().await;
    let emitter = Emitter::deploy(&anvil).await;
    let sapwood = Sapwood::up().flag("--upstream", anvil.url()).start().await;
    let rpc = sapwood.rpc();
    for value in 1..=5 {
        let hash = rpc.call(SEND, json!([anvil.sign(emitter.write(value)).await])).await;
        let mined = anvil.mine(1).await;
        eventually("a receipt", async || {
            rpc.call("eth_getTransactionReceipt", json!([hash])).await.is_object().then_some(())
        })
        .await;
        let read = rpc.call("eth_call", json!([emitter.read(), "latest"])).await;
        assert_eq!(read, Emitter::reading(value, mined.number));
    }
}

#[tokio::test]
async fn a_transaction_that_may_have_arrived_is_looked_up_and_never_resent() {
    let (state, archive, sapwood) = state_and_archive(&["--hedge-after-ms", "1"]).await;
    let rpc = sapwood.rpc();
    state.on(SEND, |_| Answer::hang_up());
    assert_eq!(rpc.call(SEND, json!(["0x01"])).await, json!(keccak256([1])));

    state.on(SEND, |_| Answer::http(Response::builder().status(504).body("").unwrap()));
    let error = rpc.error(SEND, json!(["0x02"])).await;
    assert_error(&error, -32603, "unknown");
    assert_eq!(error["data"]["transactionHash"], json!(keccak256([2])));

    state.on(SEND, |_| Answer::error(-32000, "nonce too low"));
    assert_eq!(rpc.call(SEND, json!(["0x01"])).await, json!(keccak256([1])), "it was mined");
    for node in [&state, &archive] {
        node.on("eth_getTransactionByHash", |_| Answer::result(json!(null)));
    }
    assert_error(&rpc.error(SEND, json!(["0x04"])).await, -32000, "nonce too low");
    assert_eq!([&state, &archive].map(|node| node.calls_to(SEND).len()), [4, 0]);

    state.behave();
    assert_eq!(rpc.call(SEND, json!(["0x01"])).await, json!(keccak256([1])), "already known");
}

#[tokio::test]
async fn nonce_too_low_is_passed_on_only_if_the_node_that_said_so_lacks_the_transaction() {
    const LOOKUP: &str = "eth_getTransactionByHash";
    let (state, archive, sapwood) = state_and_archive(&crate::NO_HEDGE).await;
    let rpc = sapwood.rpc();
    state.on(SEND, |_| Answer::error(-32000, "nonce too low"));
    archive.on(LOOKUP, |_| Answer::result(json!(null)));

    state.on(LOOKUP, |_| Answer::http(Response::builder().status(403).body("").unwrap()));
    assert_error(&rpc.error(SEND, json!(["0x01"])).await, -32000, "nonce too low");
    crate::probed(&sapwood, 2).await;
    state.on(LOOKUP, |_| Answer::error(-32600, "method not allowed"));
    assert_error(&rpc.error(SEND, json!(["0x05"])).await, -32000, "nonce too low");
    state.on(LOOKUP, |_| Answer::error(-32000, "transaction indexing is in progress"));
    assert_error(&rpc.error(SEND, json!(["0x04"])).await, -32603, "unknown");
    state.on(LOOKUP, |_| Answer::hang_up());
    let error = rpc.error(SEND, json!(["0x02"])).await;
    assert_error(&error, -32603, "unknown");
    assert_eq!(error["data"]["transactionHash"], json!(keccak256([2])));
}

#[tokio::test]
async fn transactions_go_only_to_the_relay_even_when_it_is_down() {
    let node = ScriptedNode::start(10).await;
    let relay = node.node().await;
    let sapwood = up(&[("--upstream", &node), ("--send-to", &relay)], &[]).await;
    let rpc = sapwood.rpc();
    assert_eq!(rpc.call(SEND, json!(["0x01"])).await, json!(keccak256([1])));
    relay.stop().await;
    rpc.error(SEND, json!(["0x02"])).await;
    relay.restart().await;
    eventually("the relay to be used again", async || {
        rpc.try_call(SEND, json!(["0x03"])).await.ok()
    })
    .await;
    assert!(node.calls_to(SEND).is_empty());
}

#[tokio::test]
async fn administration_and_keys_are_refused_unless_allowed() {
    let flags = ["--allow-method", "anvil_nodeInfo", "--deny-method", "txpool_*"];
    let (node, sapwood) = single(&flags).await;
    let rpc = sapwood.rpc();
    for method in [
        "admin_addPeer",
        "Admin_addPeer",
        "personal_unlockAccount",
        "engine_forkchoiceUpdatedV3",
        "miner_stop",
        "anvil_setBalance",
        "evm_mine",
        "debug_setHead",
        "eth_accounts",
        "eth_sign",
        "eth_signTypedData_v4",
        "eth_sendTransaction",
        "txpool_content",
        "eth_newPendingTransactionFilter",
        "eth_subscribe",
    ] {
        assert_error(&rpc.error(method, json!([])).await, -32601, method);
        assert!(node.calls_to(method).is_empty(), "{method}");
    }
    for method in ["anvil_nodeInfo", "optimism_syncStatus"] {
        node.on(method, |_| Answer::result(true));
        assert_eq!(rpc.call(method, json!([])).await, true);
    }
}
