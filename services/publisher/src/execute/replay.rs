//! Executes one block on state read from an unmodified node, and checks the outcome against it.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{SystemTime, UNIX_EPOCH},
};

use alloy_consensus::{EMPTY_ROOT_HASH, Header};
use alloy_genesis::Genesis;
use alloy_primitives::{B256, U64};
use alloy_rpc_types_eth as rpc;
use futures::future::try_join_all;
use rand::seq::IteratorRandom;
use sapwood_chain::{BlockId, PlainAccount, StateKey, StateValue};
use sapwood_evm::{
    Block, BlockFile, Changes, ExecuteError, Executed, MemoryState, PartialState, Rules, StateDiff,
    account_info, execute_traced,
};
use sapwood_upstream::{BlockQuery, Client, QueryError};
use serde_json::json;

use super::{Fault, Made};

/// How many changed accounts, and how many changed slots, are compared with the upstream's.
const SAMPLE: usize = 4;

/// The block's objects, and its gas.
pub(super) async fn run(
    client: &Client,
    rules: Arc<Rules>,
    id: BlockId,
    genesis: Option<&Genesis>,
) -> Result<(Made, u64), Fault> {
    let started =
        SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64;
    // A node without the tracer, or with no state that old, is asked key by key.
    let (block, traced) = tokio::join!(fetch_block(client, id), client.prestate(id.hash));
    let block = Arc::new(block?);
    if id.number == 0 {
        return Ok((allocation(id.hash, &block.header, genesis, started)?, 0));
    }
    rules.check(&block.header).map_err(|error| Fault::Unavailable(error.to_string()))?;
    // Before the merge an account could be empty and exist, which a trace does not show.
    let traced = traced.ok().filter(|_| block.header.difficulty.is_zero());
    let state = PartialState::traced(traced.unwrap_or_default());
    let parent = async { client.header(BlockQuery::Hash(block.header.parent_hash)).await };
    let (executed, parent) = tokio::join!(execute(client, &rules, &block, state), parent);
    let (executed, (_, parent)) = (executed?, parent?.ok_or_else(|| lacking(id))?);
    let diverged = |error: sapwood_evm::Mismatch| Fault::Diverged(error.to_string());
    executed.verify(&rules, &block.header).map_err(diverged)?;

    let (root, parent_root) = (block.header.state_root, B256::try_from(&*parent.state_root));
    let (executed, parent_root) = (Arc::new(executed), parent_root.unwrap_or_default());
    let (outcome, gas) = (executed.clone(), executed.gas_used);
    let encoding = blocking(move || {
        let diff = Some(outcome.changes.to_diff(root, parent_root)).filter(|diff| !diff.is_empty());
        let file = serde_json::to_vec(&BlockFile::new(id.hash, &block, &outcome, started));
        let new_root = (root != parent_root).then_some(root);
        file.map(|file| Made { diff: diff.map(|diff| diff.to_rlp()), new_root, file })
    });
    let (made, ()) = tokio::try_join!(encoding, sample(client, id.hash, &executed.changes))?;
    Ok((made.map_err(QueryError::from)?, gas))
}

fn lacking(id: BlockId) -> QueryError {
    QueryError::Unexpected(format!("it does not have block {id} or its parent"))
}

/// A panic on one block costs that block its diff, and does not stop the stream.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Fault> {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.map_err(|error| Fault::Unavailable(error.to_string()))
}

async fn fetch_block(client: &Client, id: BlockId) -> Result<Block, Fault> {
    let json = client.query_raw("eth_getBlockByHash", json!([id.hash, true])).await?;
    let parsed = blocking(move || serde_json::from_slice::<Option<rpc::Block>>(&json)).await?;
    let foreign = |error| Fault::Unavailable(format!("it is not an Ethereum block: {error}"));
    let block = parsed.map_err(foreign)?.ok_or_else(|| lacking(id))?;
    let uncle = |index: usize| {
        client
            .query::<Header>("eth_getUncleByBlockHashAndIndex", json!([id.hash, U64::from(index)]))
    };
    Ok(Block {
        ommers: try_join_all((0..block.uncles.len()).map(uncle)).await?,
        transactions: block.transactions.into_transactions().map(|tx| tx.inner).collect(),
        withdrawals: block.withdrawals.map(|withdrawals| withdrawals.0),
        header: block.header.inner,
    })
}

