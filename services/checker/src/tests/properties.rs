//! Random reorgs, lagging backends, and crashes part-way through a step's records.

use std::time::Duration;

use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use sapwood_chain::{BlockId, BlockRef, ChainKey, ForkTree};
use sapwood_demo::Generator;
use sapwood_sdk::v1::{ConfirmedRecord, Pool, PublishedRecord};
use tempfile::TempDir;
use tokio::time::Instant;

use super::published;
use crate::{
    ledger::Ledger,
    quorum::{Quorum, Sighting},
    store::Blocks,
};

const IDS: [&str; 3] = ["a", "b", "c"];

/// A consumer of the confirmed log, which panics at anything out of order.
#[derive(Default)]
struct Consumer {
    blocks: Vec<BlockRef>,
    finalized: Option<BlockId>,
}

impl Consumer {
    fn take(&mut self, record: &ConfirmedRecord) {
        let block = BlockRef::try_from(record.block.as_ref().unwrap()).unwrap();
        if record.is_fork {
            assert_eq!(self.blocks.pop(), Some(block));
            assert!(self.finalized.is_none_or(|finalized| finalized.number < block.number));
        } else {
            assert!(self.blocks.last().is_none_or(|tip| block.parent() == Some(tip.id())));
            self.blocks.push(block);
        }
        let finalized = BlockId::parse_optional(&record.finalized).unwrap();
        assert!(finalized.map(|b| b.number) >= self.finalized.map(|b| b.number));
        assert!(finalized.is_none_or(|id| self.blocks.iter().any(|block| block.id() == id)));
        self.finalized = finalized;
    }
}

/// Per step: how many moves each backend is behind, and after how many records a crash comes.
type Steps = Vec<([usize; 3], Option<usize>)>;

async fn run(seed: u64, steps: Steps) {
    let (mut demo, dir) = (Generator::new(seed), TempDir::new().unwrap());
    let store = Blocks::open(dir.path(), &ChainKey::new(1), 1000).unwrap();
    let (mut world, mut heads) = (ForkTree::default(), vec![demo.head().reference()]);
    world.insert(heads[0]);
    let mut log: Vec<PublishedRecord> = vec![published(&heads, Some(heads[0]))];
    let resume = |log: &[PublishedRecord]| {
        let mut ledger = Ledger::new(store.view().unwrap().chain(1000).unwrap(), 0, None);
        log.iter().for_each(|record| ledger.hear(record));
        ledger
    };
    let (mut ledger, mut consumer) = (resume(&log), Consumer::default());
    // Time stands still, so that every backend stays a member.
    let (mut quorum, now) = (Quorum::new(0.6, Duration::from_secs(2)), Instant::now());
    quorum.seat(IDS.map(|id| (id, Pool::State)));
    IDS.iter().for_each(|id| quorum.see(id, Sighting::Holds(heads[0].id()), Instant::now()));
    quorum.decide(&ledger.target().unwrap().unwrap(), now);

    for (lags, crash) in steps.into_iter().chain([([0; 3], None)]) {
        let moved = demo.step();
        world.extend(moved.added.iter().copied());
        heads.push(demo.head().reference());
        log.push(published(&moved.added, Some(moved.finalized)));
        ledger.hear(&log[log.len() - 1]);
        let held = lags.map(|lag| heads[(heads.len() - 1).saturating_sub(lag)].id());
        IDS.iter()
            .zip(held)
            .for_each(|(id, block)| quorum.see(id, Sighting::Holds(block), Instant::now()));

        let target = ledger.target().unwrap().unwrap();
        let Some(height) = quorum.decide(&target, now) else { continue };
        let step = ledger.step(&target, height).unwrap();
        let holds = |head: &&BlockId| world.ancestry(**head).any(|b| b == step.chain.tip());
        assert!(held.iter().filter(holds).count() >= 2);
        let mut records = ledger.records(&step, 1);
        records.truncate(crash.unwrap_or(usize::MAX));
        records.iter().for_each(|record| consumer.take(record));
        store.apply(records, false).await.unwrap();
        match crash {
            Some(_) => ledger = resume(&log),
            None => ledger.commit(step),
        }
    }
    let mut winning: Vec<_> = world.ancestry(demo.head().reference().id()).copied().collect();
    winning.reverse();
    // A head that returns to an ancestor of the confirmed one is lag, until the chain moves on.
    assert_eq!(consumer.blocks[..winning.len()], winning);
    let stored = store.view().unwrap().chain(1000).unwrap().unwrap();
    assert_eq!(stored.iter().copied().collect::<Vec<_>>(), consumer.blocks);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_log_is_ordered_and_exactly_once_and_names_only_blocks_with_a_quorum(
        seed: u64,
        steps in vec(([0..2usize, 0..3, 0..6], prop::option::weighted(0.25, 0..4usize)), 1..40),
    ) {
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(run(seed, steps));
    }
}
