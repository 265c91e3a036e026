//! A log in a table of the embedded store.

use std::{num::NonZeroU64, path::Path, sync::Arc};

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use heed::{byteorder::BigEndian, types::U64};
use parking_lot::Mutex;
use sapwood_chain::ChainKey;
use tokio::sync::watch;

use crate::{Error, Log, LogWriter, Record, Result, Store, Table, Tail, error::blocking};

const FORMAT: u32 = 1;
/// The most records that a reader takes from one snapshot.
const PAGE: usize = 256;

pub(crate) struct EmbeddedLog(Arc<Shared>);

struct Shared {
    name: String,
    store: Store,
    records: Table<U64<BigEndian>>,
    retention: NonZeroU64,
    /// Counts writers. Held through each append, so that a new writer waits for the one under way.
    generation: Mutex<u64>,
    /// The offset of the next record.
    next: watch::Sender<u64>,
}

struct Writer {
    log: Arc<Shared>,
    generation: u64,
}

impl EmbeddedLog {
    /// Opens `dir/{chain}/{role}/`, which keeps the last `retention` records.
    pub(crate) fn open(
        dir: &Path,
        chain: &ChainKey,
        role: &str,
        name: String,
        retention: NonZeroU64,
    ) -> Result<Self> {
        let store = Store::open(dir, chain, role, FORMAT)?;
        let records: Table<U64<BigEndian>> = store.table("records")?;
        let view = store.snapshot()?;
        let next = records.last(&view)?.map_or(0, |(offset, _)| offset + 1);
        let (generation, next) = (Mutex::new(0), watch::Sender::new(next));
        Ok(Self(Arc::new(Shared { name, store, records, retention, generation, next })))
    }
}

fn record(row: heed::Result<(u64, &[u8])>) -> Result<Record> {
    let (offset, value) = row?;
    Ok(Record { offset, value: Bytes::copy_from_slice(value) })
}

impl Shared {
    fn append(&self, generation: u64, values: &[Bytes]) -> Result<()> {
        let current = self.generation.lock();
        if *current != generation {
            return Err(Error::Fenced { log: self.name.clone() });
        }
        let first = *self.next.borrow();
        let next = first + values.len() as u64;
        self.store.write_blocking(|txn| {
            for (offset, value) in (first..).zip(values) {
                self.records.put_with_flags(txn, heed::PutFlags::APPEND, &offset, value)?;
            }
            self.records.delete_range(txn, &(..next.saturating_sub(self.retention.get())))?;
            Ok::<_, Error>(())
        })?;
        self.next.send_replace(next);
        Ok(())
    }

    fn page(&self, offset: u64) -> Result<Vec<Record>> {
        let view = self.store.snapshot()?;
        let oldest = self.records.first(&view)?.map_or(0, |(offset, _)| offset);
        let next = self.records.last(&view)?.map_or(0, |(offset, _)| offset + 1);
        if !(oldest..=next).contains(&offset) {
            return Err(Error::Expired { log: self.name.clone(), offset, oldest });
        }
        self.records.range(&view, &(offset..))?.take(PAGE).map(record).collect()
    }

    fn tail(&self, count: usize) -> Result<Tail> {
        let view = self.store.snapshot()?;
        let next = self.records.last(&view)?.map_or(0, |(offset, _)| offset + 1);
        let rows = self.records.range(&view, &(next.saturating_sub(count as u64)..))?;
        Ok(Tail { records: rows.map(record).collect::<Result<_>>()?, next })
    }
}

#[async_trait]
impl Log for EmbeddedLog {
    fn name(&self) -> &str {
        &self.0.name
    }

    async fn writer(&self) -> Result<Box<dyn LogWriter>> {
        let log = self.0.clone();
        blocking(move || {
            let mut current = log.generation.lock();
            *current += 1;
            Ok(Box::new(Writer { log: log.clone(), generation: *current }) as _)
        })
        .await
    }

    async fn tail(&self, count: usize) -> Result<Tail> {
        let log = self.0.clone();
        blocking(move || log.tail(count)).await
    }

    fn read(&self, mut offset: u64) -> BoxStream<'static, Result<Record>> {
        let log = self.0.clone();
        Box::pin(async_stream::try_stream! {
            let mut next = log.next.subscribe();
            loop {
                for record in log.page(offset)? {
                    offset = record.offset + 1;
                    yield record;
                }
                // It cannot fail: `log` holds the sender.
                let _ = next.wait_for(|&next| next > offset).await;
            }
        })
    }
}

#[async_trait]
impl LogWriter for Writer {
    async fn append(&mut self, values: Vec<Bytes>) -> Result<()> {
        let (log, generation) = (self.log.clone(), self.generation);
        blocking(move || log.append(generation, &values)).await
    }
}
