//! Keeps on disk what a metered backend has said of final blocks.
//! Invariant: every entry is of the checkpoint block or an ancestor, and that block is canonical.

use std::sync::Arc;

use alloy_primitives::{B256, Keccak256};
use bytes::Bytes;
use sapwood_chain::BlockId;
use sapwood_mesh::{Error, Store, Table, heed::RwTxn};
use sapwood_upstream::Reply;
use tokio::sync::{OnceCell, mpsc};

use super::{Answer, Detour, Next, Outcome, Pin, Query, Served, Span, detour, onward};
use crate::{state::ChainState, stream::canonical};

const FORMAT: u32 = 1;
const CHECKPOINT: &[u8] = b"checkpoint";
const YOUNG: &[u8] = b"young";
/// Answers that wait to be written. Further ones are not kept.
const QUEUE: usize = 256;

/// A chain's disk cache, opened when it is first needed. It holds `None` if that failed.
#[derive(Default)]
pub(crate) struct Disk(OnceCell<Option<(Tables, mpsc::Sender<Entry>)>>);

/// When the young generation fills its half of the room, the old one is emptied and takes its place.
#[derive(Clone)]
struct Tables {
    store: Store,
    generations: [Table; 2],
    notes: Table,
}

struct Entry {
    key: B256,
    json: Bytes,
    finalized: BlockId,
}

pub(super) fn cache<S: Next<Query>>(query: Query, next: S) -> Detour<S::Future> {
    let chain = query.chain();
    let metered = || chain.backends.load().iter().any(|backend| backend.is_metered());
    match query.pin {
        Pin::Blocks(span) if span.is_final && query.method.spec.cacheable && metered() => {
            detour(through_disk(query, span, next))
        }
        _ => onward(query, next),
    }
}

async fn through_disk(query: Query, span: Span, next: impl Next<Query>) -> Outcome {
    let chain = query.client.chain.clone();
    let Ok(Some((tables, writer))) = chain.disk.0.get_or_try_init(|| open(&chain)).await else {
        return next.run(query).await;
    };
    let ((params, gap), mut key) = (query.template.parts(), Keccak256::new());
    let is_header = query.method.spec.served_from;
    key.update(format!(
        "{} {is_header:?} {} {} {} {gap:?} ",
        query.method.name(),
        span.epoch,
        span.first,
        span.last
    ));
    key.update(params);
    let (key, reading) = (key.finalize(), tables.clone());
    if let Ok(Ok(Some(json))) = tokio::task::spawn_blocking(move || reading.get(key)).await {
        return Ok(Answer::new(Reply::Result(json), Served::Disk));
    }
    let answer = next.run(query).await?;
    let view = chain.view.load_full().filter(|view| view.epoch == span.epoch);
    if let (Served::Backend(backend), Some(json)) = (&answer.served, answer.result())
        && let Some(finalized) = view.and_then(|view| view.chain.finalized())
        && backend.is_metered()
        && json.len() as u64 <= chain.config.load().disk_cache_bytes / 256
    {
        let _ = writer.try_send(Entry { key, json: Bytes::copy_from_slice(json), finalized });
    }
    Ok(answer)
}

/// Fails, to be tried again, while the checkpoint cannot be compared with the chain.
async fn open(chain: &Arc<ChainState>) -> Result<Option<(Tables, mpsc::Sender<Entry>)>, ()> {
    let (config, key) = (chain.config.load_full(), chain.key.clone());
    let room = config.disk_cache_bytes;
    if room == 0 {
        return Ok(None);
    }
    let opening = tokio::task::spawn_blocking(move || {
        let store = Store::open(&config.data_dir, &key, "gateway", FORMAT)?;
        let (generations, notes) =
            ([store.table("even")?, store.table("odd")?], store.table("notes")?);
        let checkpoint = Table::get(&notes, &*store.snapshot()?, CHECKPOINT)?
            .map(serde_json::from_slice::<BlockId>);
        Ok::<_, Error>((Tables { store, generations, notes }, checkpoint.and_then(Result::ok)))
    });
    let (tables, checkpoint) = match opening.await.map_err(drop)? {
        Ok(opened) => opened,
        Err(error) => {
            tracing::warn!(chain = %chain.key, "metered answers are not kept on disk: {error}");
            return Ok(None);
        }
    };
    // A development chain that was reset has the same id and other blocks.
    let view = chain.view.load_full().ok_or(())?;
    let stands = match checkpoint.filter(|block| block.number <= view.chain.tip().number) {
        Some(block) => {
            canonical(chain, &view.chain, view.epoch, block.number).await.map_err(drop)?.id()
                == block
        }
        None => false,
    };
    if !stands {
        let generations = tables.generations;
        let clear = move |txn: &mut RwTxn<'_>| {
            generations.iter().try_for_each(|table| Ok::<_, Error>(table.clear(txn)?))
        };
        tables.store.write(clear).await.map_err(drop)?;
    }
    let (writer, mut queue) = mpsc::channel(QUEUE);
    let writing = tables.clone();
    tokio::spawn(async move {
        let mut entries = Vec::new();
        while queue.recv_many(&mut entries, QUEUE).await > 0 {
            let (tables, entries) = (writing.clone(), std::mem::take(&mut entries));
            if let Err(error) =
                writing.store.write(move |txn| tables.put(txn, &entries, room)).await
            {
                tracing::warn!("cannot keep a metered answer: {error}");
            }
        }
    });
    Ok(Some((tables, writer)))
}

impl Tables {
    fn get(&self, key: B256) -> Result<Option<Bytes>, Error> {
        let (txn, [even, odd]) = (self.store.snapshot()?, self.generations);
        Ok(even.get(&txn, &key.0)?.or(odd.get(&txn, &key.0)?).map(Bytes::copy_from_slice))
    }

    fn put(&self, txn: &mut RwTxn<'_>, entries: &[Entry], room: u64) -> Result<(), Error> {
        let mut young = usize::from(self.notes.get(txn, YOUNG)? == Some(&[1]));
        for Entry { key, json, .. } in entries {
            let stat = self.generations[young].stat(txn)?;
            let pages = stat.leaf_pages + stat.branch_pages + stat.overflow_pages;
            if pages as u64 * u64::from(stat.page_size) > room / 2 {
                young = 1 - young;
                self.generations[young].clear(txn)?;
            }
            self.generations[young].put(txn, &key.0, json)?;
        }
        let newest = entries.iter().map(|entry| entry.finalized).max_by_key(|block| block.number);
        self.notes.put(txn, CHECKPOINT, serde_json::json!(newest).to_string().as_bytes())?;
        Ok(self.notes.put(txn, YOUNG, &[young as u8])?)
    }
}
