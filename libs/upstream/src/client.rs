//! Calls to one node, over whichever transport its URL names.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use sapwood_sdk::v1::NodeStatus;
use tokio::sync::watch;

use crate::{
    Cause, Endpoint, Reply, Subscription, TransportError, account::Account, bundle::Bundler,
    http::Pool, node::Link, ws::Socket,
};

/// A client's limits.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// The largest reply, after unpacking.
    pub max_reply_bytes: usize,
    /// The time limit of the typed queries. [`Client::send`] has none of its own.
    pub query_timeout: Duration,
    /// What its calls are counted as.
    pub cause: Cause,
    /// The most quick reads that are sent as one batch, to a node that is not a provider.
    pub bundle: usize,
}

impl From<Cause> for Options {
    fn from(cause: Cause) -> Self {
        Self { cause, ..Self::default() }
    }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            max_reply_bytes: 256 << 20,
            query_timeout: Duration::from_secs(10),
            cause: Cause::Probe,
            bundle: 1,
        }
    }
}

/// Whether a request may reach the node twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resend {
    /// It only reads.
    Allowed,
    /// It may change something.
    Never,
}

/// A client for one node. Clones share its connections.
#[derive(Clone)]
pub struct Client(Arc<Shared>, Cause);

struct Shared {
    endpoint: Endpoint,
    options: Options,
    account: Arc<Account>,
    pool: Arc<Pool>,
    bundler: Option<Arc<Bundler>>,
    socket: Socket,
    link: OnceLock<Link>,
}

impl Client {
    /// A client that connects on first use.
    pub fn new(endpoint: Endpoint, options: Options) -> Self {
        let pool = Arc::new(Pool::new(endpoint.clone(), options.max_reply_bytes));
        let bundles = options.bundle > 1
            && endpoint.is_bare()
            && !endpoint.is_tls()
            && !endpoint.is_websocket();
        Self(
            Arc::new(Shared {
                bundler: bundles.then(|| Arc::new(Bundler::new(pool.clone(), options.bundle))),
                pool,
                link: OnceLock::new(),
                account: Account::of(&endpoint),
                socket: Socket::new(endpoint.clone(), options.max_reply_bytes),
                endpoint,
                options,
            }),
            options.cause,
        )
    }

    /// The same client, with its calls counted and budgeted under another cause.
    pub fn on_behalf(&self, cause: Cause) -> Self {
        Self(self.0.clone(), cause)
    }

    /// The node.
    pub fn endpoint(&self) -> &Endpoint {
        &self.0.endpoint
    }

    pub(crate) fn options(&self) -> &Options {
        &self.0.options
    }

    /// The backend's status, for as long as it is a Sapwood query node and can be reached.
    ///
    /// The first use asks a remote backend what it is, in the background, so the status starts as
    /// `None`. From then on, calls to a Sapwood node share one stream. Needs a tokio runtime.
    pub fn node_status(&self) -> watch::Receiver<Option<NodeStatus>> {
        let Shared { endpoint, options, pool, link, .. } = &*self.0;
        match endpoint.local_node() {
            Some(node) => node.status(),
            None => {
                link.get_or_init(|| Link::start(endpoint.clone(), *options, pool.clone())).status()
            }
        }
    }

    /// Makes one call. `params` is JSON.
    pub async fn send(
        &self,
        method: &str,
        params: &[u8],
        resend: Resend,
    ) -> Result<Reply, TransportError> {
        self.charge(method, self.1)?;
        self.send_charged(method, params, resend).await
    }

    /// Whether it has a budget of calls.
    pub fn has_budget(&self) -> bool {
        self.0.account.has_budget()
    }

    /// Counts a call under `label`, which must be one of few, and takes it from the node's budget.
    pub fn charge(&self, label: &str, cause: Cause) -> Result<(), TransportError> {
        match self.0.endpoint.local_node() {
            Some(_) => Ok(()),
            None => self.0.account.charge(label, cause),
        }
    }

    /// Makes a call that [`Self::charge`] has allowed.
    pub async fn send_charged(
        &self,
        method: &str,
        params: &[u8],
        resend: Resend,
    ) -> Result<Reply, TransportError> {
        let Shared { endpoint, options, link, .. } = &*self.0;
        let reply = if let Some(node) = endpoint.local_node() {
            node.call(method, params).await
        } else if let Some(link) = link.get()
            && let Some(outcome) = link.call(method, params).await
        {
            outcome?
        } else {
            // Boxed, so that calls which go another way do not pay for its size.
            let alone = || Box::pin(self.send_json_rpc(method, params, resend));
            // A batch that is late is sent twice, and carries no caller's trace.
            return match self
                .0
                .bundler
                .as_ref()
                .filter(|_| !self.has_budget() && !crate::trace::is_sampled())
            {
                Some(bundler) => bundler.call(method, params, alone).await,
                None => alone().await,
            };
        };
        if reply.json().len() > options.max_reply_bytes {
            return Err(TransportError::TooLarge(options.max_reply_bytes));
        }
        Ok(reply)
    }

    async fn send_json_rpc(
        &self,
        method: &str,
        params: &[u8],
        resend: Resend,
    ) -> Result<Reply, TransportError> {
        if self.0.endpoint.is_websocket() {
            return Box::pin(self.0.socket.call(method, params)).await;
        }
        let mut body = Vec::with_capacity(method.len() + params.len() + 48);
        body.extend_from_slice(br#"{"jsonrpc":"2.0","id":1,"method":"#);
        serde_json::to_writer(&mut body, method).map_err(|_| TransportError::Malformed)?;
        body.extend_from_slice(br#","params":"#);
        body.extend_from_slice(params);
        body.push(b'}');
        let outcome = self.0.pool.post(body.into(), resend).await;
        if let (Err(TransportError::Connect(_)), Some(link)) = (&outcome, self.0.link.get()) {
            link.went_away();
        }
        outcome
    }

    /// Subscribes to `newHeads` or another topic. For an HTTP URL it tries WebSocket at the same
    /// address, which many nodes and providers offer.
    pub async fn subscribe(&self, topic: &str) -> Result<Subscription, TransportError> {
        if self.0.endpoint.local_node().is_some() {
            return Err(TransportError::Connect("a local node has no subscriptions".into()));
        }
        tokio::time::timeout(self.0.options.query_timeout, self.0.socket.subscribe(topic))
            .await
            .unwrap_or(Err(TransportError::Timeout))
    }
}
