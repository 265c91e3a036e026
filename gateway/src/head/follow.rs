//! Keeps the head fresh when no Sapwood checker does: from a bare `lastBlockNumber` that Leafage's
//! checker writes, or from the backends alone while confirmation is lost.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use sapwood_chain::{BlockId, Chain, Violation};
use tokio::time::{Instant, sleep, timeout};

use super::{
    branch::{self, Agreed},
    feed::Link,
    voters::{Election, has_forked, most_contradict},
};
use crate::{backend::Backend, state::ChainState};

/// How long a starting gateway waits for confirmation to reach the backends' head.
const START_GRACE: Duration = Duration::from_secs(1);
/// How long the backends may be ahead of a publisher that publishes nothing.
const PUBLISHER_STALL: Duration = Duration::from_secs(3);
/// How long they may be ahead of a checker that confirms nothing.
const CHECKER_STALL: Duration = Duration::from_secs(15);
/// How long a Prepare may stay unannounced.
const ANNOUNCE_STALL: Duration = Duration::from_secs(3);
const FINALITY_EVERY: Duration = Duration::from_secs(5);

/// Where the head should come from.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Source {
    Checker,
    Number(u64),
    /// With the reason.
    Backends(String),
}

/// Times how long something has stood still while it should have moved.
#[derive(Default)]
struct Stall<T> {
    since: Option<(T, Instant)>,
}

impl<T: PartialEq> Stall<T> {
    fn observe(&mut self, position: T, behind: bool) -> Duration {
        self.since.take_if(|(at, _)| !behind || *at != position);
        if !behind {
            return Duration::ZERO;
        }
        self.since.get_or_insert_with(|| (position, Instant::now())).1.elapsed()
    }
}

struct Follower {
    state: Arc<ChainState>,
    started: Instant,
    election: Election,
    publisher: Stall<Option<BlockId>>,
    checker: Stall<Option<BlockId>>,
    number: Stall<u64>,
    stranded: Stall<Option<BlockId>>,
    /// The backends that last held the head.
    holders: Vec<Arc<Backend>>,
    /// The bare number last seen, and the backends' height at that time.
    number_seen: Option<(u64, u64)>,
    finality_asked: Option<Instant>,
    /// The last head that was found to contradict finality, so that it is not traced again.
    violating: Option<(BlockId, Violation)>,
}

pub(crate) async fn run(state: Arc<ChainState>) {
    tokio::join!(follow(state.clone()), super::pulse::run(&state));
}

async fn follow(state: Arc<ChainState>) {
    let mut changes = state.changes.subscribe();
    let mut follower = Follower {
        state,
        started: Instant::now(),
        election: Election::default(),
        publisher: Stall::default(),
        checker: Stall::default(),
        number: Stall::default(),
        stranded: Stall::default(),
        holders: Vec::new(),
        number_seen: None,
        finality_asked: None,
        violating: None,
    };
    loop {
        changes.mark_unchanged();
        follower.step().await;
        sleep(Duration::from_millis(2)).await;
        let _ = timeout(Duration::from_millis(200), changes.changed()).await;
    }
}

impl Follower {
    async fn step(&mut self) {
        let state = self.state.clone();
        let voters = self.election.voters(&state);
        let rescuers = self.rescuers(&voters);
        let (is_stranded, voters) = (rescuers.is_some(), rescuers.unwrap_or(voters));
        let heads: Vec<_> = voters.iter().filter_map(|voter| voter.status().latest).collect();
        let mut heights: Vec<_> = heads.iter().map(|head| head.number).collect();
        heights.sort_unstable();
        // The height that four in five have reached.
        let Some(&common) = heights.get(heights.len() / 5) else {
            return *state.following.lock() = None;
        };
        let view = state.view.load_full();
        let chain = view.as_ref().map(|view| &view.chain);
        let ready = view.as_ref().is_some_and(|view| view.ready);
        let starting = !ready && self.started.elapsed() < START_GRACE;
        if ready {
            self.started = Instant::now();
        }

        let heads: Vec<_> = heads.iter().map(|head| head.id()).collect();
        let mut source = self.source(&heads, common, ready);
        if is_stranded && !matches!(source, Source::Backends(_)) {
            source = Source::Backends("confirmation is behind a reorg".to_owned());
        }
        let number = match &source {
            _ if state.halt.load().is_some() => None,
            Source::Backends(_) if starting => return,
            Source::Checker => None,
            Source::Number(number) => Some(*number.min(&heights[heights.len() - 1])),
            Source::Backends(_) => Some(common),
        };
        let is_confirmed = matches!(source, Source::Number(_));
        state.eager.store(matches!(source, Source::Backends(_)), Ordering::Relaxed);
        *state.following.lock() = match source {
            Source::Backends(reason) => Some(reason),
            _ => None,
        };
        let held = |voter: &Arc<Backend>| voter.status().held.map(|held| held.number);
        if let Some(number) = number
            && (chain.is_none_or(|chain| number > chain.tip().number)
                || voters.iter().any(|voter| held(voter) < Some(number))
                    && !self.forked(&voters).is_empty())
            && let Some(agreed) = branch::agree(&voters, number, chain).await
            // What the checker said during the vote is newer than the vote.
            && self.tip() == chain.map(|chain| chain.tip().id())
            // Adopting it again would overwrite newer polls of its holders, and start another vote.
            && chain.is_none_or(|chain| !chain.contains(agreed.block.id()))
        {
            self.move_to(&agreed, chain.and_then(Chain::finalized), &voters).await;
        }
        if number.is_some() {
            self.track_finality(&voters).await;
        }
        if is_confirmed && state.view.load().as_ref().map(|view| view.chain.tip().number) <= number
        {
            state.track(&[], |tracker| tracker.confirm_head());
        }
        let probed = state.backends.load().iter().all(|backend| backend.is_settled());
        if !ready && (probed || !starting) {
            state.track(&[], |tracker| tracker.open());
        }
    }

