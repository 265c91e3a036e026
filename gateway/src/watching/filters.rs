//! Polling filters. Each is a record in the registry, so a poll may reach any gateway.

use std::{
    sync::{
        Arc, Once,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use alloy_primitives::hex;
use bytes::Bytes;
use futures::StreamExt;
use sapwood_mesh::{Change, Condition, codec, keys};
use sapwood_sdk::v1::{FilterRecord, Step};
use tokio::time::{sleep, timeout_at};

use super::{criteria::Criteria, head, id_in, new_id};
use crate::{
    error::Error,
    rpc::positional,
    state::ChainState,
    stream::{Kind, Position, Steps, Wanted},
};

/// A filter that has not been polled for this many seconds is removed.
const IDLE: u64 = 360;
const SWEEP_EVERY: u64 = 60;
const MOST_FILTERS: usize = 10_000;
const MOST_CRITERIA_BYTES: usize = 64 << 10;
/// A poll ends with the block that takes it past this, and the next goes on from there.
const POLL_BYTES: usize = 16 << 20;

pub(crate) struct Filters {
    /// As of the last sweep, with those that this gateway has made since.
    count: AtomicUsize,
    sweeping: Once,
}

impl Default for Filters {
    fn default() -> Self {
        Self { count: AtomicUsize::new(0), sweeping: Once::new() }
    }
}

/// A large filter counts as several, which bounds the bytes in the registry too.
fn weight(criteria: &str) -> usize {
    1 + criteria.len() / 1024
}

fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}

fn unavailable(error: sapwood_mesh::Error) -> Error {
    tracing::debug!("cannot reach a filter: {error}");
    Error::Unavailable("the registry, which holds the filters,")
}

/// `params` are `None` for a block filter.
pub(crate) async fn create(
    chain: &Arc<ChainState>,
    params: Option<&Bytes>,
) -> Result<String, Error> {
    let criteria = match params {
        Some(params) => positional(params)?.first().map_or("{}", |object| object.get()),
        None => "",
    };
    if criteria.len() > MOST_CRITERIA_BYTES {
        return Err(Error::OverLimit(format!(
            "a filter has at most {MOST_CRITERIA_BYTES} bytes; use a subscription"
        )));
    }
    params.map(|_| Criteria::parse(criteria)).transpose()?;
    let cursor = head(chain).await?.to_cursor(chain.key.id);
    chain.filters.sweeping.call_once(|| {
        drop(tokio::spawn(chain.stop.clone().run_until_cancelled_owned(sweep(chain.clone()))))
    });
    let add = |count| Some(count + weight(criteria)).filter(|count| *count <= MOST_FILTERS);
    if chain.filters.count.fetch_update(Relaxed, Relaxed, add).is_err() {
        return Err(Error::OverLimit(format!(
            "this chain has its limit of {MOST_FILTERS} filters"
        )));
    }
    let (id, record) =
        (new_id(), FilterRecord { cursor, criteria: criteria.to_owned(), polled_at: now() });
    let key = keys::filter(&chain.key, &id);
    store(chain, Condition::Absent(key.clone()), key, &record).await?;
    Ok(format!(r#""{id}""#))
}

async fn store(
    chain: &ChainState,
    condition: Condition,
    key: String,
    record: &FilterRecord,
) -> Result<bool, Error> {
    let put = Change::Put(key, codec::encode(record).map_err(unavailable)?, None);
    chain.directory.registry.transact(vec![condition], vec![put]).await.map_err(unavailable)
}

/// The filter's key, its record, and the condition that holds while that is unchanged.
async fn load(
    chain: &ChainState,
    params: &[u8],
) -> Result<(String, FilterRecord, Condition), Error> {
    let id = Some(id_in(params)?).filter(|id| id.len() == 34 && hex::check(id).is_ok());
    let key = keys::filter(&chain.key, &id.ok_or(Error::NoFilter)?);
    let entry =
        chain.directory.registry.get(&key).await.map_err(unavailable)?.ok_or(Error::NoFilter)?;
    let unchanged = Condition::unchanged(&key, Some(&entry));
    Ok((key, codec::decode(&entry.value).map_err(|_| Error::NoFilter)?, unchanged))
}

/// The params of the `eth_getLogs` call that a filter stands for.
pub(crate) async fn criteria(chain: &ChainState, params: &[u8]) -> Result<Bytes, Error> {
    let FilterRecord { criteria, .. } = load(chain, params).await?.1;
    (!criteria.is_empty()).then(|| format!("[{criteria}]").into()).ok_or(Error::NoFilter)
}

pub(crate) async fn remove(chain: &ChainState, params: &[u8]) -> Result<String, Error> {
    let (key, record, _) = match load(chain, params).await {
        Err(Error::NoFilter) => return Ok(false.to_string()),
        found => found?,
    };
    chain
        .directory
        .registry
        .transact(Vec::new(), vec![Change::Delete(key)])
        .await
        .map_err(unavailable)?;
    let _ = chain
        .filters
        .count
        .fetch_update(Relaxed, Relaxed, |count| count.checked_sub(weight(&record.criteria)));
    Ok(true.to_string())
}

pub(crate) async fn changes(chain: &Arc<ChainState>, params: &[u8]) -> Result<String, Error> {
    let (key, record, unchanged) = load(chain, params).await?;
    let criteria =
        (!record.criteria.is_empty()).then(|| Criteria::parse(&record.criteria)).transpose()?;
    let (mut position, deadline) =
        (Position::from_cursor(&record.cursor, chain.key.id)?, chain.wait_deadline());
    let wanted =
        Wanted { from: Some(position), kind: Kind::NewAndUndo, with_logs: criteria.is_some() };
    let (mut steps, mut items, mut bytes) = (Steps::new(chain.clone(), wanted), Vec::new(), 0);
    while bytes < POLL_BYTES && head(chain).await?.tip != position.tip {
        let Ok(Some(taken)) = timeout_at(deadline, steps.stream.next()).await else { break };
        let taken = taken?;
        let found = match &criteria {
            Some(criteria) => criteria.logs(&taken),
            None if taken.step == Step::New => {
                vec![format!(r#""0x{}""#, hex::encode(&taken.header.hash))]
            }
            None => Vec::new(),
        };
        bytes += found.iter().map(String::len).sum::<usize>();
        position = taken.position;
        items.extend(found);
    }
    let cursor = position.to_cursor(chain.key.id);
    let moved = cursor != record.cursor || record.polled_at + SWEEP_EVERY < now();
    // If another poll got there first, it has delivered these.
    if moved
        && !store(chain, unchanged, key, &FilterRecord { cursor, polled_at: now(), ..record })
            .await?
    {
        items.clear();
    }
    Ok(format!("[{}]", items.join(",")))
}

/// Removes idle filters, whichever gateway made them.
async fn sweep(chain: Arc<ChainState>) {
    let (registry, prefix) = (&chain.directory.registry, keys::filter(&chain.key, ""));
    loop {
        if let Ok(entries) = registry.list(&prefix).await {
            let mut kept = 0;
            for (key, entry) in &entries.keys {
                let read = codec::decode::<FilterRecord>(&entry.value);
                let refused = |error: &_| tracing::warn!("a filter is left as it is: {error}");
                let Ok(filter) = read.inspect_err(refused) else { continue };
                if filter.polled_at + IDLE > now() {
                    kept += weight(&filter.criteria);
                    continue;
                }
                let unchanged = Condition::unchanged(key, Some(entry));
                let _ = registry.transact(vec![unchanged], vec![Change::Delete(key.clone())]).await;
            }
            chain.filters.count.store(kept, Relaxed);
        }
        sleep(Duration::from_secs(SWEEP_EVERY)).await;
    }
}
