//! Moves final rows from the hot store into segments.

use anyhow::Result;
use sapwood_chain::B256;

use super::Index;
use crate::{
    cut::Cutter,
    row::{Rows, position},
};

/// How much of a backlog is read at a time.
const READ_BYTES: usize = 4 << 20;

/// Seals one index. After an error, make a new one.
pub struct Sealer {
    index: Index,
    pub(crate) cutter: Cutter,
}

impl Sealer {
    /// Starts at the watermark.
    pub fn new(index: &Index) -> Result<Self> {
        let state = index.state()?;
        Ok(Self { index: index.clone(), cutter: Cutter::new(state.scope.clone(), state.unsealed) })
    }

    /// Seals every segment that has become final. `hash_at` gives a final block's hash.
    pub async fn catch_up<F: Future<Output = Result<B256>>>(
        &mut self,
        hash_at: impl Fn(u64) -> F,
    ) -> Result<()> {
        while self.cutter.next() < self.index.state()?.unfinal() {
            let (rows, last) = self.index.final_rows(self.cutter.next()).await?;
            for cut in self.cutter.push(&rows, last) {
                let hash = cut.last_hash(&hash_at).await?;
                self.index.seal(self.index.clone().build(cut, hash).await?).await?;
            }
        }
        Ok(())
    }
}

impl Index {
    /// The hot rows of some final blocks from `first` on, and the last of those blocks.
    async fn final_rows(&self, first: u64) -> Result<(Rows, u64)> {
        let reading = self.read(move |shared, txn, state| {
            let (mut rows, mut newest, end) = (Rows::default(), first, state.unfinal());
            for row in shared.tables.rows(txn, position(first, 0)..position(end, 0))? {
                let row = row?;
                if row.block != newest && rows.size() >= READ_BYTES {
                    return Ok((rows, newest));
                }
                rows.push(row);
                newest = row.block;
            }
            Ok((rows, end - 1))
        });
        Ok(reading.await?)
    }
}
