//! Decides where segments end. Invariant: the cuts depend on the rows alone, never on how they
//! were batched or when they became final.

use std::mem;

use anyhow::Result;
use sapwood_chain::B256;

use crate::{
    config::Scope,
    row::{Groups, Rows},
};

/// Ends a segment of unusually large logs early.
const SEGMENT_BYTES: usize = 32 << 20;

/// The rows of one segment, which covers the blocks `from..=last`.
pub(crate) struct Cut {
    pub(crate) from: u64,
    pub(crate) last: u64,
    pub(crate) rows: Groups,
}

impl Cut {
    /// The hash of its last block, from `hash_at` unless a row has it.
    pub(crate) async fn last_hash<F: Future<Output = Result<B256>>>(
        &self,
        hash_at: impl FnOnce(u64) -> F,
    ) -> Result<B256> {
        let known = self.rows.last().filter(|row| row.block == self.last).map(|row| row.block_id());
        match known {
            Some(block) => Ok(block.hash),
            None => hash_at(self.last).await,
        }
    }
}

pub(crate) struct Cutter {
    scope: Scope,
    from: u64,
    /// The first block that it has not been given.
    next: u64,
    pending: Groups,
    /// The block of the last pending row.
    newest: u64,
}

impl Cutter {
    /// `from` is the watermark.
    pub(crate) fn new(scope: Scope, from: u64) -> Self {
        Self { scope, from, next: from, pending: Groups::default(), newest: from }
    }

    pub(crate) fn next(&self) -> u64 {
        self.next
    }

    /// The rows that no cut has taken yet.
    pub(crate) fn pending(&self) -> Rows {
        self.pending.iter().collect()
    }

    /// Takes all rows of the final blocks from [`Self::next`] to `last`.
    pub(crate) fn push(&mut self, rows: &Rows, last: u64) -> Vec<Cut> {
        let mut cuts = Vec::new();
        for row in rows.iter() {
            if row.block != self.newest {
                cuts.extend(self.cut_below(row.block));
            }
            if self.scope.keeps(&row) {
                self.pending.push(row);
                self.newest = row.block;
            }
        }
        self.next = last + 1;
        cuts.extend(self.cut_below(self.next));
        cuts
    }

    /// The cut that is due once every block below `height` is complete.
    fn cut_below(&mut self, height: u64) -> Option<Cut> {
        let full = self.pending.len() as u64 >= self.scope.segment_rows
            || self.pending.size() >= SEGMENT_BYTES;
        let span = if full { 1 } else { self.scope.segment_blocks };
        let end = (self.newest / span + 1).saturating_mul(span);
        if self.pending.is_empty() || end > height {
            return None;
        }
        let rows = mem::take(&mut self.pending);
        Some(Cut { from: mem::replace(&mut self.from, end), last: end - 1, rows })
    }
}
