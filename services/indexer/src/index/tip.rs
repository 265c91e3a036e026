//! What the confirmed stream does to the hot store: new blocks, reorgs and finality.

use anyhow::{Context, Result, bail, ensure};
use sapwood_chain::{BlockId, BlockRef, Violation};
use sapwood_sdk::v1::{BlockStep, Step};

use super::{Index, edit::Edit};
use crate::{
    row::{Rows, position},
    view::Weight,
};

/// Kept below the finalized block, so that a query paged over a long time still notices a reorg.
const FINAL_CHECKPOINTS: u64 = 8192;

impl Index {
    /// Applies steps that carry all logs of their blocks, in one transaction. One that contradicts
    /// the finalized block fails it with a [`Violation`].
    pub async fn apply(&self, steps: Vec<BlockStep>) -> Result<()> {
        self.edit(move |edit| {
            let mut steps = steps.into_iter().peekable();
            while let Some(step) = steps.next() {
                let header = step.header.as_ref().context("a step has no header")?;
                let block = BlockRef::try_from(header)?;
                match step.step() {
                    Step::New => edit.extend(&block, &Rows::of_block(&block, &step.logs)?)?,
                    // The last of a run of undos deletes them all at once.
                    Step::Undo if steps.peek().is_some_and(|next| next.step() == Step::Undo) => {}
                    Step::Undo => edit.undo(block.id())?,
                    Step::Final => edit.finalize(block.id())?,
                    Step::Unspecified => {}
                }
                edit.state.cursor = step.cursor;
            }
            Ok(())
        })
        .await
    }
}

impl Edit<'_, '_> {
    fn holds(&self, block: BlockId) -> Result<bool> {
        Ok(self.shared.tables.checkpoint(self.txn, block.number)? == Some(block))
    }

    fn extend(&mut self, block: &BlockRef, rows: &Rows) -> Result<()> {
        if self.holds(block.id())? {
            return Ok(());
        }
        if block.parent() != self.state.tip {
            if let Some((finalized, conflicting)) = self.state.finalized.zip(block.parent())
                && finalized.number == conflicting.number
                && finalized != conflicting
            {
                bail!(Violation { finalized, conflicting });
            }
            bail!("block {block} does not follow the index's tip");
        }
        self.put_rows(rows.iter())?;
        self.shared.tables.checkpoints.put(self.txn, &block.number, block.hash.as_slice())?;
        self.state.tip = Some(block.id());
        for view in &self.shared.config.views {
            self.feed(view, rows, block.number..block.number + 1);
        }
        Ok(())
    }

    fn undo(&mut self, block: BlockId) -> Result<()> {
        if let Some(finalized) = self.state.finalized.filter(|last| last.number >= block.number) {
            bail!(Violation { finalized, conflicting: block });
        }
        ensure!(self.holds(block)?, "block {block} was undone, and the index does not hold it");
        self.drop_from(block.number)
    }

    /// Drops every block that is not final, for when the stream cannot say which of them survive.
    pub(crate) fn drop_unfinal(&mut self) -> Result<()> {
        self.state.cursor.clear();
        self.drop_from(self.state.unfinal())
    }

    fn drop_from(&mut self, first: u64) -> Result<()> {
        let tables = &self.shared.tables;
        for view in &self.shared.config.views {
            let Some(held) = self.state.views.get_mut(&view.id) else { continue };
            let kept = first.max(held.from);
            if kept < held.next {
                for row in tables.rows(self.txn, position(kept, 0)..position(held.next, 0))? {
                    self.changes.weigh(view, &row?, Weight::Retract);
                }
                held.next = kept;
            }
        }
        tables.rows.delete_range(self.txn, &(position(first, 0)..))?;
        tables.checkpoints.delete_range(self.txn, &(first..))?;
        let ancestor = first.checked_sub(1).map(|number| tables.checkpoint(self.txn, number));
        self.state.tip = ancestor.transpose()?.flatten();
        Ok(())
    }

    fn finalize(&mut self, block: BlockId) -> Result<()> {
        let (tables, first) = (&self.shared.tables, self.state.unfinal());
        if block.number < first {
            return Ok(());
        }
        ensure!(self.holds(block)?, "block {block} is final, and the index does not hold it");
        let mut unwanted = Vec::new();
        for row in tables.rows(self.txn, position(first, 0)..position(block.number + 1, 0))? {
            let row = row?;
            unwanted.extend((!self.state.scope.keeps(&row)).then(|| row.position()));
        }
        for position in unwanted {
            tables.rows.delete(self.txn, &position)?;
        }
        let oldest = block.number.saturating_sub(FINAL_CHECKPOINTS);
        tables.checkpoints.delete_range(self.txn, &(..oldest))?;
        self.state.finalized = Some(block);
        Ok(())
    }
}
