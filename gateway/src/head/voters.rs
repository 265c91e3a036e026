//! Which backends have a say in the head, when a gateway takes it from them.

use std::{sync::Arc, time::Duration};

use sapwood_chain::BlockId;
use sapwood_sdk::v1::Pool;
use tokio::time::Instant;

use crate::{backend::Backend, rpc::NodeKind, state::ChainState};

/// A backend that stands still for this long while another is ahead has no say.
const STALL: Duration = Duration::from_secs(3);
/// How long another branch must go on growing before those at the top of this one count as stuck.
/// They may be waiting for the next block, so it outlasts a missed slot.
const STALL_AGAINST_A_FORK: Duration = Duration::from_secs(30);
/// A backend that is more blocks behind than this is catching up, and would hold the head back.
const LAG: u64 = 3;

/// Where a backend stands.
#[derive(Clone, Copy, Debug)]
struct Standing {
    head: BlockId,
    /// The height of the highest block that it shares with the chain.
    held: Option<u64>,
    moved_at: Instant,
}

impl Standing {
    fn of(backend: &Backend) -> Option<Self> {
        let status = backend.status();
        Some(Self::new(status.latest?.id(), status.held, status.moved_at))
    }

    /// One that keeps in step is seldom polled, so it may be known to hold more than it last said.
    fn new(polled: BlockId, held: Option<BlockId>, moved_at: Instant) -> Self {
        let head = held.filter(|held| held.number > polled.number).unwrap_or(polled);
        Self { head, held: held.map(|held| held.number), moved_at }
    }

    fn has_forked(&self, tip: Option<u64>) -> bool {
        self.held < tip.map(|tip| self.head.number.min(tip))
    }
}

/// Whether its head is on another branch than the chain, whose tip is at this height.
pub(super) fn has_forked(voter: &Backend, tip: u64) -> bool {
    Standing::of(voter).is_some_and(|standing| standing.has_forked(Some(tip)))
}

/// Those that are up, and native nodes or fallbacks only when there is no other.
pub(super) fn electorate(state: &ChainState) -> Vec<Arc<Backend>> {
    let backends = state.backends.load();
    let rank = |backend: &Backend| match backend.pool() {
        Pool::Fallback => 2,
        Pool::Native => 1,
        _ => 0,
    };
    let up = || backends.iter().filter(|backend| backend.status().is_up());
    let best = up().map(|backend| rank(backend)).min();
    if best.is_none_or(|best| best == 2) && backends.iter().all(|backend| backend.is_settled()) {
        state.wake_fallbacks();
    }
    up().filter(|backend| Some(rank(backend)) == best).cloned().collect()
}

/// Whether more backends contradict the final block at this height than carry it. Those that are
/// stuck count too, as a halt is not undone. Query nodes only echo what was published.
pub(super) fn most_contradict(state: &ChainState, finalized: u64) -> bool {
    let (own, echoes): (Vec<_>, Vec<_>) = (electorate(state).into_iter())
        .partition(|backend| backend.status().kind == Some(NodeKind::Ordinary));
    let witnesses = if own.is_empty() { echoes } else { own };
    let all: Vec<_> = witnesses.iter().filter_map(|one| Standing::of(one)).collect();
    let contradicting = all.iter().filter(|one| one.has_forked(Some(finalized))).count();
    contradicting > all.iter().filter(|one| one.held >= Some(finalized)).count()
}

#[derive(Default)]
pub(super) struct Election {
    /// When those at the top of the chain's branch last moved, and when another branch then did.
    contest: Option<(Instant, Instant)>,
}

impl Election {
    /// The backends that are up, and neither stuck nor catching up.
    pub(super) fn voters(&mut self, state: &ChainState) -> Vec<Arc<Backend>> {
        let tip = state.view.load().as_ref().map(|view| view.chain.tip().number);
        let placed = |backend: Arc<Backend>| Standing::of(&backend).map(|at| (backend, at));
        self.elect(electorate(state).into_iter().filter_map(placed).collect(), tip, Instant::now())
    }

    fn elect<T>(&mut self, mut all: Vec<(T, Standing)>, tip: Option<u64>, now: Instant) -> Vec<T> {
        drop_laggards(&mut all, tip);
        let standings: Vec<_> = all.iter().map(|(_, standing)| *standing).collect();
        let highest = standings.iter().map(|one| one.head.number).max();
        let newest = standings.iter().map(|one| one.moved_at).max();
        let is_live = |one: &Standing| {
            Some(one.head.number) == highest
                || Some(one.moved_at) == newest
                || now.saturating_duration_since(one.moved_at) < STALL
        };
        let awaited = self.awaited(&standings, tip);
        // One that has the same head as a live one is no more stuck than that one is. And while
        // some are waited for, so are their rivals.
        all.retain(|(_, one)| {
            standings.iter().any(|other| other.head == one.head && is_live(other))
                || awaited.is_some_and(|top| one.head.number >= top)
        });
        all.into_iter().map(|(voter, _)| voter).collect()
    }

