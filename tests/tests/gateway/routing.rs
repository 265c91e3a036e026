//! Every way to name a block leads to that block, on a backend that is known to hold it.

use alloy_primitives::{Address, B256};
use futures::FutureExt;
use sapwood_tests::{Answer, Rpc, ScriptedNode, eventually_eq, quantity};
use serde_json::{Value, json};

use crate::{NO_HEDGE, assert_error, call, hex, served, single, state_and_archive, up};

#[tokio::test]
async fn each_form_of_block_parameter_reaches_its_block_and_pool() {
    let (state, _archive, sapwood) = state_and_archive(&NO_HEDGE).await;
    let rpc = sapwood.rpc();
    let hash = |number| state.block(number).hash;
    let cases = [
        (json!("latest"), 100, "state"),
        (Value::Null, 100, "state"),
        (json!("earliest"), 0, "archive"),
        (json!("0x0"), 0, "archive"),
        (json!("0x5a"), 90, "state"),
        (json!({ "blockNumber": "0x5a" }), 90, "state"),
        (json!({ "blockNumber": "0x5" }), 5, "archive"),
        (json!(hash(90)), 90, "state"),
        (json!(hash(5)), 5, "archive"),
        (json!({ "blockHash": hash(91) }), 91, "state"),
        (json!({ "blockHash": hash(6), "requireCanonical": true }), 6, "archive"),
        (json!({ "block_id": "0x7", "type": "Equals" }), 7, "archive"),
        (json!({ "block_id": hash(92), "type": "Equals" }), 92, "state"),
        (json!({ "block_id": "0x7", "type": "Contains" }), 100, "state"),
    ];
    for (serial, (block, number, pool)) in (0..).zip(cases) {
        let account = Address::with_last_byte(serial as u8);
        for (method, params) in [
            ("eth_call", json!([call(serial), block])),
            ("eth_getBalance", json!([account, block])),
            ("eth_getStorageAt", json!([account, "0x0", block])),
            ("eth_getProof", json!([account, [], block])),
            ("debug_traceCall", json!([call(serial), block, {}])),
            ("trace_call", json!([call(serial), ["trace"], block])),
        ] {
            let (reply, by) = served(&rpc, method, params).await;
            assert_eq!(by, pool, "{method} {block}: {reply}");
            assert_eq!(state.source_of(&reply["result"]), state.block(number), "{method} {block}");
        }
    }
    assert_eq!(rpc.call("eth_call", json!([call(99)])).await, json!(hash(100)));
}

#[tokio::test]
async fn tags_follow_finality_and_unknown_blocks_are_worded_as_nodes_word_them() {
    let node = ScriptedNode::start(10).await;
    node.finalize(2);
    let sapwood = up(&[("--upstream", &node)], &[]).await;
    let rpc = sapwood.rpc();
    node.finalize(8);
    for tag in ["finalized", "safe"] {
        // Finality travels with the blocks.
        let grown = async || rpc.reaches(node.extend(1)).then(|()| rpc.block(tag)).await;
        eventually_eq(tag, Some(node.block(8)), grown).await;
        assert_eq!(rpc.call("eth_call", json!([call(0), tag])).await, json!(node.block(8).hash));
    }
    let unknown = B256::with_last_byte(5);
    assert_error(&rpc.error("eth_call", json!([call(0), "0x9999"])).await, -32000, "not found");
    assert_error(&rpc.error("eth_call", json!([call(0), unknown])).await, -32000, "not found");
    assert_eq!(rpc.call("eth_getBlockByHash", json!([unknown, false])).await, Value::Null);
}

#[tokio::test]
async fn a_state_node_is_never_asked_below_its_window() {
    let state = ScriptedNode::start(1100).await;
    let archive = state.node().await;
    // As besu does, it answers for pruned state with a default.
    state.on("eth_getTransactionCount", |_| Answer::result("0x0"));
    let sapwood = up(&[("--state", &state), ("--archive", &archive)], &NO_HEDGE).await;
    let nonce = async |number| {
        served(&sapwood.rpc(), "eth_getTransactionCount", json!([Address::ZERO, hex(number)])).await
    };
    for number in [100, 1100 - 65] {
        assert_eq!(nonce(number).await.0["result"], hex(number));
    }
    assert!(state.calls_to("eth_getTransactionCount").is_empty());
    assert_eq!(nonce(1100 - 64).await.1, "state");

    archive.stop().await;
    assert!(nonce(101).await.0["error"].is_object());
    assert_eq!(state.calls_to("eth_getTransactionCount").len(), 1);
}

