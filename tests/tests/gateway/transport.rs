//! Compression, CORS, reply headers, gRPC health and traces.

use std::io::{Read, Write};

use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use sapwood_tests::{Answer, Port, Rpc, Socket, within};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};

use crate::{assert_error, call, single};

fn gzip(plain: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn large_bodies_travel_compressed_both_ways_and_a_bomb_is_refused() {
    let (node, sapwood) = single(&["--max-body-mb", "1"]).await;
    node.on("eth_call", |_| Answer::result("ab".repeat(100_000)));
    let (rpc, request) = (
        sapwood.rpc().with("accept-encoding", "br, gzip;q=0.5"),
        Rpc::request(1, "eth_call", json!([call(0)])).to_string(),
    );
    let reply = rpc.clone().with("content-encoding", "gzip").post(gzip(request.as_bytes())).await;
    let mut text = String::new();
    GzDecoder::new(&reply.body[..]).read_to_string(&mut text).unwrap();
    assert_eq!(text.parse::<Value>().unwrap()["result"], "ab".repeat(100_000));
    assert_eq!(
        (reply.headers["content-encoding"].to_str().unwrap(), &reply.headers["x-sapwood-served"]),
        ("gzip", &"upstream".parse().unwrap())
    );
    assert_eq!(reply.headers["x-sapwood-block"], format!("10 {}", node.head().hash));
    assert_eq!(sapwood.rpc().with("accept-encoding", "gzip;q=0").post(request).await.text(), text);
    assert_eq!(rpc.block_number().await, 10);
    let bomb = rpc.with("content-encoding", "gzip").post(gzip(&vec![b' '; 50 << 20])).await;
    assert_error(&bomb.json()["error"], -32600, "larger than 1 MiB");
}

#[tokio::test]
async fn only_a_page_of_a_named_origin_may_read_replies_or_open_a_socket() {
    let (_node, sapwood) = single(&["--cors-origin", "https://App.example/"]).await;
    for (origin, allowed) in [("https://app.example", true), ("https://other.example", false)] {
        let page = sapwood
            .rpc()
            .with("origin", origin)
            .with("access-control-request-headers", "content-type");
        for reply in [page.send("OPTIONS", "", "").await.unwrap(), page.post("{}").await] {
            assert_eq!(
                reply
                    .headers
                    .get("access-control-allow-origin")
                    .is_some_and(|named| named == origin),
                allowed
            );
        }
        assert_eq!(
            Socket::try_open(&sapwood.url(), &[("origin", origin)]).await.err(),
            (!allowed).then_some(403)
        );
    }
}

#[tokio::test]
async fn sigterm_fails_readiness_serves_on_for_the_delay_then_closes_sockets() {
    let (_node, mut sapwood) = single(&["--drain-delay-ms", "600000"]).await;
    let channel = tonic::transport::Channel::from_shared(sapwood.url()).unwrap().connect_lazy();
    let mut health =
        HealthClient::new(channel).watch(HealthCheckRequest::default()).await.unwrap().into_inner();
    let mut socket = Socket::open(&sapwood.url()).await;
    assert_eq!(health.message().await.unwrap().unwrap().status(), ServingStatus::Serving);
    sapwood.signal("TERM");
    assert_eq!(
        within("health", health.message()).await.unwrap().unwrap().status(),
        ServingStatus::NotServing
    );
    for port in [sapwood.rpc(), sapwood.admin()] {
        assert_eq!(port.get("/readyz").await.unwrap().status, 503);
    }
    assert_eq!(sapwood.rpc().block_number().await, 10);
    // A second signal ends the delay.
    sapwood.signal("TERM");
    assert_eq!(socket.receive().await.unwrap_err().0, 1001);
    drop((socket, health));
    assert!(sapwood.exited().await.success());
}

#[tokio::test]
async fn a_callers_trace_goes_on_to_the_backend_and_the_collector() {
    let port = Port::reserve();
    let collector = TcpListener::bind(port.addr()).await.unwrap();
    let (node, sapwood) = single(&["--otlp-url", &port.url(), "--trace-ratio", "0.000001"]).await;
    let trace = "5ab0".repeat(8);
    sapwood
        .rpc()
        .with("traceparent", &format!("00-{trace}-00000000000000ff-01"))
        .call("eth_call", json!([call(0)]))
        .await;
    let parent = node.calls_to("eth_call")[0].headers["traceparent"].to_str().unwrap().to_owned();
    assert!(
        parent.starts_with(&format!("00-{trace}-")) && !parent.contains("00000000000000ff"),
        "{parent}"
    );
    let (mut export, mut received) =
        (within("an export", collector.accept()).await.unwrap().0, Vec::new());
    for wanted in
        [&b"POST /v1/traces"[..], &[0x5a, 0xb0].repeat(8), b"backend", b"eth_call", b"gateway"]
    {
        while memchr::memmem::find(&received, wanted).is_none() {
            assert!(within("the spans", export.read_buf(&mut received)).await.unwrap() > 0);
        }
    }
}

#[tokio::test]
async fn idle_and_slow_clients_make_way_for_those_that_call() {
    let (_node, sapwood) = single(&[]).await;
    let few = Rlimit { current: Some(256), maximum: Some(256) };
    prlimit(Pid::from_raw(sapwood.pid() as i32), Resource::Nofile, few).unwrap();
    let (mut busy, mut idlers) = (Socket::open(&sapwood.url()).await, Vec::new());
    let starts = [
        "",
        "POST / HT",
        "POST / HTTP/1.1\r\ncontent-length: 99\r\n\r\n{",
        "GET /healthz HTTP/1.1\r\n\r\n",
    ];
    for round in 0..30 {
        for start in starts.iter().cycle().take(20) {
            let mut idler = TcpStream::connect(sapwood.addr()).await.unwrap();
            idler.write_all(start.as_bytes()).await.unwrap();
            idlers.push(idler);
        }
        sapwood.rpc().call("eth_call", json!([call(round)])).await;
        assert_eq!(busy.call("eth_blockNumber", json!([])).await["result"], "0xa");
    }
    for idler in &mut idlers[..starts.len()] {
        // It ends with a reset or with a close.
        let _ = within("an idler to be closed", idler.read_to_end(&mut Vec::new())).await;
    }
}
