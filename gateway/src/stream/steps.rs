//! One subscriber's steps: asks its position what is next, and reads what that needs.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::{StreamExt, stream::BoxStream};
use sapwood_chain::{BlockId, BlockRef, hash_bytes};
use sapwood_sdk::v1::{BlockLogs, Header, Step, get_block_request::Block};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::{
    error::Ended,
    history,
    position::{Next, Position},
    sources::{Miss, Place, ask_checker, oldest_kept},
};
use crate::{head::Confirmed, state::ChainState};

/// How far ahead of a subscriber that is catching up blocks are read.
const READ_AHEAD: u64 = 16;
const FIRST_RETRY: Duration = Duration::from_millis(20);
const SLOWEST_RETRY: Duration = Duration::from_secs(1);

/// What a subscriber asked for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Wanted {
    /// `None` starts at the confirmed head, or for final steps alone at the finalized block.
    pub(crate) from: Option<Position>,
    pub(crate) kind: Kind,
    pub(crate) with_logs: bool,
}

/// Which steps a subscriber takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    All,
    FinalOnly,
    NewAndUndo,
}

/// A step, with what it carries.
pub(crate) struct Taken {
    pub(crate) step: Step,
    pub(crate) header: Arc<Header>,
    /// All of the block's logs, when the step carries any.
    pub(crate) logs: Option<Arc<BlockLogs>>,
    /// Where the subscriber is after it.
    pub(crate) position: Position,
}

/// A subscriber. It does no work while it is not polled.
pub(crate) struct Steps {
    /// Ends after its first error, and not before.
    pub(crate) stream: BoxStream<'static, Result<Taken, Ended>>,
    delayed: Arc<AtomicBool>,
}

impl Steps {
    pub(crate) fn new(state: Arc<ChainState>, wanted: Wanted) -> Self {
        let delayed = Arc::new(AtomicBool::new(false));
        let confirmed = state.confirmed.subscribe();
        let walker = Walker { state, confirmed, wanted, read_to: 0, delayed: delayed.clone() };
        let stream = futures::stream::unfold(Some(walker), |walker| async {
            let mut walker = walker?;
            let step = walker.next().await;
            let rest = step.is_ok().then_some(walker);
            Some((step, rest))
        });
        Self { stream: stream.boxed(), delayed }
    }

    /// Whether the next step waits for a source that cannot be asked at the moment.
    pub(crate) fn is_delayed(&self) -> bool {
        self.delayed.load(Relaxed)
    }
}

/// Why there is no step.
enum Stop {
    UpToDate,
    Delayed,
    /// Final only if it lasts: a node may be a moment behind with a block or its index.
    Lacking(Ended),
}

impl Miss {
    fn or_end(self, ended: impl FnOnce() -> Ended) -> Stop {
        match self {
            Self::ForNow => Stop::Delayed,
            Self::Gone => Stop::Lacking(ended()),
        }
    }
}

struct Walker {
    state: Arc<ChainState>,
    confirmed: watch::Receiver<Option<Arc<Confirmed>>>,
    /// Its `from` moves with each step.
    wanted: Wanted,
    /// The highest block that has been read ahead.
    read_to: u64,
    delayed: Arc<AtomicBool>,
}

impl Walker {
    async fn next(&mut self) -> Result<Taken, Ended> {
        let (mut retry, mut lacking_since) = (FIRST_RETRY, None);
        loop {
            let confirmed = self.confirmed.borrow_and_update().clone();
            if let Some(reason) = self.state.halt.load().as_deref() {
                return Err(Ended::Halted(reason.clone()));
            }
            if self.state.stop.is_cancelled() {
                return Err(Ended::Stopped);
            }
            let outcome = match confirmed {
                // Boxed, so that a subscriber that waits is small.
                Some(confirmed) => Box::pin(self.step(&confirmed)).await,
                None => Err(Stop::UpToDate),
            };
            let delayed = matches!(outcome, Err(Stop::Delayed | Stop::Lacking(_)));
            self.delayed.store(delayed, Relaxed);
            match outcome {
                Ok(taken) => {
                    self.wanted.from = Some(taken.position);
                    return Ok(taken);
                }
                Err(Stop::Lacking(ended)) => {
                    let since = *lacking_since.get_or_insert_with(Instant::now);
                    if since.elapsed() >= self.state.config.load().block_wait {
                        return Err(ended);
                    }
                }
                Err(Stop::UpToDate | Stop::Delayed) => lacking_since = None,
            }
            tokio::select! {
                biased;
                _ = self.confirmed.changed() => {}
                () = self.state.stop.cancelled() => {}
                () = async { sleep(retry).await }, if delayed => retry = SLOWEST_RETRY.min(retry * 2),
            }
        }
    }

