//! One block, to 10,000 subscribers.

use std::time::Instant;

use futures::{
    StreamExt,
    stream::{BoxStream, unfold},
};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sapwood_sdk::v1::{
    Step, SubscribeBlocksRequest, block_service_client::BlockServiceClient,
    subscribe_blocks_response::Event,
};
use sapwood_tests::{Sapwood, ScriptedNode, Socket};
use serde_json::json;
use tokio::sync::mpsc;

use crate::{
    Options,
    profile::profile,
    race::{Samples, cpu, under_test},
};

const SUBSCRIBERS: usize = 10_000;

/// A subscriber on a connection of its own, which gives an item for each new block.
async fn subscribe(url: &str, transport: &str) -> BoxStream<'static, ()> {
    if transport == "WebSocket" {
        let mut socket = Socket::open(url).await;
        socket.call("eth_subscribe", json!(["newHeads"])).await;
        let heard = async |mut socket: Socket| {
            socket.receive().await.expect("a header").contains("parentHash").then_some(((), socket))
        };
        return unfold(socket, heard).boxed();
    }
    let mut client = BlockServiceClient::connect(url.to_owned()).await.expect("a connection");
    let steps = client
        .subscribe_blocks(SubscribeBlocksRequest::default())
        .await
        .expect("a stream")
        .into_inner();
    let new = |event| {
        matches!(event, Some(Event::Block(block)) if block.step() == Step::New).then_some(())
    };
    let mut blocks = steps
        .filter_map(move |message| std::future::ready(new(message.expect("a step").event)))
        .boxed();
    blocks.next().await;
    blocks
}

pub(crate) async fn run(options: &Options) {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })
        .expect("more descriptors");
    println!("\nOne block to {SUBSCRIBERS} subscribers, each on its own connection\n");
    println!("| | From the first to the last, ms | Gateway CPU, ms | KB each |\n|---|---|---|---|");
    for transport in ["WebSocket", "gRPC"] {
        let node = ScriptedNode::start(10).await;
        let sapwood = under_test(Sapwood::up().flag("--upstream", node.url()).start()).await;
        let (before, (heard, mut hearing)) =
            (sapwood.memory_mb("VmRSS"), mpsc::unbounded_channel());
        let mut tasks = tokio::task::JoinSet::new();
        for _ in 0..SUBSCRIBERS {
            let (blocks, heard) = (subscribe(&sapwood.url(), transport).await, heard.clone());
            tasks.spawn(blocks.for_each(move |()| {
                heard.send(Instant::now()).expect("a listener");
                std::future::ready(())
            }));
        }
        let (mut spread, mut used) = (Samples::default(), Samples::default());
        let mut deliver = async || {
            let mut times = Vec::new();
            node.extend(1);
            while times.len() < SUBSCRIBERS {
                hearing.recv_many(&mut times, SUBSCRIBERS).await;
            }
            times
        };
        for _ in 0..options.rounds {
            let (cpu_before, times) = (cpu(sapwood.pid()), deliver().await);
            spread.0.push((times[SUBSCRIBERS - 1] - times[0]).as_secs_f64() * 1e3);
            used.0.push((cpu(sapwood.pid()) - cpu_before) * 1e3);
        }
        let each = (sapwood.memory_mb("VmRSS") - before) * 1024.0 / SUBSCRIBERS as f64;
        println!("| {transport} | {} | {} | {each:.0} |", spread.spread(), used.spread());
        if options.profile {
            let blocks = async {
                for _ in 0..8 {
                    deliver().await;
                }
            };
            profile(sapwood.pid(), blocks).await;
        }
        tasks.shutdown().await;
    }
}
