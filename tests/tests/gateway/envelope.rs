//! Ids, notifications, batches, paths and bad input.

use std::time::Duration;

use sapwood_tests::{Answer, Rpc, ScriptedChain, ScriptedNode};
use serde_json::{Value, json};

use crate::{NO_HEDGE, assert_error, call, single, state_and_archive, up};

#[tokio::test]
async fn ids_come_back_byte_for_byte_on_a_miss_a_hit_and_an_error() {
    let (_node, sapwood) = single(&[]).await;
    let numbers = ["9007199254740993", "18446744073709551616", "1.5", "1e3", "1.0", "-1", "0"];
    let ids = numbers.into_iter().chain([r#""1""#, r#""""#, r#""\u00e9é\"""#, "null"]);
    for (serial, id) in (0..).zip(ids) {
        for (method, member) in [("eth_call", "result"), ("eth_call", "result"), ("no", "error")] {
            let params = json!([call(serial)]);
            let body =
                format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"{method}","params":{params}}}"#);
            for body in [format!("[{body}]"), body] {
                let reply = sapwood.rpc().post(body).await;
                assert!(reply.text().contains(&format!(r#""id":{id},"{member}""#)), "{reply:?}");
            }
        }
    }
}

#[tokio::test]
async fn notifications_are_run_and_get_no_reply() {
    let (node, sapwood) = single(&[]).await;
    let notification = json!({ "jsonrpc": "2.0", "method": "eth_call", "params": [call(1)] });
    let failing = json!({ "jsonrpc": "2.0", "method": "admin_peers" });
    for body in [notification.clone(), failing.clone(), json!([notification, failing])] {
        let reply = sapwood.rpc().post(body.to_string()).await;
        assert_eq!((reply.status, reply.text()), (200, ""));
    }
    assert_eq!(node.calls_to("eth_call").len(), 1);
    let batch = json!([notification, Rpc::request(7, "net_version", json!([])), failing]);
    let reply = sapwood.rpc().post(batch.to_string()).await.json();
    assert_eq!(reply, json!([{ "jsonrpc": "2.0", "id": 7, "result": "1337" }]));
}

#[tokio::test]
async fn a_batch_is_routed_item_by_item_and_answered_in_order() {
    let (state, archive, sapwood) = state_and_archive(&NO_HEDGE).await;
    let rpc = sapwood.rpc();
    rpc.call("eth_call", json!([call(1)])).await;
    archive.on("eth_call", |_| Answer::normal().after(Duration::from_millis(300)));
    let batch = json!([
        Rpc::request(1, "eth_call", json!([call(0), "0x1"])),
        Rpc::request(1, "eth_call", json!([call(1)])),
        Rpc::request(2, "eth_nonsense", json!([])),
        17,
        Rpc::request(3, "eth_call", json!([call(2)])),
    ]);
    let replies = rpc.post(batch.to_string()).await.json();
    let gist = |reply: &Value| json!([reply["id"], reply["result"], reply["error"]["code"]]);
    let (old, head) = (state.block(1).hash, state.head().hash);
    assert_eq!(
        replies.as_array().unwrap().iter().map(gist).collect::<Value>(),
        json!([
            [1, old, null],
            [1, head, null],
            [2, null, -32601],
            [null, null, -32600],
            [3, head, null]
        ])
    );
    assert_eq!([state, archive].map(|node| node.calls_to("eth_call").len()), [2, 1]);
}

#[tokio::test]
async fn bad_input_gets_the_error_that_the_specification_names() {
    let (node, sapwood) = single(&[]).await;
    let request = |method, params| Rpc::request(1, method, params).to_string().into_bytes();
    for (body, code) in [
        (b"".to_vec(), -32700),
        (br#"{"jsonrpc":"2.0","method":"eth_call"#.to_vec(), -32700),
        (b"\xff\xfe{}".to_vec(), -32700),
        (b"[]".to_vec(), -32600),
        (b"7".to_vec(), -32600),
        (br#"{"jsonrpc":"2.0","id":1}"#.to_vec(), -32600),
        (br#"{"jsonrpc":"2.0","id":{},"method":"eth_chainId"}"#.to_vec(), -32600),
        (request("eth_call", json!("text")), -32600),
        (request("eth_nonsense", json!([])), -32601),
        (request("eth_call", json!([])), -32602),
        (request("eth_call", json!({ "to": null })), -32602),
        (request("eth_call", json!([call(0), "newest"])), -32602),
        (request("eth_getBlockByHash", json!(["0x1", false])), -32602),
        (request("eth_getTransactionReceipt", json!(["0x1"])), -32602),
        (request("eth_getLogs", json!([{ "fromBlock": "0x5", "toBlock": "0x4" }])), -32602),
    ] {
        let shown = String::from_utf8_lossy(&body).into_owned();
        let reply = sapwood.rpc().post(body).await;
        assert_eq!((reply.status, &reply.json()["error"]["code"]), (200, &json!(code)), "{shown}");
    }
    assert!(node.calls_to("eth_call").is_empty());
    assert_eq!(sapwood.rpc().get("/").await.unwrap().status, 405);
}

#[tokio::test]
async fn the_path_names_the_chain() {
    let first = ScriptedNode::start(3).await;
    let second = ScriptedChain::new(10, 5).node().await;
    let sapwood = up(&[("--upstream", &first)], &["--upstream", &second.url()]).await;
    let at = |path: &str| Rpc::new(format!("{}/{path}", sapwood.url()));
    for (path, node) in [("1337", &first), ("0x539", &first), ("10/", &second), ("0xA", &second)] {
        at(path).reaches(node.head()).await;
    }
    assert_error(&at("").error("eth_chainId", json!([])).await, -32600, "name a chain");
    assert_error(&at("5").error("eth_chainId", json!([])).await, -32600, "5");
    for port in [sapwood.rpc(), sapwood.admin()] {
        for (path, status) in [("/healthz", 200), ("/10/readyz", 200), ("/5/readyz", 404)] {
            assert_eq!(port.get(path).await.unwrap().status, status, "{path}");
        }
    }
}
