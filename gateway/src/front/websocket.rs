//! JSON-RPC over WebSocket: each message is answered as an HTTP body would be.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{FutureExt, SinkExt, StreamExt, stream::SelectAll};
use http::{HeaderMap, Request, Response, StatusCode, header};
use hyper::{body::Incoming, upgrade::Upgraded};
use hyper_util::rt::TokioIo;
use sapwood_upstream::trace::{self, SpanKind};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    task::JoinSet,
    time::{Instant, interval_at, timeout},
};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        self, Message as Frame,
        handshake::server::create_response_with_body,
        protocol::{CloseFrame, Role, WebSocketConfig, frame::coding::CloseCode},
    },
};
use tonic::body::Body;

use super::{json_rpc, text};
use crate::{
    access::{Pass, Renewal},
    chains::Chains,
    error::Error,
    exchange::{self, Exchanged},
    rpc::{
        envelope::{self, Envelope},
        output::Output,
    },
    stack::Client,
    watching::{Message, Notifications, Subscriptions},
};

/// No more is read from a socket while this many of its messages are being answered.
const IN_FLIGHT: usize = 256;
/// The same for the calls in them. A larger batch runs alone.
const SEATS: usize = 1024;
const PING_EVERY: Duration = Duration::from_secs(20);
/// A client that neither reads nor answers a ping for this long is dropped.
const SILENCE: Duration = Duration::from_secs(90);
const FAREWELL: Duration = Duration::from_secs(5);

/// Why a socket closes.
type Closing = (CloseCode, String);

