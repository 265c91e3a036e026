//! One chain's index: its tables, and the record of where it stands.
//!
//! Invariants: logs below the watermark are in segments and the others in `rows`. Above the
//! finalized block `rows` has every log, in scope or not, so that any view can join there or be
//! rolled back.

mod edit;
mod history;
mod logs;
mod sealer;
mod sums;
mod tip;

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeBounds,
    sync::{Arc, atomic::AtomicBool},
};

use alloy_primitives::Address;
use anyhow::{Context, Result};
use object_store::ObjectStore;
use parking_lot::Mutex;
use sapwood_chain::{B256, BlockId, ChainKey};
use sapwood_mesh::{
    Store, Table,
    heed::{
        RoTxn,
        byteorder::BigEndian,
        types::{Bytes, Str, U64, U128, Unit},
    },
};
use sapwood_sdk::v1::{GetIndexResponse, ViewStatus};
pub use sealer::Sealer;
use serde::{Deserialize, Serialize};
pub(crate) use sums::Scan;
use tokio::sync::watch;

use crate::{
    Config, View,
    config::Scope,
    row::{Position, Row},
    segment::{Manifest, Segments},
};

const FORMAT: u32 = 1;
const STATE: &str = "state";
const DEFAULT_PAGE: usize = 1000;
const LARGEST_PAGE: usize = 10_000;

/// Why a query has no answer.
#[derive(Debug, thiserror::Error)]
pub enum QueryError {
    /// The request is malformed.
    #[error("{0}")]
    Invalid(String),
    /// No view has that name.
    #[error("there is no view `{0}` on this chain")]
    UnknownView(String),
    /// The index lacks some of the blocks or contracts.
    #[error("{0}")]
    NotCovered(String),
    /// The index is not on the branch that was asked for.
    #[error("block {0} is not on the index's branch")]
    OtherBranch(BlockId),
    /// It will answer later.
    #[error("{0}")]
    NotReady(String),
    /// Its answer would be wrong.
    #[error("{0}")]
    Refused(String),
    /// A store failed.
    #[error("{0:#}")]
    Failed(#[from] anyhow::Error),
}

impl QueryError {
    pub(crate) fn invalid(reason: impl Into<String>) -> Self {
        Self::Invalid(reason.into())
    }

    fn starting() -> Self {
        Self::NotReady("the index has not started yet".into())
    }

    fn bad_token() -> Self {
        Self::invalid("the page token is not one of this request")
    }
}

fn page_size(asked: u32) -> usize {
    if asked == 0 { DEFAULT_PAGE } else { LARGEST_PAGE.min(asked as usize) }
}

/// Where an index stands. It is written with every change.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct State {
    pub(crate) scope: Scope,
    /// The chain's count of recoveries when `finalized` was last seen to be canonical.
    pub(crate) epoch: u64,
    /// `None` before genesis.
    pub(crate) tip: Option<BlockId>,
    pub(crate) finalized: Option<BlockId>,
    /// The watermark: the first block that no segment covers.
    pub(crate) unsealed: u64,
    /// The stream's cursor. It is empty only while the tip is final.
    pub(crate) cursor: String,
    /// Views do not answer until the tip has reached this height.
    pub(crate) catching_up_to: Option<u64>,
    /// By id. A view is absent until its first block is known.
    pub(crate) views: BTreeMap<u64, ViewState>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ViewState {
    pub(crate) from: u64,
    /// It holds the events of the blocks `from..next`.
    pub(crate) next: u64,
    pub(crate) audit: Audit,
}

/// What comparing a view of balances with `balanceOf` has shown.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Audit {
    Due,
    Passed,
    Failed { holder: Address, reason: String },
}

impl State {
    /// The first block that is not indexed.
    pub(crate) fn next(&self) -> u64 {
        self.tip.map_or(0, |tip| tip.number + 1)
    }

    /// The first block that is not final.
    pub(crate) fn unfinal(&self) -> u64 {
        self.finalized.map_or(0, |block| block.number + 1)
    }
}

/// One chain's rows, segments and views. Clones share them.
#[derive(Clone)]
pub struct Index(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub(crate) chain: ChainKey,
    /// With this chain's views alone.
    pub(crate) config: Config,
    /// The last commit's.
    pub(crate) state: watch::Sender<Option<Arc<State>>>,
    /// The last blocks of the segments that must be rebuilt.
    pub(crate) damaged: watch::Sender<BTreeSet<u64>>,
    /// Whether the finalized block is known to be on the chain that gateways serve now.
    pub(crate) linked: AtomicBool,
    objects: Arc<dyn ObjectStore>,
    store: Store,
    tables: Tables,
    /// Held from the start of a write until its state is published.
    writing: Mutex<()>,
}

struct Tables {
    meta: Table<Str, Bytes>,
    rows: Table<U128<BigEndian>, Bytes>,
    /// The hash of each block from the finalized one to the tip, and of some below.
    checkpoints: Table<U64<BigEndian>, Bytes>,
    /// By last block.
    manifests: Table<U64<BigEndian>, Bytes>,
    /// Each sealed row group, by its last row.
    groups: Table<U128<BigEndian>, Bytes>,
    /// Each view's values by key.
    sums: Table,
    /// The same by value.
    ranks: Table<Bytes, Unit>,
}

