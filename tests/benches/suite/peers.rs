//! The proxies that the gateway is measured beside.

use std::{fs, path::Path};

use sapwood_tests::{Anvil, Etcd, Port, Process, Ready, Rpc, eventually, tool};
use serde_json::json;

use crate::race::{Contender, under_test};

/// One worker, kept-alive connections on both sides, and no access log.
pub(crate) async fn nginx(backend: std::net::SocketAddr) -> (Contender, Process) {
    let port = Port::reserve();
    let mut process = Process::new("nginx", tool("nginx"), Ready::Listening(port.addr()));
    let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
    let folders = folders.map(|name| format!("{name}_temp_path {name};")).concat();
    let config = format!(
        "user root root; daemon off; master_process off; pid pid; events {{ worker_connections 4096; }}
        http {{
            access_log off; keepalive_requests 100000000; client_body_buffer_size 1m; {folders}
            upstream node {{ server {backend}; keepalive 256; keepalive_requests 100000000; }}
            server {{
                listen {port};
                location / {{
                    proxy_pass http://node; proxy_http_version 1.1; proxy_set_header Connection \"\";
                }}
            }}
        }}"
    );
    let dir = process.dir().to_owned();
    fs::write(dir.join("nginx.conf"), config).expect("a file");
    process.command().args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(dir);
    under_test(process.restart()).await;
    (Contender::new("nginx", port.url(), &process), process)
}

/// One thread, connections to the backend that all clients share, and no log.
pub(crate) async fn haproxy(backend: std::net::SocketAddr) -> (Contender, Process) {
    let port = Port::reserve();
    let mut process = Process::new("haproxy", tool("haproxy"), Ready::Listening(port.addr()));
    let config = format!(
        "global\n nbthread 1\n maxconn 400
        listen rpc\n mode http\n bind {port}\n http-reuse always\n server node {backend}
        timeout connect 5s\n timeout client 1m\n timeout server 1m\n"
    );
    fs::write(process.dir().join("haproxy.cfg"), config).expect("a file");
    process.command().args(["-db", "-f", "haproxy.cfg"]);
    under_test(process.restart()).await;
    (Contender::new("HAProxy", port.url(), &process), process)
}

/// Hyper with nothing behind it, which no proxy can beat.
pub(crate) async fn floor() -> (Contender, Process) {
    let (port, own) = (Port::reserve(), std::env::current_exe().expect("this program"));
    let mut process = Process::new("floor", own, Ready::Listening(port.addr()));
    process.command().args(["--echo", &port.to_string()]);
    under_test(process.restart()).await;
    (Contender::new("Bare hyper", port.url(), &process), process)
}

/// An etcd in which Leafage's checker would have registered this one State node.
pub(crate) async fn registry_of(backend: &Port) -> Etcd {
    let (etcd, chain, number) = (Etcd::start().await, Anvil::CHAIN_ID, backend.addr().port());
    let node = json!({ "stateType": 1, "address": "127.0.0.1", "port": number, "nodeType": 1 });
    etcd.put(&format!("{chain}/nodes/127.0.0.1_{number}"), &node.to_string()).await;
    etcd.put(&format!("{chain}/lastBlockNumber"), r#"{"latestBlockNumber":"0x1"}"#).await;
    etcd
}

/// With only errors logged.
pub(crate) async fn nodex_proxy(program: &Path, etcd: &Etcd, chain: u64) -> (Contender, Process) {
    let devices = fs::read_to_string("/proc/net/route").expect("the routing table");
    assert!(
        devices.lines().count() <= 1,
        "nodex-proxy listens on every interface: run this in a network namespace that has only loopback"
    );
    let (port, metrics) = (Port::reserve(), Port::reserve());
    let config = json!({
        "listen": port.addr().port().to_string(),
        "metric_listen": metrics.addr().port().to_string(),
        "log_level": "error",
        "etcd_endpoints": [etcd.url()],
        "proxy_config": { "node_select_strategy": "random" },
    });
    let mut process = Process::new("nodex-proxy", program, Ready::Listening(port.addr()));
    fs::write(process.dir().join("config.yaml"), config.to_string()).expect("a file");
    process.command().args(["-config", "config.yaml"]);
    under_test(process.restart()).await;
    let url = format!("{}/{chain}", port.url());
    let rpc = Rpc::new(url.clone());
    eventually("it to admit a node", async || {
        rpc.try_call("eth_blockNumber", json!([])).await.ok()
    })
    .await;
    (Contender::new("nodex-proxy", url, &process), process)
}