    /// The top of the chain's branch, unless another branch has outlasted those that wait there.
    fn awaited(&mut self, all: &[Standing], tip: Option<u64>) -> Option<u64> {
        let (forked, faithful): (Vec<&Standing>, Vec<_>) =
            all.iter().partition(|one| one.has_forked(tip));
        let (top, stood_since) =
            faithful.iter().map(|one| (one.head.number, one.moved_at)).max()?;
        let rival = forked.iter().map(|one| one.moved_at).max().filter(|at| *at > stood_since);
        self.contest.take_if(|contest| rival.is_none() || contest.0 != stood_since);
        let outlasted = rival.is_some_and(|moved_at| {
            let (_, began) = *self.contest.get_or_insert((stood_since, moved_at));
            moved_at.saturating_duration_since(began) >= STALL_AGAINST_A_FORK
        });
        (!outlasted).then_some(top)
    }
}

/// Leaves out those that are well behind half of the others, or behind what another holds of the chain.
/// The length of another branch puts nobody behind.
fn drop_laggards<T>(all: &mut Vec<(T, Standing)>, tip: Option<u64>) {
    let height = |one: &Standing| match tip {
        Some(tip) if one.has_forked(Some(tip)) => one.head.number.min(tip),
        _ => one.head.number,
    };
    let mut heights: Vec<_> = all.iter().map(|(_, one)| height(one)).collect();
    heights.sort_unstable();
    let median = heights.get(heights.len() / 2).copied();
    let most_held = all.iter().filter_map(|(_, one)| one.held).max();
    all.retain(|(_, one)| {
        let mark = median.max(most_held.filter(|_| !one.has_forked(tip)));
        Some(one.head.number.saturating_add(LAG)) >= mark
    });
}

#[cfg(test)]
mod tests {
    use proptest::{
        prelude::*,
        test_runner::{Config, RngSeed},
    };
    use sapwood_chain::B256;

    use super::*;

    const TIP: u64 = 100;

    /// A head's height, where it left the chain if it did, and the second at which it last moved.
    type Place = (u64, Option<u64>, u64);

    struct Rounds(Election, Instant);

    impl Rounds {
        fn new() -> Self {
            Self(Election::default(), Instant::now())
        }

        /// The indices of those that have a say at this second.
        fn at(&mut self, second: u64, places: &[Place]) -> Vec<usize> {
            let time = |second| self.1 + Duration::from_secs(second);
            let id =
                |number, branch: u64| BlockId { number, hash: B256::repeat_byte(branch as u8) };
            let standing = |&(number, fork, moved): &Place| {
                let held = id(fork.unwrap_or(number.min(TIP)), 0);
                // Those that hold the tip were last polled ten blocks ago.
                let polled = if (number, fork) == (TIP, None) { TIP - 10 } else { number };
                Standing::new(id(polled, fork.unwrap_or(0)), Some(held), time(moved))
            };
            self.0.elect(places.iter().map(standing).enumerate().collect(), Some(TIP), time(second))
        }
    }

    #[test]
    fn those_at_the_tip_lose_their_say_only_to_a_fork_that_goes_on_growing() {
        let (mut rounds, waiting) = (Rounds::new(), (TIP, None, 0));
        let mut against = |second, stray| rounds.at(second, &[waiting, waiting, stray]);
        assert_eq!(against(600, (109, Some(90), 600)), [0, 1, 2], "it appears on an idle chain");
        assert_eq!(against(624, (111, Some(90), 624)), [0, 1, 2]);
        assert_eq!(against(9000, (111, Some(90), 624)), [0, 1, 2], "it has stopped too");
        assert_eq!(against(9001, (112, Some(90), 9001)), [2]);

        let moved = (TIP, None, 9002);
        assert_eq!(rounds.at(9020, &[moved, moved, (113, Some(90), 9020)]), [0, 1, 2]);
    }

    #[test]
    fn one_that_is_stuck_or_catching_up_has_no_say() {
        let at = |places: &[Place]| Rounds::new().at(10, places);
        assert_eq!(at(&[(TIP, None, 0), (101, None, 9)]), [1]);
        assert_eq!(at(&[(TIP, None, 8), (101, None, 9)]), [0, 1]);
        assert_eq!(at(&[(TIP, None, 0), (20, None, 10), (30, None, 10)]), [0]);
        assert_eq!(at(&[(TIP, None, 10), (110, None, 10), (110, None, 10)]), [1, 2]);
        assert_eq!(
            at(&[(50, None, 0), (50, None, 10), (TIP, Some(99), 10)]),
            [2],
            "in a reorg too"
        );
        assert_eq!(at(&[(TIP, None, 0), (108, Some(90), 1), (109, Some(90), 2)]), [0, 1, 2]);
        // Two have gone over to a shorter branch.
        assert_eq!(at(&[(TIP, None, 0), (92, Some(90), 9), (92, Some(90), 9)]), [0, 1, 2]);
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Config::default() })]

        #[test]
        fn no_forks_or_laggards_take_the_say_from_a_holder_of_the_tip_at_a_stroke(
            moved in 0..100u64,
            others in prop::collection::vec((50..150u64, any::<bool>(), 0..100u64), 0..6),
        ) {
            let other = |(number, forked, moved): (u64, bool, u64)| match forked {
                true => (number, Some(40), moved),
                false => (number.min(TIP), None, moved),
            };
            let places = [(TIP, None, moved)].into_iter().chain(others.into_iter().map(other));
            prop_assert!(Rounds::new().at(100, &places.collect::<Vec<_>>()).contains(&0));
        }
    }
}
