//! Finds the blocks of an empty log's first record: a head, and its ancestors back to and
//! including the finalized block.

use std::{cmp::Reverse, time::Duration};

use futures::future::join_all;
use sapwood_chain::{BlockId, BlockRef, Chain, DEFAULT_DEPTH, ForkTree, depth_for};
use sapwood_upstream::{BlockQuery, Client, QueryError};
use tokio::time::{Instant, timeout};

use crate::{Config, choice::Sighting, fetch, ledger::MAX_WINDOW, upstreams::Upstreams};

/// How long the upstreams that have answered wait for the others.
const QUORUM_WAIT: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
#[error("upstream {id} does not supply the ancestors of its head: {source}")]
pub(crate) struct OpeningError {
    id: String,
    source: QueryError,
}

/// Keeps what it has fetched from one attempt to the next.
#[derive(Default)]
pub(crate) struct Opening {
    tree: ForkTree,
    first_answer: Option<Instant>,
    /// The upstreams that have failed an attempt, the latest last.
    failed: Vec<String>,
}

struct Candidate {
    id: String,
    client: Client,
    sighting: Sighting,
}

impl Opening {
    /// The chain to begin with, whose root is to be final; `None` while it is too early to say.
    pub(crate) async fn propose(
        &mut self,
        upstreams: &mut Upstreams,
        config: &Config,
    ) -> Result<Option<Chain>, OpeningError> {
        let candidates: Vec<_> = (upstreams.choice.sightings())
            .filter_map(|(id, sighting)| {
                Some(Candidate {
                    id: id.to_owned(),
                    client: upstreams.client(id)?.clone(),
                    sighting,
                })
            })
            .collect();
        if candidates.is_empty() {
            return Ok(None);
        }
        let waited = self.first_answer.get_or_insert_with(Instant::now).elapsed();
        if upstreams.choice.is_waiting() && waited < QUORUM_WAIT {
            return Ok(None);
        }
        let support = join_all(candidates.iter().map(|one| support(one, &candidates))).await;
        let ranked = candidates.iter().zip(support).min_by_key(|(candidate, support)| {
            (Reverse(*support), self.failed.iter().position(|id| *id == candidate.id))
        });
        let Some((chosen, _)) = ranked else { return Ok(None) };
        let others = candidates.iter().filter_map(|candidate| candidate.sighting.tag);
        let tag = chosen.sighting.tag.or(others.max_by_key(|tag| tag.number));

        let blocks = match config.from_genesis {
            true => chosen.client.block(BlockQuery::Number(0)).await.and_then(|genesis| {
                Ok(vec![genesis.ok_or(QueryError::Unexpected("it lacks block 0".into()))?])
            }),
            false => self.window(chosen, tag, config.finality_depth, upstreams).await,
        };
        match blocks {
            Ok(blocks) => Ok(Chain::from_blocks(&blocks).ok().flatten()),
            Err(source) => {
                self.failed.retain(|id| *id != chosen.id);
                self.failed.push(chosen.id.clone());
                upstreams.choice.note_delivery(&chosen.id, false, Instant::now());
                Err(OpeningError { id: chosen.id.clone(), source })
            }
        }
    }

    async fn window(
        &mut self,
        from: &Candidate,
        tag: Option<BlockId>,
        depth: Option<u64>,
        upstreams: &mut Upstreams,
    ) -> Result<Vec<BlockRef>, QueryError> {
        let head = from.sighting.head;
        if let Some(depth) = depth {
            return self.descend(from, depth, upstreams).await;
        }
        if let Some(tag) = tag {
            // The tag was read after the head, so with instant finality it can be above it.
            let blocks =
                self.descend(from, head.number.saturating_sub(tag.number), upstreams).await?;
            if blocks[0].number != tag.number || blocks[0].hash == tag.hash {
                return Ok(blocks);
            }
        }
        let recent = self.descend(from, DEFAULT_DEPTH, upstreams).await?;
        self.descend(from, depth_for(&recent[0], &head), upstreams).await
    }

    /// The candidate's head and `depth` of its ancestors, or as many as it keeps, ascending.
    async fn descend(
        &mut self,
        from: &Candidate,
        depth: u64,
        upstreams: &mut Upstreams,
    ) -> Result<Vec<BlockRef>, QueryError> {
        let (head, count) = (from.sighting.head, depth.min(MAX_WINDOW - 1) + 1);
        self.tree.insert(head);
        loop {
            let mut blocks: Vec<_> =
                self.tree.ancestry(head.id()).take(count as usize).copied().collect();
            blocks.reverse();
            let lacking = count - blocks.len() as u64;
            let Some(missing) = blocks[0].parent().filter(|_| lacking > 0) else {
                return Ok(blocks);
            };
            let run = fetch::ancestry(&from.client, missing, lacking).await?;
            if run.is_empty() {
                // The lowest block is about to be called final: make sure that the node really
                // keeps nothing below it, and has not just left this branch.
                let at = |number| from.client.block(BlockQuery::Number(number));
                return match (at(missing.number).await?, at(blocks[0].number).await?) {
                    (None, Some(lowest)) if lowest == blocks[0] => Ok(blocks),
                    _ => Err(QueryError::Unexpected(format!("it lacks block {missing}"))),
                };
            }
            for (block, header) in run {
                self.tree.insert(block);
                upstreams.remember(block.hash, header);
            }
        }
    }
}

/// How many of `all` have a head that is `candidate`'s or one of its ancestors.
async fn support(candidate: &Candidate, all: &[Candidate]) -> usize {
    let own = candidate.sighting.head;
    let agrees = async |head: BlockRef| {
        if head.number >= own.number {
            return head == own;
        }
        let asking = candidate.client.block(BlockQuery::Number(head.number));
        matches!(timeout(QUORUM_WAIT, asking).await, Ok(Ok(Some(block))) if block == head)
    };
    let answers = join_all(all.iter().map(|other| agrees(other.sighting.head))).await;
    answers.into_iter().filter(|&agrees| agrees).count()
}
