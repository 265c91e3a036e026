//! Seeded moves of a real chain, and a consumer that checks the guarantees on each of its steps.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use sapwood_chain::BlockRef;
use sapwood_sdk::v1::Step;
use serde_json::json;

use crate::{Anvil, Emitter, Rpc, Subscriber, eventually, quantity};

/// Writes to a contract on an anvil, and reorganises it.
pub struct Churn<'a> {
    anvil: &'a Anvil,
    /// The contract that it writes to.
    pub emitter: Emitter,
    rng: ChaCha8Rng,
    /// No reorg goes below this height.
    floor: u64,
}

impl<'a> Churn<'a> {
    /// The deepest that a block is dropped below the highest head so far.
    pub const DEPTH: u64 = 4;

    /// Deploys its contract.
    pub async fn start(anvil: &'a Anvil, seed: u64) -> Self {
        let emitter = Emitter::deploy(anvil).await;
        let floor = anvil.head().await.number;
        Self { anvil, emitter, rng: ChaCha8Rng::seed_from_u64(seed), floor }
    }

    /// Grows the chain, one time in three after dropping blocks, and returns the new head. The new
    /// branch may be longer than the old one, as long, or shorter.
    pub async fn step(&mut self) -> BlockRef {
        let mut head = self.anvil.head().await;
        self.floor = self.floor.max(head.number.saturating_sub(Self::DEPTH));
        if self.rng.random_range(0..3) == 0 {
            self.anvil.rewind(self.rng.random_range(1..=3).min(head.number - self.floor)).await;
        }
        for _ in 0..self.rng.random_range(1..=3) {
            head = self.emitter.emit(self.anvil, self.rng.random()).await;
        }
        head
    }

    /// Reads the stream up to `head`, resuming at any of the gateways when it breaks. Each new block
    /// must be servable by every one of them at once, with the node's own answer.
    pub async fn verify(&self, subscriber: &mut Subscriber, gateways: &[String], head: BlockRef) {
        let mut urls = gateways.iter().cycle();
        while subscriber.fold.tip() != Some(head) {
            match subscriber.step().await {
                Ok(step) if step.step() == Step::New => {
                    for url in gateways {
                        self.query(&Rpc::new(url), Subscriber::block(&step)).await;
                    }
                }
                Ok(_) => {}
                Err(_) => {
                    eventually("a resume", async || subscriber.resume(urls.next()?).await.ok())
                        .await;
                }
            }
        }
    }

    async fn query(&self, gateway: &Rpc, block: BlockRef) {
        let params = json!([self.emitter.read(), format!("{:#x}", block.number)]);
        let answer = gateway.try_call("eth_call", params.clone()).await;
        let height = gateway.try_call("eth_blockNumber", json!([])).await;
        let node = self.anvil.rpc();
        let expected = node.try_call("eth_call", params).await;
        if node.block(&format!("{:#x}", block.number)).await == Some(block) {
            assert_eq!(answer, expected, "at {block}");
            assert!(height.as_ref().is_ok_and(|h| quantity(h) >= block.number), "{height:?}");
        }
    }
}
