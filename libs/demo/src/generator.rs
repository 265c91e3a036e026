//! Grows the chain one step at a time. The settings and each step's time decide every byte.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use rand::{Rng, RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use sapwood_chain::{B256, BlockRef};
use serde::{Deserialize, Serialize};

use crate::Block;

/// How many epochs of history are kept.
pub(crate) const EPOCHS_KEPT: usize = 8;

/// What kind of chain to generate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    /// Chains with the same seed are the same.
    pub seed: u64,
    /// The share of steps that try a reorg, out of 100.
    pub reorg_percent: u32,
    /// How far the finalized block is behind the highest head so far.
    pub finality_depth: u64,
    /// Steps in an epoch. No reorg crosses the end of one, and the last eight are kept.
    pub epoch_steps: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Self { seed: 0, reorg_percent: 8, finality_depth: 8, epoch_steps: 512 }
    }
}

/// One way for the chain to change. Where finality forbids it, the chain grows by a block instead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Move {
    /// One new block.
    Extend,
    /// Replaces up to `drop` blocks with `add` new ones, and at least one.
    Reorg {
        /// Blocks to take off.
        drop: u64,
        /// Blocks to put on.
        add: u64,
    },
    /// Goes back to the branch that was left last.
    Return,
}

/// What one step did.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    /// The blocks that left the chain, highest first.
    pub dropped: Vec<BlockRef>,
    /// The blocks that joined it, lowest first. Never empty.
    pub added: Vec<BlockRef>,
    /// The finalized block after the step.
    pub finalized: BlockRef,
}

/// A seeded chain. Dropped blocks stay reachable by hash for as long as their height is kept.
#[derive(Clone, Debug)]
pub struct Generator {
    settings: Settings,
    steps: u64,
    genesis: Arc<Block>,
    /// Consecutive, up to the head.
    canonical: VecDeque<Arc<Block>>,
    blocks: HashMap<B256, Arc<Block>>,
    /// The height at which each kept epoch began.
    epochs: VecDeque<u64>,
    /// The tips of the branches left in this epoch.
    left: Vec<Arc<Block>>,
    finalized: u64,
}

impl Generator {
    /// A chain at its genesis, where one step in four tries a reorg.
    pub fn new(seed: u64) -> Self {
        Self::with_settings(Settings { seed, reorg_percent: 25, ..Settings::default() })
    }

    /// A chain at its genesis.
    pub fn with_settings(settings: Settings) -> Self {
        Self::resume(settings, 0, Block::genesis())
    }

    /// The chain whose head was `base` when an epoch began, after `steps` steps.
    pub(crate) fn resume(settings: Settings, steps: u64, base: Block) -> Self {
        let (genesis, base) = (Arc::new(Block::genesis()), Arc::new(base));
        let number = base.header.number;
        Self {
            settings,
            steps,
            blocks: [&genesis, &base].map(|block| (block.header.hash(), block.clone())).into(),
            genesis,
            canonical: [base].into(),
            epochs: [number].into(),
            left: Vec::new(),
            finalized: number,
        }
    }

    /// Makes the seed's next move. Blocks are a second apart.
    pub fn step(&mut self) -> Step {
        self.step_at(0)
    }

    /// Makes the seed's next move at `now`, in Unix seconds.
    pub fn step_at(&mut self, now: u64) -> Step {
        let mut rng = self.rng();
        let drop = rng.random_range(1..=3);
        let chosen = match (
            rng.random_range(0..100) < self.settings.reorg_percent,
            rng.random_range(0..4),
        ) {
            (false, _) => Move::Extend,
            (true, 0) => Move::Reorg { drop, add: drop + 1 },
            (true, 1) => Move::Reorg { drop, add: drop },
            (true, 2) => Move::Reorg { drop: drop + 1, add: drop },
            (true, _) => Move::Return,
        };
        self.make(chosen, &mut rng, now)
    }

    /// Makes this move in place of the seed's.
    pub fn apply(&mut self, chosen: Move) -> Step {
        self.make(chosen, &mut self.rng(), 0)
    }

    /// The head.
    pub fn head(&self) -> &Arc<Block> {
        self.canonical.back().expect("the head is kept")
    }

    /// The finalized block.
    pub fn finalized(&self) -> &Arc<Block> {
        &self.canonical[(self.finalized - self.canonical[0].header.number) as usize]
    }