/// Runs the block again and again, fetching what each run lacked, until one lacks nothing.
async fn execute(
    client: &Client,
    rules: &Arc<Rules>,
    block: &Arc<Block>,
    mut state: PartialState,
) -> Result<Executed, Fault> {
    let parent = block.header.parent_hash;
    state.expect(block.expected_reads());
    let mut wanted: BTreeSet<_> = state.take_lacking();
    loop {
        for (key, mut value) in client.state(wanted, parent).await? {
            if let (StateKey::Account(address), StateValue::Account(account @ None)) =
                (key, &mut value)
                && !block.header.difficulty.is_zero()
                && client.account_exists(address, parent).await?
            {
                *account = Some(PlainAccount::default());
            }
            state.learn(key, value);
        }
        let (rules, block) = (rules.clone(), block.clone());
        let outcome;
        (outcome, state) =
            blocking(move || (execute_traced(&rules, &block, &mut state), state)).await?;
        wanted = state.take_lacking();
        if wanted.is_empty() {
            return outcome.map_err(|error| match error {
                ExecuteError::Rules(error) => Fault::Unavailable(error.to_string()),
                ExecuteError::Block(error) => Fault::Diverged(error.to_string()),
            });
        }
    }
}

/// The header commits to no balance or slot that can be checked without the trie.
async fn sample(client: &Client, at: B256, changes: &Changes) -> Result<(), Fault> {
    let accounts = changes.0.keys().copied().map(StateKey::Account);
    let slots = (changes.0.iter()).flat_map(|(address, change)| {
        change.slots.iter().map(|(slot, _)| StateKey::Slot(*address, *slot))
    });
    let keys = [accounts.sample(&mut rand::rng(), SAMPLE), slots.sample(&mut rand::rng(), SAMPLE)];
    for (key, theirs) in client.state(keys.concat(), at).await? {
        let agrees = match (key, theirs) {
            (StateKey::Account(address), StateValue::Account(theirs)) => {
                let ours = changes.0[&address].info.clone().unwrap_or_default();
                ours == theirs.map(account_info).unwrap_or_default()
            }
            (StateKey::Slot(address, slot), StateValue::Word(theirs)) => {
                changes.0[&address].slots.contains(&(slot, theirs))
            }
            _ => false,
        };
        if !agrees {
            return Err(Fault::Diverged(format!("the upstream has another value for {key:?}")));
        }
    }
    Ok(())
}

/// Block 0's diff is the whole allocation, which no node can be asked for.
fn allocation(
    hash: B256,
    header: &Header,
    genesis: Option<&Genesis>,
    started: u64,
) -> Result<Made, Fault> {
    let unknown = || Fault::Unavailable("its state is known only from a genesis file".into());
    let alloc = &genesis.ok_or_else(unknown)?.alloc;
    let diff = StateDiff::genesis(header.state_root, alloc);
    let root = MemoryState::new(&diff).root();
    // Some chains compute no root, and anvil gives its genesis that of an empty state.
    if ![root, B256::ZERO, EMPTY_ROOT_HASH].contains(&header.state_root) {
        return Err(Fault::Diverged(format!("the genesis file has the state root {root}")));
    }
    let file = serde_json::to_vec(&BlockFile::genesis(hash, header, alloc, started));
    Ok(Made {
        diff: Some(diff.to_rlp()),
        new_root: Some(root),
        file: file.map_err(QueryError::from)?,
    })
}
