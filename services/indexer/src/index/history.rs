//! What final history does to the store: seals, backfilled ranges, and a rewind after a recovery.

use anyhow::{Result, ensure};
use sapwood_chain::{B256, BlockId};

use super::{Index, edit::Edit};
use crate::{
    cut::Cut,
    fault,
    row::{Rows, position},
    segment::{Built, Manifest, Summary},
};

/// A sealed row group, as the `groups` table has it.
pub(super) struct Group<'a> {
    pub(super) first_block: u64,
    /// Its place in its segment.
    pub(super) number: usize,
    pub(super) bloom: &'a [u8],
}

impl<'a> Group<'a> {
    fn pack(Summary { first_block, bloom, .. }: &Summary, number: usize) -> Vec<u8> {
        [&first_block.to_be_bytes()[..], &(number as u64).to_be_bytes(), bloom].concat()
    }

    pub(super) fn unpack(bytes: &'a [u8]) -> Option<Self> {
        let (first_block, rest) = bytes.split_first_chunk()?;
        let (number, bloom) = rest.split_first_chunk()?;
        let (first_block, number) = (u64::from_be_bytes(*first_block), u64::from_be_bytes(*number));
        Some(Self { first_block, number: number as usize, bloom })
    }
}

impl Index {
    /// Encodes a segment. `last_hash` is that of its last block.
    pub(crate) async fn build(self, cut: Cut, last_hash: B256) -> Result<Built> {
        crate::workers::run(move || Built::new(cut, last_hash, self.views())).await?
    }

    /// Stores a segment and its manifest, and then raises the watermark, which commits them.
    pub(crate) async fn seal(&self, built: Built) -> Result<()> {
        self.segments()?.put(&built).await?;
        self.edit(move |edit| {
            let Built { manifest, groups, viewed, .. } = built;
            let (tables, end) = (&edit.shared.tables, manifest.last.number + 1);
            ensure!(manifest.from == edit.state.unsealed, "the watermark moved during a seal");
            edit.advance(manifest.last, &viewed)?;
            edit.put_manifest(&manifest)?;
            for (number, group) in groups.iter().enumerate() {
                tables.groups.put(edit.txn, &group.last, &Group::pack(group, number))?;
            }
            tables.rows.delete_range(edit.txn, &(..position(end, 0)))?;
            edit.state.unsealed = end;
            fault::pass_blocking("seal-watermark");
            Ok(())
        })
        .await?;
        fault::pass("seal-done").await;
        Ok(())
    }
}

impl Edit<'_, '_> {
    pub(crate) fn put_manifest(&mut self, manifest: &Manifest) -> Result<()> {
        let json = serde_json::to_vec(manifest)?;
        Ok(self.shared.tables.manifests.put(self.txn, &manifest.last.number, &json)?)
    }

    /// Stores backfilled rows that fill no segment yet: all those from the watermark to `last`.
    pub(crate) fn settle(&mut self, last: BlockId, rows: &Rows) -> Result<()> {
        let next = self.state.next();
        self.put_rows(rows.iter().filter(|row| row.block >= next))?;
        self.advance(last, rows)
    }

    /// Moves the tip up to `last`, if it is lower, given the views' rows from the watermark on.
    fn advance(&mut self, last: BlockId, rows: &Rows) -> Result<()> {
        if last.number < self.state.unfinal() {
            return Ok(());
        }
        ensure!(self.state.tip == self.state.finalized, "history would overwrite the tip");
        for view in &self.shared.config.views {
            if self.state.scope.covers(&view.contracts) {
                self.feed(view, rows, self.state.unsealed..last.number + 1);
            }
        }
        self.rest_on(Some(last))
    }

    /// Forgets all above `base`, which ends a segment or lies below the first. Views start again,
    /// because the rows that they would have to retract are no longer at hand.
    pub(crate) fn rewind(&mut self, base: Option<BlockId>) -> Result<()> {
        let (tables, first) = (&self.shared.tables, base.map_or(0, |base| base.number + 1));
        if let Some(manifest) = tables.manifest(self.txn, first)? {
            ensure!(manifest.from >= first, "a rewind would split a segment");
        }
        tables.manifests.delete_range(self.txn, &(first..))?;
        tables.groups.delete_range(self.txn, &(position(first, 0)..))?;
        tables.rows.clear(self.txn)?;
        tables.sums.clear(self.txn)?;
        tables.ranks.clear(self.txn)?;
        self.state.views.clear();
        self.state.unsealed = first.max(self.state.scope.start);
        self.rest_on(base)
    }
}
