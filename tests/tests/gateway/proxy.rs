//! The gateway in nodex-proxy's place: its config file, etcd keys, admin routes and metrics.

use rdkafka::{
    ClientConfig, Message, Offset, TopicPartitionList,
    consumer::{Consumer, StreamConsumer},
};
use sapwood_tests::{
    Answer, Etcd, Kafka, Rpc, Sapwood, ScriptedChain, ScriptedNode, Socket, eventually,
    eventually_eq,
};
use serde_json::{Value, json};

use crate::{assert_error, call, probed, served};

const CHAIN: u64 = ScriptedChain::ID;
const CONFIG: &str = r#"listen: "8700"
metric_listen: 8701
etcd_endpoints:
  - "ETCD"
log_level: "info"
usage:
  kafka_brokers: [KAFKA]
  report_interval: 0.2s
proxy_config:
  service_name: "jrpcx"
  chain_id: 0x1
  etcd_prefix: "blue/"
  node_select_strategy: round_robin
  rpc_method_timeout_config:
    eth_getCode: 100
  processor:
    method_denied: [net_version]
    method_name_checker: {enable: true, denied_regexp: "^web3_"}
    request_mirror: {enable: true}
    rate_limiter:
      rpc_methods: {eth_gasPrice: 3}
    block_range_query_limit: {enable: true, recent_blocks: 150, rewrite_to_latest: true}
    observability_log:
      enable: true
      slow_threshold:
        rpc_methods: {eth_getCode: 50}
  observability:
    trace: {enable: false, otlp_endpoint: "", sampling_ratio: 0.1}
    static_resource:
      service.name: "proxy"
"#;