#[tokio::test]
async fn depth_is_what_a_node_reports_or_what_probing_finds() {
    let reporting = ScriptedNode::start(200).await;
    let silent = reporting.node().await;
    let state = json!({ "oldestBlock": "0x0", "deleteStrategy": { "retentionBlocks": "0x64" } });
    reporting.on("eth_capabilities", move |_| Answer::result(json!({ "state": state })));
    silent.keep_state(120);
    let sapwood = up(&[("--state", &reporting), ("--upstream", &silent)], &NO_HEDGE).await;
    let backends = sapwood.status().await.backends;
    let mut oldest: Vec<_> = backends.iter().filter_map(|backend| backend.oldest_state).collect();
    oldest.sort_unstable();
    assert_eq!(oldest, [81, 101]);
    let rpc = sapwood.rpc();
    assert_eq!(served(&rpc, "eth_call", json!([call(0), hex(81)])).await.1, "upstream");
    let error = rpc.error("eth_call", json!([call(0), hex(80)])).await;
    assert_error(&error, -32000, "no backend keeps the state of block 80");
}

#[tokio::test]
async fn the_head_never_falls_and_is_always_servable_beside_a_lagging_node() {
    let ahead = ScriptedNode::start(100).await;
    let behind = ahead.node().await;
    let nodes = [("--upstream", &ahead), ("--upstream", &behind)];
    let sapwood = up(&nodes, &["--ready-ratio", "0.5"]).await;
    behind.lag(1);
    let (rpc, mut highest, mut serial) = (sapwood.rpc(), 0, 0);
    for _ in 0..8 {
        let head = ahead.extend(1).number;
        eventually_eq("the new head", head, async || {
            let number = rpc.block_number().await;
            serial += 1;
            let answer = rpc.call("eth_call", json!([call(serial), hex(number)])).await;
            assert_eq!(ahead.source_of(&answer).number, number);
            let latest = rpc.head().await.number;
            assert!(highest <= number && number <= latest, "{highest}, {number}, {latest}");
            highest = latest;
            number
        })
        .await;
    }
}

#[tokio::test]
async fn a_log_range_is_whole_or_an_error() {
    let ahead = ScriptedNode::start(95).await;
    let behind = ahead.node().await;
    let nodes = [("--upstream", &ahead), ("--upstream", &behind)];
    let sapwood = up(&nodes, &["--ready-ratio", "0.5"]).await;
    let rpc = sapwood.rpc();
    behind.stay_at(ahead.head());
    rpc.reaches(ahead.extend(5)).await;
    let range = |from| json!([{ "fromBlock": hex(from), "toBlock": "0x64" }]);
    for from in 80..=90 {
        let logs = rpc.call("eth_getLogs", range(from)).await;
        let heights = logs.as_array().unwrap().iter().map(|log| quantity(&log["blockNumber"]));
        assert!(heights.eq(from..=100), "{logs}");
    }
    let beyond = json!([{ "fromBlock": "0x5a", "toBlock": "0x6e" }]);
    assert_error(&rpc.error("eth_getLogs", beyond).await, -32602, "beyond current head");
    ahead.stop().await;
    rpc.error("eth_getLogs", range(91)).await;
    let asked = behind.calls_to("eth_getLogs");
    assert!(asked.iter().all(|call| call.params[0]["toBlock"] != "0x64"));
}

#[tokio::test]
async fn a_branch_check_does_not_vouch_for_an_answer_that_came_after_it_was_sent() {
    let (node, sapwood) = single(&NO_HEDGE).await;
    let (release, released) = tokio::sync::oneshot::channel::<()>();
    let released = std::sync::Mutex::new(Some(released));
    // The node has the block when it is first asked, and never again.
    node.on("eth_getBlockByNumber", move |call| match call.params[0] == "0x8" {
        false => Answer::normal(),
        true => match released.lock().unwrap().take() {
            Some(released) => Answer::normal().until(released.map(drop)),
            None => Answer::result(Value::Null),
        },
    });
    node.clear_calls();
    let rpc = sapwood.rpc();
    let logs = |from| rpc.try_call("eth_getLogs", json!([{ "fromBlock": from, "toBlock": "0x8" }]));
    let second = async {
        let checked = async || node.calls().iter().any(|call| call.params[0] == "0x8");
        eventually_eq("the first check", true, checked).await;
        logs("0x7").await
    };
    let end_check = async {
        eventually_eq("the second call", true, async || node.calls_to("eth_getLogs").len() > 1)
            .await;
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        drop(release);
    };
    let (first, second, ()) = tokio::join!(logs("0x6"), second, end_check);
    assert_eq!(first.unwrap().as_array().unwrap().len(), 3);
    assert_error(&second.unwrap_err(), -32002, "no backend holds block 8");
}

#[tokio::test]
async fn a_batch_has_one_latest_although_the_head_moves_under_it() {
    let (node, sapwood) = single(&[]).await;
    let chain = node.chain();
    node.on("eth_call", move |_| {
        chain.extend(1);
        Answer::normal().after(std::time::Duration::from_millis(100))
    });
    let batch: Value = (0..200).map(|n| Rpc::request(n, "eth_call", json!([call(n)]))).collect();
    let replies = sapwood.rpc().post(batch.to_string()).await.json();
    let results: Vec<_> = replies.as_array().unwrap().iter().map(|r| r["result"].clone()).collect();
    assert_eq!(results, vec![json!(node.block(10).hash); 200]);
}
