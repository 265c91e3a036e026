//! The gateway's settings and their defaults.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use regex_lite::Regex;
use sapwood_upstream::Endpoint;

use crate::Access;

/// Settings shared by every chain of a gateway. A reload changes all but the id, the caches,
/// `send_to`, and the limits of a backend that is already known.
#[derive(Clone)]
pub struct Config {
    /// Names this gateway in status and in the checker's log.
    pub id: String,
    /// How many blocks below its head a State backend serves, unless it reports otherwise.
    pub state_window: u64,
    /// The size of each chain's reply cache.
    pub cache_bytes: u64,
    /// How long a call waits for a block that is about to be confirmed, or for a backend to reach it.
    pub block_wait: Duration,
    /// The time limit of one attempt on one backend.
    pub timeout: Duration,
    /// The same for traces.
    pub trace_timeout: Duration,
    /// A read that takes longer than this is also sent to a second backend.
    pub hedge_after: Duration,
    /// A backend for whose turn a call has waited this long is overloaded.
    pub queue_wait: Duration,
    /// A head older than this is reported.
    pub max_head_age: Duration,
    /// The finality depth to assume while following backends; `None` asks them.
    pub finality_depth: Option<u64>,
    /// Methods to forward although they are denied by default. A trailing `*` matches any ending.
    pub allow_methods: Vec<String>,
    /// Further methods to deny, in the same form.
    pub deny_methods: Vec<String>,
    /// The only places that transactions go, when there are any.
    pub send_to: Vec<Endpoint>,
    /// What is refused for its size.
    pub limits: Limits,
    /// Who may call.
    pub access: Access,
    /// The calls a second that each chain takes of a method, from all clients together.
    pub method_rates: BTreeMap<String, u32>,
    /// Time limits that replace the general ones.
    pub method_timeouts: BTreeMap<String, Duration>,
    /// A method's name must match it.
    pub method_pattern: Option<Regex>,
    /// A method's name must not match it.
    pub denied_pattern: Option<Regex>,
    /// State further below the head than this is refused.
    pub recent_blocks: Option<u64>,
    /// The most blocks in a range of logs or traces.
    pub max_block_range: Option<u64>,
    /// How one of several equal backends is chosen.
    pub balance: Balance,
    /// Whether reads are copied to the registry's mirrors.
    pub mirror: bool,
    /// A larger reply is compressed for a client that takes that.
    pub compress_above: usize,
    /// Where answers from metered backends are kept.
    pub data_dir: PathBuf,
    /// How much of them, for each chain.
    pub disk_cache_bytes: u64,
    /// What is recorded of each call.
    pub reporting: Reporting,
}

/// How one of several equal backends is chosen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Balance {
    /// The less loaded of two; at random by weight where weights differ.
    #[default]
    LeastLoaded,
    /// At random, by weight.
    Random,
    /// In turn, by weight.
    RoundRobin,
}

/// What is recorded of each call, beyond the gateway's own metrics.
#[derive(Clone, Debug, Default)]
pub struct Reporting {
    /// A call that takes longer is logged.
    pub slow: Option<Duration>,
    /// The same for single methods.
    pub slow_methods: BTreeMap<String, Duration>,
    /// Whether a call that fails is logged.
    pub errors: bool,
    /// Whether nodex-proxy's metrics are kept.
    pub jrpcx: bool,
}

impl Reporting {
    pub(crate) fn is_on(&self) -> bool {
        self.slow.is_some() || !self.slow_methods.is_empty() || self.errors || self.jrpcx
    }
}

/// What is refused for its size.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// A request's body.
    pub body_bytes: usize,
    /// The items in a batch.
    pub batch_items: usize,
    /// The depth of a request's arrays and objects.
    pub nesting: usize,
    /// One reply, and the replies of one batch together.
    pub reply_bytes: usize,
    /// A chain's calls that are waiting for a backend.
    pub calls_in_flight: usize,
    /// The calls that one backend is given at a time.
    pub calls_per_backend: usize,
    /// The quick reads that go to an ordinary node as one batch.
    pub bundle: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            id: "gateway".to_owned(),
            state_window: 64,
            cache_bytes: 128 << 20,
            block_wait: Duration::from_secs(2),
            timeout: Duration::from_secs(30),
            trace_timeout: Duration::from_secs(120),
            hedge_after: Duration::from_secs(1),
            queue_wait: Duration::from_secs(5),
            max_head_age: Duration::from_secs(120),
            finality_depth: None,
            allow_methods: Vec::new(),
            deny_methods: Vec::new(),
            send_to: Vec::new(),
            limits: Limits::default(),
            access: Access::default(),
            method_rates: BTreeMap::new(),
            method_timeouts: BTreeMap::new(),
            method_pattern: None,
            denied_pattern: None,
            recent_blocks: None,
            max_block_range: None,
            balance: Balance::default(),
            mirror: false,
            compress_above: 32 << 10,
            data_dir: PathBuf::new(),
            disk_cache_bytes: 1 << 30,
            reporting: Reporting::default(),
        }
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            body_bytes: 32 << 20,
            batch_items: 10_000,
            nesting: 128,
            reply_bytes: 256 << 20,
            calls_in_flight: 16_384,
            calls_per_backend: 256,
            bundle: 32,
        }
    }
}
