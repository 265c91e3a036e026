//! What is remembered, what is merged, and what never is.

use std::{sync::Arc, time::Duration};

use alloy_primitives::B256;
use futures::future::join_all;
use sapwood_tests::{Answer, Rpc, eventually, eventually_eq};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::{assert_error, call, served, single};

#[tokio::test]
async fn identical_calls_share_one_backend_call_and_keep_their_ids() {
    let (node, sapwood) = single(&[]).await;
    node.on("eth_call", |_| Answer::normal().after(Duration::from_millis(500)));
    let rpc = sapwood.rpc();
    for _ in ["merged", "cached"] {
        let ask = |id| rpc.post(Rpc::request(id, "eth_call", json!([call(0)])).to_string());
        for (id, reply) in (1..).zip(join_all((1..=50).map(ask)).await) {
            let expected = json!({ "jsonrpc": "2.0", "id": id, "result": node.head().hash });
            assert_eq!(reply.json(), expected);
        }
        assert_eq!(node.calls_to("eth_call").len(), 1);
    }
}

#[tokio::test]
async fn calls_that_could_differ_never_share_an_entry() {
    let (node, sapwood) = single(&[]).await;
    let rpc = sapwood.rpc();
    for (method, params) in [
        ("eth_call", json!([call(0), "latest"])),
        ("eth_call", json!([call(0), "0x9"])),
        ("eth_call", json!([call(1), "latest"])),
        ("eth_call", json!([call(0), "latest", { "a": 1 }])),
        ("eth_call", json!([call(0), "latest", { "a": "1" }])),
        ("eth_call", json!([call(0), "latest", null, { "a": 1 }])),
        ("eth_estimateGas", json!([call(0), "latest"])),
        ("debug_traceCall", json!([call(0), "latest", { "tracer": "{x}" }])),
        ("debug_traceCall", json!([call(0), "latest", { "tracer": "{X}" }])),
        ("eth_getBlockByNumber", json!(["0x9", true])),
        ("eth_getBlockByNumber", json!(["0x9", false])),
        ("eth_getLogs", json!([{ "fromBlock": "0x1", "toBlock": "0x9" }])),
        ("eth_getLogs", json!([{ "fromBlock": "0x2", "toBlock": "0x9" }])),
        ("eth_gasPrice", json!([])),
    ] {
        for expected in ["upstream", "hit"] {
            assert_eq!(served(&rpc, method, params.clone()).await.1, expected, "{method} {params}");
        }
    }
    for _ in 0..2 {
        assert_eq!(served(&rpc, "eth_call", json!([call(0), "pending"])).await.1, "upstream");
    }
    assert_eq!(node.calls_to("eth_call").pop().unwrap().params[1], "pending");
    rpc.reaches(node.extend(1)).await;
    assert_eq!(served(&rpc, "eth_gasPrice", json!([])).await.1, "upstream");
}

#[tokio::test]
async fn null_and_failures_are_not_remembered() {
    let (node, sapwood) = single(&[]).await;
    let rpc = sapwood.rpc();
    let hash = rpc.call("eth_sendRawTransaction", json!(["0x01"])).await;
    assert_eq!(rpc.call("eth_getTransactionReceipt", json!([hash])).await, Value::Null);
    assert_eq!(rpc.call("eth_getBlockByNumber", json!(["0xb", false])).await, Value::Null);
    let mined = node.extend(1);
    rpc.reaches(mined).await;
    assert_eq!(rpc.block_at(11).await, mined);
    let receipt = rpc.call("eth_getTransactionReceipt", json!([hash])).await;
    assert_eq!(receipt["blockHash"], json!(mined.hash));

    node.on("eth_call", |_| Answer::error(-32000, "execution aborted (timeout = 5s)"));
    rpc.error("eth_call", json!([call(0)])).await;
    node.behave();
    assert_eq!(rpc.call("eth_call", json!([call(0)])).await, json!(mined.hash));
}

#[tokio::test]
async fn nothing_of_a_dropped_block_outlives_a_reorg() {
    let (node, sapwood) = single(&[]).await;
    let (rpc, old) = (sapwood.rpc(), node.head());
    let block = rpc.call("eth_getBlockByNumber", json!(["0xa", false])).await;
    let receipt = json!([block["transactions"][0]]);
    assert!(rpc.call("eth_getTransactionReceipt", receipt.clone()).await.is_object());
    assert_eq!(rpc.call("eth_call", json!([call(0), "0xa"])).await, json!(old.hash));

    let gate = Arc::new(Semaphore::new(0));
    let held = gate.clone();
    node.on("eth_getCode", move |_| {
        let held = held.clone();
        Answer::normal().until(async move { drop(held.acquire().await) })
    });
    let code = || rpc.call("eth_getCode", json!([call(0)["to"], "latest"]));
    let reorg = async {
        eventually("the call to arrive", async || node.calls_to("eth_getCode").pop()).await;
        rpc.reaches(node.fork(1, 1)).await;
        gate.close();
    };
    let (in_flight, ()) = tokio::join!(code(), reorg);

    let new = node.head();
    assert_eq!([in_flight, code().await], [json!(new.hash), json!(new.hash)]);
    assert_eq!(rpc.block_at(10).await, new);
    assert_eq!(rpc.call("eth_call", json!([call(0), "0xa"])).await, json!(new.hash));
    assert_eq!(rpc.call("eth_getTransactionReceipt", receipt).await, Value::Null);
    let at = |hash: B256, required| json!([call(0), { "blockHash": hash, "requireCanonical": required }]);
    assert_error(&rpc.error("eth_call", at(old.hash, true)).await, -32000, "canonical");
    assert_eq!(rpc.call("eth_call", at(old.hash, false)).await, json!(old.hash));
}

#[tokio::test]
async fn the_cache_is_bounded_in_bytes() {
    let (node, sapwood) = single(&["--cache-mb", "1"]).await;
    node.on("eth_call", |_| Answer::result("0".repeat(50_000)));
    let rpc = sapwood.rpc();
    let ask = async |serial| served(&rpc, "eth_call", json!([call(serial)])).await.1;
    assert_eq!([ask(0).await, ask(0).await], ["upstream", "hit"]);
    let mut serial = 0;
    eventually_eq("an eviction", "upstream".to_owned(), async || {
        for _ in 0..100 {
            serial += 1;
            ask(serial).await;
        }
        ask(0).await
    })
    .await;
}
