//! Who the members are, and which block enough of them hold.
//! Invariants: holding is by hash, no members confirm nothing, and one failure removes nobody.

use std::{collections::BTreeMap, time::Duration};

use sapwood_chain::BlockId;
use sapwood_sdk::v1::{NodeState, Pool};
use tokio::time::Instant;

use crate::ledger::Target;

/// What a backend said when it was last asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sighting {
    /// Its canonical chain has this block.
    Holds(BlockId),
    /// It is alive, and takes no queries.
    NotServing,
    /// It gave no answer.
    Silent,
}

pub(crate) struct Quorum {
    ratio: f64,
    timeout: Duration,
    seats: BTreeMap<String, Seat>,
    /// Backends known from the start count as members until they answer, or until this time.
    opening: Option<Instant>,
    waiting_since: Option<Instant>,
    doubted: Option<Instant>,
}

#[derive(Default)]
struct Seat {
    pool: Pool,
    seen: Option<Sighting>,
    /// When the question was asked; of several in a row with no answer, the first.
    asked: Option<Instant>,
    place: Place,
    /// A height that another backend has reached and this one has not, and since when.
    owes: Option<(u64, Instant)>,
    /// How many debts in a row it has been too slow to pay.
    lapses: u32,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Place {
    #[default]
    Outside,
    Presumed,
    Member,
}

impl Seat {
    /// The height up to which it holds the target.
    fn level(&self, target: &Target) -> Option<u64> {
        match self.seen {
            Some(Sighting::Holds(block)) if target.chain.contains(block) => Some(block.number),
            _ => None,
        }
    }

    fn is_dead(&self, timeout: Duration, now: Instant) -> bool {
        self.seen == Some(Sighting::Silent)
            && self.asked.is_some_and(|since| now >= since + timeout)
    }

    /// Says whether it has lacked another's block for too long.
    fn settle(&mut self, level: Option<u64>, best: u64, limit: Duration, now: Instant) -> bool {
        if let Some((_, since)) = self.owes.take_if(|(owed, _)| level >= Some(best.min(*owed))) {
            self.lapses = if now < since + limit { 0 } else { self.lapses + 1 };
        }
        level < Some(best) && now >= self.owes.get_or_insert((best, now)).1 + limit
    }
}

impl Quorum {
    pub(crate) fn new(ratio: f64, timeout: Duration) -> Self {
        Self {
            ratio,
            timeout,
            seats: BTreeMap::new(),
            opening: None,
            waiting_since: None,
            doubted: None,
        }
    }

