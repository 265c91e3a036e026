//! The checker's settings.

use std::{path::PathBuf, time::Duration};

/// One chain's checker.
#[derive(Clone, Debug)]
pub struct Config {
    /// Names it in the registry and in status.
    pub id: String,
    /// Where gateways reach it, as a URL.
    pub address: String,
    /// Its store is `{data_dir}/{chain}/checker/`.
    pub data_dir: PathBuf,
    /// The share of the members that must hold a block.
    pub ready_ratio: f64,
    /// The first pause between two questions to a backend that lacks the block.
    pub check_interval: Duration,
    /// How long one attempt waits for a quorum. A member that is dead for this long, or that lacks
    /// another's block for twice this long, leaves.
    pub check_timeout: Duration,
    /// How long a block waits for each gateway.
    pub ack_timeout: Duration,
    /// The finality depth for a publisher that names no finalized block; `None` suits the block time.
    pub finality_depth: Option<u64>,
    /// Whether the configured backends are put in the registry, for gateways in other processes.
    pub register_backends: bool,
    /// The time between two repairs of fork marks; zero turns them off.
    pub fork_scan_interval: Duration,
    /// How many heights a repair covers, besides those confirmed since the last one.
    pub fork_scan_lookback: u64,
    /// How far below the finalized block the store reaches.
    pub retain_blocks: u64,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            id: "sapwood".into(),
            address: String::new(),
            data_dir: PathBuf::new(),
            ready_ratio: 0.8,
            check_interval: Duration::from_millis(20),
            check_timeout: Duration::from_secs(2),
            ack_timeout: Duration::from_millis(1500),
            finality_depth: None,
            register_backends: false,
            fork_scan_interval: Duration::from_secs(60),
            fork_scan_lookback: 64,
            retain_blocks: 1_000_000,
        }
    }
}
