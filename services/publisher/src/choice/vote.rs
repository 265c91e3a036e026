//! Weighs the upstreams' positions: whether to halt, to change branch, or to extend.
//!
//! Each upstream has one vote. One that lags below a fork abstains. One that has not been placed
//! yet is presumed to be on the published branch, so waiting can only delay a change.

use std::cmp::Reverse;

use sapwood_chain::{Chain, Plan, Violation};
use tokio::time::Instant;

use super::{
    ForkChoice, Step,
    position::Position,
    source::{Contact, Source},
};

/// An upstream, and the move to its head.
type Vote<'a> = (&'a Source, &'a Plan);

impl ForkChoice {
    /// What to do with `chain`, given the heads that [`Self::link`] has placed.
    pub(crate) fn decide(&mut self, chain: &Chain, now: Instant) -> Step {
        if let Some(violation) = self.violation(chain, now) {
            return Step::Halt(violation);
        }
        let ahead = self.sources.iter().filter_map(|source| match &source.position {
            Position::Ahead(plan) if source.is_up() => Some(plan),
            _ => None,
        });
        let plan = self.reorg(chain, now).or_else(|| heaviest(ahead.collect()));
        plan.map_or(Step::Wait, |plan| Step::Follow(plan.clone()))
    }

    /// A violation halts the chain when more upstreams show it than carry the finalized block. One
    /// that has been outvoted never does so alone, even if all the others then die.
    fn violation(&mut self, chain: &Chain, now: Instant) -> Option<Violation> {
        let violating = |source: &Source| match source.position {
            Position::Violating(violation) if source.is_up() => Some(violation),
            _ => None,
        };
        let violation = self.sources.iter().filter(|s| !s.outvoted).find_map(violating)?;
        let height = violation.finalized.number.min(chain.tip().number);
        let carries = |source: &Source| source.position.has_published(height);
        let might_carry = |source: &&Source| match (source.contact, &source.position) {
            (Contact::Pending, _) => true,
            (Contact::Up, Position::Unknown) => !self.is_stalled(source, now),
            (Contact::Up, _) => carries(source),
            (Contact::Down, Position::Unknown) => self.was_just_heard(source, now),
            (Contact::Down, _) => carries(source) && self.was_just_heard(source, now),
            (Contact::Resting, _) => false,
        };
        let against = self.sources.iter().filter(might_carry).count();
        if self.sources.iter().filter_map(violating).count() > against {
            return Some(violation);
        }
        let carried = self.sources.iter().filter(|s| s.is_up() && carries(s));
        let last_carried = carried.map(|source| source.heard).max();
        for source in self.sources.iter_mut().filter(|source| violating(source).is_some()) {
            source.outvoted |= last_carried.is_some_and(|heard| heard > source.moved);
        }
        None
    }

    /// The lowest fork that wins its vote.
    fn reorg(&self, chain: &Chain, now: Instant) -> Option<&Plan> {
        let mut forks: Vec<Vec<Vote>> = Vec::new();
        for source in self.sources.iter().filter(|source| self.has_vote(source, now)) {
            let Position::Forked(plan) = &source.position else { continue };
            match forks.iter_mut().find(|fork| fork[0].1.added[0] == plan.added[0]) {
                Some(fork) => fork.push((source, plan)),
                None => forks.push(vec![(source, plan)]),
            }
        }
        forks.sort_by_key(|fork| (fork[0].1.added[0].number, Reverse(fork.len())));
        let forked = forks.concat();
        let winner = forks.into_iter().find(|fork| self.wins(fork, &forked, chain, now))?;
        heaviest(winner.into_iter().map(|(_, plan)| plan).collect())
    }

    /// `forked` is every voter on any fork.
    fn wins(&self, supporters: &[Vote], forked: &[Vote], chain: &Chain, now: Instant) -> bool {
        let (split, tip) = (supporters[0].1.added[0].number, chain.tip());
        // An upstream that left the published branch has news, unless it was behind and still is:
        // then it may be replaying a reorg that has since been undone.
        let news = supporters.iter().any(|(source, plan)| {
            let caught_up = plan.added.len() >= plan.dropped.len();
            (source.agreed).is_some_and(|was| was.number >= split && (caught_up || was == tip.id()))
        });
        let late = |(source, _): &Vote| {
            let dropped = source.head.and_then(|head| self.dropped.get(&head.hash));
            dropped.is_some_and(|&when| now - when < self.stall_timeout)
        };
        let opposes = |source: &&Source| match source.contact {
            Contact::Pending => true,
            Contact::Up => {
                let unplaced = source.position == Position::Unknown;
                self.has_vote(source, now) && (unplaced || source.position.has_published(split))
            }
            // A query node rests because it only echoes what was published.
            Contact::Resting if !source.has_logs => false,
            // A short outage must not hand the chain to an upstream that never was on this branch.
            Contact::Down | Contact::Resting => {
                !news && self.was_just_heard(source, now) && source.position.has_published(split)
            }
        };
        let against = self.sources.iter().filter(opposes).count();
        // Those on other forks have left the published branch too, but they are not for this one.
        let left = forked.iter().filter(|(source, _)| !opposes(source)).count();
        let rivals = left - supporters.len();
        supporters.len() >= against + rivals
            && (news || supporters.len() > against && !supporters.iter().all(late))
    }

    fn has_vote(&self, source: &Source, now: Instant) -> bool {
        source.is_up() && !self.is_stalled(source, now)
    }

    pub(super) fn was_just_heard(&self, source: &Source, now: Instant) -> bool {
        now - source.heard < self.stall_timeout
    }
}

/// Of plans that begin at one height, the one that takes the most travelled way at each fork.
/// Between equals the longer wins, then the earlier.
fn heaviest(mut plans: Vec<&Plan>) -> Option<&Plan> {
    for index in 0.. {
        let going_on: Vec<_> = plans.iter().copied().filter(|p| p.added.len() > index).collect();
        let company = |plan: &Plan| {
            let block = plan.added[index];
            going_on.iter().copied().filter(move |other| other.added[index] == block)
        };
        let weight = |plan: &&&Plan| Reverse((company(plan).count(), plan.added.len()));
        let Some(best) = going_on.iter().min_by_key(weight) else { break };
        plans = company(best).collect();
        if plans.len() == 1 {
            break;
        }
    }
    plans.first().copied()
}
