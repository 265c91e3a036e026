//! A gateway that is offered ten times what its backend can answer.

use std::{future::pending, time::Duration};

use futures::future::join_all;
use sapwood_tests::{Answer, Rpc, Sapwood, ScriptedNode, eventually, within};
use serde_json::{Value, json};
use tokio::{
    task::JoinSet,
    time::{interval, sleep},
};
use tokio_util::sync::CancellationToken;

/// With eight calls at a time, the backend answers twenty a second.
const SERVICE_TIME: Duration = Duration::from_millis(400);

#[tokio::test]
async fn ten_times_the_capacity_is_shed_with_clear_errors_and_leaves_no_backlog() {
    let node = ScriptedNode::start(10).await;
    let up = Sapwood::up().flag("--upstream", node.url());
    let sapwood = up.args(["--max-backend-calls", "8", "--max-calls", "16"]).start().await;
    node.on("eth_call", |_| Answer::normal().after(SERVICE_TIME));
    let call = |serial: u32| {
        let params = json!([{ "data": format!("{serial:#010x}") }]);
        let (rpc, request) = (sapwood.rpc(), Rpc::request(1, "eth_call", params));
        async move { rpc.post(request.to_string()).await }
    };
    let (mut calls, mut pace) = (JoinSet::new(), interval(SERVICE_TIME / 80));
    for serial in 0..800 {
        pace.tick().await;
        calls.spawn(call(serial));
    }
    let (answered, shed): (Vec<_>, Vec<_>) =
        calls.join_all().await.into_iter().partition(|reply| reply.status == 200);
    assert!(answered.len() >= 16 && !shed.is_empty(), "{} were answered", answered.len());
    assert!(answered.iter().all(|reply| node.source_of(&reply.json()["result"]) == node.head()));
    for reply in shed {
        assert!(reply.status == 429 && reply.headers.contains_key("retry-after"), "{reply:?}");
        assert!(reply.text().contains("too many calls are waiting"), "{reply:?}");
    }
    assert_eq!(node.calls_to("eth_call").len(), answered.len());

    let again = join_all((1000..1016).map(call)).await;
    assert!(again.iter().all(|reply| reply.json()["result"].is_string()));
}

