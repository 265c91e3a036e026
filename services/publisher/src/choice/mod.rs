//! Chooses the branch to publish from the upstreams' heads. Pure: callers bring the heads, fetch
//! the blocks that it wants, and publish the outcome.

mod finality;
mod position;
mod roster;
mod source;
mod vote;

use std::time::Duration;

use alloy_primitives::map::B256Map;
pub(crate) use roster::Supplier;
use sapwood_chain::{BlockRef, Chain, ForkTree, Plan, Violation};
use source::{Contact, Source};
pub(crate) use source::{Sighting, Want};
use tokio::time::Instant;

use self::position::Position;
use crate::ledger::Ledger;

/// An upstream has stalled only once others have gained this many blocks without it.
const STALL_BLOCKS: u64 = 3;
/// Timestamps jump on test chains, so a longer block time is not believed.
const LONGEST_BLOCK_TIME: Duration = Duration::from_secs(20);

/// What to do with the published chain.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Wait,
    Follow(Plan),
    Halt(Violation),
}

pub(crate) struct ForkChoice {
    /// In the order configured, which breaks the last ties.
    sources: Vec<Source>,
    tree: ForkTree,
    /// The tree holds nothing below this height.
    pruned: u64,
    /// The blocks dropped within the last `stall_timeout`.
    dropped: B256Map<Instant>,
    stall_timeout: Duration,
    block_time: Duration,
    /// The published height that the positions refer to.
    tip: u64,
}

impl ForkChoice {
    pub(crate) fn new(stall_timeout: Duration) -> Self {
        Self {
            sources: Vec::new(),
            tree: ForkTree::default(),
            pruned: 0,
            dropped: B256Map::default(),
            stall_timeout,
            block_time: Duration::ZERO,
            tip: 0,
        }
    }

    /// Replaces the upstreams, each an id and whether it is a fallback.
    pub(crate) fn set_members<'a>(
        &mut self,
        members: impl IntoIterator<Item = (&'a str, bool)>,
        now: Instant,
    ) {
        let mut known = std::mem::take(&mut self.sources);
        for (id, fallback) in members {
            self.sources.push(match known.iter().position(|source| source.id == id) {
                Some(index) => Source { fallback, ..known.swap_remove(index) },
                None => Source::new(id.to_owned(), fallback, now),
            });
        }
    }

    /// The upstream answered.
    pub(crate) fn observe(&mut self, id: &str, sighting: Sighting, now: Instant) {
        self.with(id, |source| source.observe(sighting, now));
    }

    /// The upstream does not answer, or is on another chain.
    pub(crate) fn lose(&mut self, id: &str) {
        self.with(id, |source| source.contact = Contact::Down);
    }

    /// The answer to an upstream's [`Want`]; empty when it could not be met.
    pub(crate) fn supply(&mut self, id: &str, want: Want, blocks: &[BlockRef], now: Instant) {
        match (want, blocks.first()) {
            (_, None) => self.with(id, |source| source.give_up_linking(now)),
            (Want::Waypoint(_), Some(&block)) => self.with(id, |source| source.reach_for(block)),
            (Want::Ancestry { .. }, Some(_)) => self.tree.extend(blocks.iter().copied()),
        }
    }

    /// Links what heads it can, and lists what each of the other upstreams must supply.
    pub(crate) fn link(&mut self, ledger: &Ledger, now: Instant) -> Vec<(String, Want)> {
        let wants = (self.sources.iter_mut())
            .filter_map(|source| Some((source.id.clone(), source.link(&mut self.tree, ledger)?)))
            .collect();
        (self.block_time, self.tip) = (block_time(ledger.chain()), ledger.chain().tip().number);
        self.note_who_is_overtaken(now);
        wants
    }

    /// `plan` has been applied to `ledger`.
    pub(crate) fn published(&mut self, plan: &Plan, ledger: &Ledger, now: Instant) {
        self.tree.extend(plan.dropped.iter().copied());
        self.dropped.retain(|_, when| now - *when < self.stall_timeout);
        self.dropped.extend(plan.dropped.iter().map(|block| (block.hash, now)));
        self.tip = ledger.chain().tip().number;
        let root = ledger.chain().root().number;
        if std::mem::replace(&mut self.pruned, root) != root {
            self.tree.prune(root);
        }
        for source in &mut self.sources {
            // It was heard, and overruled: its move breaks no later tie.
            if matches!(source.position, Position::Forked(_)) {
                source.agreed = None;
            }
            source.relocate(&self.tree, ledger);
        }
    }

    fn with(&mut self, id: &str, change: impl FnOnce(&mut Source)) {
        if let Some(source) = self.sources.iter_mut().find(|source| source.id == id) {
            change(source);
        }
    }

    /// The upstreams whose heads could be published.
    fn racing(&self) -> impl Iterator<Item = &Source> {
        self.sources.iter().filter(|source| {
            source.is_up() && !matches!(source.position, Position::Unknown | Position::Violating(_))
        })
    }

    fn note_who_is_overtaken(&mut self, now: Instant) {
        let Some(best) = self.racing().map(Source::height).max() else { return };
        for source in self.sources.iter_mut().filter(|source| source.is_up()) {
            let mark = source.height().max(*source.best_when_moved.get_or_insert(best));
            if best.saturating_sub(mark) >= STALL_BLOCKS {
                source.overtaken.get_or_insert(now);
            }
        }
    }

    /// Whether it answers, but has stopped advancing or cannot back its head with blocks.
    fn is_stalled(&self, source: &Source, now: Instant) -> bool {
        let patience = self.stall_timeout.max(self.block_time * STALL_BLOCKS as u32);
        // At the tip it may be waiting for the next block, so a longer branch must go on growing.
        let until = match source.position == Position::On(self.tip) {
            true => self.racing().filter(|s| s.height() > source.height()).map(|s| s.moved).max(),
            false => Some(now),
        };
        source.overtaken.is_some_and(|since| until >= Some(since + patience))
            || source.unlinked.is_some_and(|since| now - since >= self.stall_timeout)
    }
}

/// The mean time between the last few blocks.
fn block_time(chain: &Chain) -> Duration {
    let tip = chain.tip();
    let older = chain.get(tip.number.saturating_sub(32)).unwrap_or(chain.root());
    let span = Duration::from_secs(tip.timestamp.saturating_sub(older.timestamp));
    (span / (tip.number - older.number).max(1) as u32).min(LONGEST_BLOCK_TIME)
}
