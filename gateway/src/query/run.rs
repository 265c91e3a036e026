//! Puts calls through the stack, and finds the one block that answered them all.

use sapwood_chain::hash_bytes;
use sapwood_sdk::v1::{BlockId, BlockSelector};
use sapwood_upstream::Reply;

use super::{Queries, params};
use crate::{
    error::Error,
    rpc::{Method, envelope::Item},
    stack::{Client, PINNINGS},
    stream::canonical,
};

/// Calls `method` once for each of `arguments`, which are the params before the block.
pub(super) async fn at_one_block(
    Queries(chains, caller): &Queries,
    chain: &str,
    block: Option<BlockSelector>,
    method: &str,
    arguments: &[String],
) -> Result<(BlockId, Vec<Reply>), Error> {
    let client = Client {
        chain: chains.select(chain)?,
        pool: None,
        caller: Some(caller.clone()),
        message: None,
    };
    let started = std::time::Instant::now();
    let (state, method, block) = (&client.chain, Method::named(method), params::block(block)?);
    let item = |arguments| Item {
        id: None,
        call: Ok((method.clone(), format!("[{arguments},{block}]").into())),
    };
    let items: Vec<_> = arguments.iter().map(item).collect();
    for _ in 0..PINNINGS {
        let view = state.ready_view().await?;
        let answers =
            client.call_together(&items).await.into_iter().collect::<Result<Vec<_>, _>>()?;
        let at = answers.first().and_then(|answer| answer.block).ok_or_else(Error::malformed)?;
        // `safe` and `or_later` can move on between two calls.
        if answers.iter().any(|answer| answer.block != Some(at)) {
            continue;
        }
        let (number, mut hash) = at;
        if hash.is_none() {
            hash = canonical(state, &view.chain, view.epoch, number).await.ok().map(|b| b.hash);
            let anchor = view.chain.get(number).unwrap_or(view.chain.root());
            if !state.keeps(anchor.id(), view.epoch) {
                continue;
            }
        }
        chains.usage.add(caller, started.elapsed());
        let block = BlockId { number, hash: hash.map(hash_bytes).unwrap_or_default() };
        return Ok((block, answers.into_iter().map(|answer| answer.reply).collect()));
    }
    Err(Error::Dropped)
}