    /// Follows the agreed block, or halts the chain if it and most backends contradict finality.
    async fn move_to(
        &mut self,
        agreed: &Agreed,
        finalized: Option<BlockId>,
        voters: &[Arc<Backend>],
    ) {
        let (state, block) = (self.state.clone(), agreed.block.id());
        let outcome = match self.violating {
            Some((head, found)) if head == block && Some(found.finalized) == finalized => {
                Ok(Some(found))
            }
            _ => branch::adopt(&state, agreed).await,
        };
        match outcome {
            Ok(None) => self.note_holders(voters),
            Ok(Some(found)) if most_contradict(&state, found.finalized.number) => {
                state.halt_for(found)
            }
            Ok(Some(found)) => self.violating = Some((block, found)),
            Err(error) => {
                tracing::debug!(chain = %state.key, "cannot follow block {block}: {error}")
            }
        }
    }

    /// The voters whose heads are on another branch than the chain.
    fn forked(&self, voters: &[Arc<Backend>]) -> Vec<Arc<Backend>> {
        let tip = self.tip().map_or(0, |tip| tip.number);
        voters.iter().filter(|voter| has_forked(voter, tip)).cloned().collect()
    }

    fn tip(&self) -> Option<BlockId> {
        self.state.view.load().as_ref().map(|view| view.chain.tip().id())
    }

    fn note_holders(&mut self, voters: &[Arc<Backend>]) {
        let tip = self.tip();
        let holders = voters.iter().filter(|voter| voter.status().held == tip);
        let holders: Vec<_> = holders.cloned().collect();
        if !holders.is_empty() {
            self.holders = holders;
        }
    }

    /// The voters to follow, once a reorg has left the head on none for a good part of the time
    /// that calls wait. It is a reorg if most have forked, or one that held the head has. Those
    /// that merely lag have no say.
    fn rescuers(&mut self, voters: &[Arc<Backend>]) -> Option<Vec<Arc<Backend>>> {
        self.note_holders(voters);
        let (tip, forked) = (self.tip(), self.forked(voters));
        let held_it = |voter| self.holders.iter().any(|holder| Arc::ptr_eq(holder, voter));
        let lost = voters.iter().all(|voter| voter.status().held != tip)
            && (forked.len() * 2 > voters.len() || forked.iter().any(held_it));
        let patience = self.state.config.load().block_wait / 3;
        (self.stranded.observe(tip, lost) > patience).then_some(forked)
    }

    fn source(&mut self, heads: &[BlockId], common: u64, ready: bool) -> Source {
        let backends = |reason: &str| Source::Backends(reason.to_owned());
        let records = self.state.records.borrow().clone();
        let link = self.state.link.lock().clone();
        let Some(link) = link.filter(Link::is_in_step) else {
            return match &records.head {
                _ if !records.connected => backends("the registry cannot be reached"),
                _ if records.checker.is_some() => backends("the checker is not answering in time"),
                Some(head) if head.hash.is_empty() => self.bare_number(head.number, common),
                _ => backends("no checker is running"),
            };
        };
        if let Some(problem) = link.problems.first() {
            return backends(problem);
        }
        if link.prepared_at.is_some_and(|at| at.elapsed() > ANNOUNCE_STALL) {
            self.state.track(&[], |tracker| tracker.release());
            return backends("the checker cannot complete a confirmation");
        }
        let confirmed = self.state.confirmed.borrow().clone();
        let chain = confirmed.as_ref().map(|confirmed| &confirmed.chain);
        let unconfirmed = |head: &&BlockId| {
            chain.is_none_or(|chain| head.number >= chain.root().number && !chain.contains(**head))
        };
        let ahead = heads.iter().filter(unconfirmed).count() >= heads.len() - heads.len() / 5;
        let tip = chain.map(|chain| chain.tip().id());
        if self.publisher.observe(link.published, ahead && link.published == tip) > PUBLISHER_STALL
        {
            return backends("the publisher is behind the backends");
        }
        if self.checker.observe(tip, ahead) > CHECKER_STALL || ahead && !ready {
            return backends("confirmation is behind the backends");
        }
        Source::Checker
    }

    fn bare_number(&mut self, number: u64, common: u64) -> Source {
        self.number_seen.take_if(|seen| seen.0 != number);
        let (_, then) = *self.number_seen.get_or_insert((number, common));
        if self.number.observe(number, common > then.max(number)) > CHECKER_STALL {
            return Source::Backends("lastBlockNumber has stopped while blocks arrive".to_owned());
        }
        Source::Number(number)
    }

    async fn track_finality(&mut self, voters: &[Arc<Backend>]) {
        let Some(view) = self.state.view.load_full() else { return };
        let tip = view.chain.tip().id();
        let due = self.finality_asked.is_none_or(|asked| asked.elapsed() > FINALITY_EVERY);
        let holders = voters.iter().filter(|voter| voter.status().held == Some(tip));
        let Some(source) = holders.max_by_key(|voter| voter.status().kind).filter(|_| due) else {
            return;
        };
        self.finality_asked = Some(Instant::now());
        let depth = self.state.config.load().finality_depth;
        if let Ok(Some(block)) = branch::finalized(source, &view.chain, depth).await {
            // A node's tag can be ahead of a head that Leafage's checker holds back.
            let block = if block.number > tip.number { tip } else { block };
            self.state.track(&[], |tracker| tracker.finalize(block));
        }
    }
}
