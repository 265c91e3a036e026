//! Confirmed blocks by hash and by number: the confirmed log, folded.

use std::{path::Path, sync::Arc};

use sapwood_chain::{B256, BlockId, BlockRef, Chain, ChainKey, parse_hash};
use sapwood_mesh::{
    Error, Result, Snapshot, Store, Table,
    heed::{
        RoTxn, RwTxn,
        byteorder::BigEndian,
        types::{Bytes, Str, U64},
    },
};
use sapwood_sdk::v1::ConfirmedRecord;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

const FORMAT: u32 = 1;
const POSITION: &str = "position";

type Height = U64<BigEndian>;

#[derive(Clone)]
pub(crate) struct Blocks {
    store: Store,
    /// Height and hash, to parent hash, timestamp and, once known, validation hash.
    rows: Table,
    heights: Table<Bytes, Height>,
    canonical: Table<Height, Bytes>,
    meta: Table<Str, Bytes>,
    retain: u64,
    chain_id: u64,
    /// Held through each fold, so that one whose caller has gone cannot land after the next.
    turn: Arc<Mutex<()>>,
}

/// How far the log has been folded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Position {
    /// The last record's block, and whether it was a drop.
    pub(crate) last: Option<(B256, bool)>,
    pub(crate) finalized: Option<BlockId>,
    pub(crate) epoch: u64,
}

/// A block that was confirmed at some time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stored {
    pub(crate) block: BlockRef,
    pub(crate) is_fork: bool,
    pub(crate) validation_hash: Option<u64>,
}

/// The store at one moment.
pub(crate) struct View<'a> {
    blocks: &'a Blocks,
    txn: Snapshot,
}

fn key(block: BlockId) -> Vec<u8> {
    [&block.number.to_be_bytes()[..], block.hash.as_slice()].concat()
}

fn damaged(reason: impl ToString) -> Error {
    Error::Decode { what: "the checker's store", reason: reason.to_string() }
}

impl Blocks {
    pub(crate) fn open(dir: &Path, chain: &ChainKey, retain: u64) -> Result<Self> {
        let store = Store::open(dir, chain, crate::role::NAME, FORMAT)?;
        Ok(Self {
            rows: store.table("rows")?,
            heights: store.table("heights")?,
            canonical: store.table("canonical")?,
            meta: store.table("meta")?,
            store,
            retain,
            chain_id: chain.id,
            turn: Arc::default(),
        })
    }

    pub(crate) fn view(&self) -> Result<View<'_>> {
        Ok(View { blocks: self, txn: self.store.snapshot()? })
    }

    /// Folds records in, in one transaction. Repeated records do no harm. `after_gap` says that some
    /// before them were missed, so that only final blocks are still known to be canonical.
    pub(crate) async fn apply(&self, records: Vec<ConfirmedRecord>, after_gap: bool) -> Result<()> {
        let (blocks, turn) = (self.clone(), self.turn.clone().lock_owned().await);
        self.store
            .write(move |txn| blocks.fold(txn, &records, after_gap).map(|()| drop(turn)))
            .await
    }

    pub(crate) async fn set_validation_hash(&self, block: BlockId, hash: u64) -> Result<()> {
        let (rows, key) = (self.rows, key(block));
        let change = move |txn: &mut RwTxn<'_>| {
            if let Some(link) = rows.get(txn, &key)?.and_then(|row| row.get(..40)) {
                let row = [link, &hash.to_be_bytes()].concat();
                rows.put(txn, &key, &row)?;
            }
            Ok(())
        };
        self.store.write(change).await
    }

    fn fold(
        &self,
        txn: &mut RwTxn<'_>,
        records: &[ConfirmedRecord],
        after_gap: bool,
    ) -> Result<()> {
        let mut position = self.position(txn)?;
        if after_gap {
            let kept = position.finalized.map_or(0, |block| block.number + 1);
            self.canonical.delete_range(txn, &(kept..))?;
        }
        for record in records {
            if record.chain_id != self.chain_id {
                let (found, own) = (record.chain_id, self.chain_id);
                let reason =
                    format!("the confirmed log of chain {own} has a record of chain {found}");
                return Err(Error::Refused(reason));
            }
            let Some(block) = &record.block else { continue };
            let id =
                BlockId { number: block.number, hash: parse_hash(&block.hash).map_err(damaged)? };
            if !record.is_fork || self.hash_at(txn, id.number)? == Some(id.hash) {
                self.canonical.delete_range(txn, &(id.number..))?;
            }
            if self.heights.get(txn, id.hash.as_slice())?.is_none() {
                // Leafage's records name no parent.
                let parent = match (parse_hash(&block.parent_hash), id.number.checked_sub(1)) {
                    (Err(_), Some(below)) => self.hash_at(txn, below)?.unwrap_or_default(),
                    (stated, _) => stated.unwrap_or_default(),
                };
                let row = [parent.as_slice(), &block.timestamp.to_be_bytes()].concat();
                self.rows.put(txn, &key(id), &row)?;
                self.heights.put(txn, id.hash.as_slice(), &id.number)?;
            }
            if !record.is_fork {
                self.canonical.put(txn, &id.number, id.hash.as_slice())?;
            }
            let kept = position.finalized.filter(|_| record.epoch <= position.epoch);
            position = Position {
                last: Some((id.hash, record.is_fork)),
                finalized: BlockId::parse_optional(&record.finalized).map_err(damaged)?.or(kept),
                epoch: record.epoch.max(position.epoch),
            };
        }
        self.meta.put(txn, POSITION, &serde_json::to_vec(&position).map_err(damaged)?)?;
        self.prune(txn, position.finalized.map_or(0, |b| b.number.saturating_sub(self.retain)))
    }

    fn prune(&self, txn: &mut RwTxn<'_>, below: u64) -> Result<()> {
        self.canonical.delete_range(txn, &(..below))?;
        while let Some((key, _)) = self.rows.first(txn)?
            && key < &below.to_be_bytes()[..]
        {
            let key = key.to_vec();
            self.rows.delete(txn, &key)?;
            self.heights.delete(txn, &key[8..])?;
        }
        Ok(())
    }

    fn position(&self, txn: &RoTxn<'_>) -> Result<Position> {
        let stored = self.meta.get(txn, POSITION)?.map(serde_json::from_slice);
        Ok(stored.transpose().map_err(damaged)?.unwrap_or_default())
    }

    fn hash_at(&self, txn: &RoTxn<'_>, number: u64) -> Result<Option<B256>> {
        self.canonical.get(txn, &number)?.map(parse_hash).transpose().map_err(damaged)
    }
}

