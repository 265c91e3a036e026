//! What the source chain did, and what clients saw.

use std::collections::HashMap;

use parking_lot::Mutex;
use sapwood_chain::{B256, BlockRef};
use sapwood_sdk::v1::{Health, Step};
use sapwood_tests::ScriptedChain;
use tokio::time::Instant;

use crate::{cluster::FINALITY, faults::Fault};

/// A block's time on the source's canonical branch. A dropped one never returns.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Life {
    pub(crate) born: Instant,
    /// When it stopped being the head.
    pub(crate) passed: Option<Instant>,
    pub(crate) dropped: Option<Instant>,
    pub(crate) finalized: Option<Instant>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Wanted {
    Latest,
    /// This block's number or hash, just after the stream has named it.
    Heard(BlockRef),
    /// `latest`, at the same moment.
    After(BlockRef),
    /// `latest`, just after a receipt from this block has come through gateway 0.
    Written(BlockRef),
}

#[derive(Debug)]
pub(crate) struct Read {
    pub(crate) gateway: usize,
    pub(crate) wanted: Wanted,
    pub(crate) asked: Instant,
    pub(crate) answered: Instant,
    /// The block that each call of the batch was answered from.
    pub(crate) outcome: Result<Vec<BlockRef>, String>,
}

#[derive(Debug)]
pub(crate) struct Event {
    pub(crate) at: Instant,
    pub(crate) gateway: usize,
    pub(crate) step: Step,
    pub(crate) block: BlockRef,
    /// The data of each of its logs.
    pub(crate) logs: Vec<B256>,
}

/// One fault, from its preparation until the cluster was whole again.
#[derive(Debug)]
pub(crate) struct Period {
    pub(crate) fault: Fault,
    pub(crate) began: Instant,
    pub(crate) struck: Instant,
    /// The source's height when it struck.
    pub(crate) height: u64,
    pub(crate) lifted: Instant,
    pub(crate) ended: Instant,
}

/// What followed a reorg below finality.
#[derive(Debug)]
pub(crate) struct Halt {
    /// Of the final block, and of its replacement.
    pub(crate) hashes: [B256; 2],
    /// What a query at `latest` failed with.
    pub(crate) refusal: Option<String>,
    pub(crate) streamed_on: bool,
}

#[derive(Default)]
pub(crate) struct History {
    pub(crate) lives: HashMap<B256, Life>,
    pub(crate) canonical: Vec<BlockRef>,
    pub(crate) reads: Vec<Read>,
    pub(crate) events: Vec<Event>,
    /// Why a stream's cursor was refused, or a reply was not its request's.
    pub(crate) refusals: Vec<String>,
    pub(crate) mismatches: Vec<String>,
    /// Each gateway's, every so often.
    pub(crate) healths: [Vec<(Instant, Health)>; 2],
    pub(crate) periods: Vec<Period>,
    pub(crate) halts: Vec<Halt>,
    /// At the end: the hash that each store or cache has at each height from 1.
    pub(crate) remains: Vec<(String, Vec<B256>)>,
    /// The source moves no more.
    pub(crate) frozen: bool,
}

impl History {
    pub(crate) fn summary(&self) -> String {
        let Self { periods, lives, canonical, reads, events, .. } = self;
        let failed = reads.iter().filter(|read| read.outcome.is_err() && !self.was_struck(read));
        let (faults, blocks, dropped) = (periods.len(), lives.len(), lives.len() - canonical.len());
        let (failed, reads, events) = (failed.count(), reads.len(), events.len());
        format!(
            "{faults} faults, {blocks} blocks ({dropped} dropped), {events} steps, {reads} reads ({failed} refused by a running gateway)"
        )
    }
}

/// Moves the source, and keeps the history.
pub(crate) struct Recorder {
    pub(crate) began: Instant,
    pub(crate) source: ScriptedChain,
    history: Mutex<History>,
}

impl Recorder {
    pub(crate) fn new(source: ScriptedChain) -> Self {
        let recorder = Self { began: Instant::now(), source, history: Mutex::default() };
        recorder.fork(0, 0);
        recorder
    }

    pub(crate) fn with<T>(&self, visit: impl FnOnce(&mut History) -> T) -> T {
        visit(&mut self.history.lock())
    }

    pub(crate) fn take(&self) -> History {
        self.with(std::mem::take)
    }

    pub(crate) fn reorganise(&self, depth: u64) {
        self.fork(depth, depth + 1);
    }

    /// Replaces the top `depth` blocks with `length` new ones.
    pub(crate) fn fork(&self, depth: u64, length: u64) {
        let (History { lives, canonical, frozen: false, .. }, now) =
            (&mut *self.history.lock(), Instant::now())
        else {
            return;
        };
        let head = self.source.fork(depth, length);
        for block in canonical.split_off(canonical.len() - depth as usize) {
            lives.get_mut(&block.hash).unwrap().dropped = Some(now);
            lives.get_mut(&block.hash).unwrap().passed.get_or_insert(now);
        }
        let kept = canonical.len();
        canonical.extend(self.source.blocks_from(kept as u64));
        for block in &canonical[kept.saturating_sub(1)..] {
            let newborn = Life { born: now, passed: None, dropped: None, finalized: None };
            let life = lives.entry(block.hash).or_insert(newborn);
            life.passed = life.passed.or((*block != head).then_some(now));
        }
        let finalized = head.number as usize - FINALITY as usize;
        if lives[&canonical[finalized].hash].finalized.is_none() {
            self.source.finalize(finalized as u64);
        }
        for block in canonical[..=finalized].iter().rev() {
            match &mut lives.get_mut(&block.hash).unwrap().finalized {
                Some(_) => break,
                slot => *slot = Some(now),
            }
        }
    }
}
