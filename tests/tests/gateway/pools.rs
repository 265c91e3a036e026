//! Recent state comes from the State pool and older state from Archive, in front of real servers.

use bytes::Bytes;
use sapwood_tests::{Anvil, Emitter, Etcd, Link, Rpc, Sapwood, eventually_eq, http};
use serde_json::json;

use crate::{NO_HEDGE, hex, probed, served};

/// An anvil at height 100, whose contract holds 7 from block 2 and 8 from block 100, and two ways
/// to reach it.
async fn chain() -> (Anvil, Emitter, [Link; 2]) {
    let anvil = Anvil::start().await;
    let emitter = Emitter::deploy(&anvil).await;
    emitter.emit(&anvil, 7).await;
    anvil.mine(97).await;
    emitter.emit(&anvil, 8).await;
    let links = [Link::to(anvil.addr()).await, Link::to(anvil.addr()).await];
    (anvil, emitter, links)
}

async fn assert_routes(rpc: &Rpc, emitter: &Emitter, cases: &[(&str, u64, u64, &str)]) {
    for &(block, value, number, pool) in cases {
        let (reply, by) = served(rpc, "eth_call", json!([emitter.read(), block])).await;
        assert_eq!(reply["result"], Emitter::reading(value, number), "{block}: {reply}");
        assert_eq!(by, pool, "{block}");
    }
}

#[tokio::test]
async fn up_routes_calls_to_state_and_archive() {
    let (anvil, emitter, [state, archive]) = chain().await;
    let launch = Sapwood::up().flag("--state", state.url()).flag("--archive", archive.url());
    let sapwood = launch.args(NO_HEDGE).start().await;
    probed(&sapwood, 2).await;
    let rpc = sapwood.rpc();
    let cases = [
        ("latest", 8, 100, "state"),
        ("0x64", 8, 100, "hit"),
        ("0x24", 7, 36, "state"),
        ("0x23", 7, 35, "archive"),
        ("0x1", 0, 1, "archive"),
    ];
    assert_routes(&rpc, &emitter, &cases).await;

    let body = Rpc::request(1, "eth_call", json!([emitter.read(), "latest"])).to_string();
    let request = http::Request::post(sapwood.url()).header("x-nodex-node-type", "archive");
    let reply = http(request.body(Bytes::from(body)).unwrap()).await.unwrap();
    assert_eq!(reply.headers["x-sapwood-served"], "archive");

    rpc.reaches(emitter.emit(&anvil, 9).await).await;
    assert_routes(&rpc, &emitter, &[("latest", 9, 101, "state")]).await;
    state.cut().await;
    assert_routes(&rpc, &emitter, &[("0x63", 7, 99, "archive")]).await;
}

#[tokio::test]
async fn a_gateway_needs_only_leafages_keys_in_etcd() {
    let ((anvil, emitter, links), etcd) = tokio::join!(chain(), Etcd::start());
    let mut keys = Vec::new();
    for (node_type, link) in (1..).zip(&links) {
        let port = link.addr().port();
        let node =
            json!({ "stateType": 1, "address": "127.0.0.1", "port": port, "nodeType": node_type });
        keys.push(format!("31337/nodes/127.0.0.1_{port}"));
        etcd.put(&keys[keys.len() - 1], &node.to_string()).await;
    }
    let confirm = async |number| {
        let record = json!({ "latestBlockNumber": hex(number) });
        etcd.put("31337/lastBlockNumber", &record.to_string()).await;
    };
    confirm(99).await;
    let sapwood = Sapwood::role("gateway").flag("--etcd", etcd.url()).args(NO_HEDGE).start().await;
    probed(&sapwood, 2).await;
    let rpc = Rpc::new(format!("{}/31337", sapwood.url()));
    assert_eq!(rpc.block_number().await, 99, "the head is the confirmed one, not the nodes'");
    assert_routes(&rpc, &emitter, &[("latest", 7, 99, "state"), ("0x2", 7, 2, "archive")]).await;

    confirm(100).await;
    rpc.reaches(anvil.head().await).await;
    assert_routes(&rpc, &emitter, &[("latest", 8, 100, "state")]).await;

    anvil.reorg(1, 2).await;
    confirm(101).await;
    rpc.reaches(anvil.head().await).await;
    assert_routes(&rpc, &emitter, &[("0x64", 7, 100, "state")]).await;

    etcd.delete(&keys[0]).await;
    eventually_eq("the node to leave", 1, async || sapwood.status().await.backends.len()).await;
    assert_routes(&rpc, &emitter, &[("latest", 7, 101, "archive")]).await;
    assert_eq!(etcd.list("31337/").await.len(), 2, "a gateway writes nothing");
}