impl Tables {
    fn open(store: &Store) -> Result<Self> {
        Ok(Self {
            meta: store.table("meta")?,
            rows: store.table("rows")?,
            checkpoints: store.table("checkpoints")?,
            manifests: store.table("manifests")?,
            groups: store.table("groups")?,
            sums: store.table("sums")?,
            ranks: store.table("ranks")?,
        })
    }

    fn state(&self, txn: &RoTxn<'_>) -> Result<Option<State>> {
        Ok(self.meta.get(txn, STATE)?.map(serde_json::from_slice).transpose()?)
    }

    fn checkpoint(&self, txn: &RoTxn<'_>, number: u64) -> Result<Option<BlockId>> {
        let hash = self.checkpoints.get(txn, &number)?.map(B256::try_from).transpose()?;
        Ok(hash.map(|hash| BlockId { number, hash }))
    }

    fn rows<'t, R: RangeBounds<Position>>(
        &self,
        txn: &'t RoTxn<'_>,
        range: R,
    ) -> Result<impl Iterator<Item = Result<Row<'t>>> + use<'t, R>> {
        let rows = self.rows.range(txn, &range)?;
        Ok(rows.map(|entry| Row::unpack(&mut entry?.1).context("a stored row is cut short")))
    }

    /// That of the lowest segment that ends at or above `height`.
    fn manifest(&self, txn: &RoTxn<'_>, height: u64) -> Result<Option<Manifest>> {
        let found = self.manifests.get_greater_than_or_equal_to(txn, &height)?;
        let read = |(last, json)| {
            Manifest::read(json).with_context(|| format!("the segment that ends at block {last}"))
        };
        found.map(read).transpose()
    }
}

impl Index {
    /// Opens or creates the hot store. One that was made for other blocks or contracts is refused.
    pub fn open(
        mut config: Config,
        chain: ChainKey,
        objects: Arc<dyn ObjectStore>,
    ) -> Result<Self> {
        config.views.retain(|view| view.chain.is_none_or(|id| id == chain.id));
        let store = Store::open_large(&config.data_dir, &chain, "indexer", FORMAT)?;
        let tables = Tables::open(&store)?;
        let state = tables.state(&*store.snapshot()?)?;
        if let Some(State { scope, .. }) = &state {
            scope.check(&config).with_context(|| {
                let files = Segments::new(objects.clone(), &chain, scope).folder;
                format!(
                    "the index in {} has other settings; use those, or delete it and the objects \
                     in {files}/ to index anew",
                    store.path().display()
                )
            })?;
        }
        let index = Self(Arc::new(Shared {
            state: watch::Sender::new(state.map(Arc::new)),
            damaged: watch::Sender::default(),
            linked: AtomicBool::new(false),
            writing: Mutex::new(()),
            chain,
            config,
            objects,
            store,
            tables,
        }));
        if index.state().is_ok() {
            index.0.edit(None, |edit| edit.drop_undeclared_views())?;
        }
        Ok(index)
    }

    pub(crate) fn state(&self) -> Result<Arc<State>, QueryError> {
        self.0.state.borrow().clone().ok_or_else(QueryError::starting)
    }

    pub(crate) fn views(&self) -> &[View] {
        &self.0.config.views
    }

    pub(crate) fn segments(&self) -> Result<Segments, QueryError> {
        Ok(Segments::new(self.0.objects.clone(), &self.0.chain, &self.state()?.scope))
    }

    /// That of the lowest segment that ends at or above `height`.
    pub(crate) fn manifest(&self, height: u64) -> Result<Option<Manifest>> {
        self.0.tables.manifest(&*self.0.store.snapshot()?, height)
    }

    /// Runs `read` on one snapshot, where it may wait for the disk.
    async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Shared, &RoTxn<'_>, State) -> Result<T, QueryError> + Send + 'static,
    ) -> Result<T, QueryError> {
        let shared = self.0.clone();
        let reading = tokio::task::spawn_blocking(move || {
            let txn = shared.store.snapshot().map_err(anyhow::Error::from)?;
            read(&shared, &txn, shared.tables.state(&txn)?.ok_or_else(QueryError::starting)?)
        });
        reading.await.map_err(anyhow::Error::from)?
    }

    /// What it covers.
    pub fn describe(&self) -> Result<GetIndexResponse, QueryError> {
        let state = self.state()?;
        let view = |view: &View| ViewStatus {
            name: view.name.clone(),
            key_names: view.keys.iter().map(|(name, _)| name.clone()).collect(),
            problem: state.check_view(view).err().map(|e| e.to_string()).unwrap_or_default(),
        };
        Ok(GetIndexResponse {
            first_block: state.scope.start,
            block: state.tip.map(Into::into),
            finalized: state.finalized.map(Into::into),
            sealed_below: state.unsealed,
            contracts: state.scope.contracts.iter().map(|a| a.to_vec().into()).collect(),
            views: self.views().iter().map(view).collect(),
            location: self.segments()?.folder,
        })
    }
}
