//! A pool of HTTP/1 connections to one node.
//!
//! The task that makes a call also drives its connection, so a call costs no task switch. A call
//! that is dropped closes its connection.

use std::{
    future::poll_fn,
    io,
    pin::{Pin, pin},
    task::{Context, Waker},
    time::Duration,
};

use bytes::Bytes;

use http::{HeaderMap, HeaderValue, Method, Request, StatusCode, Uri, header, response::Parts};
use http_body_util::{BodyExt, Full};
use hyper::{
    body::{Body, Incoming},
    client::conn::http1,
};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    sync::Semaphore,
    time::{Instant, timeout},
};
use tokio_rustls::TlsConnector;

use crate::{Endpoint, Reply, Resend, TransportError, tls, trace};

pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// Below the idle limit of the common nodes and load balancers.
const MAX_IDLE: Duration = Duration::from_secs(25);
const MAX_IDLE_CONNECTIONS: usize = 512;
const LARGE_REPLY: usize = 8 << 20;
/// Only this many large replies are read at once, so that a burst cannot exhaust memory.
static LARGE_READS: Semaphore = Semaphore::const_new(4);

trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

type Driver = http1::Connection<TokioIo<Box<dyn Io>>, Full<Bytes>>;

struct Connection {
    sender: http1::SendRequest<Full<Bytes>>,
    /// `None` once the connection has ended.
    driver: Option<Driver>,
    idle_since: Instant,
}

pub(crate) struct Pool {
    endpoint: Endpoint,
    target: Uri,
    headers: HeaderMap,
    max_reply: usize,
    #[expect(clippy::vec_box, reason = "a connection is large, and moves on every call")]
    idle: Mutex<Vec<Box<Connection>>>,
}

impl Pool {
    pub(crate) fn new(endpoint: Endpoint, max_reply: usize) -> Self {
        let mut headers = HeaderMap::new();
        headers.extend(HeaderValue::try_from(endpoint.authority()).map(|h| (header::HOST, h)));
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.extend(endpoint.authorization().map(|value| (header::AUTHORIZATION, value)));
        if endpoint.is_tls() {
            // TLS means a distant node: there, bytes cost more than the CPU to unpack them.
            headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
            headers.insert(header::USER_AGENT, HeaderValue::from_static("sapwood"));
        }
        let target = endpoint.target().parse().unwrap_or_default();
        Self { endpoint, target, headers, max_reply, idle: Mutex::default() }
    }

    pub(crate) fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// Posts one call.
    pub(crate) async fn post(&self, body: Bytes, resend: Resend) -> Result<Reply, TransportError> {
        let (head, body) = self.post_raw(body, resend).await?;
        let reply = Reply::parse(&body, &self.endpoint);
        match head.status {
            status if status.is_success() => reply,
            // Some providers send a node's own error under one of these.
            StatusCode::BAD_REQUEST | StatusCode::INTERNAL_SERVER_ERROR if reply.is_ok() => reply,
            status => {
                let seconds = || head.headers.get(header::RETRY_AFTER)?.to_str().ok()?.parse().ok();
                let retry_after = seconds().map(Duration::from_secs);
                Err(TransportError::Status { status: status.as_u16(), retry_after })
            }
        }
    }

    pub(crate) async fn post_raw(
        &self,
        body: Bytes,
        resend: Resend,
    ) -> Result<(Parts, Bytes), TransportError> {
        if let Some(connection) = self.reuse() {
            match self.exchange(connection, body.clone()).await {
                // The node may have closed the idle connection just as it was reused.
                Err(TransportError::Broken(_)) if resend == Resend::Allowed => {}
                outcome => return outcome,
            }
        }
        let connect = Box::pin(async {
            let connection = timeout(CONNECT_TIMEOUT, self.connect()).await??;
            Ok::<_, Box<dyn std::error::Error + Send + Sync>>(connection)
        });
        let connection = connect.await.map_err(|e| TransportError::Connect(e.to_string()))?;
        self.exchange(connection, body).await
    }

    fn reuse(&self) -> Option<Box<Connection>> {
        loop {
            let mut connection = self.idle.lock().pop()?;
            connection.drive(&mut Context::from_waker(Waker::noop()));
            if connection.sender.is_ready() && connection.idle_since.elapsed() < MAX_IDLE {
                return Some(connection);
            }
        }
    }

