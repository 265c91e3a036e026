//! A JSON-RPC client over WebSocket.

use std::collections::VecDeque;

use futures::{SinkExt, StreamExt};
use serde_json::Value;
use tokio::net::TcpStream;
use tokio_tungstenite::{
    WebSocketStream, client_async_with_config,
    tungstenite::{Error, Message, client::IntoClientRequest, protocol::WebSocketConfig},
};

use crate::{Rpc, within};

/// An open socket.
pub struct Socket {
    stream: WebSocketStream<TcpStream>,
    /// Notifications that came while a reply was awaited.
    early: VecDeque<Value>,
}

impl Socket {
    /// Connects to an `http://` URL.
    pub async fn open(url: &str) -> Self {
        Self::try_open(url, &[]).await.expect("a WebSocket")
    }

    /// The same with more headers. The error is the HTTP status of a refusal.
    pub async fn try_open(url: &str, headers: &[(&'static str, &str)]) -> Result<Self, u16> {
        let mut request = url.replacen("http", "ws", 1).into_client_request().expect("a URL");
        for (name, value) in headers {
            request.headers_mut().insert(*name, value.parse().expect("a header"));
        }
        let tcp = TcpStream::connect(request.uri().authority().expect("a host").as_str())
            .await
            .expect("a connection");
        tcp.set_nodelay(true).expect("TCP_NODELAY");
        match client_async_with_config(
            request,
            tcp,
            Some(WebSocketConfig::default().read_buffer_size(4096)),
        )
        .await
        {
            Ok((stream, _)) => Ok(Self { stream, early: VecDeque::new() }),
            Err(Error::Http(response)) => Err(response.status().as_u16()),
            Err(error) => panic!("no handshake: {error}"),
        }
    }

    /// Sends any text.
    pub async fn send(&mut self, text: impl ToString) {
        self.stream.send(Message::text(text.to_string())).await.expect("an open socket");
    }

    /// The next message, or the code and reason that the socket was closed with.
    pub async fn receive(&mut self) -> Result<String, (u16, String)> {
        loop {
            match within("a message", self.stream.next())
                .await
                .expect("a close frame")
                .expect("a frame")
            {
                Message::Text(text) => return Ok(text.to_string()),
                Message::Close(Some(close)) => {
                    return Err((close.code.into(), close.reason.to_string()));
                }
                _ => {}
            }
        }
    }

    async fn json(&mut self) -> Value {
        self.receive().await.expect("an open socket").parse().expect("JSON")
    }

    /// A call's whole reply.
    pub async fn call(&mut self, method: &str, params: Value) -> Value {
        self.send(Rpc::request(1, method, params)).await;
        loop {
            match self.json().await {
                reply if reply["id"] == 1 => return reply,
                notification => self.early.push_back(notification),
            }
        }
    }

    /// The result of the next notification, which must be of this subscription.
    pub async fn notification(&mut self, id: &Value) -> Value {
        let mut message = match self.early.pop_front() {
            Some(message) => message,
            None => self.json().await,
        };
        assert_eq!(
            (&message["method"], &message["params"]["subscription"]),
            (&"eth_subscription".into(), id)
        );
        message["params"]["result"].take()
    }
}
