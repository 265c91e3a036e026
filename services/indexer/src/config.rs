//! The indexer's settings, and the part of them that an index is bound to for life.

use std::path::PathBuf;

use alloy_primitives::{Address, hex, keccak256};
use anyhow::{Result, ensure};
use sapwood_sdk::Access;
use sapwood_upstream::Endpoint;
use serde::{Deserialize, Serialize};

use crate::{View, row::Row};

/// What to index.
#[derive(Clone, Debug)]
pub struct Config {
    /// Names this indexer in status.
    pub id: String,
    /// The hot store is in `data_dir/{chain}/indexer/`.
    pub data_dir: PathBuf,
    /// The first block. `None` is the first one that is not final when the index is created.
    pub from: Option<u64>,
    /// The contracts whose logs are kept. Empty means all.
    pub contracts: Vec<Address>,
    /// A segment ends with the block that brings it to this many rows.
    pub segment_rows: u64,
    /// It also ends before each multiple of this height.
    pub segment_blocks: u64,
    /// The views to keep.
    pub views: Vec<View>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            id: "indexer".to_owned(),
            data_dir: PathBuf::new(),
            from: None,
            contracts: Vec::new(),
            segment_rows: 32_768,
            segment_blocks: 10_000,
            views: Vec::new(),
        }
    }
}

/// Where blocks and logs come from.
#[derive(Clone)]
pub struct Links {
    /// The URLs of gateways, without a path.
    pub gateways: Vec<String>,
    /// How to call them.
    pub access: Access,
    /// Nodes to read history from before a gateway is tried. Those of other chains are ignored.
    pub nodes: Vec<Endpoint>,
}

/// All that decides which segments a chain gives.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Scope {
    pub(crate) start: u64,
    /// Sorted. Empty means all.
    pub(crate) contracts: Vec<Address>,
    pub(crate) segment_rows: u64,
    pub(crate) segment_blocks: u64,
}

impl Scope {
    pub(crate) fn new(config: &Config, default_start: u64) -> Self {
        let mut contracts = config.contracts.clone();
        contracts.sort_unstable();
        contracts.dedup();
        Self {
            start: config.from.unwrap_or(default_start),
            contracts,
            segment_rows: config.segment_rows.max(1),
            segment_blocks: config.segment_blocks.max(1),
        }
    }

    /// Fails if `config` asks for another scope than this stored one.
    pub(crate) fn check(&self, config: &Config) -> Result<()> {
        let (Self { start, contracts, segment_rows, segment_blocks }, asked) =
            (self, Self::new(config, self.start));
        ensure!(asked.start == *start, "it starts at block {start}, not {}", asked.start);
        ensure!(asked.contracts == *contracts, "it keeps other contracts: {contracts:?}");
        ensure!(
            asked == *self,
            "its segments end at {segment_rows} rows or {segment_blocks} blocks"
        );
        Ok(())
    }

    pub(crate) fn keeps(&self, row: &Row<'_>) -> bool {
        row.block >= self.start && self.has(row.address.into())
    }

    /// Whether it has every log of these contracts; of all contracts when there are none.
    pub(crate) fn covers(&self, contracts: &[Address]) -> bool {
        self.contracts.is_empty()
            || !contracts.is_empty() && contracts.iter().all(|address| self.has(address))
    }

    fn has(&self, address: &Address) -> bool {
        self.contracts.is_empty() || self.contracts.binary_search(address).is_ok()
    }

    /// Keeps the files of different scopes and formats apart in a shared bucket.
    pub(crate) fn name(&self) -> String {
        let format = crate::segment::FORMAT.into();
        let numbers =
            [format, self.start, self.segment_rows, self.segment_blocks].map(u64::to_be_bytes);
        let mut bytes = numbers.concat();
        bytes.extend(self.contracts.iter().flat_map(|address| address.into_array()));
        hex::encode(&keccak256(bytes)[..8])
    }
}
