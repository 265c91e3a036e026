//! The log seam: ordered, durable, with one writer at a time.

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;

use crate::{Result, codec};

/// One record. Offsets rise, and may have gaps.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// Its position.
    pub offset: u64,
    /// Its bytes.
    pub value: Bytes,
}

/// The end of a log.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tail {
    /// The last records, oldest first.
    pub records: Vec<Record>,
    /// Reading from here gives whatever follows them.
    pub next: u64,
}

/// An append-only log. Readers see committed records only.
#[async_trait]
pub trait Log: Send + Sync {
    /// The topic's name.
    fn name(&self) -> &str;

    /// Becomes the only writer. Once this returns, nothing that an earlier writer sends can commit,
    /// so read the tail after it.
    async fn writer(&self) -> Result<Box<dyn LogWriter>>;

    /// The last `count` records, or all of them when there are fewer.
    async fn tail(&self, count: usize) -> Result<Tail>;

    /// Every record from `offset` on, then each new one. The stream ends after its first error.
    fn read(&self, offset: u64) -> BoxStream<'static, Result<Record>>;
}

impl dyn Log + '_ {
    /// Those of its records that can be read. Each of the others is named in a warning.
    pub fn decode<T: codec::Encoding>(&self, records: &[Record]) -> Vec<T> {
        let decode = |Record { offset, value }: &Record| {
            let name = self.name();
            let passed = |error: &_| tracing::warn!("passed over {name} record {offset}: {error}");
            codec::decode(value).inspect_err(passed).ok()
        };
        records.iter().filter_map(decode).collect()
    }
}

/// The right to append to a log.
#[async_trait]
pub trait LogWriter: Send {
    /// Appends these records durably and in order. After any error, take a new writer and read
    /// the tail to learn which of them landed.
    async fn append(&mut self, values: Vec<Bytes>) -> Result<()>;
}
