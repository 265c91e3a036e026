//! Backends that die, return, are on another chain, cost money or have keys in their URLs.

use http::Response;
use sapwood_tests::{
    Answer, Certs, Link, Sapwood, ScriptedChain, ScriptedNode, eventually, eventually_eq,
};
use serde_json::json;

use crate::{NO_HEDGE, call, probed, served, state_and_archive, up};

#[tokio::test]
async fn a_dead_backend_costs_no_call_and_is_used_again_when_it_returns() {
    let (state, archive, sapwood) = state_and_archive(&NO_HEDGE).await;
    let (rpc, mut serial) = (sapwood.rpc(), 0);
    let mut ask = async || {
        serial += 1;
        let (reply, by) = served(&rpc, "eth_call", json!([call(serial)])).await;
        (reply["result"].is_string(), by)
    };
    state.stop().await;
    for _ in 0..20 {
        assert_eq!(ask().await, (true, "archive".to_owned()));
    }
    rpc.reaches(archive.extend(1)).await;
    archive.stop().await;
    assert!(!ask().await.0);
    let ready = async || rpc.get("/readyz").await.unwrap().status;
    eventually_eq("unreadiness", 503, ready).await;
    state.restart().await;
    eventually_eq("the State node's return", (true, "state".to_owned()), ask).await;
}

#[tokio::test]
async fn a_backend_on_another_chain_is_refused() {
    let (right, wrong) = (ScriptedNode::start(10).await, ScriptedChain::new(5, 20).node().await);
    let sapwood =
        up(&[("--archive", &right)], &["--chain-id", "1337", "--state", &wrong.url()]).await;
    assert_eq!(sapwood.rpc().call("eth_call", json!([call(0)])).await, json!(right.head().hash));
    eventually("a warning", async || sapwood.log().find("is refused: it is on chain 5")).await;
    assert_eq!(sapwood.chains().await.len(), 1);
    assert!(wrong.calls().iter().all(|call| call.method == "eth_chainId"));
}

#[tokio::test]
async fn a_backend_that_returns_on_another_chain_is_refused() {
    let (state, _archive, sapwood) = state_and_archive(&NO_HEDGE).await;
    state.stop().await;
    eventually("its loss", async || sapwood.log().find("is down")).await;
    state.on("eth_chainId", |_| Answer::result("0x5"));
    state.restart().await;
    eventually("its refusal", async || {
        sapwood.status().await.backends.into_iter().find(|b| b.problem.contains("chain 5"))
    })
    .await;
    assert_eq!(served(&sapwood.rpc(), "eth_call", json!([call(0)])).await.1, "archive");
}

#[tokio::test]
async fn a_fallback_is_used_only_for_what_no_other_can_serve() {
    let own = ScriptedNode::start(100).await;
    let metered = own.node().await;
    let sapwood =
        up(&[("--state", &own), ("--fallback", &metered)], &["--hedge-after-ms", "1"]).await;
    let rpc = sapwood.rpc();
    for serial in 0..3 {
        rpc.reaches(own.extend(1)).await;
        assert_eq!(served(&rpc, "eth_call", json!([call(serial)])).await.1, "state");
    }
    assert!(metered.calls_to("eth_call").is_empty());
    let (reply, by) = served(&rpc, "eth_call", json!([call(0), "0x1"])).await;
    assert_eq!((&reply["result"], &*by), (&json!(own.block(1).hash), "fallback"), "{reply}");
    own.stop().await;
    assert_eq!(served(&rpc, "eth_call", json!([call(9)])).await.1, "fallback");
    rpc.reaches(own.extend(1)).await;
}

#[tokio::test]
async fn https_works_and_the_keys_in_a_url_are_never_shown() {
    let (node, certs) = (ScriptedNode::start(10).await, Certs::generate());
    let link = Link::tls_to(node.addr(), &certs).await;
    let keys = ["pa55w0rd0f9", "9aa3d95b3bc440fa88ea12eaa4456161", "qu3ryk3y7f1"];
    let target = format!("/v3/{}?key={}", keys[1], keys[2]);
    let url = format!("https://user:{}@{}{target}", keys[0], link.addr());
    let launch = || Sapwood::up().flag("--upstream", &url).flag("--log-level", "trace");
    let sapwood = launch().envs([("SSL_CERT_FILE", &certs.ca)]).start().await;
    probed(&sapwood, 1).await;
    let rpc = sapwood.rpc();
    assert_eq!(rpc.call("eth_call", json!([call(0)])).await, json!(node.head().hash));
    let asked = node.calls_to("eth_call").remove(0);
    assert!(asked.target == target && asked.headers.contains_key("authorization"));

    let mut shown = String::new();
    node.on("eth_call", |call| Answer::error(-32000, &format!("bad key in {}", call.target)));
    shown += &rpc.error("eth_call", json!([call(1)])).await.to_string();
    node.on("eth_call", |call| {
        Answer::http(Response::builder().status(401).body(call.target.clone()).unwrap())
    });
    shown += &rpc.error("eth_call", json!([call(2)])).await.to_string();
    let distrustful = launch().spawn().await;
    eventually("a refused certificate", async || distrustful.log().find("certificate")).await;
    link.cut().await;
    shown += &rpc.error("eth_call", json!([call(3)])).await.to_string();
    shown += &format!("{:?}{}", sapwood.status().await, sapwood.metrics().await);
    shown += &(sapwood.log() + &distrustful.log());
    let leak = shown.lines().find(|line| keys.iter().any(|key| line.contains(key)));
    assert_eq!(leak, None);
}
