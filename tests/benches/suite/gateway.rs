//! The gateway beside other proxies, in front of one ordinary node.

use sapwood_tests::{Anvil, Sapwood};

use crate::{
    Options,
    chain::{TOKEN, eth_call},
    echo,
    load::Workload,
    peers,
    race::{Contender, race, under_test},
};

fn balance_of(holder: u64) -> (String, String) {
    (eth_call(TOKEN, format_args!("70a08231{holder:064x}")), format!("0x{holder:064x}"))
}

fn batch(serial: u64) -> (String, String) {
    let calls: Vec<_> = (0..1000).map(|item| balance_of(serial << 32 | item).0).collect();
    (format!("[{}]", calls.join(",")), balance_of(serial << 32 | 999).1)
}

pub(crate) async fn run(options: &Options) {
    let anvil = Anvil::start().await;
    anvil.mine(1).await;
    let backend = echo::start(anvil.rpc()).await;
    let sapwood = under_test(Sapwood::up().flag("--upstream", backend.url()).start()).await;
    let (nginx, _nginx) = peers::nginx(&backend).await;
    let mut contenders = vec![Contender::new("Sapwood", sapwood.url(), &sapwood), nginx];
    let mut _nodex_proxy = None;
    if let Some(program) = &options.nodex_proxy {
        let (contender, process, etcd) = peers::nodex_proxy(program, &backend).await;
        contenders.push(contender);
        _nodex_proxy = Some((process, etcd));
    }
    let hit = |serial| balance_of(serial % 1000);
    for workload in [
        Workload { name: "Cache hit", connections: 64, make: Box::new(hit) },
        Workload { name: "Cache miss", connections: 64, make: Box::new(balance_of) },
        Workload { name: "A batch of 1,000 misses", connections: 4, make: Box::new(batch) },
    ] {
        race(options, &workload, &contenders).await;
    }
}
