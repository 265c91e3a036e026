//! Answers for logs, across segments and the hot store.
//! Invariant: one snapshot gives both the segments and the hot rows, so a seal hides or repeats none.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use anyhow::{Context, Result};
use futures::{StreamExt, stream};
use sapwood_chain::{B256, BlockId};
use sapwood_mesh::heed::RoTxn;
use sapwood_sdk::v1::{ListLogsRequest, ListLogsResponse};

use super::{Index, QueryError, Shared, State, history::Group, page_size};
use crate::{
    filter::Filter,
    row::{Position, Row, Rows, position},
    segment::{Manifest, ReadError},
};

/// Below gRPC's usual limit on a message.
const PAGE_BYTES: usize = 3 << 20;
/// Bounds the work of one page.
const GROUPS_PER_PAGE: usize = 256;
const CONCURRENT_READS: usize = 4;

/// Where the next page begins, and the tip that the first was answered at.
struct Token {
    next: Position,
    block: BlockId,
}

impl Token {
    fn pack(&self) -> Vec<u8> {
        let BlockId { number, hash } = self.block;
        [&self.next.to_be_bytes()[..], &number.to_be_bytes(), hash.as_slice()].concat()
    }

    fn unpack(bytes: &[u8]) -> Option<Self> {
        let (next, rest) = bytes.split_first_chunk()?;
        let (number, hash) = rest.split_first_chunk()?;
        let block =
            BlockId { number: u64::from_be_bytes(*number), hash: B256::try_from(hash).ok()? };
        Some(Self { next: Position::from_be_bytes(*next), block })
    }
}

struct Wanted {
    filter: Filter,
    first: Position,
    last: Position,
}

impl Wanted {
    fn matches(&self, row: &Row<'_>) -> bool {
        (self.first..=self.last).contains(&row.position()) && self.filter.matches(row)
    }
}

/// Rows, until there are enough.
struct Page {
    rows: Rows,
    limit: usize,
    /// The first row that did not fit.
    next: Option<Position>,
}

impl Page {
    fn new(limit: usize) -> Self {
        Self { rows: Rows::default(), limit, next: None }
    }

    fn take(&mut self, row: Row<'_>) -> bool {
        let fits = self.rows.len() < self.limit && self.rows.size() < PAGE_BYTES;
        match fits {
            true => self.rows.push(row),
            false => self.next = Some(row.position()),
        }
        fits
    }
}

struct Plan {
    block: BlockId,
    wanted: Arc<Wanted>,
    groups: Vec<(Arc<Manifest>, usize)>,
    /// What follows the groups.
    rest: Page,
}

impl Shared {
    /// Fails unless this index's blocks up to `last` are ancestors of `block`.
    fn check_branch(
        &self,
        txn: &RoTxn<'_>,
        state: &State,
        block: BlockId,
        last: u64,
    ) -> Result<(), QueryError> {
        let same = match self.tables.checkpoint(txn, block.number)? {
            Some(ours) => ours == block,
            // All branches share the final blocks, except across a recovery.
            None => last < state.unfinal() && self.linked.load(Relaxed),
        };
        if same { Ok(()) } else { Err(QueryError::OtherBranch(block)) }
    }