#[tokio::test]
async fn a_shed_call_goes_to_another_backend_but_never_to_a_metered_one() {
    for (flag, spills) in [("--archive", true), ("--fallback", false)] {
        let busy = ScriptedNode::start(10).await;
        let other = busy.node().await;
        let flags = ["--max-backend-calls=1", "--queue-wait-ms=200", "--timeout-ms=600000"];
        let nodes = [("--state", &busy), (flag, &other)];
        let sapwood = crate::up(&nodes, &[&flags[..], &crate::NO_HEDGE].concat()).await;
        let (rpc, id) = (sapwood.rpc(), format!("127.0.0.1_{}", other.addr().port()));
        let up = format!(r#"sapwood_backend_up{{chain="1337",backend="{id}"}}"#);
        assert_eq!(sapwood.metrics().await.contains(&up), spills);
        // An outage brings the other into use, so that it is known to hold the head.
        busy.stop().await;
        eventually("the other", async || rpc.try_call("eth_call", json!([{}])).await.ok()).await;
        busy.restart().await;
        crate::probed(&sapwood, 2).await;

        busy.on("eth_call", |_| Answer::normal().until(pending()));
        busy.clear_calls();
        let probe = async {
            eventually("a full backend", async || busy.calls_to("eth_call").pop()).await;
            let read = rpc.try_call("eth_call", json!([crate::call(2)])).await;
            let write = rpc.try_call("eth_sendRawTransaction", json!(["0x0201"])).await;
            for outcome in [read, write] {
                assert_eq!(outcome.is_ok(), spills, "{flag}: {outcome:?}");
                outcome.err().inspect(|error| crate::assert_error(error, -32005, "too many calls"));
            }
            assert_eq!(sapwood.metric("sapwood_gateway_backend_shed_total", "1337").await, 2);
        };
        tokio::select! {
            reply = rpc.try_call("eth_call", json!([crate::call(1)])) => panic!("{reply:?}"),
            () = probe => {}
        }
    }
}

#[tokio::test]
async fn a_shed_call_passes_over_a_metered_backend_to_reach_a_free_one() {
    let busy = ScriptedNode::start(10).await;
    let (metered, free) = (busy.node().await, busy.node().await);
    let budget = format!("--budget=127.0.0.1_{}=100000", metered.addr().port());
    let flags = ["--max-backend-calls=1", "--queue-wait-ms=200", "--timeout-ms=600000", &budget];
    let nodes = [("--state", &busy), ("--archive", &metered), ("--archive", &free)];
    let sapwood = crate::up(&nodes, &[&flags[..], &crate::NO_HEDGE].concat()).await;
    let rpc = sapwood.rpc();
    busy.on("eth_call", |_| Answer::normal().until(pending()));
    let probe = async {
        eventually("a full backend", async || busy.calls_to("eth_call").pop()).await;
        for serial in 1..=16 {
            rpc.call("eth_call", json!([crate::call(serial)])).await;
        }
    };
    tokio::select! {
        reply = rpc.try_call("eth_call", json!([crate::call(0)])) => panic!("{reply:?}"),
        () = probe => {}
    }
    assert_eq!([&metered, &free].map(|node| node.calls_to("eth_call").len()), [0, 16]);
}

#[tokio::test]
async fn a_shed_call_is_not_called_impossible_because_another_backend_cannot_answer_it() {
    let flags = ["--max-backend-calls=1", "--queue-wait-ms=200", "--timeout-ms=600000"];
    let flags = [&flags[..], &crate::NO_HEDGE].concat();
    let (busy, other, sapwood) = crate::state_and_archive(&flags).await;
    let rpc = sapwood.rpc();
    busy.on("eth_call", |_| Answer::normal().until(pending()));
    other.on("eth_createAccessList", |_| Answer::error(-32601, "the method does not exist"));
    let probe = async {
        eventually("a full backend", async || busy.calls_to("eth_call").pop()).await;
        rpc.error("eth_createAccessList", json!([{}])).await
    };
    tokio::select! {
        reply = rpc.try_call("eth_call", json!([crate::call(0)])) => panic!("{reply:?}"),
        error = probe => crate::assert_error(&error, -32005, "too many calls"),
    }
    assert_eq!(other.calls_to("eth_createAccessList").len(), 1);
}

#[tokio::test]
async fn a_bundle_keeps_its_place_in_the_queue_when_reads_are_shed() {
    let node = ScriptedNode::start(10).await;
    let flags = ["--max-backend-calls=1", "--queue-wait-ms=6000", "--timeout-ms=600000"];
    let sapwood = crate::up(&[("--upstream", &node)], &flags).await;
    let (rpc, released) = (sapwood.rpc(), CancellationToken::new());
    let held = released.clone();
    node.on("eth_call", move |_| Answer::normal().until(held.clone().cancelled_owned()));
    node.on("eth_sendBundle", |_| Answer::result("taken"));
    let queue = async |seconds, method, params| {
        eventually("a full backend", async || node.calls_to("eth_call").pop()).await;
        sleep(Duration::from_secs(seconds)).await;
        rpc.try_call(method, params).await
    };
    let reads = async {
        let read = |seconds| queue(seconds, "eth_call", json!([crate::call(seconds)]));
        for outcome in join_all([read(0), read(4)]).await {
            crate::assert_error(&outcome.unwrap_err(), -32005, "too many calls");
        }
        sleep(Duration::from_millis(300)).await;
        released.cancel();
    };
    let bundle = queue(4, "eth_sendBundle", json!([{}]));
    let (_, (), bundle) = tokio::join!(rpc.call("eth_call", json!([{}])), reads, bundle);
    assert_eq!(bundle.unwrap(), "taken");
}

/// "Nonce too low" would have the client sign another, though this one may be the one that was mined.
#[tokio::test]
async fn a_transaction_that_an_overloaded_relay_cannot_look_up_is_not_called_too_late() {
    const SEND: &str = "eth_sendRawTransaction";
    let node = ScriptedNode::start(10).await;
    let relay = node.node().await;
    let flags = ["--max-backend-calls=1", "--queue-wait-ms=6000", "--timeout-ms=600000"];
    let sapwood = crate::up(&[("--upstream", &node), ("--send-to", &relay)], &flags).await;
    let (rpc, released) = (sapwood.rpc(), CancellationToken::new());
    let held = released.clone();
    relay.on(SEND, move |call| match call.params[0] == "0x01" {
        true => Answer::error(-32000, "nonce too low").after(Duration::from_secs(3)),
        false => Answer::normal().until(held.clone().cancelled_owned()),
    });
    // The second takes the relay's one slot as the first leaves it, ahead of the lookup.
    let second = async {
        eventually("the first", async || relay.calls_to(SEND).pop()).await;
        rpc.call(SEND, json!(["0x02"])).await
    };
    let first = async {
        crate::assert_error(&rpc.error(SEND, json!(["0x01"])).await, -32005, "too many calls");
        // It is reported for a second after each refusal.
        let report = format!("{} is overloaded", relay.addr().port());
        while !sapwood.status().await.problems.concat().contains(&report) {
            crate::assert_error(&rpc.error(SEND, json!(["0x03"])).await, -32005, "too many calls");
        }
        released.cancel();
    };
    tokio::join!(within("the overload to be reported", first), second);
    assert_eq!((relay.calls_to(SEND).len(), node.calls_to(SEND).len()), (2, 0));
}

/// With 256 calls at a time, this backend answers 32 a second. A queue of `--max-calls` would take
/// it minutes, and each call would time out on its way through.
#[tokio::test]
async fn with_the_default_limits_a_slow_backend_is_given_no_backlog() {
    let node = ScriptedNode::start(10).await;
    let sapwood = Sapwood::up().flag("--upstream", node.url()).start().await;
    node.on("eth_call", |_| Answer::normal().after(Duration::from_secs(8)));
    let (mut batches, mut pace) = (JoinSet::new(), interval(Duration::from_millis(50)));
    for batch in 0..140 {
        pace.tick().await;
        let call = |id: u64| Rpc::request(id, "eth_call", json!([crate::call(batch * 16 + id)]));
        let (rpc, request) = (sapwood.rpc(), Value::from_iter((0..16).map(call)));
        batches.spawn(async move { rpc.post(request.to_string()).await.json() });
    }
    let batches = batches.join_all().await;
    let (answered, shed): (Vec<_>, Vec<_>) = (batches.iter())
        .flat_map(|batch| batch.as_array().unwrap())
        .partition(|reply| reply["result"].is_string());
    assert!((256..=512).contains(&answered.len()), "{} were answered", answered.len());
    shed.iter().for_each(|reply| crate::assert_error(&reply["error"], -32005, "too many calls"));
    assert_eq!(node.calls_to("eth_call").len(), answered.len());

    node.behave();
    let answer = sapwood.rpc().call("eth_call", json!([{}])).await;
    assert_eq!(node.source_of(&answer), node.head());
}
