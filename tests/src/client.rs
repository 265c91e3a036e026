//! A plain HTTP and JSON-RPC client that shares no code with the product's own.

use std::io;

use alloy_primitives::B256;
use bytes::Bytes;
use http::{HeaderMap, Request, header};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use sapwood_chain::{BlockRef, json as chain_json};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio_util::task::AbortOnDropHandle;

use crate::within;

/// An HTTP response, read whole.
#[derive(Clone, Debug)]
pub struct HttpReply {
    /// Its status code.
    pub status: u16,
    /// Its headers.
    pub headers: HeaderMap,
    /// Its body.
    pub body: Bytes,
}

impl HttpReply {
    /// The body as text.
    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).expect("a UTF-8 body")
    }

    /// The body as JSON.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body)
            .unwrap_or_else(|e| panic!("HTTP {}: {e}: {:.500}", self.status, self.text()))
    }
}

/// Sends a request, whose URI is absolute, on a connection of its own.
pub async fn http(request: Request<Bytes>) -> io::Result<HttpReply> {
    let what = format!("a reply from {}", request.uri());
    let (mut head, body) = request.into_parts();
    let authority = head.uri.authority().expect("an absolute URL").to_string();
    head.headers.entry(header::HOST).or_insert(authority.parse().expect("a host"));
    head.uri = head.uri.path_and_query().cloned().map(Into::into).unwrap_or_default();
    within(&what, async {
        let tcp = TcpStream::connect(authority).await?;
        tcp.set_nodelay(true)?;
        let exchange = async {
            let (mut sender, driver) = http1::handshake(TokioIo::new(tcp)).await?;
            let _driver = AbortOnDropHandle::new(tokio::spawn(driver));
            let response = sender.send_request(Request::from_parts(head, Full::new(body))).await?;
            let (head, body) = response.into_parts();
            let body = body.collect().await?.to_bytes();
            hyper::Result::Ok(HttpReply {
                status: head.status.as_u16(),
                headers: head.headers,
                body,
            })
        };
        exchange.await.map_err(io::Error::other)
    })
    .await
}

/// The number in a JSON quantity such as `"0x1f"`.
pub fn quantity(value: &Value) -> u64 {
    let number = value.as_str().and_then(chain_json::parse_quantity);
    number.unwrap_or_else(|| panic!("{value} is not a quantity"))
}

pub(crate) fn hash(value: &Value) -> B256 {
    serde_json::from_value(value.clone()).unwrap_or_else(|_| panic!("{value} is not a hash"))
}

/// A client of one URL.
#[derive(Clone, Debug)]
pub struct Rpc {
    url: String,
    headers: HeaderMap,
}

impl Rpc {
    /// A client of this `http://` URL.
    pub fn new(url: impl Into<String>) -> Self {
        Self { url: url.into(), headers: HeaderMap::new() }
    }

    /// The same client, which also sends this header.
    pub fn with(mut self, name: &'static str, value: &str) -> Self {
        self.headers.append(name, value.parse().expect("a header"));
        self
    }

    /// Sends any request to the URL with `path` appended.
    pub async fn send(
        &self,
        method: &str,
        path: &str,
        body: impl Into<Bytes>,
    ) -> io::Result<HttpReply> {
        let request = Request::builder().method(method).uri(format!("{}{path}", self.url));
        let mut request = request
            .header(header::CONTENT_TYPE, "application/json")
            .body(body.into())
            .expect("a valid URL");
        request.headers_mut().extend(self.headers.clone());
        http(request).await
    }

    /// The request object for a call.
    pub fn request(id: impl Into<Value>, method: &str, params: Value) -> Value {
        json!({ "jsonrpc": "2.0", "id": id.into(), "method": method, "params": params })
    }

    /// GETs the URL with `path` appended.
    pub async fn get(&self, path: &str) -> io::Result<HttpReply> {
        self.send("GET", path, "").await
    }

    /// POSTs any bytes as JSON.
    pub async fn try_post(&self, body: impl Into<Bytes>) -> io::Result<HttpReply> {
        self.send("POST", "", body).await
    }

    /// Like [`Self::try_post`], where a reply must come.
    pub async fn post(&self, body: impl Into<Bytes>) -> HttpReply {
        self.try_post(body).await.unwrap_or_else(|e| panic!("no reply from {}: {e}", self.url))
    }

    /// The call's result, or its error object. A failed connection is an error with no code.
    pub async fn try_call(&self, method: &str, params: Value) -> Result<Value, Value> {
        let reply = self.try_post(Self::request(1, method, params).to_string()).await;
        let mut reply = reply.map_err(|e| json!({ "message": e.to_string() }))?.json();
        match reply.get_mut("result") {
            Some(result) => Ok(result.take()),
            None => Err(reply["error"].take()),
        }
    }

    /// The result of a call that must succeed.
    pub async fn call(&self, method: &str, params: Value) -> Value {
        let outcome = self.try_call(method, params.clone()).await;
        outcome
            .unwrap_or_else(|error| panic!("{method} {:.500} failed: {error}", params.to_string()))
    }

    /// The error object of a call that must be refused.
    pub async fn error(&self, method: &str, params: Value) -> Value {
        match self.try_call(method, params.clone()).await {
            Err(error) if error["code"].is_i64() => error,
            other => panic!("{method} {params} was not refused: {other:?}"),
        }
    }

    /// `eth_blockNumber`.
    pub async fn block_number(&self) -> u64 {
        quantity(&self.call("eth_blockNumber", json!([])).await)
    }

    /// The block with this tag or hex number; `None` when there is none or the call fails.
    pub async fn block(&self, tag: &str) -> Option<BlockRef> {
        let block = self.try_call("eth_getBlockByNumber", json!([tag, false])).await.ok()?;
        chain_json::block_ref(block.to_string().as_bytes()).ok()
    }

    /// The canonical block at this height, which must exist.
    pub async fn block_at(&self, number: u64) -> BlockRef {
        let block = self.block(&format!("{number:#x}")).await;
        block.unwrap_or_else(|| panic!("{} has no block {number}", self.url))
    }

    /// The `latest` block.
    pub async fn head(&self) -> BlockRef {
        self.block("latest").await.unwrap_or_else(|| panic!("{} has no head", self.url))
    }

    /// Waits until `latest` is this block.
    pub async fn reaches(&self, block: BlockRef) {
        let what = format!("`latest` at {}", self.url);
        crate::eventually_eq(&what, Some(block), async || self.block("latest").await).await;
    }
}
