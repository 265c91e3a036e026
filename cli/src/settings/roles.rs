//! Each role's own settings. Their defaults are the roles'.

use std::time::Duration;

use clap::Args;
use sapwood_checker::Config as CheckerConfig;
use sapwood_gateway::{Config as GatewayConfig, Limits};
use sapwood_publisher::{Config as PublisherConfig, Executing};
use serde::Serialize;

use super::{
    Settings,
    values::{method, millis, number, positive, ratio},
};

const LARGEST_DEFAULT_CACHE: u64 = 1 << 30;

#[derive(Args, Serialize)]
#[command(next_help_heading = "Gateway")]
pub(super) struct Gateway {
    /// Forwards a method that is denied by default; a trailing * matches any ending
    #[arg(long, value_name = "METHOD", value_parser = method)]
    allow_method: Vec<String>,
    /// Denies a further method, in the same form
    #[arg(long, value_name = "METHOD", value_parser = method)]
    deny_method: Vec<String>,
    /// Each chain's reply cache [default: 1/16 of the memory, up to 1024]
    #[arg(long, value_name = "MB", value_parser = number)]
    cache_mb: Option<u64>,
    /// The blocks below its head that a State backend serves, unless it reports otherwise
    #[arg(long, value_name = "BLOCKS", value_parser = number)]
    #[arg(default_value_t = GatewayConfig::default().state_window)]
    pub(super) state_window: u64,
    /// How long a call waits for a block that is about to be confirmed
    #[arg(long, value_name = "MS", value_parser = millis)]
    #[arg(default_value_t = ms(GatewayConfig::default().block_wait))]
    block_wait_ms: u64,
    /// The time limit of one attempt on one backend
    #[arg(long, value_name = "MS", value_parser = millis)]
    #[arg(default_value_t = ms(GatewayConfig::default().timeout))]
    timeout_ms: u64,
    /// The same for traces
    #[arg(long, value_name = "MS", value_parser = millis)]
    #[arg(default_value_t = ms(GatewayConfig::default().trace_timeout))]
    trace_timeout_ms: u64,
    /// A read that takes longer is also sent to a second backend
    #[arg(long, value_name = "MS", value_parser = millis)]
    #[arg(default_value_t = ms(GatewayConfig::default().hedge_after))]
    hedge_after_ms: u64,
    /// How long calls queue for a busy backend before it counts as overloaded
    #[arg(long, value_name = "MS", value_parser = positive)]
    #[arg(default_value_t = ms(GatewayConfig::default().queue_wait))]
    queue_wait_ms: u64,
    /// A head older than this is reported
    #[arg(long, value_name = "MS", value_parser = positive)]
    #[arg(default_value_t = ms(GatewayConfig::default().max_head_age))]
    max_head_age_ms: u64,
    /// The largest request body
    #[arg(long, value_name = "MB", value_parser = positive)]
    #[arg(default_value_t = Limits::default().body_bytes as u64 >> 20)]
    max_body_mb: u64,
    /// The largest reply, or batch of replies [default: 1/4 of the memory, up to 256]
    #[arg(long, value_name = "MB", value_parser = positive)]
    max_reply_mb: Option<u64>,
    /// The most items in a batch
    #[arg(long, value_name = "N", value_parser = positive)]
    #[arg(default_value_t = Limits::default().batch_items as u64)]
    max_batch: u64,
    /// The most calls of a chain that wait for a backend
    #[arg(long, value_name = "N", value_parser = positive)]
    #[arg(default_value_t = Limits::default().calls_in_flight as u64)]
    max_calls: u64,
    /// The most calls that one backend is given at a time
    #[arg(long, value_name = "N", value_parser = positive)]
    #[arg(default_value_t = Limits::default().calls_per_backend as u64)]
    max_backend_calls: u64,
    /// The most quick reads that go to an ordinary node as one batch; 1 sends each alone
    #[arg(long, value_name = "N", value_parser = positive)]
    #[arg(default_value_t = Limits::default().bundle as u64)]
    max_bundle: u64,
}

