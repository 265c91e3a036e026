//! The event index: backfill, memory, the delay at the tip, and selective queries over history.
//! `SAPWOOD_INDEX_BENCH_SCALE` multiplies the length of the history.

mod node;

use std::{
    env,
    sync::atomic::Ordering::Relaxed,
    time::{Duration, Instant},
};

use node::{LOGS_IN_NEW_BLOCK, LOGS_IN_OLD_BLOCK, Node, RARE, RARE_LOGS};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use sapwood_sdk::{
    Access, Follower, Remote, Start,
    v1::{GetIndexRequest, ListLogsRequest, Step},
};
use sapwood_tests::{PATIENCE, Rpc, Sapwood, within};
use serde_json::{Value, json};

use crate::{
    Options,
    race::{Samples, cpu, pin_load},
};

const BLOCKS: f64 = 1e6;

/// Sapwood shares two cores with the node and the client, which stay on one of them.
async fn on_two_cores<T>(start: impl Future<Output = T>) -> T {
    let mut cores = sched_getaffinity(None).expect("this thread's core");
    let allowed = sched_getaffinity(rustix::process::getppid()).expect("the allowed cores");
    cores.set((0..CpuSet::MAX_CPU).rfind(|core| allowed.is_set(*core)).expect("a core"));
    sched_setaffinity(None, &cores).expect("to move this thread");
    let started = start.await;
    pin_load();
    started
}

fn remote(sapwood: &Sapwood) -> Remote {
    Remote::new(&sapwood.url(), &Access::default()).unwrap()
}

/// Times it from the start of the process, and prints a row.
async fn backfill(blocks: u64) -> (Node, Sapwood) {
    let node = Node::start(blocks).await;
    let up = Sapwood::up().flag("--upstream", &node.url).args(["--execute", "off"]);
    let started = Instant::now();
    let sapwood = on_two_cores(up.args(["--index-from", "0"]).spawn()).await;
    let (mut index, mut reached, mut moved) = (remote(&sapwood).index(), 0, started);
    while reached < blocks {
        tokio::time::sleep(Duration::from_millis(20)).await;
        let told = index.get_index(GetIndexRequest::default()).await.ok();
        if let Some(tip) = told.and_then(|told| told.into_inner().block)
            && tip.number > reached
        {
            (reached, moved) = (tip.number, Instant::now());
        }
        assert!(moved.elapsed() < PATIENCE, "the backfill is stuck at block {reached}");
    }
    let (events, seconds) = (blocks * LOGS_IN_OLD_BLOCK, started.elapsed().as_secs_f64());
    println!(
        "| {events} | {seconds:.1} | {:.0} | {:.2} | {:.0} |",
        events as f64 / seconds,
        cpu(sapwood.pid()) * 1e6 / events as f64,
        sapwood.memory_mb("VmHWM"),
    );
    (node, sapwood)
}

/// Pages through the whole index, and checks that each log is in its place.
async fn verify(sapwood: &Sapwood, blocks: u64) {
    let mut request = ListLogsRequest { page_size: u32::MAX, ..Default::default() };
    let (mut index, mut count) = (remote(sapwood).index(), 0);
    loop {
        let page = index.list_logs(request.clone()).await.unwrap().into_inner();
        for indexed in page.logs {
            let place = (indexed.block.unwrap().number, u64::from(indexed.log.unwrap().log_index));
            assert_eq!(place, (1 + count / LOGS_IN_OLD_BLOCK, count % LOGS_IN_OLD_BLOCK));
            count += 1;
        }
        if page.next_page_token.is_empty() {
            return assert_eq!(count, blocks * LOGS_IN_OLD_BLOCK);
        }
        request.page_token = page.next_page_token;
    }
}

/// Each query has another range, so that none is answered from the gateway's cache.
async fn selective(sapwood: &Sapwood, blocks: u64, mut filter: Value, rounds: u64) -> Samples {
    let mut times = Samples::default();
    filter["fromBlock"] = json!("0x0");
    for round in 0..rounds.min(blocks / RARE_LOGS / 2) {
        filter["toBlock"] = json!(format!("{:#x}", blocks - round));
        let request = Rpc::request(1, "eth_getLogs", json!([filter])).to_string();
        let started = Instant::now();
        let reply = sapwood.rpc().post(request).await;
        times.0.push(started.elapsed().as_secs_f64() * 1e3);
        assert_eq!(reply.headers["x-sapwood-served"], "index");
        let logs = reply.json()["result"].as_array().unwrap().clone();
        assert_eq!(logs.len() as u64, RARE_LOGS);
        assert!(logs.iter().all(|log| log["address"] == json!(RARE)));
    }
    times
}

/// From when a subscriber hears of a block to when the index has given all of its logs.
async fn tip_delay(node: &Node, sapwood: &Sapwood, blocks: u64) -> Samples {
    let first = node.chain.head.load(Relaxed) + 1;
    let follower = Follower::builder([sapwood.url()]).start(Start::Height(first - 1));
    let (mut follower, mut index) = (follower.build().unwrap(), remote(sapwood).index());
    within("the head", follower.next()).await.unwrap();
    let mut times = Samples::default();
    for number in first..first + blocks {
        node.chain.head.store(number, Relaxed);
        while within("a step", follower.next()).await.unwrap().step() != Step::New {}
        let (heard, block) = (Instant::now(), Some(number));
        let request = ListLogsRequest { from_block: block, to_block: block, ..Default::default() };
        let page = within("the block's logs", async {
            loop {
                if let Ok(page) = index.list_logs(request.clone()).await {
                    return page.into_inner();
                }
            }
        });
        assert_eq!(page.await.logs.len() as u64, LOGS_IN_NEW_BLOCK);
        times.0.push(heard.elapsed().as_secs_f64() * 1e3);
    }
    times
}

pub(crate) async fn run(options: &Options) {
    let scale = env::var("SAPWOOD_INDEX_BENCH_SCALE").map_or(1.0, |text| {
        text.parse().expect("SAPWOOD_INDEX_BENCH_SCALE is a number, such as 0.01")
    });
    let blocks = ((BLOCKS * scale) as u64).max(2000).next_multiple_of(10 * RARE_LOGS);
    println!("\nBackfill of every log by `sapwood up`, on two cores that the node shares\n");
    println!("| Events | Seconds | Events/s | CPU µs an event | Peak resident MB |");
    println!("|---|---|---|---|---|");
    backfill(blocks / 10).await;
    let (node, sapwood) = backfill(blocks).await;

    let rounds = options.rounds as u64 * 4;
    let by_contract = selective(&sapwood, blocks, json!({ "address": RARE }), rounds).await;
    let topics = json!({ "topics": [null, null, RARE.into_word()] });
    let by_topic = selective(&sapwood, blocks, topics, rounds).await;
    let peak = sapwood.memory_mb("VmHWM");
    verify(&sapwood, blocks).await;
    let delay = tip_delay(&node, &sapwood, (options.seconds * 25.0).ceil() as u64).await;
    println!("\n| The larger index | Median (least–most) |\n|---|---|");
    let query = format!("`eth_getLogs` over {blocks} blocks, {RARE_LOGS} logs");
    println!("| {query} by contract, ms | {} |", by_contract.spread());
    println!("| {query} by topic, ms | {} |", by_topic.spread());
    println!("| Peak resident MB after those | {peak:.0} |");
    println!("| Confirmed to queried, {LOGS_IN_NEW_BLOCK} logs a block, ms | {} |", delay.spread());
}
