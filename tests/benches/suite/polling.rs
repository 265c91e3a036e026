//! Applications that poll the same heavy calls at every block, while a few of the results change.

use std::time::Duration;

use sapwood_tests::{Sapwood, eventually};
use serde_json::json;

use crate::{
    Options,
    calls::warm,
    chain::{Genesis, HOLDERS, MULTICALL, eth_call, holder, transfer},
    load::Workload,
    race::{Contender, race, under_test},
};

/// Each reads its own ten balances, twenty times over.
const CALLS: u64 = HOLDERS / 10;

/// Call `n` is made about `1 / n` as often as the first. Transfers change only its last balance.
fn poll(serial: u64) -> (String, String) {
    let uniform = serial.wrapping_mul(0x9e37_79b9_7f4a_7c15) as f64 / u64::MAX as f64;
    let first = 10 * (((CALLS + 1) as f64).powf(uniform) as u64 - 1).min(CALLS - 1);
    let data: String = (first..first + 10).map(|index| format!("{:x}", holder(index))).collect();
    (
        eth_call(MULTICALL, data.repeat(20)),
        (first..first + 9).map(|index| format!("{:064x}", index + 1)).collect(),
    )
}

pub(crate) async fn run(options: &Options) {
    let genesis = Genesis::write();
    let geth = under_test(genesis.geth(options, "1")).await;
    eventually("a block", async || (geth.rpc().block_number().await > 0).then_some(())).await;
    let up = || Sapwood::up().flag("--upstream", geth.url());
    let (sapwood, uncached) =
        (under_test(up().start()).await, under_test(up().flag("--cache-mb", "0").start()).await);
    let transfer = |nonce: u64| transfer(nonce, nonce * 7 % CALLS * 10 + 9);
    let transfers = async {
        for first in (0..).step_by(CALLS as usize / 20) {
            let batch: Vec<_> = (first..first + CALLS / 20).map(transfer).collect();
            assert!(!geth.rpc().post(json!(batch).to_string()).await.text().contains("error"));
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    };
    let measure = async {
        let workload = Workload {
            name: "Polled 200-call multicalls, 5% changed in each block",
            connections: 16,
            make: Box::new(poll),
        };
        warm(&sapwood, &sapwood, &workload).await;
        warm(&uncached, &uncached, &workload).await;
        let contenders = [
            Contender::new("Sapwood", sapwood.url(), &sapwood),
            Contender::new("Sapwood, `--cache-mb 0`", uncached.url(), &uncached),
            Contender::new("geth", geth.url(), &geth),
        ];
        race(options, &workload, &contenders).await;
    };
    tokio::select! { () = transfers => {}, () = measure => {} }
}