#[tokio::test]
async fn every_standard_read_equals_the_nodes_own_answer() {
    let (anvil, emitter, _) = chain().await;
    let sapwood = Sapwood::up().flag("--upstream", anvil.url()).start().await;
    let (rpc, direct) = (sapwood.rpc(), anvil.rpc());
    let (read, account) = (emitter.read(), Anvil::ACCOUNT);
    let contract = &read["to"];
    let mut calls = Vec::new();
    for tag in ["latest", "0x64", "0x2", "finalized"] {
        let block = direct.call("eth_getBlockByNumber", json!([tag, false])).await;
        let hash = &block["hash"];
        calls.extend([
            ("eth_call", json!([read, tag])),
            ("eth_call", json!([read, { "blockHash": hash }])),
            ("eth_estimateGas", json!([read, tag])),
            ("eth_createAccessList", json!([read, tag])),
            ("eth_getBalance", json!([account, tag])),
            ("eth_getTransactionCount", json!([account, tag])),
            ("eth_getCode", json!([contract, tag])),
            ("eth_getStorageAt", json!([contract, "0x0", tag])),
            ("eth_getProof", json!([contract, [alloy_primitives::B256::ZERO], tag])),
            ("eth_getBlockByNumber", json!([tag, true])),
            ("eth_getBlockByHash", json!([hash, false])),
            ("eth_getBlockReceipts", json!([tag])),
            ("eth_getBlockTransactionCountByNumber", json!([tag])),
            ("eth_getTransactionByBlockNumberAndIndex", json!([tag, "0x0"])),
            ("eth_getUncleCountByBlockNumber", json!([tag])),
            ("eth_feeHistory", json!(["0x2", tag, [50]])),
            ("eth_getLogs", json!([{ "fromBlock": "earliest", "toBlock": tag }])),
            ("eth_getLogs", json!([{ "blockHash": hash, "address": contract }])),
            ("debug_traceCall", json!([read, tag, { "tracer": "callTracer" }])),
            ("debug_traceBlockByNumber", json!([tag, { "tracer": "callTracer" }])),
            ("trace_block", json!([tag])),
        ]);
        for transaction in block["transactions"].as_array().unwrap() {
            calls.extend([
                ("eth_getTransactionByHash", json!([transaction])),
                ("eth_getTransactionReceipt", json!([transaction])),
                ("debug_traceTransaction", json!([transaction, { "tracer": "callTracer" }])),
                ("trace_transaction", json!([transaction])),
            ]);
        }
    }
    let bare = ["eth_chainId", "net_version", "eth_blockNumber", "eth_gasPrice", "eth_syncing"];
    calls.extend(bare.map(|method| (method, json!([]))));
    calls.extend([
        ("eth_call", json!([read])),
        ("eth_getLogs", json!([{}])),
        ("eth_getBalance", json!([account, "earliest"])),
        ("eth_getTransactionCount", json!([account, "pending"])),
        ("eth_getBlockByNumber", json!(["0x1000", false])),
    ]);
    let finalized = direct.block("finalized").await;
    eventually_eq("finality", finalized, async || rpc.block("finalized").await).await;
    for (method, params) in calls {
        let expected = direct.call(method, params.clone()).await;
        for pass in ["first", "second"] {
            let got = rpc.try_call(method, params.clone()).await;
            assert_eq!(got.as_ref(), Ok(&expected), "{method} {params}, {pass} time");
        }
    }
}
