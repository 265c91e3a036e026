//! Which backends have a say in the head, when a gateway takes it from them.

use std::{sync::Arc, time::Duration};

use sapwood_sdk::v1::Pool;

use crate::{backend::Backend, state::ChainState};

/// A backend that stands still for this long while another is ahead has no say.
const STALL: Duration = Duration::from_secs(3);
/// The same while those that move are on another branch and no majority. The rest may be waiting
/// for the next block, so it outlasts a missed slot.
const STALL_AGAINST_A_FORK: Duration = Duration::from_secs(30);

/// Whether its head is on another branch than the chain, whose tip is at this height.
pub(super) fn has_forked(voter: &Backend, tip: u64) -> bool {
    let status = voter.status();
    status.held.map(|held| held.number) < status.latest.map(|head| head.number.min(tip))
}

/// Those that are up and not stuck, and fallbacks only when there is no other.
pub(super) fn voters(state: &ChainState) -> Vec<Arc<Backend>> {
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
    let mut voters: Vec<_> = up().filter(|backend| Some(rank(backend)) == best).cloned().collect();
    let height = |voter: &Backend| voter.status().latest.map(|latest| latest.number);
    let highest = voters.iter().map(|voter| height(voter)).max().flatten();
    let newest = voters.iter().map(|voter| voter.status().moved_at).max();
    let is_live = |voter: &&Arc<Backend>| {
        let moved_at = voter.status().moved_at;
        height(voter) == highest || Some(moved_at) == newest || moved_at.elapsed() < STALL
    };
    let live: Vec<_> = voters.iter().filter(is_live).cloned().collect();
    let tip = state.view.load().as_ref().map_or(0, |view| view.chain.tip().number);
    let strays = live.len() * 2 <= voters.len() && live.iter().all(|voter| has_forked(voter, tip));
    voters.retain(|voter| {
        let status = voter.status();
        // One that has the same head as a live one is no more stuck than that one is.
        live.iter().any(|live| Arc::ptr_eq(live, voter) || live.status().latest == status.latest)
            || strays && status.moved_at.elapsed() < STALL_AGAINST_A_FORK
    });
    voters
}
