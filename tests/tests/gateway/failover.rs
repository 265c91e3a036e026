//! Which of a backend's answers are final, and what happens after the others.

use std::{future::pending, time::Duration};

use futures::{FutureExt, future::join_all};
use http::Response;
use sapwood_sdk::v1::NodeState;
use sapwood_tests::{Answer, Rpc, ScriptedNode};
use serde_json::{Value, json};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::{NO_HEDGE, assert_error, call, served, single, state_and_archive, up};

fn status(code: u16) -> Answer {
    Answer::http(Response::builder().status(code).body("<html>oops</html>").unwrap())
}

#[tokio::test]
async fn a_revert_is_an_answer_and_arrives_unchanged() {
    let (state, archive, sapwood) = state_and_archive(&NO_HEDGE).await;
    let errors = [
        json!({ "code": 3, "message": "execution reverted: no", "data": "0x08c379a0" }),
        json!({ "code": 3, "message": "execution reverted: header not found", "data": "0x" }),
        json!({ "code": 3, "message": "execution reverted", "data": { "gas": [1] } }),
        json!({ "code": 3, "message": "Execution reverted (missing trie node)", "data": [1, 2] }),
        json!({ "code": 3, "message": "execution reverted", "data": null }),
        json!({ "code": -32000, "message": "execution reverted" }),
        json!({ "code": -32603, "message": "Reverted: \"state is pruned\"" }),
        json!({ "code": -32000, "message": "insufficient funds", "data": { "have": "0x0" } }),
    ];
    for (serial, error) in (0..100).zip(errors.iter().cycle()) {
        let scripted = error.clone();
        state.on("eth_call", move |_| Answer::error_object(scripted.clone()));
        assert_eq!(sapwood.rpc().error("eth_call", json!([call(serial)])).await, *error);
    }
    assert_eq!([&state, &archive].map(|node| node.calls_to("eth_call").len()), [100, 0]);
    assert!(sapwood.status().await.backends.iter().all(|b| b.state() == NodeState::CaughtUp));
}

#[tokio::test]
async fn pruned_unknown_and_broken_answers_go_to_another_backend() {
    let (state, _archive, sapwood) = state_and_archive(&NO_HEDGE).await;
    let faults: [fn() -> Answer; 12] = [
        || Answer::error(-32000, "missing trie node 1f (path ) state 0x1f is not available"),
        || Answer::error(-32603, "state at block #100 is pruned"),
        || Answer::error(4444, "pruned history unavailable"),
        || Answer::error(-32602, "BlockOutOfRangeError: block height is 99 but requested was 100"),
        || Answer::error(-39006, "block block_id not found for state node"),
        || Answer::error(-32000, "header for hash not found"),
        || Answer::error(-32001, "block not found: 0x64"),
        || Answer::result(Value::Null),
        Answer::hang_up,
        || status(502),
        || status(200),
        || status(429),
    ];
    for (serial, fault) in (0..).zip(faults) {
        state.on("eth_call", move |_| fault());
        let (reply, by) = served(&sapwood.rpc(), "eth_call", json!([call(serial)])).await;
        assert_eq!((&reply["result"], &*by), (&json!(state.head().hash), "archive"), "{serial}");
        assert!(state.calls_to("eth_call").iter().any(|asked| asked.params[0] == call(serial)));
    }
}

#[tokio::test]
async fn a_silent_backend_times_out() {
    let (node, sapwood) = single(&["--timeout-ms", "300"]).await;
    node.on("eth_call", |_| Answer::normal().until(pending()));
    assert_error(&sapwood.rpc().error("eth_call", json!([call(0)])).await, -32603, "");
}

#[tokio::test]
async fn a_slow_read_is_hedged() {
    let flags = ["--hedge-after-ms", "20", "--timeout-ms", "600000"];
    let (state, _archive, sapwood) = state_and_archive(&flags).await;
    state.on("eth_call", |_| Answer::normal().until(pending()));
    assert_eq!(served(&sapwood.rpc(), "eth_call", json!([call(0)])).await.1, "archive");
}

#[tokio::test]
async fn a_quick_null_does_not_beat_a_receipt_and_polling_is_not_doubled() {
    let (state, archive, sapwood) = state_and_archive(&NO_HEDGE).await;
    let (rpc, method) = (sapwood.rpc(), "eth_getTransactionReceipt");
    state.on(method, |_| Answer::result(Value::Null));
    archive.on(method, |_| Answer::normal().after(Duration::from_millis(50)));
    let block = rpc.call("eth_getBlockByNumber", json!(["latest", false])).await;
    let receipt = rpc.call(method, json!([block["transactions"][0]])).await;
    assert_eq!(receipt["blockHash"], block["hash"]);

    let asked = || state.calls_to(method).len() + archive.calls_to(method).len();
    let before = asked();
    for _ in 0..20 {
        assert_eq!(rpc.call(method, json!([block["stateRoot"]])).await, Value::Null);
    }
    assert_eq!(asked() - before, 21);
}

#[tokio::test]
async fn an_outage_does_not_double_the_load() {
    let flags = [&["--queue-wait-ms=600000", "--timeout-ms=600000"][..], &NO_HEDGE].concat();
    let (state, archive, sapwood) = state_and_archive(&flags).await;
    for node in [&state, &archive] {
        node.on("eth_call", |_| status(502));
    }
    let batch: Value = (0..6000).map(|n| Rpc::request(n, "eth_call", json!([call(n)]))).collect();
    let started = tokio::time::Instant::now();
    sapwood.rpc().post(batch.to_string()).await;
    // A fifth of the calls, and a reserve of 2000 for each ten seconds.
    let budget = 1200 + 2000 * (1 + started.elapsed().as_secs().div_ceil(10) as usize);
    let sent = state.calls_to("eth_call").len() + archive.calls_to("eth_call").len();
    assert!(6000 < sent && sent <= 6000 + budget, "{sent} calls");
}

#[tokio::test]
async fn load_goes_to_the_backend_that_answers_sooner() {
    let quick = ScriptedNode::start(10).await;
    let slow = quick.node().await;
    let sapwood = up(&[("--upstream", &quick), ("--upstream", &slow)], &NO_HEDGE).await;
    slow.on("eth_call", |_| Answer::normal().after(Duration::from_secs(1)));
    let client = async |first| {
        for serial in first..first + 25 {
            sapwood.rpc().call("eth_call", json!([call(serial)])).await;
        }
    };
    join_all((0..8).map(|n| client(n * 25))).await;
    let [quick, slow] = [quick, slow].map(|node| node.calls_to("eth_call").len());
    assert!(quick + slow == 200 && slow < 50, "{quick} and {slow}");
}

#[tokio::test]
async fn a_null_does_not_win_a_hedge() {
    let (state, archive, sapwood) = state_and_archive(&["--hedge-after-ms", "1"]).await;
    let (rpc, method) = (sapwood.rpc(), "eth_getTransactionReceipt");
    let hedged = CancellationToken::new();
    let heard = hedged.clone();
    state.on(method, move |_| {
        let later = heard.clone().cancelled_owned().then(|()| sleep(Duration::from_millis(500)));
        Answer::normal().until(later)
    });
    archive.on(method, move |_| {
        hedged.cancel();
        Answer::result(Value::Null)
    });
    let block = rpc.call("eth_getBlockByNumber", json!(["latest", false])).await;
    assert_eq!(
        rpc.call(method, json!([block["transactions"][0]])).await["blockHash"],
        block["hash"]
    );
    assert_eq!([state, archive].map(|node| node.calls_to(method).len()), [1, 1]);
}
