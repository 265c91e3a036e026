//! Block execution: an Archive node is built from geth's blocks of token transfers.

use std::time::Instant;

use sapwood_tests::{Rpc, Sapwood, eventually, quantity};
use serde_json::json;

use crate::{
    Options,
    chain::{DEVELOPER, Genesis, TOKEN, holder},
    race::{Samples, cpu, under_test},
};

const BATCHES: u64 = 20;
const TRANSFERS: u64 = 500;

pub(crate) async fn run(options: &Options) {
    let genesis = Genesis::write();
    let geth = genesis.geth(options, "1").await;
    let rpc = geth.rpc();
    for batch in 0..BATCHES {
        let transfer = |nonce: u64| {
            let transaction = json!({
                "from": DEVELOPER, "to": TOKEN, "nonce": format!("{nonce:#x}"), "gas": "0x10000",
                "gasPrice": "0x10000000000", "input": format!("0xa9059cbb{:x}{:064x}", holder(nonce), 1),
            });
            Rpc::request(nonce, "eth_sendTransaction", json!([transaction]))
        };
        let nonces = batch * TRANSFERS..(batch + 1) * TRANSFERS;
        rpc.post(json!(nonces.clone().map(transfer).collect::<Vec<_>>()).to_string()).await;
        eventually("the transfers", async || {
            let sent = rpc.call("eth_getTransactionCount", json!([DEVELOPER, "latest"])).await;
            (quantity(&sent) == nonces.end).then_some(())
        })
        .await;
    }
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