    async fn connect(&self) -> Result<Box<Connection>, Box<dyn std::error::Error + Send + Sync>> {
        let host = self.endpoint.host();
        let tcp = TcpStream::connect((host, self.endpoint.port())).await?;
        tcp.set_nodelay(true)?;
        let io: Box<dyn Io> = if self.endpoint.is_tls() {
            let connector = TlsConnector::from(tls::CONFIG.clone());
            Box::new(connector.connect(host.to_owned().try_into()?, tcp).await?)
        } else {
            Box::new(tcp)
        };
        let (sender, driver) =
            http1::Builder::new().writev(false).handshake(TokioIo::new(io)).await?;
        Ok(Box::new(Connection { sender, driver: Some(driver), idle_since: Instant::now() }))
    }

    async fn exchange(
        &self,
        mut connection: Box<Connection>,
        body: Bytes,
    ) -> Result<(Parts, Bytes), TransportError> {
        let mut request = Request::new(Full::new(body));
        *request.method_mut() = Method::POST;
        *request.uri_mut() = self.target.clone();
        *request.headers_mut() = self.headers.clone();
        let parent = trace::current().and_then(|parent| HeaderValue::try_from(parent).ok());
        parent.map(|parent| request.headers_mut().insert(trace::PARENT, parent));
        let response = connection.sender.send_request(request);
        let mut reading = pin!(async {
            let (head, body) = response.await.map_err(broken)?.into_parts();
            Ok::<_, TransportError>((head, self.read(body).await?))
        });
        let (head, mut body) = poll_fn(|cx| {
            connection.drive(cx);
            reading.as_mut().poll(cx)
        })
        .await?;
        self.release(connection);

        if head.headers.get(header::CONTENT_ENCODING).is_some_and(|coding| coding == "gzip") {
            body = Box::pin(self.unpack(body)).await?;
        }
        Ok((head, body))
    }

    fn release(&self, mut connection: Box<Connection>) {
        let now = Instant::now();
        connection.idle_since = now;
        let mut idle = self.idle.lock();
        if idle.first().is_some_and(|oldest| now - oldest.idle_since > MAX_IDLE) {
            idle.retain(|connection| now - connection.idle_since < MAX_IDLE);
        }
        if connection.driver.is_some() && idle.len() < MAX_IDLE_CONNECTIONS {
            idle.push(connection);
        }
    }

    async fn read(&self, mut body: Incoming) -> Result<Bytes, TransportError> {
        let mut whole = Vec::new();
        let mut large = None;
        while let Some(frame) = body.frame().await {
            let Ok(chunk) = frame.map_err(broken)?.into_data() else { continue };
            let expected = (body.size_hint().lower() as usize).saturating_add(chunk.len());
            if whole.len().saturating_add(expected) > self.max_reply {
                return Err(TransportError::TooLarge(self.max_reply));
            }
            if whole.is_empty() && body.is_end_stream() {
                return Ok(chunk);
            }
            if whole.len() + expected > LARGE_REPLY && large.is_none() {
                large = LARGE_READS.acquire().await.ok();
            }
            whole.reserve(expected);
            whole.extend_from_slice(&chunk);
        }
        Ok(whole.into())
    }

    async fn unpack(&self, packed: Bytes) -> Result<Bytes, TransportError> {
        let limit = self.max_reply;
        let permit = LARGE_READS.acquire().await;
        let unpack = move || {
            let _permit = permit;
            crate::gunzip(&packed, limit).map(Bytes::from).map_err(|error| match error.kind() {
                io::ErrorKind::FileTooLarge => TransportError::TooLarge(limit),
                _ => TransportError::Malformed,
            })
        };
        tokio::task::spawn_blocking(unpack).await.map_err(broken)?
    }
}

impl Connection {
    fn drive(&mut self, cx: &mut Context<'_>) {
        // A failure reaches the call through its response or its body.
        self.driver.take_if(|driver| Pin::new(driver).poll(cx).is_ready());
    }
}

fn broken(error: impl std::error::Error) -> TransportError {
    TransportError::Broken(error.to_string())
}