pub(super) fn is_wanted(headers: &HeaderMap) -> bool {
    headers.get(header::UPGRADE).is_some_and(|to| to.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

/// Browsers do not apply CORS to sockets, so the origin is checked here. Some libraries that are not
/// browsers give the gateway's own.
fn is_foreign(headers: &HeaderMap) -> bool {
    let Some(origin) = headers.get(header::ORIGIN) else { return false };
    let host =
        origin.to_str().ok().and_then(|origin| origin.split_once("://")).map(|parts| parts.1);
    host.is_none_or(|host| headers.get(header::HOST).is_none_or(|own| own != host))
}

pub(super) fn accept(
    chains: Arc<Chains>,
    mut request: Request<Incoming>,
    origin_allowed: bool,
) -> Response<Body> {
    if !origin_allowed && is_foreign(request.headers()) {
        return text(StatusCode::FORBIDDEN, "this origin is not allowed; see --cors-origin");
    }
    let Ok(response) = create_response_with_body(&request, Body::empty) else {
        return text(StatusCode::BAD_REQUEST, "that is not a WebSocket handshake");
    };
    let (upgrade, (head, _)) = (hyper::upgrade::on(&mut request), request.into_parts());
    let (pass, pool) = (Pass::read(&chains, &head), json_rpc::pool(&head));
    let chain = pass
        .clone()
        .show(&chains)
        .and_then(|_| Ok(chains.select(head.uri.path().trim_matches('/'))?));
    let client = match chain {
        Ok(chain) => Client { chain, pool, caller: None, message: None },
        Err(error) => return json_rpc::response(Exchanged::refusal(None, &error)),
    };
    // Most sockets only listen, so the buffers start small.
    let limit = Some(chains.config.load().limits.body_bytes);
    let config = WebSocketConfig::default()
        .read_buffer_size(2048)
        .max_message_size(limit)
        .max_frame_size(limit);
    chains.tasks.clone().spawn(async move {
        let Ok(io) = upgrade.await else { return };
        let stream =
            WebSocketStream::from_raw_socket(TokioIo::new(io), Role::Server, Some(config)).await;
        let (subscriptions, answering) = Default::default();
        let seats = Arc::new(Semaphore::new(SEATS));
        Socket { chains, client, pass, stream, subscriptions, answering, seats }.run().await;
    });
    response
}

/// A reply, the subscriptions that it opens, and the seats of its calls.
type Answered = (Output, Vec<Notifications>, Option<OwnedSemaphorePermit>);

struct Socket {
    chains: Arc<Chains>,
    client: Client,
    pass: Pass,
    stream: WebSocketStream<TokioIo<Upgraded>>,
    subscriptions: Subscriptions,
    /// Tasks of their own, so that a client that stops reading holds up no call merged with its own.
    answering: JoinSet<Answered>,
    /// One for each call whose reply has not been written.
    seats: Arc<Semaphore>,
}

impl Socket {
    async fn run(mut self) {
        let Some((code, mut reason)) = self.serve().await else { return };
        // A close frame holds 123 bytes.
        reason.truncate(reason.floor_char_boundary(120));
        let farewell = async {
            while let Some(Ok((reply, ..))) = self.answering.join_next().await {
                self.send(into_text(reply)).await?;
            }
            self.stream.close(Some(CloseFrame { code, reason: reason.into() })).await.ok()?;
            if code == CloseCode::Size {
                // With the rest unread, closing would reset the connection before the client saw why.
                tokio::io::copy(self.stream.get_mut(), &mut tokio::io::sink()).await.ok()?;
            }
            while self.stream.next().await?.is_ok() {}
            Some(())
        };
        let _ = timeout(FAREWELL, Box::pin(farewell)).await;
    }

    /// `None` when the client has gone.
    async fn serve(&mut self) -> Option<Closing> {
        let (stop, mut notifications) =
            (self.client.chain.stop.child_token(), SelectAll::<Notifications>::new());
        let (mut pings, mut heard) =
            (interval_at(Instant::now() + PING_EVERY, PING_EVERY), Instant::now());
        let mut renewal = Renewal::new(self.chains.clone(), self.pass.clone());
        loop {
            if let Err(error) = renewal.check() {
                return Some((CloseCode::Policy, error.to_string()));
            }
            tokio::select! {
                () = stop.cancelled() => return Some((CloseCode::Away, "this gateway is stopping".into())),
                frame = self.stream.next(), if self.answering.len() < IN_FLIGHT => {
                    heard = Instant::now();
                    match frame? {
                        Ok(Frame::Text(text)) => self.answer(text.into()),
                        Ok(Frame::Binary(bytes)) => self.answer(bytes),
                        Ok(_) => {}
                        Err(tungstenite::Error::Capacity(why)) => return Some((CloseCode::Size, why.to_string())),
                        Err(_) => return None,
                    }
                }
                Some(answered) = self.answering.join_next() => {
                    // Replies that are ready together share a write.
                    let mut answered = Some(answered);
                    while let Some((reply, opened, _seats)) = answered.transpose().ok()? {
                        self.queue(into_text(reply)).await?;
                        notifications.extend(opened);
                        answered = self.answering.try_join_next();
                    }
                    within_silence(self.stream.flush()).await?;
                }
                Some(notification) = notifications.next() => match notification {
                    Ok(notification) => self.send(notification).await?,
                    Err(_) if stop.is_cancelled() => {}
                    Err(reason) => return Some((CloseCode::Error, reason)),
                },
                _ = pings.tick() => {
                    (heard.elapsed() < SILENCE || self.answering.len() >= IN_FLIGHT).then_some(())?;
                    within_silence(self.stream.send(Frame::Ping(Bytes::new()))).await?;
                }
            }
        }
    }

    async fn queue(&mut self, text: String) -> Option<()> {
        if text.is_empty() {
            Some(())
        } else {
            within_silence(self.stream.feed(Frame::text(text))).await
        }
    }

    async fn send(&mut self, text: String) -> Option<()> {
        self.queue(text).await?;
        within_silence(self.stream.flush()).await
    }

    fn answer(&mut self, body: Bytes) {
        let message = Arc::new(Message {
            subscriptions: self.subscriptions.clone(),
            opened: Default::default(),
        });
        let (chains, pass, client) = (self.chains.clone(), self.pass.clone(), self.client.clone());
        let seats = self.seats.clone();
        self.answering.spawn(trace::span("gateway", SpanKind::Server, None, async move {
            let mut seated = None;
            let exchange = async {
                let (started, caller) = (Instant::now(), pass.show(&chains)?);
                let envelope = envelope::parse(&body, &chains.config.load().limits)?;
                let calls = if let Envelope::Batch(items) = &envelope { items.len() } else { 1 };
                seated = seats.acquire_many_owned(calls.min(SEATS) as u32).await.ok();
                let asking = Client {
                    caller: Some(caller.clone()),
                    message: Some(message.clone()),
                    ..client.clone()
                };
                let exchanged = exchange::run(asking, envelope).await;
                chains.account(&client.chain, &caller, body.len(), &exchanged, started.elapsed());
                Ok::<_, Error>(exchanged)
            };
            let output =
                exchange.await.unwrap_or_else(|error| Exchanged::refusal(None, &error)).output;
            let opened = std::mem::take(&mut *message.opened.lock());
            (output, opened, seated)
        }));
    }
}

fn into_text(output: Output) -> String {
    String::from_utf8(output.into_vec()).unwrap_or_default()
}

/// A write that is taken at once needs no timer.
async fn within_silence(
    mut write: impl Future<Output = tungstenite::Result<()>> + Unpin,
) -> Option<()> {
    match (&mut write).now_or_never() {
        Some(written) => written.ok(),
        None => Box::pin(timeout(SILENCE, write)).await.ok()?.ok(),
    }
}
