//! One transaction: rows, view changes, checkpoints and the state commit together or not at all.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context, Result};
use sapwood_chain::BlockId;
use sapwood_mesh::heed::RwTxn;

use super::{Index, STATE, Shared, State, sums::Changes};
use crate::{config::Scope, fault, row::Row};

pub(crate) struct Edit<'a, 't> {
    pub(super) shared: &'a Shared,
    pub(super) txn: &'a mut RwTxn<'t>,
    pub(crate) state: State,
    pub(super) changes: Changes,
}

impl Shared {
    /// `initial` is the state of an index that has none yet.
    pub(super) fn edit<T>(
        &self,
        initial: Option<State>,
        change: impl FnOnce(&mut Edit<'_, '_>) -> Result<T>,
    ) -> Result<T> {
        let _writing = self.writing.lock();
        let (outcome, state) = self.store.write_blocking(|txn| {
            let state = self.tables.state(txn)?.or(initial).context("the index has not begun")?;
            let mut edit = Edit { shared: self, txn, state, changes: Changes::default() };
            let outcome = change(&mut edit)?;
            fault::pass_blocking("commit-rows");
            let Edit { txn, mut state, changes, .. } = edit;
            changes.store(&self.tables, txn)?;
            fault::pass_blocking("commit-views");
            let next = state.next();
            state.catching_up_to.take_if(|height| *height < next);
            self.tables.meta.put(txn, STATE, &serde_json::to_vec(&state)?)?;
            fault::pass_blocking("commit-cursor");
            anyhow::Ok((outcome, state))
        })?;
        fault::pass_blocking("commit-done");
        self.state.send_replace(Some(Arc::new(state)));
        Ok(outcome)
    }
}

impl Index {
    /// Dropping the future does not stop the change, so each one checks the state that it finds.
    pub(crate) async fn edit<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Edit<'_, '_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let shared = self.0.clone();
        tokio::task::spawn_blocking(move || shared.edit(None, change)).await?
    }

    /// Starts a new index above `base`, a final block below its first; `None` is before genesis.
    /// Views answer once it has reached the height `head`.
    pub async fn begin(&self, base: Option<BlockId>, head: u64, epoch: u64) -> Result<()> {
        let shared = self.0.clone();
        let scope = Scope::new(&shared.config, base.map_or(0, |base| base.number + 1));
        let initial = State {
            unsealed: scope.start,
            scope,
            epoch,
            tip: None,
            finalized: None,
            cursor: String::new(),
            catching_up_to: Some(head),
            views: BTreeMap::new(),
        };
        let begin = move || {
            shared.edit(Some(initial), |edit| match edit.state.tip {
                None => edit.rest_on(base),
                Some(_) => Ok(()),
            })
        };
        tokio::task::spawn_blocking(begin).await?
    }
}

impl Edit<'_, '_> {
    pub(super) fn put_rows<'r>(&mut self, rows: impl Iterator<Item = Row<'r>>) -> Result<()> {
        let mut packed = Vec::new();
        for row in rows {
            packed.clear();
            row.pack(&mut packed);
            self.shared.tables.rows.put(self.txn, &row.position(), &packed)?;
        }
        Ok(())
    }

    /// Makes `block` both the tip and the finalized block.
    pub(super) fn rest_on(&mut self, block: Option<BlockId>) -> Result<()> {
        let checkpoints = &self.shared.tables.checkpoints;
        checkpoints.clear(self.txn)?;
        if let Some(BlockId { number, hash }) = block {
            checkpoints.put(self.txn, &number, hash.as_slice())?;
        }
        (self.state.tip, self.state.finalized) = (block, block);
        self.state.cursor.clear();
        Ok(())
    }
}
