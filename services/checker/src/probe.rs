//! Finds how much of the published chain one backend holds.

use std::{sync::Arc, time::Duration};

use futures::stream::BoxStream;
use sapwood_chain::{BlockId, BlockRef, Chain};
use sapwood_sdk::v1::NodeStatus;
use sapwood_upstream::{BlockQuery, Client, QueryError, TransportError};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use crate::{Config, ledger::Target, quorum::Sighting};

/// The longest pause before asking again a backend that lacks the head.
const SLOWEST: Duration = Duration::from_millis(250);
/// The pause before asking one that has it.
const IDLE: Duration = Duration::from_secs(5);
/// The most of a `Retry-After` that is waited out, since nothing may be confirmed meanwhile.
const LONGEST_REST: Duration = Duration::from_secs(60);

pub(crate) type Targets = watch::Receiver<Option<Arc<Target>>>;

/// A Sapwood node pushes its head. Any other backend is asked whenever the target moves, and again
/// until it gets there. Each sighting comes with the time of its question.
pub(crate) fn sightings(
    client: Client,
    chain_id: u64,
    mut targets: Targets,
    config: &Config,
) -> BoxStream<'static, (Sighting, Instant)> {
    let (interval, limit) = (config.check_interval, config.check_timeout);
    Box::pin(async_stream::stream! {
        let (mut pushed, mut verified) = (client.node_status(), false);
        let (mut moved, mut rests_until) = (Instant::now(), Instant::now());
        while let Ok(Some(target)) = targets.wait_for(Option::is_some).await.map(|t| t.clone()) {
            let (status, asked) = (pushed.borrow_and_update().clone(), Instant::now());
            let pushes = status.is_some();
            let asking = async {
                if asked < rests_until
                    || !verified && within(limit, client.chain_id()).await? != chain_id
                {
                    return Ok(None);
                }
                ask(&client, status, &target.chain, limit).await.map(Some)
            };
            let answer = match asking.await {
                Ok(answer) => answer,
                Err(QueryError::Transport(TransportError::Status { status: 429, retry_after })) => {
                    let rest = retry_after.unwrap_or(Duration::from_secs(1));
                    rests_until = asked + rest.min(LONGEST_REST);
                    None
                }
                Err(_) => None,
            };
            // What answers next at this address may be another node.
            verified = answer.is_some();
            yield (answer.unwrap_or(Sighting::Silent), asked);

            let there = answer == Some(Sighting::Holds(target.chain.tip().id()));
            let pause = match there || pushes && verified {
                true => IDLE,
                false => (moved.elapsed() / 8).min(SLOWEST).max(interval),
            };
            tokio::select! {
                Ok(()) = targets.changed() => moved = Instant::now(),
                Ok(()) = pushed.changed() => {}
                () = sleep(pause) => {}
            }
        }
    })
}

/// Each question has its own limit, or a slow backend would never get through them all.
async fn within<T>(
    limit: Duration,
    asking: impl Future<Output = Result<T, QueryError>>,
) -> Result<T, QueryError> {
    let late = |_| QueryError::Unexpected("no answer came in time".into());
    timeout(limit, asking).await.map_err(late)?
}

async fn ask(
    client: &Client,
    pushed: Option<NodeStatus>,
    chain: &Chain,
    limit: Duration,
) -> Result<Sighting, QueryError> {
    let head = match pushed {
        Some(status) => {
            status.head.filter(|_| status.serving).and_then(|head| BlockRef::try_from(&head).ok())
        }
        None => within(limit, client.block(BlockQuery::Latest)).await?,
    };
    let Some(head) = head else { return Ok(Sighting::NotServing) };
    let tip = chain.tip().number;
    let held: Option<BlockId> = match head.number.saturating_sub(tip) {
        0 if chain.contains(head.id()) => Some(head.id()),
        0 | 1 => head.parent(),
        _ => within(limit, client.block(BlockQuery::Number(tip))).await?.map(|block| block.id()),
    };
    // Its head says more than an ancestor that the chain lacks, once the chain has moved on.
    Ok(Sighting::Holds(held.filter(|block| chain.contains(*block)).unwrap_or(head.id())))
}
