//! Real use fits within the default limits, and what exceeds a limit is refused by name.

use std::{future::pending, io::Write};

use flate2::{Compression, write::GzEncoder};
use http::Response;
use sapwood_tests::{Answer, Rpc, eventually};
use serde_json::{Value, json};

use crate::{assert_error, call, single};

fn batch(items: u64) -> String {
    (0..items).map(|n| Rpc::request(n, "eth_call", json!([call(n)]))).collect::<Value>().to_string()
}

#[tokio::test]
async fn a_long_batch_six_blobs_and_a_huge_trace_pass() {
    let (node, sapwood) = single(&[]).await;
    let rpc = sapwood.rpc();
    let replies = rpc.post(batch(1000)).await.json();
    let answered = replies.as_array().unwrap().iter().filter(|reply| reply["result"].is_string());
    assert!(answered.map(|reply| reply["id"].as_u64().unwrap()).eq(0..1000));

    let blobs = format!("0x{}", "ab".repeat(6 * (131_072 + 128 * 48) + 1000));
    assert!(rpc.call("eth_sendRawTransaction", json!([blobs])).await.is_string());

    let trace = "7".repeat(100 << 20);
    let expected = format!(r#"{{"jsonrpc":"2.0","id":1,"result":"{trace}"}}"#);
    node.on("debug_traceCall", move |call| {
        let reply = format!(r#"{{"jsonrpc":"2.0","id":{},"result":"{trace}"}}"#, call.id);
        Answer::http(Response::new(reply))
    });
    let reply = rpc.post(Rpc::request(1, "debug_traceCall", json!([call(0)])).to_string()).await;
    assert!(reply.body == expected, "{:.200}", reply.text());
}

#[tokio::test]
async fn a_request_past_a_limit_is_refused_before_any_backend_sees_it() {
    let (node, sapwood) = single(&["--max-body-mb", "2"]).await;
    let rpc = sapwood.rpc();
    assert_error(&rpc.post(batch(10_001)).await.json()["error"], -32600, "limit of 10000");
    assert_error(&rpc.post("[".repeat(100_000)).await.json()["error"], -32600, "limit of 128");
    // The client is still sending when the refusal is made.
    for megabytes in [3, 30] {
        let reply = rpc.post(vec![b' '; megabytes << 20]).await;
        assert_eq!(reply.status, 413);
        assert_error(&reply.json()["error"], -32600, "limit of 2097152 bytes");
    }
    assert!(node.calls_to("eth_call").is_empty());
}

#[tokio::test]
async fn a_reply_past_the_limit_is_an_error_for_its_id_whether_plain_or_gzipped() {
    let (node, sapwood) = single(&["--max-reply-mb", "1"]).await;
    let rpc = sapwood.rpc();
    for gzipped in [false, true] {
        node.on("eth_call", move |call| {
            let result = "0".repeat(2 << 20);
            let body = format!(r#"{{"jsonrpc":"2.0","id":{},"result":"{result}"}}"#, call.id);
            if !gzipped {
                return Answer::http(Response::new(body));
            }
            let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
            gzip.write_all(body.as_bytes()).unwrap();
            let response = Response::builder().header("content-encoding", "gzip");
            Answer::http(response.body(gzip.finish().unwrap()).unwrap())
        });
        let items = [("eth_call", json!([call(0)])), ("eth_blockNumber", json!([]))]
            .map(|(method, params)| Rpc::request(method, method, params));
        let replies = rpc.post(json!(items).to_string()).await.json();
        assert_error(&replies[0]["error"], -32005, "limit");
        assert_eq!((&replies[0]["id"], &replies[1]["result"]), (&json!("eth_call"), &json!("0xa")));
    }
    node.on("eth_call", |_| Answer::result("0".repeat(300_000)));
    let replies = rpc.post(batch(8)).await.json();
    let refused = replies.as_array().unwrap().iter().filter(|r| r["error"]["code"] == -32005);
    assert_eq!(refused.count(), 5);
}

#[tokio::test]
async fn calls_past_the_limit_are_shed_while_cached_ones_are_served() {
    let (node, sapwood) = single(&["--max-calls", "2", "--timeout-ms", "600000"]).await;
    let rpc = sapwood.rpc();
    rpc.call("eth_call", json!([call(7)])).await;
    node.on("eth_call", |_| Answer::normal().until(pending()));
    let probe = async {
        eventually("a full queue", async || node.calls_to("eth_call").get(2).map(drop)).await;
        let reply = rpc.post(Rpc::request(1, "eth_call", json!([call(8)])).to_string()).await;
        assert_eq!(reply.status, 429);
        assert_error(&reply.json()["error"], -32005, "too many calls");
        rpc.call("eth_call", json!([call(7)])).await;
    };
    tokio::select! {
        reply = rpc.post(batch(2)) => panic!("{reply:?}"),
        () = probe => {}
    }
    node.behave();
    eventually("abandoned calls to free their places", async || {
        rpc.try_call("eth_call", json!([call(8)])).await.ok()
    })
    .await;
}

#[tokio::test]
async fn a_burst_of_oversized_replies_takes_little_memory() {
    let (node, sapwood) = single(&["--max-reply-mb", "1"]).await;
    let peak_mb = || sapwood.memory_mb("VmHWM") as u64;
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(&vec![b' '; 1 << 20]).unwrap();
    // Each is 256 MB once unpacked.
    let packed = gzip.finish().unwrap().repeat(256);
    let (before, plain) = (peak_mb(), vec![b' '; 16 << 20]);
    for (coding, body) in [("gzip", packed), ("identity", plain)] {
        let body = bytes::Bytes::from(body);
        node.on("eth_call", move |_| {
            let response = Response::builder().header("content-encoding", coding);
            Answer::http(response.body(body.clone()).unwrap())
        });
        let replies = sapwood.rpc().post(batch(32)).await.text().to_string();
        assert_eq!(replies.matches("-32005").count(), 32, "{replies:.300}");
    }
    assert!(peak_mb() - before < 150, "from {before} to {} MB", peak_mb());
}

#[tokio::test]
async fn the_memory_of_a_burst_is_given_back_once_it_is_over() {
    let (node, sapwood) = single(&["--cache-mb", "1"]).await;
    let before = sapwood.memory_mb("RssAnon");
    node.on("eth_call", |_| Answer::result("0".repeat(2 << 20)));
    assert!(sapwood.rpc().post(batch(40)).await.body.len() > 80 << 20);
    assert!(sapwood.memory_mb("VmHWM") > before + 80.0);
    let is_back = async || (sapwood.memory_mb("RssAnon") < before + 16.0).then_some(());
    eventually("the memory to be given back", is_back).await;
}
