//! The stored values of views: changing them, and reading them by key or by size.
//! Invariant: a value of zero is not stored, so a retracted key leaves no trace.

use std::ops::{Bound, Range};

use anyhow::{Context, Result};
use sapwood_chain::BlockId;
use sapwood_mesh::heed::{RoTxn, RwTxn};
use sapwood_sdk::v1::{ListViewRowsRequest, ListViewRowsResponse, ViewRow};

use super::{Audit, Index, QueryError, State, Tables, ViewState, edit::Edit, page_size};
use crate::{
    View,
    row::{Row, Rows, position},
    view::{Key, Sum, Weight},
};

const ID_BYTES: usize = 8;

/// What one transaction adds to each key.
#[derive(Default)]
pub(super) struct Changes(foldhash::HashMap<Key, Sum>);

impl Changes {
    pub(super) fn weigh(&mut self, view: &View, row: &Row<'_>, weight: Weight) {
        view.weigh(row, weight, |key, amount| *self.0.entry(key).or_default() += amount);
    }

    pub(super) fn store(self, tables: &Tables, txn: &mut RwTxn<'_>) -> Result<()> {
        let mut changes: Vec<_> = self.0.into_iter().filter(|(_, add)| !add.is_zero()).collect();
        changes.sort_unstable();
        for (key, add) in changes {
            let old = tables.sums.get(txn, &key)?.map(sum).transpose()?;
            if let Some(old) = old {
                tables.ranks.delete(txn, &rank(&key, old))?;
            }
            let new = old.unwrap_or_default() + add;
            if new.is_zero() {
                tables.sums.delete(txn, &key)?;
            } else {
                tables.sums.put(txn, &key, &new.to_be_bytes::<{ Sum::BYTES }>())?;
                tables.ranks.put(txn, &rank(&key, new), &())?;
            }
        }
        Ok(())
    }
}

fn sum(bytes: &[u8]) -> Result<Sum> {
    Sum::try_from_be_slice(bytes).context("a stored value is too long")
}

/// Turns two's complement into bytes that sort from the largest value down, and back.
fn flip(value: Sum) -> Sum {
    value ^ Sum::MAX
}

fn rank(key: &[u8], value: Sum) -> Vec<u8> {
    let (id, words) = key.split_at(ID_BYTES);
    [id, &flip(value).to_be_bytes::<{ Sum::BYTES }>(), words].concat()
}

/// Above every key that begins with `prefix`.
fn end_of(prefix: &[u8]) -> Vec<u8> {
    let mut end = prefix.to_vec();
    end.resize(400, 0xff);
    end
}

impl Edit<'_, '_> {
    /// Gives `view` those of `blocks` that it lacks, unless it lacks earlier ones too. `rows` has
    /// all of its events in them.
    pub(crate) fn feed(&mut self, view: &View, rows: &Rows, blocks: Range<u64>) {
        let held = self.state.views.get_mut(&view.id).filter(|held| blocks.contains(&held.next));
        let Some(held) = held else { return };
        for row in rows.iter().filter(|row| row.block >= held.next) {
            self.changes.weigh(view, &row, Weight::Add);
        }
        held.next = blocks.end;
    }

    /// Brings a view that has all final blocks up to the tip.
    pub(crate) fn join(&mut self, view: &View) -> Result<()> {
        let hot = self.state.unfinal()..self.state.next();
        if self.state.views.get(&view.id).is_some_and(|held| hot.contains(&held.next)) {
            let rows = self.shared.tables.rows(self.txn, position(hot.start, 0)..)?;
            let rows = rows.collect::<Result<Rows>>()?;
            self.feed(view, &rows, hot);
        }
        Ok(())
    }

    pub(super) fn drop_undeclared_views(&mut self) -> Result<()> {
        let (tables, declared) = (&self.shared.tables, &self.shared.config.views);
        let undeclared = |id: &u64, _: &mut ViewState| declared.iter().all(|view| view.id != *id);
        for (id, _) in self.state.views.extract_if(.., undeclared) {
            let (start, end) = (id.to_be_bytes(), end_of(&id.to_be_bytes()));
            let keys = (Bound::Included(&start[..]), Bound::Excluded(&end[..]));
            tables.sums.delete_range(self.txn, &keys)?;
            tables.ranks.delete_range(self.txn, &keys)?;
        }
        Ok(())
    }
}

impl State {
    /// The block that a view's values are complete for, unless it is still backfilling.
    pub(crate) fn view_block(&self, view: &View) -> Option<BlockId> {
        let complete = self.views.get(&view.id)?.next >= self.next();
        self.tip.filter(|_| complete && self.catching_up_to.is_none())
    }

    /// The same, if the view may answer.
    pub(crate) fn check_view(&self, view: &View) -> Result<BlockId, QueryError> {
        let wait = |what| QueryError::NotReady(format!("the view `{}` is {what}", view.name));
        let block = self.view_block(view).ok_or_else(|| wait("still backfilling"))?;
        match &self.views[&view.id].audit {
            Audit::Passed => Ok(block),
            Audit::Due => Err(wait("being compared with balanceOf")),
            Audit::Failed { reason, .. } => Err(QueryError::Refused(reason.clone())),
        }
    }
}