impl View<'_> {
    pub(crate) fn position(&self) -> Result<Position> {
        self.blocks.position(&self.txn)
    }

    pub(crate) fn latest(&self) -> Result<Option<Stored>> {
        self.blocks.canonical.last(&self.txn)?.map_or(Ok(None), |(number, _)| self.at(number))
    }

    /// The canonical block at this height.
    pub(crate) fn at(&self, number: u64) -> Result<Option<Stored>> {
        self.blocks.hash_at(&self.txn, number)?.map_or(Ok(None), |hash| self.find(hash))
    }

    pub(crate) fn find(&self, hash: B256) -> Result<Option<Stored>> {
        let Self { blocks, txn } = self;
        let Some(number) = blocks.heights.get(txn, hash.as_slice())? else { return Ok(None) };
        let read = |row: &[u8]| {
            let (parent, rest) = row.split_first_chunk()?;
            let (timestamp, rest) = rest.split_first_chunk()?;
            let (parent_hash, timestamp) = (B256::new(*parent), u64::from_be_bytes(*timestamp));
            let validation_hash = rest.first_chunk().copied().map(u64::from_be_bytes);
            Some((BlockRef { number, hash, parent_hash, timestamp }, validation_hash))
        };
        let row = blocks.rows.get(txn, &key(BlockId { number, hash }))?;
        let (block, validation_hash) =
            row.and_then(read).ok_or_else(|| damaged("a row is lost"))?;
        let is_fork = blocks.hash_at(txn, number)? != Some(hash);
        Ok(Some(Stored { block, is_fork, validation_hash }))
    }

    /// The confirmed chain, down to `below` blocks under its finalized block, or under its head.
    pub(crate) fn chain(&self, below: u64) -> Result<Option<Chain>> {
        let Some(latest) = self.latest()? else { return Ok(None) };
        let finalized = self.position()?.finalized;
        let floor = finalized.unwrap_or(latest.block.id()).number.saturating_sub(below);
        let mut blocks = vec![latest.block];
        while let Some(parent) = blocks.last().and_then(BlockRef::parent)
            && parent.number >= floor
            && let Some(stored) = self.find(parent.hash)?
        {
            blocks.push(stored.block);
        }
        blocks.reverse();
        let mut chain = Chain::from_blocks(&blocks).map_err(damaged)?;
        chain.as_mut().zip(finalized).map(|(chain, block)| chain.finalize(block));
        Ok(chain)
    }
}
