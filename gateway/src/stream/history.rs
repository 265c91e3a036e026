//! The headers and logs that steps carry, read once for all of a chain's subscribers.

use std::sync::Arc;

use prost::Message;
use sapwood_chain::{B256, BlockId, BlockRef, Chain, hash_bytes};
use sapwood_sdk::v1::{BlockLogs, Header, Log, get_block_request::Block};
use sapwood_upstream::{BlockQuery, Client};
use tokio::sync::Semaphore;

use super::{
    cache::Cache,
    sources::{Miss, Place, ask_backends, ask_checker},
};
use crate::{head::Confirmed, state::ChainState};

/// Enough to hold what has been read ahead, even with the reply cache turned off.
const LEAST_BYTES: u64 = 32 << 20;
/// A decoded message keeps the buffer that it arrived in.
const BUFFER_BYTES: usize = 8 << 10;
const HEIGHT_BYTES: usize = 256;
/// How many blocks a chain reads ahead at a time, for all subscribers together.
const READS_AHEAD: usize = 32;

pub(crate) struct History {
    heights: Cache<Height, BlockRef>,
    headers: Cache<B256, Arc<Header>>,
    logs: Cache<B256, Arc<BlockLogs>>,
    reads_ahead: Arc<Semaphore>,
}

/// A height below the confirmed chain's root, and what its block depends on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Height {
    number: u64,
    epoch: u64,
    /// `None` for a final height.
    root: Option<B256>,
}

impl History {
    pub(crate) fn new(bytes: u64) -> Self {
        let part = bytes.max(LEAST_BYTES) / 16;
        Self {
            heights: Cache::new(part, |_| HEIGHT_BYTES),
            headers: Cache::new(5 * part, |header| header.json.len() + BUFFER_BYTES),
            logs: Cache::new(10 * part, |block| {
                block.encoded_len() + block.logs.len() * 2 * size_of::<Log>() + BUFFER_BYTES
            }),
            reads_ahead: Arc::new(Semaphore::new(READS_AHEAD)),
        }
    }
}

/// The canonical block at a height that `chain` has reached.
pub(crate) async fn canonical(
    state: &Arc<ChainState>,
    chain: &Chain,
    epoch: u64,
    number: u64,
) -> Result<BlockRef, Miss> {
    if let Some(block) = chain.get(number) {
        return Ok(*block);
    }
    let root = (!chain.is_final(number)).then(|| chain.root().hash);
    let key = Height { number, epoch, root };
    state.history.heights.get(key, || load_height(state.clone(), number)).await
}

pub(super) async fn header(
    state: &Arc<ChainState>,
    hash: B256,
    place: Place,
) -> Result<Arc<Header>, Miss> {
    state.history.headers.get(hash, || load_header(state.clone(), hash, place)).await
}

/// A block's header, and all its logs if they are wanted.
pub(super) async fn contents(
    state: &Arc<ChainState>,
    hash: B256,
    place: Place,
    with_logs: bool,
) -> Result<(Arc<Header>, Option<Arc<BlockLogs>>), Miss> {
    // The checker sends the header with the logs, so this order costs one round trip.
    let logs = match with_logs {
        true => Some(state.history.logs.get(hash, || load_logs(state.clone(), hash, place)).await?),
        false => None,
    };
    Ok((header(state, hash, place).await?, logs))
}

/// A block on any branch.
pub(super) async fn link(state: &Arc<ChainState>, id: BlockId) -> Result<BlockRef, Miss> {
    let header = header(state, id.hash, Place::Aside).await?;
    BlockRef::try_from(&*header).ok().filter(|block| block.id() == id).ok_or(Miss::Gone)
}

/// Starts reading a canonical block, unless too many are being read ahead already.
pub(super) fn read_ahead(
    state: &Arc<ChainState>,
    confirmed: &Arc<Confirmed>,
    number: u64,
    with_logs: bool,
) -> bool {
    let Ok(permit) = state.history.reads_ahead.clone().try_acquire_owned() else { return false };
    let (state, confirmed) = (state.clone(), confirmed.clone());
    tokio::spawn(async move {
        let _permit = permit;
        let block = canonical(&state, &confirmed.chain, confirmed.epoch, number).await?;
        contents(&state, block.hash, Place::Canonical(number), with_logs).await
    });
    true
}

async fn load_height(state: Arc<ChainState>, number: u64) -> Result<BlockRef, Miss> {
    let stored = ask_checker(&state, Block::Number(number), false).await.and_then(|stored| {
        let block = stored.block.and_then(|block| BlockRef::try_from(&block).ok());
        Ok((block.ok_or(Miss::Gone)?, stored.header))
    });
    let (block, header) = match stored {
        Ok(found) => found,
        Err(miss) => {
            let query = BlockQuery::Number(number);
            let (block, header) = ask_header(&state, query, Place::Canonical(number), miss).await?;
            (block, Some(header))
        }
    };
    if let Some(header) = header {
        state.history.headers.insert(block.hash, Arc::new(header));
    }
    Ok(block)
}

async fn load_header(
    state: Arc<ChainState>,
    hash: B256,
    place: Place,
) -> Result<Arc<Header>, Miss> {
    let stored = ask_checker(&state, Block::Hash(hash_bytes(hash)), false).await;
    Ok(Arc::new(match stored.and_then(|stored| stored.header.ok_or(Miss::Gone)) {
        Ok(header) => header,
        Err(miss) => ask_header(&state, BlockQuery::Hash(hash), place, miss).await?.1,
    }))
}

/// `checker` is why the checker did not give it.
async fn ask_header(
    state: &ChainState,
    query: BlockQuery,
    place: Place,
    checker: Miss,
) -> Result<(BlockRef, Header), Miss> {
    let ask = |client: Client| async move { client.header(query).await };
    ask_backends(state, "eth_getBlockByHash", place, ask).await.map_err(|miss| miss.max(checker))
}

async fn load_logs(
    state: Arc<ChainState>,
    hash: B256,
    place: Place,
) -> Result<Arc<BlockLogs>, Miss> {
    let checker = match ask_checker(&state, Block::Hash(hash_bytes(hash)), true).await {
        Ok(stored) => {
            if let Some(header) = stored.header {
                state.history.headers.insert(hash, Arc::new(header));
            }
            match stored.logs {
                Some(logs) => return Ok(Arc::new(logs)),
                None => Miss::Gone,
            }
        }
        Err(miss) => miss,
    };
    let header = &header(&state, hash, place).await?;
    let ask = |client: Client| async move { client.logs(header).await.map(Some) };
    let logs = ask_backends(&state, "eth_getLogs", place, ask).await;
    logs.map(Arc::new).map_err(|miss| miss.max(checker))
}
