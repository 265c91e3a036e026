//! Takes a head from the backends: which block they agree on, and how it links to the chain.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use sapwood_chain::{BlockId, BlockRef, Chain, PlanError, Violation, depth_for};
use sapwood_upstream::{BlockQuery, QueryError};
use tokio::time::timeout;

use crate::{
    backend::{Backend, Status},
    state::ChainState,
};

/// How many blocks are fetched when the chain starts afresh.
const FIRST_BLOCKS: u64 = 128;
const VOTE_TIMEOUT: Duration = Duration::from_secs(2);

/// A block, and the backends that have it as their canonical one.
pub(super) struct Agreed {
    pub(super) block: BlockRef,
    pub(super) holders: Vec<Arc<Backend>>,
}

impl Agreed {
    /// The height up to which its branch is the chain's.
    fn kept(&self) -> Option<u64> {
        self.holders.iter().filter_map(|holder| Some(holder.status().held?.number)).max()
    }
}

/// The block at this height on most of the voters that have one. A tie goes to the current branch,
/// or else to the one that keeps most of it. A reorg needs half of the votes, and more than the
/// voters that should have a block and give none: those may just have gone over to a shorter branch.
pub(super) async fn agree(
    voters: &[Arc<Backend>],
    number: u64,
    current: Option<&Chain>,
) -> Option<Agreed> {
    let ask = |voter: Arc<Backend>| async move {
        let Status { latest, held, .. } = **voter.status();
        // The checker may have seen it at another block since its last poll.
        let stands =
            |latest: &BlockRef| held.is_none_or(|held| held.number < number || held == latest.id());
        let block = match latest.filter(|latest| latest.number == number && stands(latest)) {
            Some(latest) => Some(latest),
            None => {
                let asking = timeout(VOTE_TIMEOUT, voter.client.block(BlockQuery::Number(number)));
                asking.await.ok().and_then(Result::ok).flatten()
            }
        };
        (block, voter, latest.is_some_and(|latest| latest.number >= number))
    };
    let mut votes: stream::FuturesUnordered<_> = voters.iter().cloned().map(ask).collect();
    let (mut tally, mut absent) = (Vec::<Agreed>::new(), 0);
    while let Some((block, voter, was_expected)) = votes.next().await {
        let Some(block) = block else {
            absent += usize::from(was_expected);
            continue;
        };
        match tally.iter_mut().find(|agreed| agreed.block == block) {
            Some(agreed) => agreed.holders.push(voter),
            None => tally.push(Agreed { block, holders: vec![voter] }),
        }
        if tally.iter().any(|agreed| agreed.holders.len() * 2 > voters.len()) {
            break;
        }
    }
    let on_branch = |block: &BlockRef| {
        current.is_some_and(|chain| {
            chain.contains(block.id()) || block.parent() == Some(chain.tip().id())
        })
    };
    let weight = |agreed: &Agreed| (agreed.holders.len(), on_branch(&agreed.block), agreed.kept());
    let cast = absent + tally.iter().map(|agreed| agreed.holders.len()).sum::<usize>();
    let winner = tally.into_iter().max_by_key(weight)?;
    let tip = current.map(|chain| chain.tip().number);
    let extends = on_branch(&winner.block) || Some(number) > tip && winner.kept() >= tip;
    let support = winner.holders.len();
    (extends || support > absent && support * 2 >= cast).then_some(winner)
}

/// Makes the agreed block the head, fetching what links it, unless it contradicts finality.
pub(super) async fn adopt(
    state: &ChainState,
    agreed: &Agreed,
) -> Result<Option<Violation>, QueryError> {
    let Agreed { block, holders } = agreed;
    let held: Vec<_> = holders.iter().map(|backend| (backend.id(), block.id())).collect();
    let source = &holders[0];
    let view = state.view.load_full();
    let gap = view.as_ref().map(|view| block.number.saturating_sub(view.chain.tip().number));
    let mut count = gap.unwrap_or(FIRST_BLOCKS).clamp(1, FIRST_BLOCKS);
    loop {
        let branch = ancestry(source, *block, count).await?;
        match state.track(&held, |tracker| tracker.follow(&branch)) {
            Ok(()) => return Ok(None),
            Err(PlanError::Violation(violation)) => return Ok(Some(violation)),
            Err(_) if branch.len() as u64 != count => return Err(moved()),
            Err(_) if gap.is_some_and(|gap| gap > FIRST_BLOCKS) => {
                if let Some(finalized) = view.and_then(|view| view.chain.finalized()) {
                    let asked = source.client.block(BlockQuery::Number(finalized.number)).await?;
                    let conflicting = asked.ok_or_else(moved)?.id();
                    if conflicting != finalized {
                        return Ok(Some(Violation { finalized, conflicting }));
                    }
                }
                let chain = Chain::from_blocks(&branch).ok().flatten().ok_or_else(moved)?;
                state.track(&held, |tracker| tracker.leap(chain));
                return Ok(None);
            }
            Err(_) => count = (count * 4).min(block.number + 1),
        }
    }
}

/// `tip` and the ancestors that `source` has, `count` blocks at most, ascending.
async fn ancestry(
    source: &Backend,
    tip: BlockRef,
    count: u64,
) -> Result<Vec<BlockRef>, QueryError> {
    let heights = ((tip.number + 1).saturating_sub(count)..tip.number).rev();
    let mut fetched = stream::iter(heights)
        .map(|number| source.client.block(BlockQuery::Number(number)))
        .buffered(16);
    let mut branch = vec![tip];
    while let Some(Some(block)) = fetched.try_next().await? {
        if branch.last().and_then(BlockRef::parent) != Some(block.id()) {
            break;
        }
        branch.push(block);
    }
    branch.reverse();
    Ok(branch)
}

/// The finalized block by `source`'s tag, else by depth. `source` holds the chain's tip.
pub(super) async fn finalized(
    source: &Backend,
    chain: &Chain,
    depth: Option<u64>,
) -> Result<Option<BlockId>, QueryError> {
    let tagged = match depth {
        Some(_) => None,
        None => source.client.block(BlockQuery::Finalized).await?,
    };
    if let Some(tagged) = tagged {
        return Ok(Some(tagged.id()));
    }
    let depth = depth.unwrap_or_else(|| depth_for(chain.root(), chain.tip()));
    let block = chain.tip().number.checked_sub(depth).and_then(|number| chain.get(number));
    Ok(block.map(BlockRef::id))
}

fn moved() -> QueryError {
    QueryError::Unexpected("the backend changed branch while it was being read".into())
}
