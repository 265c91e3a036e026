//! Starting beside another process, and stopping.

use std::time::Duration;

use sapwood_tests::{Answer, Sapwood, ScriptedNode, eventually};
use serde_json::json;

use crate::run;

const ANY_PORTS: [&str; 4] = ["--listen", "0", "--admin-listen", "0"];

#[tokio::test]
async fn a_second_process_is_kept_out_of_the_folder_and_off_the_port() {
    let node = ScriptedNode::start(10).await;
    let first = Sapwood::up().flag("--upstream", node.url()).start().await;
    let dir = first.data_dir();
    let ran = run(&[&["up", "--data-dir", dir.to_str().unwrap()], &ANY_PORTS[..]].concat()).await;
    ran.assert_failed(1, "another sapwood has it open");
    let ran = run(&["up", "--listen", &first.addr().to_string(), "--admin-listen", "0"]).await;
    ran.assert_failed(1, "the port is in use; choose another with --listen");
    first.rpc().reaches(node.extend(1)).await;
}

#[tokio::test]
async fn a_role_with_nothing_to_work_on_says_what_it_needs() {
    for role in ["gateway", "checker", "publisher"] {
        run(&[&[role], &ANY_PORTS[..]].concat()).await.assert_failed(1, "--upstream URL");
    }
}

#[tokio::test]
async fn it_waits_for_a_node_that_starts_later() {
    let node = ScriptedNode::start(10).await;
    node.stop().await;
    let sapwood = Sapwood::up().config(&format!("upstream: {}\n", node.url())).spawn().await;
    eventually("a warning", async || sapwood.log().find("it joins when it does")).await;
    assert_eq!(sapwood.rpc().get("/readyz").await.unwrap().status, 503);
    assert_eq!(sapwood.rpc().error("eth_blockNumber", json!([])).await["code"], -32002);
    node.restart().await;
    sapwood.rpc().reaches(node.head()).await;
}

#[tokio::test]
async fn sigterm_lets_a_call_finish_and_exits_cleanly() {
    let node = ScriptedNode::start(10).await;
    let mut sapwood = Sapwood::up().flag("--upstream", node.url()).start().await;
    node.on("eth_call", |_| Answer::normal().after(Duration::from_secs(1)));
    let rpc = sapwood.rpc();
    let stop = async {
        eventually("the call to arrive", async || node.calls_to("eth_call").pop()).await;
        sapwood.terminate().await
    };
    let (answer, status) = tokio::join!(rpc.call("eth_call", json!([{}])), stop);
    assert_eq!((answer, status.code()), (json!(node.head().hash), Some(0)));
    assert!(!sapwood.log().contains("stopped before"), "{}", sapwood.log());
    sapwood.restart().await;
    rpc.reaches(node.extend(2)).await;
}
