//! Fetches runs of headers from one upstream, and races several for one answer.

use std::{pin::pin, time::Duration};

use futures::{
    StreamExt,
    stream::{self, FuturesUnordered},
};
use sapwood_chain::{BlockId, BlockRef};
use sapwood_sdk::v1::Header;
use sapwood_upstream::{BlockQuery, Client, ErrorKind, QueryError, TransportError};

/// How many blocks are asked of an upstream at once.
pub(crate) const CONCURRENCY: usize = 8;
/// How long one upstream has before the next is asked as well.
const HEDGE_AFTER: Duration = Duration::from_secs(1);

/// Whether the error says nothing about the request, so that the same one may work later.
pub(crate) fn is_transient(error: &QueryError) -> bool {
    match error {
        QueryError::Transport(TransportError::Status { status, .. }) => {
            matches!(status, 408 | 429 | 500..)
        }
        QueryError::Transport(error) => !matches!(error, TransportError::TooLarge(_)),
        QueryError::Refused(error) => error.kind() == ErrorKind::Throttled,
        QueryError::Unexpected(_) => false,
    }
}

/// `block` and its ancestors, descending, `count` at most. Empty when the upstream lacks `block`;
/// a later failure cuts the run short.
///
/// Asking by height needs no earlier answer, so it runs concurrently. A block that does not link
/// is asked for again by hash.
pub(crate) async fn ancestry(
    client: &Client,
    block: BlockId,
    count: u64,
) -> Result<Vec<(BlockRef, Header)>, QueryError> {
    let queries = (0..=block.number).rev().take(count as usize).map(|number| match number {
        _ if number == block.number => BlockQuery::Hash(block.hash),
        _ => BlockQuery::Number(number),
    });
    let mut answers = pin!(stream::iter(queries).map(|q| client.header(q)).buffered(CONCURRENCY));
    let mut run: Vec<(BlockRef, Header)> = Vec::new();
    while let Some(mut answer) = answers.next().await {
        let wanted = run.last().and_then(|(child, _)| child.parent()).unwrap_or(block);
        let links = |(found, _): &(BlockRef, Header)| found.id() == wanted;
        if wanted != block && answer.as_ref().is_ok_and(|found| !found.as_ref().is_some_and(links))
        {
            answer = client.header(BlockQuery::Hash(wanted.hash)).await;
        }
        match answer {
            Ok(Some(found)) if links(&found) => run.push(found),
            Err(error) if run.is_empty() => return Err(error),
            _ => break,
        }
    }
    Ok(run)
}

/// The first success among `attempts`, or every failure. Each starts when an earlier one has
/// failed or is slow.
pub(crate) async fn first_success<T, E>(
    mut attempts: impl Iterator<Item = impl Future<Output = Result<T, E>>>,
) -> Result<T, Vec<E>> {
    let (mut running, mut failures) = (FuturesUnordered::new(), Vec::new());
    loop {
        running.extend(attempts.next());
        match tokio::time::timeout(HEDGE_AFTER, running.next()).await {
            Ok(Some(Ok(value))) => return Ok(value),
            Ok(Some(Err(failure))) => failures.push(failure),
            Ok(None) => return Err(failures),
            Err(_) => {}
        }
    }
}
