//! Each method through each interface, beside geth. What Sapwood passes on costs it geth's time too.

mod cases;

use std::time::{Duration, Instant};

use cases::Case;
use futures::future::join_all;
use sapwood_sdk::v1::query_service_client::QueryServiceClient;
use sapwood_tests::{Rpc, Sapwood, Socket, eventually};
use serde_json::{json, value::RawValue};

use crate::{
    Options,
    chain::{Genesis, transfers},
    load::{Load, Workload, serial},
    profile::profile,
    race::{Samples, cpu, under_test},
};

const CONNECTIONS: usize = 8;
const BATCH: u64 = 20;

#[derive(Clone, Copy, PartialEq)]
enum Interface {
    Http,
    Batch,
    WebSocket,
    Grpc,
}

pub(crate) async fn run(options: &Options) {
    let genesis = Genesis::write();
    let geth = under_test(genesis.geth(options, "3")).await;
    let sent = geth.rpc().post(transfers(0..300)).await.json();
    let mined = async || {
        let (rpc, params) = (geth.rpc(), json!([sent[150]["result"]]));
        let receipt = rpc.try_call("eth_getTransactionReceipt", params);
        receipt.await.ok().filter(|receipt| !receipt.is_null())
    };
    let receipt = eventually("the transfers", mined).await;
    let up = Sapwood::up().flag("--upstream", geth.url()).flag("--genesis", genesis.path());
    let sapwood = under_test(up.flag("--keep", "archive").start()).await;
    let serves = async || sapwood.node().await.filter(|node| node.problem.is_empty())?.head;
    eventually("the query node", serves).await;

    println!("\nCPU µs a call, and geth's over that; gRPC is beside geth's HTTP\n");
    println!("| Method | HTTP | Batch of {BATCH} | WebSocket | gRPC |\n|---|---|---|---|---|");
    let (pids, time) =
        ([sapwood.pid(), geth.pid()], Duration::from_secs_f64(options.seconds / 20.0));
    for case in cases::all(&receipt).iter().filter(|case| options.wants(&case.name())) {
        let expected = opening(&sapwood.rpc(), case).await.expect("an answer");
        let geth_has = opening(&geth.rpc(), case).await.inspect(|its| assert_eq!(*its, expected));
        let mut cells = Vec::new();
        for interface in [Interface::Http, Interface::Batch, Interface::WebSocket, Interface::Grpc]
        {
            if interface == Interface::Grpc && case.typed(0).is_none() {
                cells.push(String::new());
                continue;
            }
            let cost = async |url: &str, interface, pids: &[u32]| {
                let used = || pids.iter().copied().map(cpu).sum::<f64>();
                let (before, count) = (used(), drive(url, interface, case, &expected, time).await);
                (used() - before) * 1e6 / count as f64
            };
            let (mut ours, mut theirs) = (Samples::default(), Samples::default());
            cost(&sapwood.url(), interface, &pids).await;
            for _ in 0..options.rounds {
                ours.0.push(cost(&sapwood.url(), interface, &pids).await);
                if geth_has.is_some() {
                    let plain =
                        if interface == Interface::Grpc { Interface::Http } else { interface };
                    theirs.0.push(cost(&geth.url(), plain, &pids[1..]).await);
                }
            }
            let ratio =
                geth_has.as_ref().map(|_| format!(", {:.1}x", theirs.median() / ours.median()));
            cells.push(format!("{:.0}{}", ours.median(), ratio.unwrap_or_default()));
        }
        println!("| {} | {} |", case.name(), cells.join(" | "));
        if options.profile && options.only.is_some() {
            let url = sapwood.url();
            profile(sapwood.pid(), drive(&url, Interface::Http, case, &expected, time * 20)).await;
        }
    }
}

/// How the result begins, which no serial changes; `None` for a method that the server lacks.
async fn opening(server: &Rpc, case: &Case) -> Option<String> {
    #[derive(serde::Deserialize)]
    struct Reply {
        result: Option<Box<RawValue>>,
    }
    let reply = server.post(case.body(serial())).await;
    let result = serde_json::from_slice::<Reply>(&reply.body).expect("a reply").result;
    assert!(result.is_some() || reply.json()["error"]["code"] == -32601, "{}", reply.text());
    result.map(|result| format!(r#""result":{:.length$}"#, result.get(), length = case.steady))
}

/// Makes calls for this long, and gives their count.
async fn drive(
    url: &str,
    interface: Interface,
    case: &Case,
    expected: &str,
    time: Duration,
) -> u64 {
    let end = Instant::now() + time;
    match interface {
        Interface::Http | Interface::Batch => {
            let (case, expected) = (case.clone(), expected.to_owned());
            let size = if interface == Interface::Batch { BATCH } else { 1 };
            let make = move |first| {
                let calls: Vec<_> = (0..size).map(|item| case.body(first << 8 | item)).collect();
                let body =
                    if size == 1 { calls.concat() } else { format!("[{}]", calls.join(",")) };
                (body, expected.clone())
            };
            let connections = CONNECTIONS.div_ceil(size as usize);
            let workload = Workload { name: "", connections, make: Box::new(make) };
            Load::open(url, &workload).await.closed(time).await * size
        }
        Interface::WebSocket => {
            let (mut socket, mut count) = (Socket::open(url).await, 0);
            while Instant::now() < end {
                for _ in 0..CONNECTIONS {
                    socket.send(case.body(serial() << 8)).await;
                }
                for _ in 0..CONNECTIONS {
                    assert!(socket.receive().await.expect("a reply").contains(expected));
                    count += 1;
                }
            }
            count
        }
        Interface::Grpc => {
            let client = QueryServiceClient::connect(url.to_owned()).await.expect("a connection");
            let calls = async |_| {
                let mut count = 0;
                while Instant::now() < end {
                    let typed = case.typed(serial() << 8).expect("a typed call");
                    let result = format!(r#""result":{}"#, typed.send(client.clone()).await);
                    assert!(result.starts_with(expected), "{result:.100} is not {expected}");
                    count += 1;
                }
                count
            };
            join_all((0..CONNECTIONS).map(calls)).await.into_iter().sum()
        }
    }
}
