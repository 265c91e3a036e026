//! A one-member etcd, read and written through its JSON gateway.

use std::{collections::BTreeMap, net::SocketAddr};

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{Request, header};
use serde_json::{Value, json};

use super::{PASSWORD, USER};
use crate::{Certs, Port, Process, Ready, http, process::deref_to_process, tool};

/// A running etcd.
#[derive(Debug)]
pub struct Etcd {
    process: Process,
    plain: Port,
    tls: Option<Port>,
    _peer: Port,
    authenticates: bool,
}
deref_to_process!(Etcd);

impl Etcd {
    /// Starts an empty one.
    pub async fn start() -> Self {
        Self::launch(None).await
    }

    /// Starts one that takes TLS and demands [`USER`] and [`PASSWORD`].
    pub async fn start_secure(certs: &Certs) -> Self {
        let mut etcd = Self::launch(Some(certs)).await;
        etcd.request("auth/user/add", json!({ "name": USER, "password": PASSWORD })).await;
        etcd.request("auth/role/add", json!({ "name": "root" })).await;
        etcd.request("auth/user/grant", json!({ "user": USER, "role": "root" })).await;
        etcd.request("auth/enable", json!({})).await;
        etcd.authenticates = true;
        etcd
    }

    async fn launch(certs: Option<&Certs>) -> Self {
        let (plain, peer, tls) = (Port::reserve(), Port::reserve(), certs.map(|_| Port::reserve()));
        let mut process =
            Process::new("etcd", tool("etcd"), Ready::Http(format!("{}/health", plain.url())));
        let mut clients = plain.url();
        if let Some((certs, port)) = certs.zip(tls.as_ref()) {
            clients += &format!(",https://{port}");
            process.command().arg("--cert-file").arg(&certs.cert).arg("--key-file").arg(&certs.key);
        }
        process
            .command()
            .args(["--data-dir=data", "--logger=zap", "--log-level=warn", "--bcrypt-cost=4"])
            // The shortest lease is one and a half election timeouts.
            .args(["--heartbeat-interval=50", "--election-timeout=500"])
            .args(["--listen-client-urls", &clients, "--advertise-client-urls", &clients])
            .args(["--listen-peer-urls", &peer.url(), "--initial-advertise-peer-urls", &peer.url()])
            .arg(format!("--initial-cluster=default={}", peer.url()));
        process.restart().await;
        Self { process, plain, tls, _peer: peer, authenticates: false }
    }

    /// The address behind [`Self::url`].
    pub fn addr(&self) -> SocketAddr {
        self.tls.as_ref().unwrap_or(&self.plain).addr()
    }

    /// Its client URL, which is `https://` for a secure one.
    pub fn url(&self) -> String {
        self.tls.as_ref().map_or_else(|| self.plain.url(), |port| format!("https://{port}"))
    }

    /// Sets a key.
    pub async fn put(&self, key: &str, value: &str) {
        self.request("kv/put", json!({ "key": encode(key), "value": encode(value) })).await;
    }

    /// Removes a key.
    pub async fn delete(&self, key: &str) {
        self.request("kv/deleterange", json!({ "key": encode(key) })).await;
    }

    /// A key's value.
    pub async fn get(&self, key: &str) -> Option<String> {
        self.list(key).await.remove(key)
    }

    /// The keys that start with `prefix`, and their values.
    pub async fn list(&self, prefix: &str) -> BTreeMap<String, String> {
        let start = if prefix.is_empty() { "\0" } else { prefix };
        let end = [prefix.as_bytes(), &[0xff]].concat();
        let range = json!({ "key": encode(start), "range_end": encode(end) });
        let reply = self.request("kv/range", range).await;
        let pairs = reply["kvs"].as_array().into_iter().flatten();
        pairs.map(|pair| (decode(&pair["key"]), decode(&pair["value"]))).collect()
    }

    /// Discards all history, so that a watch cannot resume from an earlier revision.
    pub async fn compact(&self) {
        let reply = self.request("kv/range", json!({ "key": encode("\0") })).await;
        let revision = &reply["header"]["revision"];
        self.request("kv/compaction", json!({ "revision": revision, "physical": true })).await;
    }

    /// Makes any call of the JSON gateway, such as `lease/revoke`.
    pub async fn request(&self, path: &str, body: Value) -> Value {
        let mut token = Value::Null;
        if self.authenticates {
            let login = json!({ "name": USER, "password": PASSWORD });
            token = self.post("auth/authenticate", login, None).await["token"].take();
        }
        self.post(path, body, token.as_str()).await
    }

    async fn post(&self, path: &str, body: Value, token: Option<&str>) -> Value {
        let mut request = Request::post(format!("{}/v3/{path}", self.plain.url()));
        if let Some(token) = token {
            request = request.header(header::AUTHORIZATION, token);
        }
        let request = request.body(body.to_string().into()).expect("a valid request");
        let reply = http(request).await.expect("a reply from etcd");
        assert_eq!(reply.status, 200, "etcd refused {path}: {}", reply.text());
        reply.json()
    }
}

fn encode(bytes: impl AsRef<[u8]>) -> String {
    BASE64_STANDARD.encode(bytes)
}

fn decode(value: &Value) -> String {
    let bytes = BASE64_STANDARD.decode(value.as_str().unwrap_or_default()).expect("base64");
    String::from_utf8_lossy(&bytes).into_owned()
}
