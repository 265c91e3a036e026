//! Leafage's methods, the limits on a call, and the faults of Leafage's own node.

use alloy_primitives::{Address, B256};
use sapwood_tests::{Anvil, Emitter, Sapwood, eventually};
use serde_json::{Value, json};

use crate::{REVERT, anvil, served, word};

/// JUMPDEST, PUSH0, JUMP
const LOOP: &str = "0x5b5f56";

async fn up(flags: &[&str]) -> (Anvil, Emitter, Sapwood) {
    let anvil = anvil("cancun").await;
    let (genesis, emitter) = (anvil.genesis_file().await, Emitter::deploy(&anvil).await);
    let head = emitter.emit(&anvil, 5).await;
    let up = Sapwood::up().flag("--upstream", anvil.url()).flag("--genesis", genesis);
    let sapwood = up.args(flags).start().await;
    sapwood.node_reaches(head).await;
    (anvil, emitter, sapwood)
}

#[tokio::test]
async fn leafages_methods_have_its_shapes_even_on_a_node_that_has_fetched_nothing() {
    let (anvil, emitter, sapwood) = up(&["--execute", "on"]).await;
    let (rpc, head) = (sapwood.rpc(), anvil.head().await);
    let native = |input: String| json!({ "to": Address::repeat_byte(0xee), "data": input });
    // Leafage's node panics on the spare word.
    let balance_of =
        native(format!("0x70a08231{}{}", &emitter.address.into_word().to_string()[2..], word(0)));
    let calls = json!([emitter.read(), { "data": REVERT }, balance_of]);
    let context = json!({ "block_id": "0x1", "type": "Contains" });
    let multi = rpc.call("contractMultiCall", json!([calls, context])).await;
    let items: Vec<_> = multi["results"]
        .as_array()
        .unwrap()
        .iter()
        .map(|r| json!([r["code"], r["result"]]))
        .collect();
    assert_eq!(json!(items), json!([[0, Emitter::reading(5, 2)], [-39000, "0x"], [0, B256::ZERO]]));
    assert_eq!(
        (&multi["stats"]["block_hash"], &multi["stats"]["success"]),
        (&json!(head.hash), &json!(false))
    );
    let multi = rpc.call("eth_multiCall", json!([calls, "latest", true])).await;
    assert_eq!(
        json!([
            multi["results"][1]["code"],
            multi["results"][2]["code"],
            multi["stats"]["blockNum"]
        ]),
        json!([-40014, -40015, 2])
    );
    let flood = rpc.error("eth_multiCall", json!([vec![json!({}); 10_001], "latest"])).await;
    assert_eq!(flood["message"], "a request has at most 10000 calls");

    let sequence = json!([emitter.write(9), emitter.read()]);
    let simulated = rpc.call("simulateTransactions", json!([sequence])).await;
    assert_eq!(simulated["results"][0]["events"][0]["selector"], json!(Emitter::TOPIC));
    assert_eq!(simulated["results"][1]["traces"][0]["output"], Emitter::reading(9, 2));
    let traced = rpc.call("pre_traceMany", json!([sequence])).await;
    assert_eq!(traced[0]["logs"][0]["data"], json!(Emitter::word(9)));
    assert_eq!(rpc.call("pre_traceCall", json!([emitter.read()])).await["failed"], false);
    assert_eq!(rpc.call("estimateGas", json!([{ "to": Address::repeat_byte(3) }])).await, "0x5208");
    assert_eq!(rpc.error("estimateGas", json!([{ "data": REVERT }])).await["code"], -39000);
    assert_eq!(rpc.call("getAddressNonce", json!([Anvil::ACCOUNT])).await, "0x2");
    assert_eq!(rpc.call("getAddressBalance", json!([emitter.address])).await, "0x0");
    assert_eq!(
        rpc.call("getStorageAt", json!([emitter.address, "0x0"])).await,
        json!(Emitter::word(5))
    );
    assert_eq!(rpc.call("getAddressCode", json!([Anvil::ACCOUNT])).await, "0x");
    assert_eq!(rpc.call("getLatestBlock", json!([])).await["id"], json!(head.hash));
    let block = rpc.call("eth_getBlockByNumber", json!(["latest", false])).await;
    assert_eq!(block["transactions"].as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn standard_clients_get_revert_data_an_optional_block_and_the_right_block_hash() {
    let (anvil, _, sapwood) = up(&["--keep", "archive", "--hedge-after-ms=600000"]).await;
    let (reverted, by) = served(&sapwood, "eth_call", &json!([{ "data": REVERT }])).await;
    let expected = json!({ "code": 3, "message": "execution reverted", "data": "0xdeadbeef" });
    assert_eq!((reverted, &*by), (Err(expected), "archive"));
    // PUSH1 2, BLOCKHASH, PUSH1 1, MSTORE, PUSH1 33, PUSH0, RETURN
    let params = json!([{ "data": "0x60024060015260215ff3" }, "latest", null, { "number": "0x3" }]);
    let hash = sapwood.rpc().call("eth_call", params).await;
    assert_eq!(hash.as_str().unwrap()[4..], anvil.head().await.hash.to_string()[2..]);
    assert_eq!(
        sapwood.rpc().call("eth_getBlockByNumber", json!(["0xffff", false])).await,
        Value::Null
    );
    let other = json!([{}, "latest", { "tracer": "4byteTracer" }]);
    assert_eq!(served(&sapwood, "debug_traceCall", &other).await.1, "upstream");
}

#[tokio::test]
async fn a_call_is_held_to_its_gas_time_and_memory_and_long_ones_do_not_starve_short_ones() {
    let flags = [
        "--keep",
        "archive",
        "--gas-cap",
        "1000000000000",
        "--call-timeout-ms",
        "8000",
        "--timeout-ms",
        "600000",
        "--call-memory-mb",
        "1",
        "--hedge-after-ms",
        "60000",
    ];
    let (_anvil, emitter, sapwood) = up(&flags).await;
    let rpc = sapwood.rpc();
    let says =
        |error: Value, text| assert!(error["message"].as_str().unwrap().contains(text), "{error}");
    says(rpc.error("eth_call", json!([{ "data": LOOP, "gas": "0x100000" }])).await, "out of gas");
    // PUSH0, PUSH3 2 MiB, MSTORE
    says(rpc.error("eth_call", json!([{ "data": "0x5f6220000052" }])).await, "memory limit");

    let long: Vec<_> = (0..12u8)
        .map(|serial| {
            let (rpc, params) = (rpc.clone(), json!([{ "data": format!("{LOOP}{serial:02x}") }]));
            tokio::spawn(async move { rpc.error("eth_call", params).await })
        })
        .collect();
    eventually("the long calls", async || {
        (sapwood.metric("sapwood_gateway_backend_calls_total", "node_").await >= 14).then_some(())
    })
    .await;
    assert_eq!(rpc.call("eth_call", json!([emitter.read()])).await, Emitter::reading(5, 2));
    assert!(long.iter().all(|call| !call.is_finished()));
    for call in long {
        says(call.await.unwrap(), "timeout");
    }
}
