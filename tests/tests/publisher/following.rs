//! Following one upstream, and what that costs it.

use std::time::Duration;

use alloy_primitives::{B256, U64};
use sapwood_chain::{BlockRef, ChainKey};
use sapwood_demo::{Demo, Settings};
use sapwood_mesh::SeamsConfig;
use sapwood_sdk::v1::Health;
use sapwood_tests::{Answer, Anvil, Emitter, Link, ScriptedNode, eventually, quantity};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::watch,
    time::{Instant, interval, sleep},
};
use tokio_util::sync::CancellationToken;

use crate::rig::Rig;

#[tokio::test]
async fn it_starts_at_the_head_of_a_live_chain_and_stores_each_blocks_logs() {
    let anvil = Anvil::start().await;
    let emitter = Emitter::deploy(&anvil).await;
    anvil.rpc().call("anvil_mine", json!([99])).await;
    let rig = Rig::anvil(anvil.url());
    let (publisher, mut log) = rig.open().await;
    assert_eq!(log.chain, anvil.blocks_from(100 - 64).await);
    assert_eq!(log.finalized, Some(log.chain[0].id()));

    let block = emitter.emit(&anvil, 7).await;
    log.reaches(block).await;
    let logs = rig.mesh.objects.logs(block.hash).await.unwrap().unwrap().logs;
    assert_eq!(logs.iter().map(|log| &log.data[..]).collect::<Vec<_>>(), [&Emitter::word(7)[..]]);
    eventually("the metrics", async || (publisher.metric("blocks_total") == 66).then_some(()))
        .await;
    let status = publisher.status();
    assert_eq!((status.health(), status.published), (Health::Ok, Some(block.id().into())));
}

#[tokio::test]
async fn it_follows_a_websocket_through_a_lost_connection() {
    let anvil = Anvil::start().await;
    let link = Link::to(anvil.addr()).await;
    let rig = Rig::anvil(format!("ws://{}", link.addr()));
    let (publisher, mut log) = rig.open().await;
    log.reaches(anvil.mine(2).await).await;

    link.cut().await;
    let head = anvil.mine(3).await;
    publisher.reports("is not followed").await;
    link.heal().await;
    log.reaches(head).await;
    publisher.is(Health::Ok).await;
    assert_eq!(log.chain, anvil.blocks_from(0).await);
}

/// A relay to `anvil`, and the count of its clients' writes.
async fn counted(anvil: &Anvil) -> (String, watch::Receiver<usize>) {
    let (listener, target) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), anvil.addr());
    let (url, (writes, count)) =
        (format!("http://{}", listener.local_addr().unwrap()), watch::channel(0));
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let Ok(server) = TcpStream::connect(target).await else { return };
            let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
                (client.into_split(), server.into_split());
            let (writes, mut buffer) = (writes.clone(), [0; 4096]);
            tokio::spawn(async move { tokio::io::copy(&mut from_server, &mut to_client).await });
            tokio::spawn(async move {
                while let Ok(read @ 1..) = from_client.read(&mut buffer).await
                    && to_server.write_all(&buffer[..read]).await.is_ok()
                {
                    writes.send_modify(|writes| *writes += 1);
                }
            });
        }
    });
    (url, count)
}

#[tokio::test]
async fn an_http_upstream_that_offers_a_websocket_is_not_polled() {
    let anvil = Anvil::start().await;
    let (url, writes) = counted(&anvil).await;
    let rig = Rig::anvil(url);
    let (_publisher, mut log) = rig.open().await;
    // Polling never pauses for this long.
    eventually("a quiet spell after a block", async || {
        log.reaches(anvil.mine(1).await).await;
        let before = *writes.borrow();
        sleep(Duration::from_millis(2500)).await;
        (*writes.borrow() == before).then_some(())
    })
    .await;
    log.reaches(anvil.mine(1).await).await;
}

