//! Guarantees 1 and 5 on a real node.

use std::time::Duration;

use sapwood_sdk::v1::{LogFilter, SubscribeBlocksRequest, subscribe_blocks_request::Start};
use sapwood_tests::{Anvil, Churn, Link, Sapwood, Subscriber};
use serde_json::json;

#[tokio::test]
async fn servable_and_ordered_exactly_once_through_reorgs_a_slow_node_a_dead_one_and_kills() {
    let anvil = Anvil::start().await;
    let mut churn = Churn::start(&anvil, 7).await;
    let (slow, dying) = (Link::to(anvil.addr()).await, Link::to(anvil.addr()).await);
    slow.delay(Duration::from_millis(40));
    let up = Sapwood::up().flag("--state", slow.url()).flag("--state", dying.url());
    let mut sapwood = up.flag("--archive", anvil.url()).flag("--finality-depth", "8").start().await;
    let (start, logs) = (Some(Start::FromNumber(1)), Some(LogFilter::default()));
    let request = SubscribeBlocksRequest { start, logs, ..Default::default() };
    let mut subscriber = Subscriber::open(&sapwood.url(), request).await.unwrap();

    for round in 0..36 {
        let mut head = churn.step().await;
        match round % 12 {
            3 => dying.cut().await,
            9 => dying.heal().await,
            // One kill comes while the blocks are on their way, and another reorg while it is down.
            5 | 11 => {
                tokio::time::sleep(Duration::from_millis(round * 5)).await;
                sapwood.kill();
                head = churn.step().await;
                sapwood.restart().await;
                sapwood.ready().await;
            }
            _ => {}
        }
        churn.verify(&mut subscriber, &[sapwood.url()], head).await;
    }
    assert_eq!(subscriber.fold.blocks(), anvil.blocks_from(1).await);
    let logs = anvil.rpc().call("eth_getLogs", json!([{ "fromBlock": "0x1" }])).await;
    let logs = sapwood_chain::json::logs(logs.to_string().as_bytes()).unwrap();
    assert_eq!(subscriber.fold.logs(), logs.into_iter().map(|(_, log)| log).collect::<Vec<_>>());
    assert!(subscriber.fold.finalized().is_some());
}
