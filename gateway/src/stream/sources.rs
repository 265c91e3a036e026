//! Where blocks are read from: the checker's store, and backends that are known to keep them.

use std::{sync::Arc, time::Duration};

use sapwood_sdk::v1::{GetBlockRequest, GetBlockResponse, Pool, get_block_request::Block};
use sapwood_upstream::{Client, ErrorKind, QueryError, TransportError};
use tokio::time::timeout;
use tonic::Code;

use crate::{
    backend::{Need, Pick, pick},
    head::feed::feed_client,
    rpc::{Data, Method, NodeKind},
    state::ChainState,
};

const CHECKER_TIMEOUT: Duration = Duration::from_secs(5);
/// A pruning node's window moves on by this many blocks at most while a consumer restarts.
const RESTART_MARGIN: u64 = 16;

/// Why something could not be read. Ordered from the least hopeful.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Miss {
    /// Every source was asked, and none has it.
    Gone,
    /// A source that may have it cannot be asked at the moment.
    ForNow,
}

/// Where a wanted block lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Place {
    Canonical(u64),
    /// No backend is known to hold it, so each is tried.
    Aside,
}

pub(super) async fn ask_checker(
    state: &ChainState,
    block: Block,
    with_logs: bool,
) -> Result<GetBlockResponse, Miss> {
    let mut client = feed_client((*state.checker.load_full().ok_or(Miss::ForNow)?).clone());
    let request = GetBlockRequest { chain: state.key.to_string(), block: Some(block), with_logs };
    match timeout(CHECKER_TIMEOUT, client.get_block(request)).await.or(Err(Miss::ForNow))? {
        Ok(response) => Ok(response.into_inner()),
        Err(status) if status.code() == Code::NotFound => Err(Miss::Gone),
        Err(status) => {
            tracing::debug!(chain = %state.key, "the checker did not give a block: {status}");
            Err(Miss::ForNow)
        }
    }
}

/// Asks each backend that has `method` in turn. `query` gives `None` for one that lacks the block.
pub(super) async fn ask_backends<T, F>(
    state: &ChainState,
    method: &str,
    place: Place,
    query: impl Fn(Client) -> F,
) -> Result<T, Miss>
where
    F: Future<Output = Result<Option<T>, QueryError>>,
{
    let number = match place {
        Place::Canonical(number) => Some(number),
        Place::Aside => None,
    };
    let need = Need {
        method: Method::named(method),
        lowest: number,
        highest: number,
        pending: false,
        pool: None,
    };
    let (backends, view) = (state.backends.load_full(), state.view.load_full());
    let mut miss = if backends.is_empty() { Miss::ForNow } else { Miss::Gone };
    let mut tried = Vec::new();
    loop {
        let backend = match pick(&backends, &need, view.as_deref(), &tried, &state.config.load()) {
            Pick::Backend(backend) => backend,
            Pick::NotKept | Pick::None => return Err(miss),
            // That a dead backend might have a dropped block is too little to wait for.
            Pick::Wait if place == Place::Aside && !tried.is_empty() => return Err(miss),
            Pick::Wait => {
                let fallbacks = backends.iter().filter(|backend| backend.pool() == Pool::Fallback);
                fallbacks.for_each(|backend| backend.poke_after(1000));
                return Err(Miss::ForNow);
            }
        };
        tried.push(Arc::clone(backend));
        let (_slot, _call) = (backend.slots.take().await, backend.begin_call());
        backend.metrics.calls.inc();
        match query(backend.for_clients()).await {
            Ok(Some(found)) => return Ok(found),
            Ok(None) => {}
            Err(error) => {
                tracing::debug!(backend = backend.id(), "cannot read {place:?} block: {error}");
                match error {
                    QueryError::Unexpected(_) => {}
                    QueryError::Refused(error) => match error.kind() {
                        ErrorKind::Throttled => miss = Miss::ForNow,
                        ErrorKind::Other if place != Place::Aside => miss = Miss::ForNow,
                        _ => {}
                    },
                    QueryError::Transport(error) => {
                        backend.metrics.failures.inc();
                        backend.poke_after(100);
                        if let TransportError::Status { status: 429, retry_after } = error {
                            state.pause(backend, retry_after);
                        }
                        miss = Miss::ForNow;
                    }
                }
            }
        }
    }
}

/// The lowest height from which some backend keeps headers, and logs if they are wanted.
pub(super) fn oldest_kept(state: &ChainState, head: u64, with_logs: bool) -> u64 {
    let backends = state.backends.load();
    let statuses = backends.iter().map(|backend| backend.status());
    let floors = statuses.filter(|status| status.kind == Some(NodeKind::Ordinary)).map(|status| {
        let floor = |data| status.depth.of(data).floor(head.saturating_add(RESTART_MARGIN));
        floor(Data::Blocks).max(if with_logs { floor(Data::Logs) } else { 0 })
    });
    floors.fold(head, u64::min)
}
