//! Query nodes on large state and long history. Each runs in this process and is called directly,
//! so that the cost of HTTP does not hide that of its store.

mod chain;

use std::time::{Duration, Instant};

use alloy_primitives::U256;
use chain::{Chain, SLOTS, contract};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use sapwood_node::Kind;
use sapwood_upstream::{LocalNode, Reply};

use crate::{Options, profile::profile, race::Samples};

const BLOCKS_A_ROUND: u64 = 256;

pub(crate) async fn run(options: &Options) {
    if options.wants("Archive") {
        let mut archives = [archive(10_000).await, archive(100_000).await];
        let question = |chain: &Chain, rng: &mut ChaCha8Rng| {
            let number = rng.random_range(1..=chain.height());
            (0, rng.random_range(0..8), format!("{number:#x}"), number)
        };
        compare(options, "An Archive node of 10,000 and 100,000 blocks", &mut archives, question)
            .await;
    }
    if options.wants("State") {
        let contracts = options.slots / SLOTS;
        let mut states = [state(contracts / 10).await, state(contracts).await];
        let question = |chain: &Chain, rng: &mut ChaCha8Rng| {
            let slot = rng.random_range(0..SLOTS);
            (rng.random_range(0..chain.contracts), slot, "latest".to_owned(), slot + 1)
        };
        let name = format!("A State node of {} and {} slots", options.slots / 10, options.slots);
        compare(options, &name, &mut states, question).await;
        for chain in &mut states {
            catch_up(options, chain).await;
        }
    }
}

/// Each block writes its number to eight slots.
async fn archive(blocks: u64) -> Chain {
    let mut chain = Chain::start(Kind::Archive, 1).await;
    for number in 1..=blocks {
        chain.add(chain::writes(0, (0..8).map(|slot| (slot, number)))).await;
        if number % 2000 == 0 {
            chain.publish().await;
        }
    }
    chain
}

/// With a full window of layers over its store.
async fn state(contracts: u64) -> Chain {
    let mut chain = Chain::start(Kind::State, contracts).await;
    chain.add_busy(64).await;
    chain.publish().await;
    chain
}

/// `question` gives a contract, a slot, a block, and the value that must be found.
async fn compare(
    options: &Options,
    name: &str,
    chains: &mut [Chain; 2],
    question: impl Fn(&Chain, &mut ChaCha8Rng) -> (u64, u64, String, u64),
) {
    let (mut rng, time) = (ChaCha8Rng::seed_from_u64(1), Duration::from_secs_f64(options.seconds));
    let mut cost = async |chain: &Chain| {
        let (started, mut spent, mut count) = (Instant::now(), Duration::ZERO, 0.0);
        while started.elapsed() < time {
            let (index, slot, block, value) = question(chain, &mut rng);
            let params =
                format!(r#"[{{"to":"{:#x}","data":"0x{slot:064x}"}},"{block}"]"#, contract(index));
            let asked = Instant::now();
            let reply = chain.node.call("eth_call", params.as_bytes()).await;
            (spent, count) = (spent + asked.elapsed(), count + 1.0);
            assert_eq!(reply, Reply::Result(format!(r#""{:#066x}""#, U256::from(value)).into()));
        }
        spent.as_secs_f64() * 1e6 / count
    };
    // A page costs a fault when it is first read, however long it has been in memory.
    for chain in [0, 1, 1, 1, 1, 1] {
        cost(&chains[chain]).await;
    }
    let (mut small, mut large) = (Samples::default(), Samples::default());
    for _ in 0..options.rounds {
        small.0.push(cost(&chains[0]).await);
        large.0.push(cost(&chains[1]).await);
    }
    let ratio = large.median() / small.median();
    println!("\n{name}: {} and {} µs a call, {ratio:.2}x", small.spread(), large.spread());
    if options.profile {
        profile(std::process::id(), cost(&chains[1])).await;
    }
}

async fn catch_up(options: &Options, chain: &mut Chain) {
    let mut rates = Samples::default();
    for _ in 0..options.rounds {
        chain.add_busy(BLOCKS_A_ROUND).await;
        let started = Instant::now();
        chain.publish().await;
        rates.0.push(BLOCKS_A_ROUND as f64 / started.elapsed().as_secs_f64());
    }
    let (slots, gb) = (chain.contracts * SLOTS, chain.stored_bytes() as f64 / 1e9);
    println!("\nCatch-up on {slots} slots in {gb:.1} GB: {} blocks a second", rates.spread());
    if options.profile {
        chain.add_busy(BLOCKS_A_ROUND).await;
        profile(std::process::id(), chain.publish()).await;
    }
}