    /// Replaces the backends.
    pub(crate) fn seat<'a>(&mut self, backends: impl IntoIterator<Item = (&'a str, Pool)>) {
        let mut before = std::mem::take(&mut self.seats);
        for (id, pool) in backends {
            let founding = self.opening.is_none() && pool != Pool::Fallback;
            let place = if founding { Place::Presumed } else { Place::Outside };
            let seat = before.remove(id).unwrap_or(Seat { place, ..Seat::default() });
            self.seats.insert(id.to_owned(), Seat { pool, ..seat });
        }
    }

    pub(crate) fn see(&mut self, id: &str, sighting: Sighting, asked: Instant) {
        if let Some(seat) = self.seats.get_mut(id)
            && (seat.seen, sighting) != (Some(Sighting::Silent), Sighting::Silent)
        {
            (seat.seen, seat.asked) = (Some(sighting), Some(asked));
        }
    }

    /// Answers to earlier questions still keep a backend's place, but confirm nothing. For one timeout
    /// no member leaves for being late or silent, since the wait was not its fault.
    pub(crate) fn doubt(&mut self, now: Instant) {
        self.doubted = Some(now);
    }

    /// Whether metered providers must be asked: no other backend is a member, or none gets there.
    pub(crate) fn needs_fallbacks(&self, now: Instant) -> bool {
        self.members().all(|seat| seat.pool == Pool::Fallback) || self.is_stalled(now)
    }

    /// Whether a block has waited for a whole attempt.
    pub(crate) fn is_stalled(&self, now: Instant) -> bool {
        self.waiting_since.is_some_and(|since| now >= since + self.timeout)
    }

    /// The highest pending height that has its quorum.
    pub(crate) fn decide(&mut self, target: &Target, now: Instant) -> Option<u64> {
        self.admit(target, now);
        let metered = self.members().all(|seat| seat.pool == Pool::Fallback);
        let voters = || self.members().filter(|seat| metered || seat.pool != Pool::Fallback);
        let level = |seat: &Seat| seat.level(target).filter(|_| seat.asked >= self.doubted);
        let mut levels: Vec<_> = voters().map(level).collect();
        levels.sort_unstable_by(|a, b| b.cmp(a));
        let enough = |count: &usize| *count as f64 / levels.len() as f64 >= self.ratio;
        let shared = (1..=levels.len()).find(enough).and_then(|count| levels[count - 1]);

        let mut pools = BTreeMap::new();
        for seat in voters() {
            let best = pools.entry(seat.pool).or_default();
            *best = level(seat).max(*best);
        }
        let height = pools.into_values().fold(shared, Option::min);
        let height = height.filter(|height| *height >= target.pending_from);
        let waiting = target.is_pending() && height.is_none();
        self.waiting_since = waiting.then(|| self.waiting_since.unwrap_or(now));
        height
    }

    /// Lets backends join and leave.
    fn admit(&mut self, target: &Target, now: Instant) {
        let opening = *self.opening.get_or_insert(now + self.timeout / 4);
        if !self.needs_fallbacks(now) {
            let metered = self.seats.values_mut().filter(|seat| seat.pool == Pool::Fallback);
            metered.for_each(|seat| *seat = Seat { pool: seat.pool, ..Seat::default() });
        }
        let base = target.pending_from.saturating_sub(1);
        let best = self.seats.values().filter_map(|seat| seat.level(target)).max();
        let excused = self.doubted.is_some_and(|since| now < since + self.timeout);
        for (id, seat) in &mut self.seats {
            let level = seat.level(target);
            let overdue = best.is_some_and(|best| seat.settle(level, best, self.timeout * 2, now));
            let late = (overdue || seat.is_dead(self.timeout, now)) && !excused;
            seat.place = match seat.place {
                Place::Presumed if seat.seen.is_none() && (now < opening || excused) => {
                    Place::Presumed
                }
                Place::Presumed if level >= Some(base) => Place::Member,
                Place::Member if late || seat.seen == Some(Sighting::NotServing) => {
                    let why = if overdue { "keeps missing blocks" } else { "is not serving" };
                    tracing::warn!("backend {id} leaves the quorum: it {why}");
                    Place::Outside
                }
                // One that is late for every block would hold each of them up.
                Place::Outside if level >= Some(base) && level == best && seat.lapses < 2 => {
                    tracing::info!("backend {id} joins the quorum");
                    Place::Member
                }
                Place::Member => Place::Member,
                _ => Place::Outside,
            };
            if level == best && level >= Some(target.pending_from) && seat.place == Place::Outside {
                // It had a new block before the members did, or it would still owe it.
                seat.lapses = seat.lapses.saturating_sub(1);
            }
        }
    }

    fn members(&self) -> impl Iterator<Item = &Seat> {
        self.seats.values().filter(|seat| seat.place != Place::Outside)
    }

    /// Each backend's state once the target's block at this height is confirmed. One that has not
    /// answered yet is left out.
    pub(crate) fn states(&self, target: &Target, number: u64, now: Instant) -> States<'_> {
        let state = |seat: &Seat| match seat.level(target) {
            Some(level) if level >= number => NodeState::CaughtUp,
            _ if seat.is_dead(self.timeout, now) => NodeState::Offline,
            _ => NodeState::Lagging,
        };
        let seen = self.seats.iter().filter(|(_, seat)| seat.seen.is_some());
        seen.map(|(id, seat)| (id.as_str(), state(seat))).collect()
    }

    /// Why nothing is being confirmed.
    pub(crate) fn shortfall(&self, target: &Target) -> String {
        let holds = |seat: &&Seat| seat.level(target) >= Some(target.pending_from);
        let (holders, members) = (self.members().filter(holds).count(), self.members().count());
        format!(
            "block {} has no quorum: {holders} of {members} members hold it",
            target.pending_from
        )
    }
}

/// By backend id.
pub(crate) type States<'a> = BTreeMap<&'a str, NodeState>;
