//! Polling filters, and ranges of logs.

use alloy_primitives::B256;
use sapwood_tests::{Answer, Anvil, Emitter, Etcd, Sapwood, eventually, quantity};
use serde_json::{Value, json};

use crate::{NO_HEDGE, assert_error, single};

#[tokio::test]
async fn polls_that_alternate_between_gateways_miss_and_repeat_nothing() {
    let (etcd, anvil) = tokio::join!(Etcd::start(), Anvil::start());
    let emitter = Emitter::deploy(&anvil).await;
    let first =
        Sapwood::up().flag("--upstream", anvil.url()).flag("--etcd", etcd.url()).start().await;
    let second = Sapwood::role("gateway").flag("--etcd", etcd.url()).start().await;
    let gateways = [first.rpc(), second.rpc()];
    let logs =
        gateways[0].call("eth_newFilter", json!([{ "address": [emitter.read()["to"]] }])).await;
    let blocks = gateways[1].call("eth_newBlockFilter", json!([])).await;
    assert_ne!(logs, blocks);
    let (mut held, mut hashes) = (Vec::<Value>::new(), Vec::new());
    for round in 0..20 {
        if round % 4 == 3 {
            anvil.rewind(2).await;
        }
        let (head, gateway) = (emitter.emit(&anvil, round).await, &gateways[round as usize % 2]);
        eventually("the block's log and hash", async || {
            for log in gateway.call("eth_getFilterChanges", json!([logs])).await.as_array().unwrap()
            {
                match log["removed"] == true {
                    true => assert_eq!(held.pop().unwrap()["blockHash"], log["blockHash"]),
                    false => held.push(log.clone()),
                }
            }
            hashes.extend(
                gateway
                    .call("eth_getFilterChanges", json!([blocks]))
                    .await
                    .as_array()
                    .unwrap()
                    .clone(),
            );
            (held.last()?["blockHash"] == json!(head.hash) && *hashes.last()? == json!(head.hash))
                .then_some(())
        })
        .await;
        assert_eq!(hashes.len() as u64, round + 1);
    }
    assert_eq!(json!(held), anvil.rpc().call("eth_getLogs", json!([{ "fromBlock": "0x0" }])).await);
    assert_eq!(gateways[1].call("eth_getFilterLogs", json!([logs])).await, json!([held.last()]));
    assert_eq!(gateways[1].call("eth_uninstallFilter", json!([logs])).await, true);
    assert_eq!(gateways[0].call("eth_uninstallFilter", json!([logs])).await, false);
    for id in [logs, json!("../halt")] {
        assert_error(
            &gateways[0].error("eth_getFilterChanges", json!([id])).await,
            -32000,
            "filter not found",
        );
    }
}

#[tokio::test]
async fn a_filter_outlasts_a_restart() {
    let (node, mut sapwood) = single(&[]).await;
    let id = sapwood.rpc().call("eth_newBlockFilter", json!([])).await;
    sapwood.kill();
    node.extend(3);
    sapwood.restart().await;
    let mut hashes = Vec::new();
    eventually("three blocks", async || {
        hashes.extend(
            sapwood
                .rpc()
                .try_call("eth_getFilterChanges", json!([id]))
                .await
                .ok()?
                .as_array()?
                .clone(),
        );
        (hashes.len() >= 3).then_some(())
    })
    .await;
    assert_eq!(
        hashes,
        node.blocks_from(11).iter().map(|block| json!(block.hash)).collect::<Vec<_>>()
    );
}

#[tokio::test]
async fn a_range_that_is_refused_or_cut_short_is_split_and_merged_in_order() {
    let (node, sapwood) = single(&NO_HEDGE).await;
    sapwood.rpc().reaches(node.extend(90)).await;
    let range = |first: &str| json!([{ "fromBlock": first, "toBlock": "0x64" }]);
    let whole = [
        node.rpc().call("eth_getLogs", range("0x1")).await,
        node.rpc().call("eth_getLogs", range("0x2")).await,
    ];
    let too_much = |answer: fn() -> Answer| {
        node.on("eth_getLogs", move |call| match &call.params[0] {
            filter
                if filter["toBlock"].is_string()
                    && quantity(&filter["toBlock"]) - quantity(&filter["fromBlock"]) > 9 =>
            {
                answer()
            }
            _ => Answer::normal(),
        });
    };
    too_much(|| Answer::error(-32005, "query returned more than 10000 results"));
    assert_eq!(sapwood.rpc().call("eth_getLogs", range("0x1")).await, whole[0]);
    too_much(|| {
        Answer::result(vec![json!({ "logIndex": "0x0", "blockHash": B256::ZERO }); 10_000])
    });
    assert_eq!(sapwood.rpc().call("eth_getLogs", range("0x2")).await, whole[1]);
    assert!(whole[1].as_array().unwrap().len() > 20);
    node.on("eth_getLogs", |_| Answer::error(-32005, "block range too large"));
    assert_error(&sapwood.rpc().error("eth_getLogs", range("0x3")).await, -32005, "too large");
}

#[tokio::test]
async fn no_spelling_of_a_range_escapes_its_limit() {
    let (_node, sapwood) = crate::single(&["--max-block-range", "3"]).await;
    let rpc = sapwood.rpc();
    for last in ["0x9", "latest", "pending"] {
        let error =
            rpc.error("eth_getLogs", json!([{ "fromBlock": "0x1", "toBlock": last }])).await;
        assert_eq!(error["code"], -32005, "{last}");
    }
    let id = rpc.call("eth_newFilter", json!([{ "fromBlock": "0x1" }])).await;
    assert_eq!(rpc.error("eth_getFilterLogs", json!([id])).await["code"], -32005);
}

#[tokio::test]
async fn a_filter_is_no_way_around_a_denied_method() {
    let (_node, sapwood) = crate::single(&["--deny-method", "eth_getLogs"]).await;
    let id = sapwood.rpc().call("eth_newFilter", json!([{}])).await;
    assert_eq!(sapwood.rpc().error("eth_getFilterLogs", json!([id])).await["code"], -32601);
}