#[derive(Args, Serialize)]
#[command(next_help_heading = "Publisher and checker")]
pub(super) struct Pipeline {
    /// A block this far below the head is final [default: by the node's `finalized` tag]
    #[arg(long, value_name = "BLOCKS", value_parser = number)]
    pub(super) finality_depth: Option<u64>,
    /// The blocks below the finalized one whose headers and logs stay in the data directory
    #[arg(long, value_name = "BLOCKS", value_parser = number)]
    #[arg(default_value_t = PublisherConfig::default().retain_blocks)]
    retain_blocks: u64,
    /// How long an upstream that has stopped keeps its say in a reorg
    #[arg(long, value_name = "MS", value_parser = millis)]
    #[arg(default_value_t = ms(PublisherConfig::default().stall_timeout))]
    stall_timeout_ms: u64,
    /// The share of the backends that must hold a block to confirm it
    #[arg(long, value_name = "SHARE", value_parser = ratio)]
    #[arg(default_value_t = CheckerConfig::default().ready_ratio)]
    ready_ratio: f64,
    /// The pause between two questions to a backend that lacks the block
    #[arg(long, value_name = "MS", value_parser = millis)]
    #[arg(default_value_t = ms(CheckerConfig::default().check_interval))]
    check_interval_ms: u64,
    /// How long one attempt waits for a quorum
    #[arg(long, value_name = "MS", value_parser = millis)]
    #[arg(default_value_t = ms(CheckerConfig::default().check_timeout))]
    check_timeout_ms: u64,
    /// How long a block waits for each gateway to acknowledge it
    #[arg(long, value_name = "MS", value_parser = millis)]
    #[arg(default_value_t = ms(CheckerConfig::default().ack_timeout))]
    ack_timeout_ms: u64,
    /// The time between two repairs of executed blocks' fork marks; 0 turns them off
    #[arg(long, value_name = "SECONDS", value_parser = millis)]
    #[arg(default_value_t = CheckerConfig::default().fork_scan_interval.as_secs())]
    fork_scan_interval_sec: u64,
    /// The heights that a repair covers
    #[arg(long, value_name = "BLOCKS", value_parser = number)]
    #[arg(default_value_t = CheckerConfig::default().fork_scan_lookback)]
    fork_scan_lookback: u64,
}

pub(super) fn ms(time: Duration) -> u64 {
    time.as_millis() as u64
}

/// A count that is beyond any real use is as good as no limit, and fits every semaphore.
fn count(number: u64) -> usize {
    number.min(1 << 28) as usize
}

pub(super) fn bytes(mb: u64) -> u64 {
    mb.min(1 << 30) << 20
}

impl Settings {
    pub(crate) fn gateway_config(&self, id: String) -> anyhow::Result<GatewayConfig> {
        let (given, memory, limits) = (&self.gateway, self.memory(), Limits::default());
        let reply_bytes = (memory / 4).min(limits.reply_bytes as u64);
        Ok(GatewayConfig {
            id,
            data_dir: self.data_dir.clone(),
            state_window: given.state_window,
            cache_bytes: given.cache_mb.map_or((memory / 16).min(LARGEST_DEFAULT_CACHE), bytes),
            block_wait: Duration::from_millis(given.block_wait_ms),
            timeout: Duration::from_millis(given.timeout_ms),
            trace_timeout: Duration::from_millis(given.trace_timeout_ms),
            hedge_after: Duration::from_millis(given.hedge_after_ms),
            queue_wait: Duration::from_millis(given.queue_wait_ms),
            max_head_age: Duration::from_millis(given.max_head_age_ms),
            finality_depth: self.pipeline.finality_depth,
            allow_methods: given.allow_method.clone(),
            deny_methods: given.deny_method.clone(),
            send_to: self.backends.send_to.iter().map(|url| url.0.clone()).collect(),
            limits: Limits {
                body_bytes: bytes(given.max_body_mb) as usize,
                batch_items: count(given.max_batch),
                reply_bytes: given.max_reply_mb.map_or(reply_bytes, bytes) as usize,
                calls_in_flight: count(given.max_calls),
                calls_per_backend: count(given.max_backend_calls),
                bundle: count(given.max_bundle).min(1000),
                ..limits
            },
            ..self.clients.config(&self.records)?
        })
    }

    pub(crate) fn publisher_config(
        &self,
        id: String,
        executing: Option<Executing>,
    ) -> PublisherConfig {
        let from_genesis = self.execution.starts_at_genesis();
        PublisherConfig {
            id,
            executing,
            finality_depth: self.pipeline.finality_depth,
            leafage_compatible: self.seams.leafage_compatible,
            from_genesis,
            retain_blocks: if from_genesis { u64::MAX } else { self.pipeline.retain_blocks },
            stall_timeout: Duration::from_millis(self.pipeline.stall_timeout_ms),
            ..PublisherConfig::default()
        }
    }

    pub(crate) fn checker_config(&self, id: String, address: String) -> CheckerConfig {
        let given = &self.pipeline;
        CheckerConfig {
            id,
            address,
            data_dir: self.data_dir.clone(),
            ready_ratio: given.ready_ratio,
            check_interval: Duration::from_millis(given.check_interval_ms),
            check_timeout: Duration::from_millis(given.check_timeout_ms),
            ack_timeout: Duration::from_millis(given.ack_timeout_ms),
            finality_depth: given.finality_depth,
            register_backends: !self.seams.etcd.is_empty(),
            fork_scan_interval: Duration::from_secs(given.fork_scan_interval_sec),
            fork_scan_lookback: given.fork_scan_lookback,
            ..CheckerConfig::default()
        }
    }
}
