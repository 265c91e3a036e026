//! `sapwood status`, `sapwood admin`, and who may use the admin port.

use bytes::Bytes;
use http::Request;
use sapwood_sdk::v1::Health;
use sapwood_tests::{Port, Sapwood, ScriptedNode, eventually, eventually_eq, http};
use serde_json::{Value, json};

use crate::{run, run_with};

async fn up(node: &ScriptedNode, flags: &[&str]) -> Sapwood {
    let sapwood = Sapwood::up().flag("--upstream", node.url()).args(flags).start().await;
    let confirmed = async || sapwood.status().await.confirmed;
    eventually_eq("confirmation", Some(node.head().id().into()), confirmed).await;
    sapwood
}

#[tokio::test]
async fn status_shows_the_chain_its_backends_and_what_is_wrong() {
    let (node, closed) = (ScriptedNode::start(10).await, Port::reserve());
    let sapwood = up(&node, &["--archive", &closed.url()]).await;
    let url = sapwood.admin_url();
    let text = run(&["status", "--url", &url]).await.output();
    for part in [
        "chain 1337: ".to_owned(),
        format!("confirmed  10 {}", node.head().hash),
        format!("127.0.0.1_{}", node.addr().port()),
        format!("{} has not told its chain id", closed.addr().port()),
    ] {
        assert!(text.contains(&part), "{part}\n{text}");
    }
    let text = run_with(&["status", "--json"], &[("SAPWOOD_ADMIN_URL", &url)], &[]).await.output();
    let status: Value = serde_json::from_str(&text).unwrap();
    assert_eq!(status["chains"][0]["latest"], json!({ "number": 10, "hash": node.head().hash }));
    assert!(sapwood.metrics().await.contains("sapwood_chain_ready{chain=\"1337\"} 1\n"));

    run(&["status", "--url", &sapwood.url()]).await.assert_failed(1, "not an admin port");
    run(&["status", "--url", &closed.url()]).await.assert_failed(1, &closed.to_string());
}

#[tokio::test]
async fn recover_lifts_a_halt_for_the_holder_of_the_token() {
    let node = ScriptedNode::start(10).await;
    node.finalize(8);
    let sapwood = up(&node, &["--admin-token", "sesame"]).await;
    let url = sapwood.admin_url();
    let recover =
        async |flags: &[&str]| run(&[&["admin", "recover", "--url", &url], flags].concat()).await;
    let token = ["--admin-token", "sesame"];
    recover(&token).await.assert_failed(1, "is not halted");

    eventually("finality", async || sapwood.status().await.finalized.filter(|b| b.number == 8))
        .await;
    let head = node.fork(5, 6);
    eventually_eq("a halt", Health::Halted, async || sapwood.status().await.health()).await;
    assert_eq!(sapwood.admin().get("/readyz").await.unwrap().status, 503);
    recover(&[]).await.assert_failed(1, "needs --admin-token");
    recover(&["--admin-token", "sesam"]).await.assert_failed(1, "not this process's --admin-token");
    recover(&[&token[..], &["--chain", "5"]].concat()).await.assert_failed(1, "chain 5");
    assert!(recover(&token).await.output().starts_with("lifted the halt"));
    sapwood.rpc().reaches(head).await;
}

#[tokio::test]
async fn leadership_goes_only_to_a_running_publisher() {
    let node = ScriptedNode::start(10).await;
    let sapwood = up(&node, &[]).await;
    let ran = run(&["admin", "switch-leader", "ghost", "--url", &sapwood.admin_url()]).await;
    ran.assert_failed(1, "ghost");
    sapwood.rpc().reaches(node.extend(1)).await;
}

#[tokio::test]
async fn a_web_page_gets_nothing_from_the_admin_port_but_its_health() {
    let node = ScriptedNode::start(1).await;
    let sapwood = up(&node, &[]).await;
    for (path, header, status) in [
        ("/metrics", ("accept", "*/*"), 200),
        ("/metrics", ("origin", "http://page.example"), 403),
        ("/metrics", ("sec-fetch-site", "cross-site"), 403),
        ("/", ("sec-fetch-site", "same-origin"), 200),
        ("/", ("origin", "http://page.example"), 403),
        ("/", ("host", "page.example"), 403),
        ("/readyz", ("origin", "http://page.example"), 200),
    ] {
        let request = Request::get(sapwood.admin_url() + path).header(header.0, header.1);
        let reply = http(request.body(Bytes::new()).unwrap()).await.unwrap();
        assert_eq!(reply.status, status, "{path} {header:?}");
    }
    assert_ne!(sapwood.rpc().get("/metrics").await.unwrap().status, 200);
}
