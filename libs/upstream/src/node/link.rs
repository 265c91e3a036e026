//! Finds out whether a remote backend is a Sapwood node, and keeps the streams to one open.

use std::{convert::Infallible, error::Error, sync::Arc, time::Duration};

use arc_swap::ArcSwapOption;
use sapwood_sdk::v1::{
    NodeStatus, WatchNodeRequest, node_reply::Outcome, node_service_client::NodeServiceClient,
};
use tokio::{
    sync::{Notify, watch},
    task::AbortHandle,
    time::{sleep, timeout},
};
use tonic::{
    Code, Status,
    transport::{Certificate, Channel, ClientTlsConfig},
};

use super::{NODE_VERSION_PREFIX, exchange::Exchange};
use crate::{
    Endpoint, ErrorKind, Options, Reply, Resend, TransportError,
    http::{CONNECT_TIMEOUT, Pool},
    tls,
};

const FIRST_RETRY: Duration = Duration::from_millis(50);
/// Asking a backend that takes no connections costs it nothing.
const SLOWEST_RECONNECT: Duration = Duration::from_secs(1);
const SLOWEST_RETRY: Duration = Duration::from_secs(60);
const PING_EVERY: Duration = Duration::from_secs(1);
const PING_TIMEOUT: Duration = Duration::from_secs(4);
const WINDOW_BYTES: u32 = 16 << 20;
/// A message may hold many replies, and one over its caller's limit must not fail the others.
const MESSAGE_HEADROOM: usize = 512 << 20;

pub(crate) struct Link {
    shared: Arc<Shared>,
    task: Option<AbortHandle>,
}

struct Shared {
    endpoint: Endpoint,
    options: Options,
    status: watch::Sender<Option<NodeStatus>>,
    exchange: ArcSwapOption<Exchange>,
    went_away: Notify,
}

impl Link {
    pub(crate) fn start(endpoint: Endpoint, options: Options, pool: Arc<Pool>) -> Self {
        // A path or a key means a provider, which charges for questions.
        let possible = endpoint.is_bare() && !endpoint.is_websocket();
        let shared = Arc::new(Shared {
            endpoint,
            options,
            status: watch::Sender::default(),
            exchange: ArcSwapOption::empty(),
            went_away: Notify::new(),
        });
        let task = possible.then(|| tokio::spawn(shared.clone().run(pool)).abort_handle());
        Self { shared, task }
    }

    pub(crate) fn status(&self) -> watch::Receiver<Option<NodeStatus>> {
        self.shared.status.subscribe()
    }

    /// Another program may have taken the backend's place.
    pub(crate) fn went_away(&self) {
        self.shared.went_away.notify_waiters();
    }

    /// Makes a call on the stream. `None` means that it was not sent, and must go another way.
    pub(crate) async fn call(
        &self,
        method: &str,
        params: &[u8],
    ) -> Option<Result<Reply, TransportError>> {
        let exchange = self.shared.exchange.load_full()?;
        Some(exchange.call(method, params).await?.and_then(|outcome| match outcome {
            Some(Outcome::Result(json)) if !json.is_empty() => Ok(Reply::Result(json)),
            Some(Outcome::Error(json)) => {
                Reply::error(&String::from_utf8_lossy(&json), &self.shared.endpoint)
            }
            _ => Err(TransportError::Malformed),
        }))
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.task.iter().for_each(AbortHandle::abort);
    }
}

/// Withdraws the stream and the status, however the session ends.
struct Session<'a>(&'a Shared, Arc<Exchange>);

impl Drop for Session<'_> {
    fn drop(&mut self) {
        self.0.exchange.store(None);
        self.1.close("the node's stream ended");
        self.0.status.send_if_modified(|status| status.take().is_some());
    }
}

impl Shared {
    async fn run(self: Arc<Self>, pool: Arc<Pool>) {
        let mut retry = FIRST_RETRY;
        loop {
            let longest = match self.names_itself_a_node(&pool).await {
                Ok(true) => {
                    let Err(ended) = self.session(&mut retry).await;
                    tracing::debug!(backend = self.endpoint.id(), "node streams ended: {ended}");
                    // A gateway passes on its node's name, and does not have its service.
                    (ended.code() != Code::Unimplemented).then_some(SLOWEST_RECONNECT)
                }
                Ok(false) => None,
                Err(TransportError::Connect(_)) => Some(SLOWEST_RECONNECT),
                Err(_) => Some(SLOWEST_RETRY),
            };
            if longest.is_none() {
                self.went_away.notified().await;
            }
            retry = retry.min(longest.unwrap_or(SLOWEST_RETRY));
            sleep(retry).await;
            retry *= 2;
        }
    }

    async fn names_itself_a_node(&self, pool: &Pool) -> Result<bool, TransportError> {
        let body = r#"{"jsonrpc":"2.0","id":1,"method":"web3_clientVersion","params":[]}"#;
        let asking = timeout(self.options.query_timeout, pool.post(body.into(), Resend::Allowed));
        match asking.await.unwrap_or(Err(TransportError::Timeout)) {
            Ok(Reply::Result(json)) => Ok(serde_json::from_slice::<String>(&json)
                .is_ok_and(|version| version.starts_with(NODE_VERSION_PREFIX))),
            Ok(Reply::Error(error)) if error.kind() == ErrorKind::Throttled => {
                Err(TransportError::Status { status: 429, retry_after: None })
            }
            Ok(Reply::Error(_))
            | Err(TransportError::Status { status: 400..=428, .. } | TransportError::Malformed) => {
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }

    /// Serves calls and passes on the status until either stream ends.
    async fn session(&self, retry: &mut Duration) -> Result<Infallible, Status> {
        let session = Session(self, Arc::default());
        let opening = async {
            let channel = self.connect().await.map_err(Status::from_error)?;
            let limit = self.options.max_reply_bytes.saturating_add(MESSAGE_HEADROOM);
            let mut node = NodeServiceClient::new(channel).max_decoding_message_size(limit);
            let statuses = node.watch_node(WatchNodeRequest {}).await?.into_inner();
            let replies = node.exchange(session.1.clone().requests()).await?.into_inner();
            Ok::<_, Status>((statuses, replies))
        };
        let opened = timeout(self.options.query_timeout, opening).await;
        let (mut statuses, mut replies) = opened.map_err(|_| Status::unavailable("no reply"))??;
        self.exchange.store(Some(session.1.clone()));
        let watching = async {
            while let Some(message) = statuses.message().await? {
                *retry = FIRST_RETRY;
                self.status.send_replace(message.status);
            }
            Err(Status::unavailable("WatchNode ended"))
        };
        let reading = async {
            while let Some(message) = replies.message().await? {
                session.1.deliver(message.replies);
            }
            Err(Status::unavailable("Exchange ended"))
        };
        tokio::select! {
            biased;
            ended = reading => ended,
            ended = watching => ended,
        }
    }

    async fn connect(&self) -> Result<Channel, Box<dyn Error + Send + Sync>> {
        let url = self.endpoint.bare_url().unwrap_or_default().to_owned();
        let mut endpoint = Channel::from_shared(url)?
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(PING_EVERY)
            .keep_alive_timeout(PING_TIMEOUT)
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(2 * WINDOW_BYTES);
        if self.endpoint.is_tls() {
            endpoint = endpoint.tls_config(match tls::OWN_ROOTS.get() {
                Some(pem) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)),
                None => ClientTlsConfig::new().with_native_roots(),
            })?;
        }
        Ok(endpoint.connect().await?)
    }
}
