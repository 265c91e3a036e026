//! A node's URL. Providers put keys in the path, query and user info, so only the id is ever shown.

use std::{
    borrow::Cow,
    fmt,
    net::{IpAddr, SocketAddr},
    str::FromStr,
    sync::Arc,
};

use alloy_primitives::{hex, keccak256_uncached};
use base64::{Engine, prelude::BASE64_STANDARD};
use http::HeaderValue;
use percent_encoding::percent_decode_str;
use url::{Position, Url};

use crate::{LocalNode, node::Local};

/// Shorter parts of a URL, such as `v2` or `rpc`, are words and not keys.
const SHORTEST_KEY: usize = 8;

/// Where a node listens. It displays as its [`id`](Self::id).
#[derive(Clone, PartialEq, Eq)]
pub struct Endpoint {
    url: Url,
    id: String,
    secrets: Vec<String>,
    local: Option<Local>,
}

/// Why a text is not a node's URL. It never repeats the text.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EndpointError {
    /// It has no usable scheme.
    #[error("a node's URL begins with http://, https://, ws:// or wss://")]
    Scheme,
    /// It is not a URL.
    #[error("not a URL: {0}")]
    Syntax(url::ParseError),
}

impl FromStr for Endpoint {
    type Err = EndpointError;

    fn from_str(text: &str) -> Result<Self, EndpointError> {
        let scheme = text.trim().split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
        if !matches!(scheme.as_deref(), Some("http" | "https" | "ws" | "wss")) {
            return Err(EndpointError::Scheme);
        }
        let url = Url::parse(text).map_err(EndpointError::Syntax)?;
        let written = url.query().unwrap_or_default().split('&');
        let parts = (url.path().split('/').map(Cow::from))
            .chain(url.query_pairs().map(|(_, value)| value))
            .chain(written.map(|pair| pair.split_once('=').map_or(pair, |pair| pair.1).into()))
            .chain([url.username().into(), url.password().unwrap_or_default().into()]);
        let secrets = parts.filter(|part| part.len() >= SHORTEST_KEY).map(Into::into).collect();
        let mut endpoint = Self { url, id: String::new(), secrets, local: None };
        endpoint.id = format!("{}_{}", endpoint.host(), endpoint.port());
        if !endpoint.is_bare() {
            endpoint.id +=
                &format!("_{}", hex::encode(&keccak256_uncached(endpoint.url.as_str())[..3]));
        }
        Ok(endpoint)
    }
}

impl Endpoint {
    /// A query node in this process, named `id`. It has no URL that another process could use.
    pub fn local(id: impl Into<String>, node: Arc<dyn LocalNode>) -> Self {
        let url = Url::parse("local://process/node").expect("a constant URL");
        Self { url, id: id.into(), secrets: Vec::new(), local: Some(Local(node)) }
    }

    /// The node, when it is in this process.
    pub fn local_node(&self) -> Option<&dyn LocalNode> {
        self.local.as_ref().map(|local| &*local.0)
    }

    /// `{host}_{port}`, plus a short digest when the URL has more than those. The same in every
    /// process, and safe to show.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The host's name or address, without brackets.
    pub fn host(&self) -> &str {
        self.url.host_str().unwrap_or_default().trim_matches(['[', ']'])
    }

    /// The port.
    pub fn port(&self) -> u16 {
        self.url.port_or_known_default().unwrap_or_default()
    }

    /// Whether the URL is only a scheme, a host and a port, and so holds no key.
    pub fn is_bare(&self) -> bool {
        self.target() == "/" && self.authorization().is_none()
    }

    /// The whole URL, when it is bare.
    pub fn bare_url(&self) -> Option<&str> {
        self.is_bare().then(|| self.url.as_str())
    }

    /// Whether it is on this machine or a private network, where calls cost nothing. A name counts
    /// when every address that it has does.
    pub async fn is_private(&self) -> bool {
        let private = |address: SocketAddr| match address.ip().to_canonical() {
            IpAddr::V4(ip) => ip.is_loopback() || ip.is_private(),
            IpAddr::V6(ip) => ip.is_loopback() || ip.is_unique_local(),
        };
        let found = tokio::net::lookup_host((self.host(), self.port())).await;
        found.is_ok_and(|mut addresses| addresses.all(private))
    }

    /// Whether it uses TLS.
    pub fn is_tls(&self) -> bool {
        matches!(self.url.scheme(), "https" | "wss")
    }

    pub(crate) fn is_websocket(&self) -> bool {
        self.url.scheme().starts_with("ws")
    }

    /// The same place over WebSocket, without user info.
    pub(crate) fn websocket_url(&self) -> String {
        let scheme = if self.is_tls() { "wss" } else { "ws" };
        format!("{scheme}://{}{}", self.authority(), self.target())
    }

    pub(crate) fn authority(&self) -> &str {
        &self.url[Position::BeforeHost..Position::AfterPort]
    }

    pub(crate) fn target(&self) -> &str {
        &self.url[Position::BeforePath..Position::AfterQuery]
    }

    pub(crate) fn authorization(&self) -> Option<HeaderValue> {
        let (user, password) = (self.url.username(), self.url.password());
        if user.is_empty() && password.is_none() {
            return None;
        }
        let pair = format!("{user}:{}", password.unwrap_or_default());
        let token = BASE64_STANDARD.encode(percent_decode_str(&pair).collect::<Vec<_>>());
        let mut value = HeaderValue::try_from(format!("Basic {token}")).ok()?;
        value.set_sensitive(true);
        Some(value)
    }

    /// `text` without this URL's keys, for text that the node or a library wrote.
    pub fn scrub<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.secrets.iter().fold(text.into(), |text, secret| {
            if text.contains(secret) { text.replace(secret, "***").into() } else { text }
        })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.id)
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_never_shown() {
        let endpoint: Endpoint =
            "https://me:password123@rpc.example/v2/pathkey123?key=querykey123".parse().unwrap();
        let shown = format!("{endpoint} {endpoint:?}");
        assert!(shown.starts_with("rpc.example_443_") && !shown.contains("123"), "{shown}");
        assert_eq!(endpoint.scrub("bad v2/pathkey123, querykey123"), "bad v2/***, ***");
        assert_eq!(endpoint.bare_url(), None);
    }

    #[test]
    fn a_query_key_is_scrubbed_as_written_and_as_decoded() {
        let endpoint: Endpoint =
            "https://rpc.example/?key=ab%2Fcd+efgh&barekey123".parse().unwrap();
        assert_eq!(endpoint.scrub("ab%2Fcd+efgh, ab/cd efgh, barekey123"), "***, ***, ***");
    }

    #[test]
    fn a_bare_url_has_leafages_node_name() {
        assert_eq!("http://10.0.0.5:8545".parse::<Endpoint>().unwrap().id(), "10.0.0.5_8545");
        assert_eq!("localhost:8545".parse::<Endpoint>(), Err(EndpointError::Scheme));
    }
}
