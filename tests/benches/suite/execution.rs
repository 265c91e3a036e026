//! Block execution: an Archive node is built from geth's blocks of token transfers.

use std::time::{Duration, Instant};

use sapwood_tests::{Link, Sapwood, eventually, quantity, within};
use serde_json::json;

use crate::{
    Options,
    chain::{DEVELOPER, Genesis, transfers},
    race::{Samples, cpu, under_test},
};

const BATCHES: u64 = 20;
const TRANSFERS: u64 = 500;
const ROUND_TRIP: Duration = Duration::from_millis(20);

/// When `holds` first does, to within a few milliseconds.
async fn moment(what: &str, holds: impl AsyncFn() -> bool) -> Instant {
    let asking = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    within(what, asking).await;
    Instant::now()
}

pub(crate) async fn run(options: &Options) {
    let genesis = Genesis::write();
    let geth = genesis.geth(options, "1").await;
    let rpc = geth.rpc();
    let far = Link::to(geth.url().trim_start_matches("http://").parse().expect("an address")).await;
    far.delay(ROUND_TRIP / 2);
    let up = Sapwood::up().flag("--upstream", far.url()).flag("--genesis", genesis.path());
    let follower = under_test(up.flag("--execute", "on").start()).await;
    let mut delays = Samples::default();
    for batch in 0..BATCHES {
        let nonces = batch * TRANSFERS..(batch + 1) * TRANSFERS;
        rpc.post(transfers(nonces.clone())).await;
        let mined = async || {
            let sent = rpc.call("eth_getTransactionCount", json!([DEVELOPER, "latest"])).await;
            quantity(&sent) == nonces.end
        };
        let heard = moment("the transfers", mined).await;
        let number = rpc.block_number().await;
        let published =
            async || follower.status().await.published.is_some_and(|block| block.number >= number);
        delays.0.push((moment("the block", published).await - heard).as_secs_f64() * 1e3);
    }
    assert_eq!(follower.status().await.problems, [""; 0]);
    drop(follower);
    println!(
        "
From a head of {TRANSFERS} transfers, {ROUND_TRIP:?} away, to executed and published: {} ms",
        delays.spread()
    );
    let (last, mut gas) = (rpc.block_number().await, 0.0);
    for number in 1..=last {
        let block = rpc.call("eth_getBlockByNumber", json!([format!("{number:#x}"), false])).await;
        gas += quantity(&block["gasUsed"]) as f64 / 1e6;
    }
    let (mut by_clock, mut by_cpu) = (Samples::default(), Samples::default());
    for _ in 0..options.rounds {
        let up = Sapwood::up().flag("--upstream", geth.url()).flag("--genesis", genesis.path());
        let (started, sapwood) =
            (Instant::now(), under_test(up.flag("--keep", "archive").spawn()).await);
        eventually("the node", async || {
            sapwood.node().await?.head.filter(|head| head.number >= last)
        })
        .await;
        by_clock.0.push(gas / started.elapsed().as_secs_f64());
        by_cpu.0.push(gas / cpu(sapwood.pid()));
    }
    println!(
        "\nExecution of {} token transfers, {gas:.0} Mgas in {last} blocks\n",
        BATCHES * TRANSFERS
    );
    println!(
        "| Mgas a second, waits for geth included | Mgas a second of Sapwood's CPU |\n|---|---|"
    );
    println!("| {} | {} |", by_clock.spread(), by_cpu.spread());
}
