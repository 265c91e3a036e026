//! Drives the pure parts as a term does, with a clock and upstreams that the test holds.

mod choice;
mod pace;
mod properties;

use std::{collections::BTreeMap, time::Duration};

use alloy_primitives::{B256, U256};
use sapwood_chain::{BlockId, BlockRef, Chain, ForkTree, Violation};
use sapwood_sdk::v1::PublishedRecord;
use tokio::time::Instant;

use crate::{
    choice::{ForkChoice, Sighting, Step, Want},
    ledger::{Ledger, next_blocks},
};

const STALL: Duration = Duration::from_secs(10);
const GENESIS: BlockRef =
    BlockRef { number: 0, hash: B256::repeat_byte(1), parent_hash: B256::ZERO, timestamp: 0 };

struct Sim {
    /// Every block that was ever made.
    world: ForkTree,
    made: u64,
    /// What each upstream would say; one that is absent is down.
    upstreams: BTreeMap<&'static str, Sighting>,
    ids: Vec<&'static str>,
    choice: ForkChoice,
    ledger: Ledger,
    now: Instant,
    depth: Option<u64>,
    rising_tips: bool,
    /// What a reader of the records holds.
    folded: Vec<BlockRef>,
    records: Vec<PublishedRecord>,
    halt: Option<Violation>,
}

impl Sim {
    /// Upstreams that are all at `genesis`. The one named `fallback` is that, and the one named
    /// `echo` is a query node.
    fn new(ids: &[&'static str], genesis: BlockRef) -> Self {
        let (ledger, record) = Ledger::open(Chain::new(genesis), 0);
        let mut sim = Self {
            world: ForkTree::default(),
            made: 0,
            upstreams: BTreeMap::new(),
            ids: ids.to_vec(),
            choice: ForkChoice::new(STALL),
            ledger,
            now: Instant::now(),
            depth: None,
            rising_tips: false,
            folded: vec![genesis],
            records: vec![record],
            halt: None,
        };
        sim.world.insert(genesis);
        sim.put(ids, genesis);
        sim.restart(0);
        sim
    }

    /// The same, once all have followed a chain to `height`.
    fn at(height: u64, ids: &[&'static str]) -> Self {
        let mut sim = Self::new(ids, GENESIS);
        let head = sim.branch(0, height);
        sim.show(ids, head);
        sim
    }

    fn tip(&self) -> BlockRef {
        *self.ledger.chain().tip()
    }

    fn finalized(&self) -> BlockId {
        self.ledger.chain().finalized().expect("a watermark")
    }

    /// The tip of `length` new blocks, in place of the top `depth` published ones.
    fn branch(&mut self, depth: usize, length: u64) -> BlockRef {
        self.build_on(self.folded[self.folded.len() - 1 - depth], length)
    }

    fn build_on(&mut self, parent: BlockRef, length: u64) -> BlockRef {
        (0..length).fold(parent, |parent, _| {
            self.made += 1;
            let (number, hash) = (parent.number + 1, U256::from(self.made).into());
            let block = BlockRef { number, hash, parent_hash: parent.hash, timestamp: number * 2 };
            self.world.insert(block);
            block
        })
    }

    /// Moves these upstreams without the publisher looking.
    fn put(&mut self, ids: &[&'static str], head: BlockRef) {
        for &id in ids {
            let tag = self.upstreams.get(id).and_then(|known| known.tag);
            self.upstreams.insert(id, Sighting { head, tag, has_logs: id != "echo" });
        }
    }

    fn show(&mut self, ids: &[&'static str], head: BlockRef) {
        self.put(ids, head);
        self.wait(Duration::from_millis(1));
    }

    fn tag(&mut self, id: &str, block: BlockRef) {
        self.upstreams.get_mut(id).expect("an upstream").tag = Some(block.id());
    }

    fn kill(&mut self, id: &str) {
        self.upstreams.remove(id);
        self.wait(Duration::from_millis(1));
    }

    /// Begins a term in this epoch, knowing only what was published.
    fn restart(&mut self, epoch: u64) {
        let logged = self.records.last().expect("a first record").epoch;
        (self.ledger, self.halt) = (Ledger::new(self.ledger.chain().clone(), logged, epoch), None);
        self.choice = ForkChoice::new(STALL);
        self.choice.set_members(self.ids.iter().map(|&id| (id, id == "fallback")), self.now);
        self.wait(Duration::ZERO);
    }

    /// Lets time pass, then publishes all that there is to publish.
    fn wait(&mut self, time: Duration) {
        self.now += time;
        while self.halt.is_none() {
            self.look();
            self.look();
            match self.choice.decide(self.ledger.chain(), self.now) {
                Step::Wait => break,
                Step::Halt(violation) => self.halt = Some(violation),
                Step::Follow(plan) => match next_blocks(&plan, self.rising_tips) {
                    Some(blocks) => self.publish(blocks),
                    None => break,
                },
            }
        }
    }

    fn look(&mut self) {
        for id in self.ids.clone() {
            match self.upstreams.get(id) {
                _ if !self.choice.is_awake(id) => {}
                Some(&sighting) => self.choice.observe(id, sighting, self.now),
                None => self.choice.lose(id),
            }
        }
        while let Some((id, want)) = self.choice.link(&self.ledger, self.now).pop() {
            let blocks: Vec<_> = match want {
                Want::Ancestry { block, count } => {
                    self.world.ancestry(block).take(count as usize).copied().collect()
                }
                Want::Waypoint(number) => {
                    let branch = self.world.ancestry(self.upstreams[&*id].head.id());
                    branch.filter(|block| block.number == number).copied().collect()
                }
            };
            assert!(!blocks.is_empty(), "{id} was asked for {want:?}, which does not exist");
            self.choice.supply(&id, want, &blocks, self.now);
        }
        self.choice.muster(Some(self.ledger.chain()), self.now);
    }

    /// Also checks the record as a reader would.
    fn publish(&mut self, blocks: &[BlockRef]) {
        let finalized = |chain: &Chain| self.choice.finalized(chain, self.depth, self.now);
        let (plan, record) = self.ledger.commit(blocks, finalized).expect("a plan that applies");
        self.choice.published(&plan, &self.ledger, self.now);

        let parse = |blocks| BlockRef::parse_all(blocks).unwrap();
        let watermark = |of: &PublishedRecord| BlockId::parse_optional(&of.finalized).unwrap();
        let (dropped, added) = (parse(&record.drop_blocks), parse(&record.new_blocks));
        assert!(!added.is_empty() && (!self.rising_tips || added.len() > dropped.len()));
        assert_eq!(self.folded.split_off(self.folded.len() - dropped.len()), dropped);
        for block in added {
            assert_eq!(block.parent(), self.folded.last().map(BlockRef::id));
            self.folded.push(block);
        }
        let last = self.records.last().expect("a first record");
        let (before, after) = (watermark(last).unwrap(), watermark(&record).unwrap());
        let held = |block: BlockId| self.folded[block.number as usize].id() == block;
        assert!(held(after));
        assert!(record.epoch > last.epoch || (held(before) && after.number >= before.number));
        self.records.push(record);
    }
}
