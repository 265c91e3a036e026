//! What a second core gains. The load has to share it, so each request is heavy beside its sending.

use sapwood_tests::{Sapwood, eventually};

use crate::{
    Options,
    calls::{swap_quotes, warm},
    chain::{Genesis, TOKEN, eth_call, holder},
    contracts,
    load::Workload,
    race::{Contender, on_both_cores, race, under_test},
};

pub(crate) async fn run(options: &Options) {
    let contracts = contracts::deploy().await;
    let geth = Genesis::with(&contracts.accounts).geth(options, "12").await;
    eventually("a block", async || (geth.rpc().block_number().await > 0).then_some(())).await;
    let up = || Sapwood::up().flag("--upstream", geth.url()).start();
    let (two, one) = (on_both_cores(up()).await, under_test(up()).await);
    let contenders =
        [Contender::new("Two cores", two.url(), &two), Contender::new("One core", one.url(), &one)];

    let quotes = swap_quotes(&contracts, &geth.rpc()).await;
    warm(&two, &two, &quotes).await;
    warm(&one, &one, &quotes).await;
    race(options, &quotes, &contenders).await;

    let calls = (0..200).map(|index| eth_call(TOKEN, format_args!("70a08231{:x}", holder(index))));
    let batch = format!("[{}]", calls.collect::<Vec<_>>().join(","));
    let make = Box::new(move |_| (batch.clone(), format!("0x{:064x}", 200)));
    race(options, &Workload { name: "A batch of 200 hits", connections: 16, make }, &contenders)
        .await;
}