/// A gateway with a State, an Archive and a native node at height 200, under version `v2`.
async fn start(etcd: &Etcd, kafka: &str) -> (Sapwood, [ScriptedNode; 3]) {
    let state = ScriptedNode::start(200).await;
    let (archive, native) = (state.node().await, state.node().await);
    for (key, node, kind) in
        [("nodes/s", &state, 1), ("nodes/a", &archive, 2), ("nativeNodes/n", &native, 1)]
    {
        let record = json!({ "stateType": 1, "address": "127.0.0.1", "port": node.addr().port(), "nodeType": kind });
        etcd.put(&format!("blue/{CHAIN}/v2/{key}"), &record.to_string()).await;
    }
    etcd.put(&format!("blue/{CHAIN}/v2/lastBlockNumber"), r#"{"latestBlockNumber":"0xc8"}"#).await;
    etcd.put(&format!("blue/{CHAIN}/version"), "v2").await;
    let gateway = Sapwood::role("gateway")
        .config(&CONFIG.replace("ETCD", &etcd.url()).replace("KAFKA", kafka))
        .start()
        .await;
    probed(&gateway, 3).await;
    (gateway, [state, archive, native])
}

#[tokio::test]
async fn its_config_gives_the_same_settings_however_it_is_saved() {
    let (dir, clean) = (
        tempfile::tempdir().unwrap(),
        CONFIG.replace("ETCD", "http://127.0.0.1:1").replace("KAFKA", ""),
    );
    let check = async |text: &str, flags: &[&str]| {
        let path = dir.path().join("config.yaml");
        std::fs::write(&path, text).unwrap();
        let mut process = Sapwood::run(
            &[&["config", "check", "-config", path.to_str().unwrap()], flags].concat(),
        )
        .await;
        assert!(process.exited().await.success(), "{}", process.log());
        process
            .log()
            .lines()
            .map(|line| line.split("WARN").last().unwrap().to_owned() + "\n")
            .collect::<String>()
    };
    let expected = check(&clean, &[]).await;
    for line in [
        "listen: \"0.0.0.0:8700",
        "admin_listen: \"0.0.0.0:8701",
        "timeout_ms: 5000",
        "usage_interval_ms: 200",
        "slow_ms: 500",
    ] {
        assert!(expected.contains(&format!("\n{line}")), "{line} in {expected}");
    }
    let warning = expected.lines().find(|line| line.contains("no effect")).unwrap();
    assert!(
        ["service_name", "rewrite_to_latest", "static_resource"]
            .iter()
            .all(|key| warning.contains(key)),
        "{warning}"
    );
    let bare = clean.replace("\"8700\"", "8700").replace("8701", "'8701'").replace("0x1", "1");
    for variant in [clean.replace('\n', "\r\n"), format!("\u{feff}{clean}"), bare] {
        assert_eq!(check(&variant, &[]).await, expected);
    }
    assert_eq!(check("chain_id: 0x2a", &[]).await, check("chain_id: \"42\"", &[]).await);
    assert!(check(&clean, &["-listen", "9000"]).await.contains("\nlisten: \"0.0.0.0:9000"));
}

#[tokio::test]
async fn its_config_is_obeyed_and_its_metrics_have_bounded_labels() {
    let (etcd, kafka) = tokio::join!(Etcd::start(), Kafka::start());
    let topic = rdkafka::admin::NewTopic::new(
        "leafage-usage",
        1,
        rdkafka::admin::TopicReplication::Fixed(1),
    );
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", kafka.brokers());
    config
        .create::<rdkafka::admin::AdminClient<_>>()
        .unwrap()
        .create_topics([&topic], &Default::default())
        .await
        .unwrap();
    let (gateway, [state, archive, native]) = start(&etcd, &kafka.brokers()).await;
    let rpc = Rpc::new(format!("{}/{CHAIN:#x}", gateway.url()))
        .with("client-id", " acme ")
        .with("x-dbk-biz", "wallet");

    for method in ["net_version", "web3_sha3", "eth-call"] {
        assert_error(&rpc.error(method, json!([])).await, -32601, "not allowed");
    }
    assert_error(&rpc.error("eth_call", json!([call(0), "0x1"])).await, -32005, "last 150 blocks");
    archive.on("eth_multiCall", |_| Answer::result("old"));
    assert_eq!(rpc.call("eth_multiCall", json!([[], "0x64"])).await, "old");
    assert!(state.calls_to("eth_multiCall").is_empty());
    let limited =
        rpc.post(json!(vec![Rpc::request("x", "eth_gasPrice", json!([])); 30]).to_string()).await;
    assert!(
        limited.text().matches("-32005").count() >= 20
            && limited.headers.contains_key("retry-after")
    );
    assert_eq!(
        rpc.post(Rpc::request("x", "getLatestBlock", json!([])).to_string()).await.json()["id"],
        "x"
    );
    state.on("eth_getCode", |_| Answer::normal().until(std::future::pending()));
    assert_ne!(served(&rpc, "eth_getCode", json!([call(0)["to"]])).await.1, "state");
    assert!(gateway.log().lines().any(|line| line.contains(r#"slow call: "eth_getCode""#)
        && line.contains(r#"x-dbk-biz="wallet""#)));
    state.on("eth_call", |_| Answer::error(-39008, "unsupported precompile"));
    assert_eq!(served(&rpc, "eth_call", json!([call(1)])).await.1, "native");
    assert_eq!(native.calls_to("eth_call").len(), 1);

    // Subscriptions follow Leafage's checker.
    let mut socket = Socket::open(&gateway.url()).await;
    let id = socket.call("eth_subscribe", json!(["newHeads"])).await["result"].take();
    state.extend(3);
    etcd.put(&format!("blue/{CHAIN}/v2/lastBlockNumber"), r#"{"latestBlockNumber":"0xca"}"#).await;
    for number in [201, 202] {
        assert_eq!(socket.notification(&id).await["hash"], json!(state.block(number).hash));
    }

    for index in 0..200 {
        let dapp = if index == 0 { "a\"} 1".to_owned() } else { format!("dapp{index}") };
        let (name, caller) = (format!("made_up{index}"), rpc.clone().with("x-api-dapp", &dapp));
        caller.with("host", &format!("host{index}")).error(&name, json!([])).await;
        Rpc::new(format!("{}/1-{name}", gateway.url())).post("{}").await;
    }
    let metrics = gateway.metrics().await;
    let series =
        metrics.lines().filter(|line| line.starts_with("jrpcx_rpc_calls_started{")).count();
    assert!(
        series < 150 && !metrics.contains("made_up") && !metrics.contains("a\"} 1"),
        "{series}"
    );
    assert!(gateway.metric("jrpcx_rpc_calls_failed{", r#"reason="rate_limited""#).await >= 20);
    assert_eq!(gateway.metric("jrpcx_rpc_batch_calls_finished{", r#"chain_version="v2""#).await, 1);

    let consumer: StreamConsumer = config.set("group.id", "billing").create().unwrap();
    let mut partitions = TopicPartitionList::new();
    partitions.add_partition_offset("leafage-usage", 0, Offset::Beginning).unwrap();
    consumer.assign(&partitions).unwrap();
    let record = eventually("acme's usage", async || {
        let message =
            consumer.recv().await.ok().filter(|message| message.key() == Some(b"acme"))?;
        serde_json::from_slice::<Value>(message.payload()?).ok()
    });
    let record = record.await;
    assert!(
        record["client_id"] == "acme"
            && record["service"] == "leafage"
            && record["usage"].as_u64() >= Some(1),
        "{record}"
    );
}

#[tokio::test]
async fn its_admin_routes_work_on_the_admin_port_alone() {
    let etcd = Etcd::start().await;
    let (gateway, [state, _archive, _native]) = start(&etcd, "").await;
    let (mirror, chain) = (state.node().await, format!("/{CHAIN}-v2"));
    let send = async |verb, path: &str, body: Value| {
        let reply =
            gateway.admin().send(verb, &format!("{chain}{path}"), body.to_string()).await.unwrap();
        (reply.status, reply.json())
    };
    let get = async |path| send("GET", path, Value::Null).await.1;
    let stored = async |key| {
        etcd.get(&format!("blue/{CHAIN}/v2/{key}")).await.map(|text| text.parse::<Value>().unwrap())
    };
    assert_eq!(
        gateway.admin().get("/getChains").await.unwrap().json(),
        json!({ "chain_ids": [&chain[1..]] })
    );
    let path = format!("{chain}/setWeight?node=s&weight=0");
    assert_eq!(
        gateway
            .rpc()
            .send("POST", &path, Rpc::request(1, "eth_chainId", json!([])).to_string())
            .await
            .unwrap()
            .status,
        404
    );
    assert_eq!(
        gateway
            .admin()
            .with("origin", "https://page.example")
            .send("POST", &path, "")
            .await
            .unwrap()
            .status,
        403
    );
    assert_eq!(stored("gateway").await, None);

    let port = mirror.addr().port();
    let node =
        json!({ "ip": "127.0.0.1", "port": port, "node_type": 2, "state": 1, "node_key": "m" });
    assert_eq!(send("POST", "/addNode", node.clone()).await.1["weight"], 100);
    assert_eq!(send("POST", "/addNode", node.clone()).await.0, 400);
    assert_eq!(send("PUT", "/updateNode/m", json!({ "ip": "localhost" })).await.1["port"], port);
    assert_eq!(stored("nodes/m").await.unwrap()["address"], "localhost");
    assert_eq!(send("POST", "/setWeight?node=m&weight=30", Value::Null).await.0, 200);
    assert_eq!(send("POST", "/setWeight?node=m&weight=101", Value::Null).await.0, 400);
    send(
        "POST",
        "/addMethodRoute",
        json!({ "method": "eth_call", "include_node_keys": ["m", "a"] }),
    )
    .await;
    let route = json!({ "include_node_keys": { "a": true, "m": true }, "exclude_node_keys": {} });
    assert_eq!(
        stored("gateway").await,
        Some(
            json!({ "weights": [{ "node_key": "m", "weight": 30 }], "method_routes": { "eth_call": route } })
        )
    );
    assert_eq!(get("/getMethodRoute/eth_call").await["method_route"], route);
    assert_eq!(get("/getWeight?node=all").await, json!({ "weights": { "m": 30 } }));
    assert_eq!(send("DELETE", "/deleteNode/s", Value::Null).await.0, 400);
    assert_eq!(send("DELETE", "/deleteNode/m", Value::Null).await.0, 200);
    eventually_eq("the choice", json!("a"), async || {
        get("/debug_chooseOneNode").await["selected_node"]["key"].take()
    })
    .await;
    assert_eq!(send("DELETE", "/deleteMethodRoute/eth_call", Value::Null).await.0, 200);
    assert_eq!(stored("gateway").await, Some(json!({})));
    assert_eq!(send("POST", "/addLocalNode", node).await.1["source"], "local");
    assert_eq!(
        (
            get("/getAllNodes").await["archive_nodes"].as_array().unwrap().len(),
            stored("nodes/m").await
        ),
        (2, None)
    );
    assert_eq!(send("DELETE", "/deleteLocalNode/m", Value::Null).await.0, 200);

    assert_eq!(
        send(
            "POST",
            "/addMirror",
            json!({ "address": "127.0.0.1", "port": port, "rateLimit": 50 })
        )
        .await
        .0,
        201
    );
    assert_eq!(get("/getMirrors").await["count"], 1);
    let client = gateway.rpc().with("authorization", "Bearer private");
    let copy = eventually("a copy", async || {
        client.try_call("eth_sendRawTransaction", json!(["0x01"])).await.unwrap();
        client.call("eth_getStorageAt", json!([call(0)["to"], "0x0"])).await;
        mirror.calls_to("eth_getStorageAt").pop()
    });
    assert!(
        !copy.await.headers.contains_key("authorization")
            && mirror.calls_to("eth_sendRawTransaction").is_empty()
    );
    assert_eq!(send("DELETE", "/deleteAllMirrors", Value::Null).await.0, 200);
    assert_eq!(
        send("DELETE", "/deleteMirror", json!({ "address": "127.0.0.1", "port": port })).await.0,
        404
    );

    etcd.put(&format!("blue/{CHAIN}/v2/writers/w"), r#"{"topic":"t"}"#).await;
    assert_eq!(
        send("POST", "/writers/switchLeader", json!({ "new_leader": "w" })).await.1["success"],
        true
    );
    assert_eq!(get("/writers").await["writers"][0]["status"], "leader");
}
