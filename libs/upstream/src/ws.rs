//! One WebSocket to a node, opened on first use and again after it breaks.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, header};
use jsonrpsee::{
    core::{
        ClientError,
        client::{self, ClientT, SubscriptionClientT},
        traits::ToRpcParams,
    },
    rpc_params,
    ws_client::{PingConfig, WsClient, WsClientBuilder},
};
use serde_json::value::RawValue;
use tokio::sync::Mutex;

use crate::{Endpoint, Reply, TransportError, http::CONNECT_TIMEOUT, tls};

/// Callers set their own, shorter, time limits.
const LONGEST_CALL: Duration = Duration::from_secs(3600);

pub(crate) struct Socket {
    endpoint: Endpoint,
    max_reply: usize,
    client: Mutex<Option<Arc<WsClient>>>,
}

/// An `eth_subscribe` subscription.
pub struct Subscription {
    notifications: client::Subscription<Box<RawValue>>,
    _socket: Arc<WsClient>,
}

impl Subscription {
    /// The next notification's result; `None` once the socket has closed.
    pub async fn next(&mut self) -> Option<Bytes> {
        self.notifications.next().await?.ok().map(into_bytes)
    }
}

struct Params(Box<RawValue>);

impl ToRpcParams for Params {
    fn to_rpc_params(self) -> serde_json::Result<Option<Box<RawValue>>> {
        Ok(Some(self.0))
    }
}

impl Socket {
    pub(crate) fn new(endpoint: Endpoint, max_reply: usize) -> Self {
        Self { endpoint, max_reply, client: Mutex::default() }
    }

    pub(crate) async fn call(&self, method: &str, params: &[u8]) -> Result<Reply, TransportError> {
        let params = serde_json::from_slice(params).map_err(|_| TransportError::Malformed)?;
        match self.connected().await?.request(method, Params(params)).await {
            Ok(result) => Ok(Reply::Result(into_bytes(result))),
            Err(ClientError::Call(error)) => {
                let json = serde_json::to_string(&error).map_err(|_| TransportError::Malformed)?;
                Reply::error(&json, &self.endpoint)
            }
            Err(error) => Err(TransportError::Broken(self.describe(&error))),
        }
    }

    pub(crate) async fn subscribe(&self, topic: &str) -> Result<Subscription, TransportError> {
        let socket = self.connected().await?;
        let notifications = socket
            .subscribe("eth_subscribe", rpc_params![topic], "eth_unsubscribe")
            .await
            .map_err(|error| TransportError::Broken(self.describe(&error)))?;
        Ok(Subscription { notifications, _socket: socket })
    }

    async fn connected(&self) -> Result<Arc<WsClient>, TransportError> {
        let mut slot = self.client.lock().await;
        if let Some(client) = slot.as_ref().filter(|client| client.is_connected()) {
            return Ok(client.clone());
        }
        let mut headers = HeaderMap::new();
        headers.extend(self.endpoint.authorization().map(|value| (header::AUTHORIZATION, value)));
        let limit = u32::try_from(self.max_reply).unwrap_or(u32::MAX);
        let mut builder = WsClientBuilder::new()
            .set_headers(headers)
            .max_request_size(limit)
            .max_response_size(limit)
            .max_concurrent_requests(4096)
            .connection_timeout(CONNECT_TIMEOUT)
            .request_timeout(LONGEST_CALL)
            .enable_ws_ping(PingConfig::new());
        if self.endpoint.is_tls() {
            builder = builder.with_custom_cert_store((**tls::CONFIG).clone());
        }
        let connecting = builder.build(self.endpoint.websocket_url());
        let client = tokio::time::timeout(CONNECT_TIMEOUT, connecting)
            .await
            .unwrap_or(Err(ClientError::RequestTimeout))
            .map_err(|error| TransportError::Connect(self.describe(&error)))?;
        Ok(slot.insert(Arc::new(client)).clone())
    }

    fn describe(&self, error: &ClientError) -> String {
        self.endpoint.scrub(&error.to_string()).into_owned()
    }
}

fn into_bytes(json: Box<RawValue>) -> Bytes {
    String::from(Box::<str>::from(json)).into()
}
