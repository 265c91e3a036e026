//! The gateway beside other proxies, in front of one ordinary node.

use std::time::Instant;

use sapwood_tests::{Anvil, Port, Sapwood};

use crate::{
    Options,
    chain::{TOKEN, eth_call},
    echo,
    load::Workload,
    peers,
    race::{Contender, Samples, race, under_test},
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
    let backend = Port::reserve();
    echo::start(backend.addr(), anvil.rpc()).await;
    let (mut starts, mut sapwood) = (Samples::default(), None);
    for _ in 0..options.rounds {
        let (launch, started) = (Sapwood::up().flag("--upstream", backend.url()), Instant::now());
        sapwood.insert(under_test(launch.start()).await).rpc().block_number().await;
        starts.0.push(started.elapsed().as_secs_f64() * 1e3);
    }
    println!("\nFrom the start of `sapwood up` to its first answer: {} ms", starts.spread());
    let (sapwood, (nginx, _nginx)) =
        (sapwood.expect("a round"), peers::nginx(backend.addr()).await);
    let (haproxy, _haproxy) = peers::haproxy(backend.addr()).await;
    let mut contenders = vec![Contender::new("Sapwood", sapwood.url(), &sapwood), nginx, haproxy];
    let mut _nodex_proxy = None;
    if let Some(program) = &options.nodex_proxy {
        let etcd = peers::registry_of(&backend).await;
        let (contender, process) = peers::nodex_proxy(program, &etcd, Anvil::CHAIN_ID).await;
        contenders.push(contender);
        _nodex_proxy = Some((process, etcd));
    }
    println!("Idle, it holds {:.0} MB", sapwood.memory_mb("VmRSS"));
    let special = |function, serial: u64| {
        (eth_call(TOKEN, format_args!("{function}{serial:064x}")), String::from(function))
    };
    let mixed = move |serial| {
        if serial % 100 == 0 { special(echo::SLOW, serial) } else { balance_of(serial) }
    };
    for workload in [
        Workload {
            name: "A 20 MB reply of objects",
            connections: 1,
            make: Box::new(move |serial| special(echo::LARGE_JSON, serial)),
        },
        Workload {
            name: "A 20 MB reply of hex",
            connections: 1,
            make: Box::new(move |serial| special(echo::LARGE, serial)),
        },
        Workload { name: "Cache miss", connections: 64, make: Box::new(balance_of) },
        Workload {
            name: "Misses beside 1% of 50 ms calls",
            connections: 64,
            make: Box::new(mixed),
        },
        Workload { name: "A batch of 1,000 misses", connections: 4, make: Box::new(batch) },
    ] {
        race(options, &workload, &contenders).await;
    }
    let (floor, _floor) = peers::floor().await;
    contenders.push(floor);
    race(
        options,
        &Workload {
            name: "Cache hit",
            connections: 64,
            make: Box::new(|serial| balance_of(serial % 1000)),
        },
        &contenders,
    )
    .await;
}
