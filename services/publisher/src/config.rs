//! The publisher's settings.

use std::time::Duration;

use sapwood_upstream::{Cause, Options};

use crate::Executing;

/// One chain's publisher.
#[derive(Clone, Debug)]
pub struct Config {
    /// Names it in the registry and to `SwitchLeader`. Give each of a chain's publishers its own.
    pub id: String,
    /// A block is final this far below the head, whatever the upstreams' `finalized` tag says.
    /// Without it the tag decides, or on a chain that has none, a depth that suits the block time.
    pub finality_depth: Option<u64>,
    /// Holds a reorg back until its tip is higher than the published one, as Leafage's query nodes
    /// and checker need.
    pub leafage_compatible: bool,
    /// How far below the finalized block objects are kept in a folder. A bucket is never pruned.
    pub retain_blocks: u64,
    /// How long an upstream that has died or stopped advancing keeps its say in a reorg.
    pub stall_timeout: Duration,
    /// The limits of calls to upstreams.
    pub upstream: Options,
    /// How it comes by state diffs, if it stores any.
    pub executing: Option<Executing>,
    /// An empty log begins at block 0 and not at the head, as an Archive node needs.
    pub from_genesis: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            id: "sapwood".into(),
            finality_depth: None,
            leafage_compatible: false,
            retain_blocks: 8192,
            stall_timeout: Duration::from_secs(10),
            upstream: Cause::Publish.into(),
            executing: None,
            from_genesis: false,
        }
    }
}
