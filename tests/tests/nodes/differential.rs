//! Every kind of node agrees with anvil at every block of a chain that keeps reorganising.

use alloy_primitives::{Address, B256, Bytes, hex};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use sapwood_chain::BlockRef;
use sapwood_tests::{Anvil, Sapwood, eventually};
use serde_json::{Value, json};

use crate::{REVERT, STORE, anvil, served, word};

/// Runs its input as creation code, with CREATE2 and a salt of zero.
const FACTORY: [u8; 10] = hex!("365f5f375f365f5ff500");
/// Creation code that returns the hashes of the blocks one and three below, then number and time.
const ENVIRONMENT: &str = "0x60014303406001526003430340602152436041524260615260815ff3";
const WINDOW: u64 = 4;

struct World {
    anvil: Anvil,
    rng: ChaCha8Rng,
    factory: Address,
    /// The first is the factory's, which can be made again after it has destroyed itself.
    stores: Vec<Address>,
    /// Whether stores are destroyed and made again.
    destroys: bool,
}

fn creation() -> Bytes {
    [&hex!("60248060095f395ff3")[..], &STORE].concat().into()
}

impl World {
    async fn mine(&mut self) -> BlockRef {
        for _ in 0..self.rng.random_range(0..4) {
            let to = self.stores[self.rng.random_range(0..self.stores.len())];
            let (slot, value) = (self.rng.random_range(0..2), self.rng.random_range(0..4));
            let mut transaction = match self.rng.random_range(if self.destroys { 0 } else { 3 }..10)
            {
                0 => json!({ "to": to }),
                1 | 2 => json!({ "to": self.factory, "input": creation() }),
                3 => json!({ "input": REVERT }),
                _ => {
                    json!({ "to": to, "input": format!("0x{}{}", word(slot), word(value)), "value": "0x1" })
                }
            };
            transaction["gas"] = json!("0x40000");
            self.anvil.send(transaction).await;
        }
        self.anvil.mine(1).await
    }

    fn queries(&self, block: BlockRef) -> Vec<(&'static str, Value)> {
        let at = json!(format!("{:#x}", block.number));
        let mut queries = vec![
            ("eth_getBalance", json!([Anvil::ACCOUNT, at])),
            ("eth_getTransactionCount", json!([Anvil::ACCOUNT, at])),
            ("eth_call", json!([{ "input": REVERT }, at])),
            ("eth_call", json!([{ "input": ENVIRONMENT }, at])),
        ];
        for store in &self.stores {
            let read = json!({ "to": store, "input": format!("0x{}", word(1)) });
            let slots = json!({ B256::ZERO.to_string(): B256::with_last_byte(9) });
            queries.extend([
                ("eth_getBalance", json!([store, at])),
                ("eth_getCode", json!([store, at])),
                ("eth_getStorageAt", json!([store, "0x0", at])),
                ("eth_call", json!([read, at])),
                ("eth_call", json!([read, at, { store.to_string(): { "stateDiff": slots } }])),
                ("eth_call", json!([read, at, { store.to_string(): { "code": Bytes::from(STORE), "state": slots } }])),
            ]);
        }
        queries
    }

    /// Each query is repeated until the node's own state has answered it.
    async fn compare(&self, sapwood: &Sapwood, block: BlockRef) {
        let essence =
            |outcome: Result<Value, Value>| outcome.map_err(|e| json!([e["code"], e["data"]]));
        for (method, params) in self.queries(block) {
            let expected = essence(self.anvil.rpc().try_call(method, params.clone()).await);
            eventually("a warm answer", async || {
                let before = sapwood.metric("sapwood_node_calls_total", "answered").await;
                let (outcome, by) = served(sapwood, method, &params).await;
                assert_eq!(essence(outcome), expected, "{method} {params} from {by}");
                (sapwood.metric("sapwood_node_calls_total", "answered").await > before)
                    .then_some(())
            })
            .await;
        }
    }
}

async fn run(fork: &str, keep: &str, seed: u64) {
    let anvil = anvil(fork).await;
    let genesis = anvil.genesis_file().await;
    let (factory, store) = (anvil.deploy(&FACTORY).await, anvil.deploy(&STORE).await);
    anvil.mine(2).await;
    let up = Sapwood::up()
        .flag("--upstream", anvil.url())
        .flag("--genesis", genesis)
        .flag("--keep", keep);
    let flags =
        ["--state-window", &WINDOW.to_string(), "--finality-depth", "12", "--cache-mb", "0"];
    let mut sapwood = up.args(flags).start().await;
    let stores = vec![factory.create2_from_code(B256::ZERO, creation()), store];
    let mut world =
        World { anvil, rng: ChaCha8Rng::seed_from_u64(seed), factory, stores, destroys: true };
    for round in 0..12 {
        let mut head = world.mine().await;
        if round % 3 == 2 {
            sapwood.node_reaches(head).await;
            // Some are deeper than the window.
            let left =
                world.anvil.rewind(world.rng.random_range(1..=(head.number - 4).min(6))).await;
            for _ in 0..world.rng.random_range(1..5) {
                head = world.mine().await;
            }
            if round % 2 == 1 {
                sapwood.node_reaches(head).await;
                world.compare(&sapwood, head).await;
                world.anvil.switch_to(&left).await;
                head = world.anvil.head().await;
            }
        }
        if round == 7 {
            sapwood.restart().await;
        }
        sapwood.node_reaches(head).await;
        world.compare(&sapwood, head).await;
        sapwood.node_reaches(world.mine().await).await;
    }
    let oldest = sapwood.node().await.and_then(|node| node.oldest_state).unwrap();
    assert_eq!(oldest == 0, keep == "archive");
    let window = if oldest == 0 { 3 } else { world.anvil.head().await.number - WINDOW };
    for block in world.anvil.blocks_from(oldest.max(window)).await {
        world.compare(&sapwood, block).await;
    }

    // Once warm, no query of the same state reaches the upstream, at this block or at a later one.
    let upstream = format!("_{}\"", world.anvil.addr().port());
    let passed_on = async || {
        let by_gateway = sapwood.metric("sapwood_gateway_backend_calls_total", &upstream).await;
        (by_gateway, sapwood.metric("sapwood_node_calls_total", "forwarded").await)
    };
    // The slots of a store that was destroyed are fetched again when that leaves the window.
    world.destroys = false;
    let mut counts = Vec::new();
    for _ in 0..4 * WINDOW {
        let head = world.mine().await;
        sapwood.node_reaches(head).await;
        world.compare(&sapwood, head).await;
        counts.push(passed_on().await);
    }
    assert!(sapwood.metric("sapwood_node_reused_total", "").await > 0);
    assert_eq!(counts.last(), counts.get(2 * WINDOW as usize));
}

#[tokio::test]
async fn an_archive_node_agrees_with_anvil() {
    run("shanghai", "archive", 1).await;
}

#[tokio::test]
async fn a_state_node_agrees_with_anvil() {
    run("shanghai", "state", 2).await;
}

#[tokio::test]
async fn a_node_started_from_nothing_agrees_with_anvil() {
    run("shanghai", "on-demand", 3).await;
}

#[tokio::test]
async fn a_node_agrees_with_anvil_under_the_newest_rules() {
    run("osaka", "on-demand", 4).await;
}