    /// The lowest height from which every canonical block is kept. Genesis is always kept too.
    pub fn oldest(&self) -> u64 {
        // The block that an epoch resumes from has no body.
        Some(self.epochs[0]).filter(|&base| base > 0).map_or(0, |base| base + 1)
    }

    /// The canonical block at `number`.
    pub fn canonical(&self, number: u64) -> Option<&Arc<Block>> {
        match number {
            0 => Some(&self.genesis),
            _ if number < self.oldest() => None,
            _ => {
                self.canonical.get(usize::try_from(number - self.canonical[0].header.number).ok()?)
            }
        }
    }

    /// The block with this hash, on any branch.
    pub fn block(&self, hash: B256) -> Option<&Arc<Block>> {
        let kept = |block: &&Arc<Block>| !(1..self.oldest()).contains(&block.header.number);
        self.blocks.get(&hash).filter(kept)
    }

    /// Whether `block` is the head or one of its ancestors.
    pub fn is_canonical(&self, block: &Block) -> bool {
        self.canonical(block.header.number)
            .is_some_and(|ours| ours.header.hash() == block.header.hash())
    }

    pub(crate) fn settings(&self) -> Settings {
        self.settings
    }

    pub(crate) fn steps(&self) -> u64 {
        self.steps
    }

    /// Whether the head alone decides what comes next.
    pub(crate) fn begins_epoch(&self) -> bool {
        self.steps.is_multiple_of(self.settings.epoch_steps)
    }

    fn rng(&self) -> ChaCha8Rng {
        let mut rng = ChaCha8Rng::seed_from_u64(self.settings.seed);
        rng.set_stream(self.steps);
        rng
    }

    fn make(&mut self, chosen: Move, rng: &mut impl Rng, now: u64) -> Step {
        let floor = self.finalized.max(*self.epochs.back().expect("an epoch is under way"));
        let head = self.head().header.number;
        let branch = match chosen {
            Move::Reorg { drop, add } if head > floor => {
                self.grow(head.saturating_sub(drop).max(floor), add.max(1), rng, now)
            }
            Move::Return if let Some(branch) = self.last_left(floor) => branch,
            _ => self.grow(head, 1, rng, now),
        };

        let kept = branch[0].header.number - self.canonical[0].header.number;
        let dropped = self.canonical.split_off(kept as usize);
        self.left.extend(dropped.back().cloned());
        let added = branch.iter().map(|block| block.reference()).collect();
        self.canonical.extend(branch);
        let settled = self.head().header.number.saturating_sub(self.settings.finality_depth);
        self.finalized = self.finalized.max(settled);
        self.steps += 1;
        if self.begins_epoch() {
            self.begin_epoch();
        }
        let dropped = dropped.iter().rev().map(|block| block.reference()).collect();
        Step { dropped, added, finalized: self.finalized().reference() }
    }

    /// `count` new blocks on the canonical block at height `from`; the last is made at `now`.
    fn grow(&mut self, from: u64, count: u64, rng: &mut impl Rng, now: u64) -> Vec<Arc<Block>> {
        let mut tip = self.canonical[(from - self.canonical[0].header.number) as usize].clone();
        let grow = |remaining| {
            tip = Arc::new(tip.child(rng, now.saturating_sub(remaining)));
            self.blocks.insert(tip.header.hash(), tip.clone());
            tip.clone()
        };
        (0..count).rev().map(grow).collect()
    }

    /// The branch that was left last, lowest block first, if it forks at or above `floor`.
    fn last_left(&mut self, floor: u64) -> Option<Vec<Arc<Block>>> {
        let parent = |block: &Arc<Block>| self.block(block.header.parent_hash).cloned();
        let branch = std::iter::successors(self.left.last().cloned(), parent);
        let mut branch: Vec<_> = branch.take_while(|block| !self.is_canonical(block)).collect();
        branch.reverse();
        self.left.pop();
        (branch.first()?.header.number > floor).then_some(branch)
    }

    fn begin_epoch(&mut self) {
        self.left.clear();
        self.epochs.push_back(self.head().header.number);
        if self.epochs.len() > EPOCHS_KEPT && self.epochs[1] < self.finalized {
            self.epochs.pop_front();
            let base = self.epochs[0];
            self.canonical.retain(|block| block.header.number >= base);
            self.blocks.retain(|_, block| !(1..base).contains(&block.header.number));
        }
    }
}