/// Which rows of a view to read.
pub(crate) struct Scan {
    /// A view's id, and the first words of a key. With `largest_first`, the id alone.
    pub(crate) prefix: Key,
    pub(crate) largest_first: bool,
    /// Where an earlier page ended; empty for the first.
    pub(crate) after: Vec<u8>,
    pub(crate) limit: usize,
}

pub(crate) struct Page {
    /// Each key's words, and its value.
    pub(crate) rows: Vec<(Vec<[u8; 32]>, Sum)>,
    /// Empty on the last page.
    pub(crate) after: Vec<u8>,
}

impl Scan {
    /// One row whose value is below zero, if there is any.
    pub(crate) fn negative(view: &View) -> Self {
        let after = rank(&view.prefix(), Sum::ZERO);
        Self { prefix: view.prefix(), largest_first: true, after, limit: 1 }
    }

    fn run(&self, tables: &Tables, txn: &RoTxn<'_>) -> Result<Page> {
        let end = end_of(&self.prefix);
        let start = match self.after.is_empty() {
            true => Bound::Included(&self.prefix[..]),
            false => Bound::Excluded(&self.after[..]),
        };
        let table = if self.largest_first { tables.ranks.remap_data_type() } else { tables.sums };
        let (mut rows, mut last) = (Vec::new(), &[][..]);
        for entry in table.range(txn, &(start, Bound::Excluded(&end[..])))? {
            if rows.len() == self.limit {
                return Ok(Page { rows, after: last.to_vec() });
            }
            let (key, value) = entry?;
            let (words, value) = if self.largest_first {
                let (value, words) = key[ID_BYTES..].split_at(Sum::BYTES);
                (words, flip(sum(value)?))
            } else {
                (&key[ID_BYTES..], sum(value)?)
            };
            rows.push((words.as_chunks().0.to_vec(), value));
            last = key;
        }
        Ok(Page { rows, after: Vec::new() })
    }
}

impl Index {
    /// Fixes the first block of each view that has none yet, by its name.
    pub async fn start_views(&self, first_blocks: Vec<(String, u64)>) -> Result<()> {
        self.edit(move |edit| {
            for view in &edit.shared.config.views {
                if let Some(&(_, from)) = first_blocks.iter().find(|(name, _)| *name == view.name) {
                    let audit = if view.is_balances { Audit::Due } else { Audit::Passed };
                    let fresh = ViewState { from, next: from, audit };
                    edit.state.views.entry(view.id).or_insert(fresh);
                    edit.join(view)?;
                }
            }
            Ok(())
        })
        .await
    }

    /// Runs scans on one snapshot, whether or not their views may answer.
    pub(crate) async fn scan(&self, scans: Vec<Scan>) -> Result<(State, Vec<Page>), QueryError> {
        self.read(move |shared, txn, state| {
            let pages = scans.iter().map(|scan| scan.run(&shared.tables, txn));
            Ok((state, pages.collect::<Result<_>>()?))
        })
        .await
    }

    /// One page of a view.
    pub async fn view_rows(
        &self,
        request: ListViewRowsRequest,
    ) -> Result<ListViewRowsResponse, QueryError> {
        let ListViewRowsRequest { view: name, key, largest_first, page_token, .. } = request;
        let view = self.views().iter().find(|view| view.name == name);
        let view = view.ok_or(QueryError::UnknownView(name))?;
        let key_names: Vec<_> = view.keys.iter().map(|(name, _)| name.clone()).collect();
        if key.len() > key_names.len() {
            return Err(QueryError::invalid(format!("the view's key is only {key_names:?}")));
        }
        if largest_first && !key.is_empty() {
            return Err(QueryError::invalid(
                "rows are selected by key or ordered by value, not both",
            ));
        }
        let mut prefix = view.prefix();
        for (text, (_, kind)) in key.iter().zip(&view.keys) {
            let word = kind.parse(text).map_err(|error| QueryError::invalid(error.to_string()))?;
            prefix.extend_from_slice(word.as_slice());
        }
        let length = ID_BYTES + view.keys.len() * 32 + usize::from(largest_first) * Sum::BYTES;
        if !page_token.is_empty()
            && (page_token.len() != length || !page_token.starts_with(&prefix))
        {
            return Err(QueryError::bad_token());
        }
        let (after, limit) = (page_token.to_vec(), page_size(request.page_size));
        let (state, mut pages) =
            self.scan(vec![Scan { prefix, largest_first, after, limit }]).await?;
        let (block, Page { rows, after }) = (state.check_view(view)?, pages.remove(0));
        let show = |(words, value): (Vec<[u8; 32]>, Sum)| ViewRow {
            key: words.iter().zip(&view.keys).map(|(word, (_, kind))| kind.show(word)).collect(),
            value: value.to_string(),
        };
        Ok(ListViewRowsResponse {
            block: Some(block.into()),
            rows: rows.into_iter().map(show).collect(),
            next_page_token: after.into(),
            key_names,
        })
    }
}
