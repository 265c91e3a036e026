//! A query node's settings.

use std::{path::PathBuf, sync::Arc};

use sapwood_evm::{Rules, call::Limits};
use sapwood_sdk::v1::Pool;

/// What a node keeps, and how it starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Recent state, in memory. It starts from nothing at the head, and reads what it lacks from
    /// an upstream.
    OnDemand,
    /// All recent state, from genesis or from a snapshot.
    State,
    /// Every version of the state, from genesis.
    Archive,
}

impl Kind {
    /// The pool that such a node is in.
    pub fn pool(self) -> Pool {
        if self == Self::Archive { Pool::Archive } else { Pool::State }
    }
}

/// One chain's query node.
#[derive(Clone, Debug)]
pub struct Config {
    /// Names it in status.
    pub id: String,
    /// What it keeps.
    pub kind: Kind,
    /// Its store is `{data_dir}/{chain}/state/` or `archive/`.
    pub data_dir: PathBuf,
    /// The URL to register it under, when other processes are to find it.
    pub advertise: Option<String>,
    /// The rules to use when the publisher stores none, as Leafage's does not.
    pub rules: Option<Arc<Rules>>,
    /// How many blocks below the head stay in memory, which is as far back as a State node serves.
    pub window: u64,
    /// The finality depth for a publisher that names no finalized block.
    pub finality_depth: Option<u64>,
    /// The most state and code that it keeps in memory, besides the window.
    pub cache_bytes: u64,
    /// How many values a second it may fetch to warm itself.
    pub warm_rate: u32,
    /// What one call may use.
    pub limits: Limits,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            id: "sapwood".into(),
            kind: Kind::OnDemand,
            data_dir: PathBuf::new(),
            advertise: None,
            rules: None,
            window: 64,
            finality_depth: None,
            cache_bytes: 512 << 20,
            warm_rate: 2000,
            limits: Limits::default(),
        }
    }
}