    async fn step(&mut self, confirmed: &Arc<Confirmed>) -> Result<Taken, Stop> {
        let (chain, Wanted { from, kind, with_logs }) = (&confirmed.chain, self.wanted);
        let final_only = kind == Kind::FinalOnly;
        let head = if final_only { chain.finalized() } else { Some(chain.tip().id()) };
        let position = match (from, head) {
            (Some(position), _) if final_only => position.final_part(),
            (Some(position), _) => position,
            (None, Some(head)) => Position::before(head.number),
            (None, None) => return Err(Stop::UpToDate),
        };
        let last_final = if kind == Kind::NewAndUndo { position.tip } else { position.last_final };
        let (asking, mut older) = (Position { last_final, ..position }, Vec::new());
        let (step, block) = loop {
            match asking.next(chain, &older, final_only) {
                Next::Send(step, block) => break (step, block),
                Next::Stray(tip) => return Box::pin(self.undo(confirmed, position, tip)).await,
                Next::Wait => return Err(Stop::UpToDate),
                Next::Need(number) => {
                    let block =
                        history::canonical(&self.state, &confirmed.chain, confirmed.epoch, number)
                            .await;
                    older.push(block.map_err(|miss| self.no_history(miss, confirmed, number))?);
                }
            }
        };
        let advances = step == Step::New || final_only;
        let (place, with_logs) = (Place::Canonical(block.number), with_logs && advances);
        let (header, logs) = history::contents(&self.state, block.hash, place, with_logs)
            .await
            .map_err(|miss| self.no_history(miss, confirmed, block.number))?;
        if let Some(head) = head.filter(|_| advances) {
            self.read_ahead(confirmed, block.number, head.number);
        }
        Ok(Taken { step, header, logs, position: position.after(step, &block) })
    }

    fn read_ahead(&mut self, confirmed: &Arc<Confirmed>, sent: u64, head: u64) {
        self.read_to = self.read_to.max(sent.saturating_add(1));
        while self.read_to < head.min(sent.saturating_add(READ_AHEAD))
            && history::read_ahead(&self.state, confirmed, self.read_to + 1, self.wanted.with_logs)
        {
            self.read_to += 1;
        }
    }

    fn no_history(&self, miss: Miss, confirmed: &Confirmed, number: u64) -> Stop {
        // A recent block that no backend has is one that confirmation is about to drop.
        if number >= confirmed.chain.root().number && !confirmed.chain.is_final(number) {
            return Stop::Delayed;
        }
        miss.or_end(|| {
            let kept =
                oldest_kept(&self.state, confirmed.chain.tip().number, self.wanted.with_logs);
            Ended::HistoryUnavailable { number, restart_from: kept.max(number + 1) }
        })
    }

    /// The step for a consumer whose tip is not on the confirmed chain.
    async fn undo(
        &self,
        confirmed: &Confirmed,
        position: Position,
        tip: BlockId,
    ) -> Result<Taken, Stop> {
        if !self.was_dropped(confirmed, tip).await {
            return Err(Stop::Delayed);
        }
        if let Some(block) = position.last_final
            && (block == tip || self.is_canonical(confirmed, block).await? == Some(false))
        {
            let restart_from = self.fork_height(confirmed, block, position.first).await?;
            return Err(Stop::Lacking(Ended::FinalityViolated { block, restart_from }));
        }
        let unknown = |miss: Miss| {
            miss.or_end(|| Ended::UnknownBlock { block: tip, restart_from: position.next_final() })
        };
        let contents =
            history::contents(&self.state, tip.hash, Place::Aside, self.wanted.with_logs);
        let (header, logs) = contents.await.map_err(unknown)?;
        let block = BlockRef::try_from(&*header).ok().filter(|block| block.id() == tip);
        let position = position.after(Step::Undo, &block.ok_or_else(|| unknown(Miss::Gone))?);
        Ok(Taken { step: Step::Undo, header, logs, position })
    }

    /// False when the consumer may have come from a gateway that is ahead of this one.
    async fn was_dropped(
        &self,
        Confirmed { chain, dropped, .. }: &Confirmed,
        tip: BlockId,
    ) -> bool {
        if chain.is_final(tip.number) || dropped.get(tip.hash).is_some() {
            return true;
        }
        match ask_checker(&self.state, Block::Hash(hash_bytes(tip.hash)), false).await {
            Ok(stored) => stored.is_fork || stored.block.is_none_or(|b| b.number != tip.number),
            Err(Miss::ForNow) => false,
            // One that the backends have will be confirmed, or replaced, when the chain gets there.
            Err(Miss::Gone) => {
                tip.number <= chain.tip().number
                    || history::link(&self.state, tip).await == Err(Miss::Gone)
            }
        }
    }

    /// `None` when no source goes back that far.
    async fn is_canonical(&self, confirmed: &Confirmed, id: BlockId) -> Result<Option<bool>, Stop> {
        if id.number > confirmed.chain.tip().number {
            return if self.was_dropped(confirmed, id).await {
                Ok(Some(false))
            } else {
                Err(Stop::Delayed)
            };
        }
        match history::canonical(&self.state, &confirmed.chain, confirmed.epoch, id.number).await {
            Ok(block) => Ok(Some(block.hash == id.hash)),
            Err(Miss::Gone) => Ok(None),
            Err(Miss::ForNow) => Err(Stop::Delayed),
        }
    }

    /// The lowest height at which the branch of `id` is not canonical; `first` when that is unknown.
    async fn fork_height(
        &self,
        confirmed: &Confirmed,
        mut id: BlockId,
        first: u64,
    ) -> Result<u64, Stop> {
        loop {
            let parent = match history::link(&self.state, id).await {
                Ok(block) => block.parent().filter(|parent| parent.number >= first),
                Err(Miss::Gone) => None,
                Err(Miss::ForNow) => return Err(Stop::Delayed),
            };
            let Some(parent) = parent else { return Ok(first) };
            if self.is_canonical(confirmed, parent).await? == Some(true) {
                return Ok(id.number);
            }
            id = parent;
        }
    }
}
