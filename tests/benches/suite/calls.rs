//! Warm `eth_call` through `sapwood up`, beside the nodes themselves. Every call ends in a serial
//! that the contract ignores, so no cache answers it.

use std::time::Duration;

use sapwood_tests::{Anvil, Sapwood, eventually};

use crate::{
    Options,
    chain::{Genesis, HOLDERS, LOOP, MULTICALL, TOKEN, eth_call, holder, looped},
    load::{Load, Workload},
    race::{Contender, race, under_test},
};

const STEPS: u64 = 650_000;

pub(crate) fn balance_of(serial: u64) -> (String, String) {
    let index = serial % HOLDERS;
    let data = format!("70a08231{:x}{serial:016x}", holder(index));
    (eth_call(TOKEN, data), format!("0x{:064x}", index + 1))
}

fn multicall(serial: u64) -> (String, String) {
    let indexes = || (0..200).map(|item| (serial * 200 + item) % HOLDERS);
    let data: String = indexes().map(|index| format!("{:x}", holder(index))).collect();
    let balances = indexes().map(|index| format!("{:064x}", index + 1)).collect();
    (eth_call(MULTICALL, format!("{data}{serial:016x}")), balances)
}

/// Runs the workload through `gateway` until `node` answers all of it from its own state.
pub(crate) async fn warm(gateway: &Sapwood, node: &Sapwood, workload: &Workload) {
    let mut load = Load::open(&gateway.url(), workload).await;
    let calls = async |outcome| node.metric("sapwood_node_calls_total", outcome).await;
    eventually("the node to be warm", async || {
        let before = (calls("answered").await, calls("forwarded").await);
        load.closed(Duration::from_secs(2)).await;
        (calls("answered").await > before.0 && calls("forwarded").await == before.1).then_some(())
    })
    .await;
}

pub(crate) async fn run(options: &Options) {
    let genesis = Genesis::write();
    let geth = under_test(genesis.geth(options, "12")).await;
    let flags = ["--init", genesis.path().to_str().expect("a path"), "--hardfork", "cancun"]
        .map(String::from);
    let anvil = under_test(Anvil::start_with(&flags.each_ref().map(String::as_str))).await;
    eventually("a block", async || (geth.rpc().block_number().await > 0).then_some(())).await;
    let sapwood = under_test(Sapwood::up().flag("--upstream", geth.url()).start()).await;
    let contenders = [
        Contender::new("Sapwood", sapwood.url(), &sapwood),
        Contender::new("anvil", anvil.url(), &anvil),
        Contender::new("geth", geth.url(), &geth),
    ];
    let sum = format!("0x{:064x}", looped(STEPS));
    let repeat = move |serial| (eth_call(LOOP, format!("{STEPS:064x}{serial:016x}")), sum.clone());
    let node_calls = async |outcome| sapwood.metric("sapwood_node_calls_total", outcome).await;
    for workload in [
        Workload { name: "Uncached `balanceOf`", connections: 64, make: Box::new(balance_of) },
        Workload { name: "A 200-call multicall", connections: 16, make: Box::new(multicall) },
        Workload { name: "A 30M-gas loop", connections: 2, make: Box::new(repeat) },
    ] {
        warm(&sapwood, &sapwood, &workload).await;
        let forwarded = node_calls("forwarded").await;
        race(options, &workload, &contenders).await;
        assert_eq!(node_calls("forwarded").await, forwarded, "geth did some of Sapwood's work");
    }
}