#[tokio::test]
async fn polling_costs_a_bounded_number_of_calls_for_each_block_and_when_idle() {
    let node = ScriptedNode::start(10).await;
    node.finalize(5);
    let rig = Rig::scripted(&[&node]);
    let (_publisher, mut log) = rig.open().await;
    let (polls, others) = (
        || node.calls().iter().filter(|call| call.params[0] == "latest").count(),
        || node.calls().iter().filter(|call| call.params[0] != "latest").count(),
    );

    let started = Instant::now();
    node.clear_calls();
    for _ in 0..20 {
        log.extends(&node).await;
    }
    assert_eq!(node.calls_to("eth_getLogs").len(), 20);
    assert!(others() <= 2 * 20, "only logs and the tag are asked for: {:?}", node.calls());
    assert!(polls() as u128 <= 1 + started.elapsed().as_millis() / 50);

    let started = Instant::now();
    node.clear_calls();
    sleep(Duration::from_secs(6)).await;
    assert_eq!(others(), 0);
    assert!(polls() as u64 <= 16 + started.elapsed().as_secs(), "{} polls", polls());
}

/// Follows ten blocks a second that have only the required members and `extra`.
async fn follows_blocks_with(extra: Value) {
    let node = ScriptedNode::start(3).await;
    for method in ["eth_getBlockByNumber", "eth_getBlockByHash"] {
        let (chain, extra) = (node.chain(), extra.clone());
        node.on(method, move |call| {
            let (asked, blocks) = (&call.params[0], chain.blocks_from(0));
            let found = match asked.as_str().unwrap() {
                "latest" => blocks.last(),
                "finalized" => blocks.get(blocks.len().saturating_sub(11)),
                hash if hash.len() == 66 => blocks.iter().find(|b| json!(b.hash) == *asked),
                _ => blocks.get(quantity(asked) as usize),
            };
            Answer::result(found.map(|&BlockRef { number, hash, parent_hash, timestamp }| {
                let mut block = extra.clone();
                (block["number"], block["hash"]) = (json!(U64::from(number)), json!(hash));
                block["parentHash"] = json!(parent_hash);
                block["timestamp"] = json!(U64::from(timestamp));
                block
            }))
        });
    }
    let rig = Rig::scripted(&[&node]);
    let (_publisher, mut log) = rig.open().await;
    let mut ticks = interval(Duration::from_millis(100));
    for _ in 0..30 {
        ticks.tick().await;
        node.extend(1);
    }
    log.reaches(node.head()).await;
    assert_eq!((&log.chain, log.reorgs), (&node.blocks_from(0), 0));

    let header = rig.mesh.objects.header(node.head().hash).await.unwrap().unwrap();
    let stored: Value = serde_json::from_str(&header.json).unwrap();
    for (name, value) in extra.as_object().unwrap().iter().filter(|(n, _)| *n != "transactions") {
        assert_eq!(&stored[name], value, "{name}");
    }
}

#[tokio::test]
async fn it_follows_arbitrum_blocks_at_several_a_second() {
    follows_blocks_with(json!({
        "l1BlockNumber": "0x14d3a2f", "sendCount": "0x2417b", "sendRoot": B256::repeat_byte(3),
        "difficulty": "0x1", "nonce": "0x00000000001c5a11", "gasLimit": "0x4000000000000",
        "miner": "0xa4b000000000000000000073657175656e636572", "baseFeePerGas": "0x989680",
        "transactions": [B256::repeat_byte(4)],
    }))
    .await;
}

#[tokio::test]
async fn it_follows_op_stack_blocks_at_several_a_second() {
    follows_blocks_with(json!({
        "miner": "0x4200000000000000000000000000000000000011", "difficulty": "0x0",
        "extraData": "0x00000000fa00000006", "blobGasUsed": "0x0", "excessBlobGas": "0x0",
        "withdrawalsRoot": B256::repeat_byte(5), "parentBeaconBlockRoot": B256::repeat_byte(6),
        "transactions": [B256::repeat_byte(4)],
    }))
    .await;
}

#[tokio::test]
async fn it_keeps_up_with_the_demo_chain_through_its_reorgs() {
    let stop = CancellationToken::new();
    let settings = Settings { seed: 8, reorg_percent: 30, ..Settings::default() };
    let config = sapwood_demo::Config { settings, block_time: None, dir: None, port: 0 };
    let (demo, _stop) = (Demo::start(config, stop.clone()).await.unwrap(), stop.drop_guard());
    let chain = ChainKey::new(sapwood_demo::CHAIN_ID);
    let rig = Rig::new(chain, &[demo.ws_url()], SeamsConfig::default());
    let (_publisher, mut log) = rig.open().await;
    for _ in 0..40 {
        log.reaches(*demo.step().unwrap().added.last().unwrap()).await;
    }
    assert!(log.reorgs > 3 && log.finalized.unwrap().number > 0);
}
