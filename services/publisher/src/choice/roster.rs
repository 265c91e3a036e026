//! Decides which upstreams are asked at all, and in what order for a block.
//!
//! A fallback is metered, so it rests while an ordinary upstream can serve. A query node has no
//! logs and usually just echoes the published log, so it rests while any other upstream answers.

use std::{cmp::Reverse, time::Duration};

use sapwood_chain::{BlockId, Chain, Violation};
use tokio::time::Instant;

use super::{
    ForkChoice, STALL_BLOCKS,
    position::Position,
    source::{Contact, Sighting, Source},
};

/// Failing to supply blocks for this long is not a passing race with a reorg.
const FAILING: Duration = Duration::from_secs(2);
/// With nobody to compare it with, an upstream is suspect after this many stall timeouts, and as
/// many block times, without a new head.
const SILENCES: u32 = 6;

/// An upstream to ask for a block.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Supplier {
    pub(crate) id: String,
    /// Whether it is known to have the block.
    pub(crate) holds: bool,
    pub(crate) has_logs: bool,
    pub(crate) fallback: bool,
}

impl ForkChoice {
    /// Wakes the upstreams that are needed and rests the others. `chain` is `None` on an empty log.
    pub(crate) fn muster(&mut self, chain: Option<&Chain>, now: Instant) {
        let silence = self.stall_timeout.max(self.block_time) * SILENCES;
        let served = self.sources.iter().any(|source| {
            let serving = source.contact == Contact::Pending
                || (self.can_serve(source, chain, now) && now - source.moved < silence);
            // One that is about to be woken gets its chance first.
            !source.fallback && source.has_logs && (serving || source.contact == Contact::Resting)
        });
        for source in self.sources.iter_mut().filter(|source| source.has_logs) {
            source.set_awake(!source.fallback || !served);
        }
        let logs_on_offer = self.sources.iter().any(|source| {
            source.has_logs && (source.contact != Contact::Down || self.was_just_heard(source, now))
        });
        for source in self.sources.iter_mut().filter(|source| !source.has_logs) {
            source.set_awake(!logs_on_offer);
        }
    }

    pub(crate) fn is_awake(&self, id: &str) -> bool {
        self.sources.iter().any(|source| source.id == id && source.contact != Contact::Resting)
    }

    /// Whether an upstream has been asked and has neither answered nor failed.
    pub(crate) fn is_waiting(&self) -> bool {
        self.sources.iter().any(|source| source.contact == Contact::Pending)
    }

    /// Whether any upstream is able to bring the next block.
    pub(crate) fn is_served(&self, chain: Option<&Chain>, now: Instant) -> bool {
        self.is_waiting() || self.sources.iter().any(|source| self.can_serve(source, chain, now))
    }

    /// Whether any upstream that answers is more than a query node.
    pub(crate) fn hears_full_node(&self) -> bool {
        self.sources.iter().any(|source| source.is_up() && source.has_logs)
    }

    /// The upstreams that answer, as last seen.
    pub(crate) fn sightings(&self) -> impl Iterator<Item = (&str, Sighting)> {
        self.sources.iter().filter(|source| source.is_up()).filter_map(|source| {
            let Source { id, latest, tag, has_logs, .. } = source;
            Some((id.as_str(), Sighting { head: (*latest)?, tag: *tag, has_logs: *has_logs }))
        })
    }

    /// The upstreams that contradict the finalized block.
    pub(crate) fn strays(&self) -> impl Iterator<Item = (&str, Violation)> {
        self.sources.iter().filter_map(|source| match source.position {
            Position::Violating(violation) if source.is_up() => Some((&*source.id, violation)),
            _ => None,
        })
    }

    /// Whom to ask for an unpublished block and its ancestors, best first.
    pub(crate) fn suppliers(&self, block: BlockId) -> Vec<Supplier> {
        let holds = |source: &Source| {
            source.position.has_unpublished(block) || source.latest.is_some_and(|b| b.id() == block)
        };
        let mut sources: Vec<_> = self.sources.iter().filter(|source| source.is_up()).collect();
        sources.sort_by_key(|source| (!holds(source), source.fallback, Reverse(source.delivered)));
        let supplier = |source: &Source| Supplier {
            id: source.id.clone(),
            holds: holds(source),
            fallback: source.fallback,
            has_logs: source.has_logs,
        };
        sources.into_iter().map(supplier).collect()
    }

    /// Whether the upstream supplied a block that it was known to hold.
    pub(crate) fn note_delivery(&mut self, id: &str, delivered: bool, now: Instant) {
        self.with(id, |source| match delivered {
            true => (source.delivered, source.undelivered) = (Some(now), None),
            false => source.undelivered = source.undelivered.or(Some(now)),
        });
    }

    fn can_serve(&self, source: &Source, chain: Option<&Chain>, now: Instant) -> bool {
        let mut failures = source.unlinked.into_iter().chain(source.undelivered);
        chain.map_or(source.is_up(), |chain| self.keeps_up(source, chain, now))
            && failures.all(|since| now - since < FAILING)
    }

    /// Whether it is at or near the tip, or on its way to a new one.
    pub(super) fn keeps_up(&self, source: &Source, chain: &Chain, now: Instant) -> bool {
        let near = match (&source.position, source.latest) {
            (Position::Violating(_), _) | (_, None) => false,
            (Position::On(_), Some(latest)) => {
                chain.tip().number.saturating_sub(latest.number) <= STALL_BLOCKS
            }
            _ => true,
        };
        near && source.is_up() && !self.is_stalled(source, now)
    }
}

impl Source {
    fn set_awake(&mut self, awake: bool) {
        self.contact = match (awake, self.contact) {
            (false, _) => Contact::Resting,
            (true, Contact::Resting) => Contact::Pending,
            (true, contact) => contact,
        };
    }
}
