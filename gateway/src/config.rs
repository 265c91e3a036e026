//! The gateway's settings and their defaults.

use std::time::Duration;

use sapwood_upstream::Endpoint;

/// Settings shared by every chain of a gateway.
#[derive(Clone, Debug)]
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
            max_head_age: Duration::from_secs(120),
            finality_depth: None,
            allow_methods: Vec::new(),
            deny_methods: Vec::new(),
            send_to: Vec::new(),
            limits: Limits::default(),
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
        }
    }
}
