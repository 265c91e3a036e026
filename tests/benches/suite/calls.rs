//! Warm `eth_call` through `sapwood up`, beside the nodes themselves. Every call ends in a serial
//! that the contract ignores, so no cache answers it.

use std::time::Duration;

use alloy_primitives::{Address, U256, hex};
use alloy_sol_types::{SolCall, SolValue};
use sapwood_tests::{Anvil, Rpc, Sapwood, eventually};

use crate::{
    Options,
    chain::{Genesis, HOLDERS, LOOP, TOKEN, eth_call, holder, looped},
    contracts::{self, Call3, Contracts, Outcome, aggregate3Call},
    load::{Load, Workload},
    race::{Contender, race, under_test},
};

const STEPS: u64 = 650_000;

pub(crate) fn balance_of(serial: u64) -> (String, String) {
    let index = serial % HOLDERS;
    let data = format!("70a08231{:x}{serial:016x}", holder(index));
    (eth_call(TOKEN, data), format!("0x{:064x}", index + 1))
}

/// Takes turns among these inputs to `to`, each with a part of its output.
fn in_turn(name: &'static str, to: Address, calls: Vec<(String, String)>) -> Workload {
    let make = move |serial| {
        let (input, output) = &calls[serial as usize % calls.len()];
        (eth_call(to, format_args!("{input}{serial:016x}")), output.clone())
    };
    Workload { name, connections: 16, make: Box::new(make) }
}

fn multicalls(contracts: &Contracts) -> Workload {
    let call = |index| Call3 {
        target: TOKEN,
        allowFailure: true,
        callData: [&hex!("70a08231")[..], &holder(index)[..]].concat().into(),
    };
    let outcome =
        |index| Outcome { success: true, returnData: U256::from(index + 1).abi_encode().into() };
    let group = |first| {
        let input = aggregate3Call { calls: (first..first + 200).map(call).collect() }.abi_encode();
        let output = (first..first + 200).map(outcome).collect::<Vec<_>>().abi_encode();
        (hex::encode(input), hex::encode(&output[output.len() - 256..]))
    };
    let groups = (0..HOLDERS).step_by(200).map(group).collect();
    in_turn("A 200-call Multicall3", contracts.multicall3, groups)
}

/// What `node` says is taken as right.
pub(crate) async fn swap_quotes(contracts: &Contracts, node: &Rpc) -> Workload {
    let mut quotes = Vec::new();
    for input in (0..32).map(contracts::quote).map(hex::encode) {
        let reply = node.post(eth_call(contracts.quoter, &input)).await.json();
        let output = reply["result"].as_str().unwrap_or_else(|| panic!("no quote: {reply}"));
        quotes.push((input, output.to_owned()));
    }
    in_turn("A Uniswap V3 swap quote", contracts.quoter, quotes)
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
    let contracts = contracts::deploy().await;
    let genesis = Genesis::with(&contracts.accounts);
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
        multicalls(&contracts),
        swap_quotes(&contracts, &geth.rpc()).await,
        Workload { name: "A 30M-gas loop", connections: 2, make: Box::new(repeat) },
    ] {
        if !options.wants(workload.name) {
            continue;
        }
        warm(&sapwood, &sapwood, &workload).await;
        let forwarded = node_calls("forwarded").await;
        race(options, &workload, &contenders).await;
        assert_eq!(node_calls("forwarded").await, forwarded, "geth did some of Sapwood's work");
    }
}
