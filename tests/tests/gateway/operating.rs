//! Changing a gateway while it runs.

use sapwood_tests::{Rpc, Sapwood, ScriptedNode, Socket, eventually};
use serde_json::json;

use crate::{NO_HEDGE, assert_error, call, probed, up};

async fn admin(sapwood: &Sapwood, words: &str) -> Result<String, String> {
    let line = format!("admin {words} --url {}", sapwood.admin_url());
    let mut process = Sapwood::run(&line.split(' ').collect::<Vec<_>>()).await;
    if process.exited().await.success() { Ok(process.log()) } else { Err(process.log()) }
}

#[tokio::test]
async fn a_reload_changes_rules_and_backends_keeps_connections_and_refuses_a_bad_file() {
    let old = ScriptedNode::start(10).await;
    let new = old.node().await;
    let mut sapwood = Sapwood::up()
        .config(&format!("upstream: {}\ncluster_token: leaked", old.url()))
        .start()
        .await;
    let (file, mut socket) =
        (sapwood.dir().join("sapwood.yaml"), Socket::open(&sapwood.url()).await);
    let id = socket.call("eth_subscribe", json!(["newHeads"])).await["result"].take();
    std::fs::write(
        &file,
        format!("upstream: {}\ndeny_method: net_*\nthreads: 1\ncluster_token: fresh\n", new.url()),
    )
    .unwrap();
    let said = admin(&sapwood, "reload").await.unwrap();
    assert!(
        said.contains("changed: [deny_method, upstream]; need a restart: [cluster_token, threads]"),
        "{said}"
    );
    assert_error(&socket.call("net_version", json!([])).await["error"], -32601, "not allowed");
    let mut serial = 0;
    eventually("the old backend to leave", async || {
        serial += 1;
        sapwood.rpc().call("eth_call", json!([call(serial)])).await;
        let backends = sapwood.status().await.backends;
        (backends.len() == 1 && backends[0].id.ends_with(&new.addr().port().to_string()))
            .then_some(())
    })
    .await;
    old.stop().await;
    let head = new.extend(1);
    assert_eq!(socket.notification(&id).await["hash"], json!(head.hash));

    std::fs::write(&file, "\ndeny_metod: eth_*\n").unwrap();
    assert!(
        admin(&sapwood, "reload")
            .await
            .unwrap_err()
            .contains("sapwood.yaml:2: unknown setting `deny_metod`; did you mean `deny_method`?")
    );
    sapwood.signal("HUP");
    eventually("the second refusal", async || {
        (sapwood.log().matches("stay as they were").count() == 2).then_some(())
    })
    .await;
    assert_error(&socket.call("net_version", json!([])).await["error"], -32601, "not allowed");
}

#[tokio::test]
async fn weights_and_routes_hold_under_every_strategy_and_in_batches() {
    for strategy in ["least-loaded", "random", "round-robin"] {
        let first = ScriptedNode::start(10).await;
        let second = first.node().await;
        let sapwood =
            up(&[("--state", &first)], &[&["--balance", strategy][..], &NO_HEDGE].concat()).await;
        assert_eq!(
            admin(&sapwood, &format!("add-node {} --key b", second.addr())).await.unwrap(),
            "added b\n"
        );
        probed(&sapwood, 2).await;
        let mut serials = 0..;
        let mut share_becomes = async |wanted: std::ops::RangeInclusive<usize>| {
            eventually("the second node's share", async || {
                second.clear_calls();
                let batch = serials
                    .by_ref()
                    .take(200)
                    .map(|serial| Rpc::request(1, "eth_call", json!([call(serial)])));
                assert!(
                    !sapwood
                        .rpc()
                        .post(json!(batch.collect::<Vec<_>>()).to_string())
                        .await
                        .text()
                        .contains("error")
                );
                wanted.contains(&second.calls_to("eth_call").len()).then_some(())
            })
            .await;
        };
        let key = format!("127.0.0.1_{}", first.addr().port());
        for (change, wanted) in [
            (
                "set-weight b 25".to_owned(),
                if strategy == "round-robin" { 39..=41 } else { 25..=55 },
            ),
            (format!("set-weight {key} 0"), 200..=200),
            (format!("set-weight {key}"), 25..=55),
            ("route eth_call --include b".to_owned(), 200..=200),
            ("route eth_call".to_owned(), 25..=55),
            ("route eth_call --exclude b".to_owned(), 0..=0),
        ] {
            admin(&sapwood, &change).await.unwrap();
            share_becomes(wanted).await;
        }
        assert!(admin(&sapwood, "set-weight nobody 5").await.unwrap_err().contains("no node"));
        assert!(admin(&sapwood, "routing").await.unwrap().contains("weight 25"));
        admin(&sapwood, "delete-node b").await.unwrap();
        assert!(!admin(&sapwood, "routing").await.unwrap().contains("route"));
    }
}
