//! Backends that cost money, and transactions that only one node has.

use alloy_primitives::Address;
use http::Response;
use sapwood_tests::{Answer, Anvil, Sapwood, ScriptedChain, ScriptedNode, eventually};
use serde_json::json;

use crate::{NO_HEDGE, call, probed, served, single, state_and_archive, up};

#[tokio::test]
async fn a_backend_is_left_alone_for_its_retry_after() {
    let (state, _archive, sapwood) = state_and_archive(&NO_HEDGE).await;
    state.on("eth_call", |_| {
        Answer::http(Response::builder().status(429).header("retry-after", "600").body("").unwrap())
    });
    for serial in 0..20 {
        assert_eq!(served(&sapwood.rpc(), "eth_call", json!([call(serial)])).await.1, "archive");
    }
    assert_eq!(state.calls_to("eth_call").len(), 1);
    let counted = async |cause| {
        sapwood
            .metric("sapwood_backend_calls_total", &format!(r#"method="eth_call",cause="{cause}""#))
            .await
    };
    assert_eq!((counted("client").await, counted("failover").await), (20, 1));
    assert!(sapwood.metric("sapwood_backend_calls_total", r#"cause="publish""#).await > 0);
}

#[tokio::test]
async fn calls_beyond_a_budget_go_elsewhere() {
    let state = ScriptedNode::start(10).await;
    let archive = state.node().await;
    let budget = format!("127.0.0.1_{}=40", state.addr().port());
    let sapwood = up(&[("--state", &state), ("--archive", &archive)], &["--budget", &budget]).await;
    let started = std::time::Instant::now();
    let batch: Vec<_> = (0..1000)
        .map(|serial| sapwood_tests::Rpc::request(1, "eth_call", json!([call(serial)])))
        .collect();
    assert!(!sapwood.rpc().post(json!(batch).to_string()).await.text().contains("error"));
    assert!(
        state.calls_to("eth_call").len() as f64 <= 40.0 * (1.0 + started.elapsed().as_secs_f64())
    );
}

#[tokio::test]
async fn a_metered_final_answer_outlasts_a_restart_but_not_its_chain() {
    let (node, mut sapwood) =
        single(&["--budget", "127.0.0.1=100000", "--finality-depth", "3", "--cache-mb", "0"]).await;
    let at = async |sapwood: &Sapwood, block| {
        served(&sapwood.rpc(), "eth_call", json!([call(0), block])).await
    };
    eventually("the disk", async || (at(&sapwood, "0x2").await.1 == "disk").then_some(())).await;
    sapwood.restart().await;
    probed(&sapwood, 1).await;
    eventually("finality", async || sapwood.status().await.finalized).await;
    node.clear_calls();
    assert_eq!(at(&sapwood, "0x2").await.0["result"], json!(node.block(2).hash));
    assert!(node.calls_to("eth_call").is_empty());
    for _ in 0..3 {
        assert_eq!(at(&sapwood, "0xa").await.1, "upstream");
    }

    sapwood.kill();
    let reset = ScriptedChain::new(ScriptedChain::ID, 10);
    reset.fork(9, 9);
    let (reset, dir, chain) =
        (reset.node().await, tempfile::tempdir().unwrap(), ScriptedChain::ID.to_string());
    std::fs::create_dir(dir.path().join(&chain)).unwrap();
    std::fs::rename(
        sapwood.data_dir().join(&chain).join("gateway"),
        dir.path().join(&chain).join("gateway"),
    )
    .unwrap();
    let up = Sapwood::up().flag("--upstream", reset.url()).data_from(dir.path());
    let sapwood = up.args(["--budget", "127.0.0.1=100000", "--finality-depth", "3"]).start().await;
    eventually("finality", async || sapwood.status().await.finalized).await;
    assert_eq!(at(&sapwood, "0x2").await.0["result"], json!(reset.block(2).hash));
    assert_ne!(reset.block(2), node.block(2));
}

#[tokio::test]
async fn a_sender_sees_its_transaction_although_the_nodes_share_no_mempool() {
    let start = || Anvil::start_with(&["--timestamp", "1700000000"]);
    let (one, other, relay) = tokio::join!(start(), start(), start());
    let launch = || Sapwood::up().flag("--upstream", one.url()).flag("--upstream", other.url());
    let (public, neighbour, private) = tokio::join!(
        launch().start(),
        launch().start(),
        launch().flag("--send-to", relay.url()).start()
    );
    for sapwood in [&public, &neighbour, &private] {
        probed(sapwood, 2).await;
    }
    for (nonce, sender, readers) in
        [(0, &public, vec![&public, &neighbour]), (1, &private, vec![&private])]
    {
        let raw = one.sign(json!({ "to": Address::ZERO, "nonce": format!("{nonce:#x}") })).await;
        let hash = sender.rpc().call("eth_sendRawTransaction", json!([raw])).await;
        for reader in readers.iter().flat_map(|reader| [reader; 8]) {
            let found = reader.rpc().call("eth_getTransactionByHash", json!([hash])).await;
            assert_eq!(
                (&found["hash"], &found["from"], found["blockHash"].is_null()),
                (&hash, &json!(Anvil::ACCOUNT), true)
            );
            assert_eq!(
                reader
                    .rpc()
                    .call("eth_getTransactionCount", json!([Anvil::ACCOUNT, "pending"]))
                    .await,
                format!("{:#x}", nonce + 1)
            );
        }
        assert_eq!(sender.rpc().call("eth_sendRawTransaction", json!([raw])).await, hash);
    }
}

#[tokio::test]
async fn looking_for_unknown_blocks_stays_within_the_budget() {
    let (node, sapwood) = single(&["--budget", "127.0.0.1=50"]).await;
    let started = std::time::Instant::now();
    let ask = |n| {
        sapwood_tests::Rpc::request(1, "eth_getBlockByHash", json!([format!("0x{n:064x}"), false]))
    };
    sapwood.rpc().post(json!((1..2000).map(ask).collect::<Vec<_>>()).to_string()).await;
    let asked = node.calls_to("eth_getBlockByHash").len() as f64;
    assert!(asked <= 50.0 * (2.0 + started.elapsed().as_secs_f64()), "{asked}");
}