    fn plan(
        &self,
        txn: &RoTxn<'_>,
        state: &State,
        request: ListLogsRequest,
    ) -> Result<Plan, QueryError> {
        let filter = Filter::new(&request.filter.unwrap_or_default())?;
        let token = (!request.page_token.is_empty()).then(|| Token::unpack(&request.page_token));
        let token = token.map(|token| token.ok_or_else(QueryError::bad_token)).transpose()?;
        let block = token.as_ref().map(|token| token.block).or(state.tip);
        let (block, start) = (block.ok_or_else(QueryError::starting)?, state.scope.start);
        let (from, to) =
            (request.from_block.unwrap_or(start), request.to_block.unwrap_or(block.number));
        let branch = BlockId::parse_optional(&request.branch);
        let branch = branch.map_err(|error| QueryError::invalid(error.to_string()))?;
        if request.from_block.zip(request.to_block).is_some_and(|(from, to)| from > to) {
            return Err(QueryError::invalid("the range ends below its start"));
        }
        if branch.is_some_and(|branch| branch.number < to) {
            return Err(QueryError::invalid(
                "the branch is named by a block below the range's end",
            ));
        }
        // Genesis has no logs.
        if from.max(1) < start || to > block.number {
            let reason = format!("the index has the blocks from {start} to {}", block.number);
            return Err(QueryError::NotCovered(reason));
        }
        if !state.scope.covers(&filter.addresses) {
            let reason = "the index keeps only some contracts, and the filter must name only those";
            return Err(QueryError::NotCovered(reason.into()));
        }
        for named in branch.into_iter().chain(token.is_some().then_some(block)) {
            self.check_branch(txn, state, named, to)?;
        }
        let first = position(from.max(start), 0).max(token.map_or(0, |token| token.next));
        let wanted = Arc::new(Wanted { filter, first, last: position(to, u32::MAX) });
        let rest = Page::new(page_size(request.page_size));
        let mut plan = Plan { block, wanted, groups: Vec::new(), rest };
        self.search(txn, &mut plan)?;
        Ok(plan)
    }

    fn search(&self, txn: &RoTxn<'_>, plan: &mut Plan) -> Result<()> {
        let Plan { wanted, groups, rest, .. } = plan;
        let mut searched = wanted.first;
        for entry in self.tables.groups.range(txn, &(wanted.first..))? {
            let (last, packed) = entry?;
            let group = Group::unpack(packed).context("a stored row group is cut short")?;
            if position(group.first_block, 0) > wanted.last {
                return Ok(());
            }
            if groups.len() == GROUPS_PER_PAGE {
                rest.next = Some(searched);
                return Ok(());
            }
            if wanted.filter.may_match(group.bloom) {
                let manifest = match groups.last() {
                    Some((known, _)) if known.last.number >= group.first_block => known.clone(),
                    _ => Arc::new(
                        self.tables.manifest(txn, group.first_block)?.context("no manifest")?,
                    ),
                };
                groups.push((manifest, group.number));
            }
            searched = last + 1;
        }
        for row in self.tables.rows(txn, wanted.first..=wanted.last)? {
            let row = row?;
            if wanted.matches(&row) && !rest.take(row) {
                break;
            }
        }
        Ok(())
    }
}

impl Index {
    /// One page of logs.
    pub async fn logs(&self, request: ListLogsRequest) -> Result<ListLogsResponse, QueryError> {
        let planning = self.read(move |shared, txn, state| shared.plan(txn, &state, request));
        let Plan { block, wanted, groups, rest } = planning.await?;
        let mut page = Page::new(rest.limit);
        let read = |(manifest, group)| self.read_group(manifest, group, wanted.clone());
        let mut sealed = stream::iter(groups).map(read).buffered(CONCURRENT_READS);
        let mut has_room = true;
        while has_room && let Some(rows) = sealed.next().await {
            has_room = rows?.iter().all(|row| page.take(row));
        }
        if has_room && rest.rows.iter().all(|row| page.take(row)) {
            page.next = rest.next;
        }
        let token = page.next.map(|next| Token { next, block }.pack());
        Ok(ListLogsResponse {
            block: Some(block.into()),
            logs: page.rows.into_messages(),
            next_page_token: token.unwrap_or_default().into(),
        })
    }

    async fn read_group(
        &self,
        manifest: Arc<Manifest>,
        group: usize,
        wanted: Arc<Wanted>,
    ) -> Result<Rows, QueryError> {
        match self.segments()?.read(&manifest, group, move |row| wanted.matches(row)).await {
            Ok(rows) => Ok(rows),
            Err(ReadError::Failed(error)) => Err(error.into()),
            Err(ReadError::Damaged) => {
                self.mark_damaged(&manifest);
                let name = manifest.name();
                Err(QueryError::NotReady(format!("the segment {name} is being rebuilt")))
            }
        }
    }

    pub(crate) fn mark_damaged(&self, manifest: &Manifest) {
        if self.0.damaged.send_if_modified(|damaged| damaged.insert(manifest.last.number)) {
            tracing::warn!("chain {}: the segment {} is damaged", self.0.chain, manifest.name());
        }
    }
}
