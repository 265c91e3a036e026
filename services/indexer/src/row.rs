//! A log with its place in the chain, and runs of them packed in one buffer.

use alloy_primitives::B256;
use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use ring::digest;
use sapwood_chain::{BlockId, BlockRef};
use sapwood_sdk::v1;

pub(crate) const MAX_TOPICS: usize = 4;
/// Small, because a selective query decodes a whole group for each log that it finds.
pub(crate) const GROUP_ROWS: usize = 4096;
const TIMESTAMP_BYTES: usize = 8;

/// A block's height and a log's index in it, as one number in chain order.
pub(crate) type Position = u128;

pub(crate) fn position(block: u64, log_index: u32) -> Position {
    u128::from(block) << 32 | u128::from(log_index)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Row<'a> {
    /// Zero when the node did not say.
    pub(crate) timestamp: u64,
    pub(crate) block: u64,
    pub(crate) log_index: u32,
    pub(crate) transaction_index: u32,
    pub(crate) block_hash: &'a [u8; 32],
    pub(crate) transaction_hash: &'a [u8; 32],
    pub(crate) address: &'a [u8; 20],
    pub(crate) topics: &'a [[u8; 32]],
    pub(crate) data: &'a [u8],
}

fn take<'a, const N: usize>(bytes: &mut &'a [u8]) -> Option<&'a [u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

impl<'a> Row<'a> {
    pub(crate) fn position(&self) -> Position {
        position(self.block, self.log_index)
    }

    pub(crate) fn block_id(&self) -> BlockId {
        BlockId { number: self.block, hash: self.block_hash.into() }
    }

    pub(crate) fn pack(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.timestamp.to_be_bytes());
        out.extend_from_slice(&self.block.to_be_bytes());
        out.extend_from_slice(&self.log_index.to_be_bytes());
        out.extend_from_slice(&self.transaction_index.to_be_bytes());
        out.extend_from_slice(self.block_hash);
        out.extend_from_slice(self.transaction_hash);
        out.extend_from_slice(self.address);
        out.push(self.topics.len() as u8);
        out.extend_from_slice(self.topics.as_flattened());
        out.extend_from_slice(&(self.data.len() as u32).to_be_bytes());
        out.extend_from_slice(self.data);
    }

    /// Takes one row off the front of `bytes`.
    pub(crate) fn unpack(bytes: &mut &'a [u8]) -> Option<Self> {
        Some(Self {
            timestamp: u64::from_be_bytes(*take(bytes)?),
            block: u64::from_be_bytes(*take(bytes)?),
            log_index: u32::from_be_bytes(*take(bytes)?),
            transaction_index: u32::from_be_bytes(*take(bytes)?),
            block_hash: take(bytes)?,
            transaction_hash: take(bytes)?,
            address: take(bytes)?,
            topics: {
                let count = usize::from(take::<1>(bytes)?[0]);
                bytes.split_off(..count * 32)?.as_chunks().0
            },
            data: {
                let length = u32::from_be_bytes(*take(bytes)?) as usize;
                bytes.split_off(..length)?
            },
        })
    }
}

/// Rows in chain order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Rows {
    bytes: Vec<u8>,
    count: usize,
}

impl Rows {
    pub(crate) fn with_capacity(bytes: usize) -> Self {
        Self { bytes: Vec::with_capacity(bytes), count: 0 }
    }

    /// The logs that a step carries.
    pub(crate) fn of_block(block: &BlockRef, logs: &[v1::Log]) -> Result<Self> {
        let (mut rows, mut topics) = (Self::default(), Vec::new());
        for log in logs {
            ensure!(log.topics.len() <= MAX_TOPICS, "a log has more than {MAX_TOPICS} topics");
            topics.clear();
            for topic in &log.topics {
                topics.push(topic[..].try_into().context("a topic is not 32 bytes")?);
            }
            rows.push(Row {
                timestamp: block.timestamp,
                block: block.number,
                log_index: log.log_index,
                transaction_index: log.transaction_index,
                block_hash: &block.hash.0,
                transaction_hash: log.transaction_hash[..].try_into().context("a bad hash")?,
                address: log.address[..].try_into().context("an address is not 20 bytes")?,
                topics: &topics,
                data: &log.data,
            });
        }
        Ok(rows)
    }

    pub(crate) fn push(&mut self, row: Row<'_>) {
        row.pack(&mut self.bytes);
        self.count += 1;
    }

    pub(crate) fn len(&self) -> usize {
        self.count
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub(crate) fn size(&self) -> usize {
        self.bytes.len()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Row<'_>> + Clone {
        let mut rest = &self.bytes[..];
        std::iter::from_fn(move || Row::unpack(&mut rest))
    }

    /// Leaves out timestamps: a block's hash settles its own, and only some nodes put it in logs.
    fn hash_into(&self, hash: &mut digest::Context) {
        let (mut rest, mut before) = (&self.bytes[..], &self.bytes[..]);
        while Row::unpack(&mut rest).is_some() {
            hash.update(&before[TIMESTAMP_BYTES..before.len() - rest.len()]);
            before = rest;
        }
    }

    /// The rows as messages that share one buffer.
    pub(crate) fn into_messages(self) -> Vec<v1::IndexedLog> {
        let buffer = Bytes::from(self.bytes);
        let mut rest = &buffer[..];
        let message = |row: Row<'_>| v1::IndexedLog {
            block: Some(v1::BlockId { number: row.block, hash: buffer.slice_ref(row.block_hash) }),
            timestamp: row.timestamp,
            log: Some(v1::Log {
                address: buffer.slice_ref(row.address),
                topics: row.topics.iter().map(|topic| buffer.slice_ref(topic)).collect(),
                data: buffer.slice_ref(row.data),
                log_index: row.log_index,
                transaction_hash: buffer.slice_ref(row.transaction_hash),
                transaction_index: row.transaction_index,
            }),
        };
        std::iter::from_fn(|| Row::unpack(&mut rest)).map(message).collect()
    }
}

impl<'a> Extend<Row<'a>> for Rows {
    fn extend<I: IntoIterator<Item = Row<'a>>>(&mut self, rows: I) {
        rows.into_iter().for_each(|row| self.push(row));
    }
}

impl<'a> FromIterator<Row<'a>> for Rows {
    fn from_iter<I: IntoIterator<Item = Row<'a>>>(rows: I) -> Self {
        let mut all = Self::default();
        all.extend(rows);
        all
    }
}

/// The rows of a segment, by row group, so that each can be freed as soon as it is encoded.
#[derive(Default)]
pub(crate) struct Groups(pub(crate) Vec<Rows>);

impl Groups {
    pub(crate) fn push(&mut self, row: Row<'_>) {
        match self.0.last_mut() {
            Some(group) if group.len() < GROUP_ROWS => group.push(row),
            full => {
                let mut group = Rows::with_capacity(full.map_or(0, |full| full.size() * 9 / 8));
                group.push(row);
                self.0.push(group);
            }
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.0.iter().map(Rows::len).sum()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn size(&self) -> usize {
        self.0.iter().map(Rows::size).sum()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Row<'_>> {
        self.0.iter().flat_map(Rows::iter)
    }

    pub(crate) fn last(&self) -> Option<Row<'_>> {
        self.0.last()?.iter().last()
    }

    /// The SHA-256 of the rows.
    pub(crate) fn digest(&self) -> B256 {
        let mut hash = digest::Context::new(&digest::SHA256);
        self.0.iter().for_each(|group| group.hash_into(&mut hash));
        B256::from_slice(hash.finish().as_ref())
    }
}
