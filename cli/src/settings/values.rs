//! The forms that settings' values take. No error here repeats the text that it refuses.

use std::{
    hash::{BuildHasher, RandomState},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs},
    str::FromStr,
    sync::LazyLock,
};

use http::uri::Authority;
use sapwood_chain::ChainKey;
use sapwood_upstream::{Endpoint, EndpointError};
use serde::{Serialize, Serializer};

const HIDDEN: &str = "***";

/// `text` when it is too short or too plain to be a key, else a placeholder.
pub(crate) fn quotable(text: &str) -> &str {
    let word = |part: &str| part.len() <= 16 && part.chars().all(|c| c.is_ascii_alphabetic());
    let plain = text.split(['-', '_']).all(|part| part.len() < 4 || word(part));
    if text.len() < 8 || plain || text.parse::<SocketAddr>().is_ok() { text } else { HIDDEN }
}

/// A password or token. It can also be given in a file, and is never shown.
#[derive(Clone)]
pub(crate) struct Secret(String);

impl Secret {
    pub(crate) fn reveal(&self) -> String {
        self.0.clone()
    }
}

impl FromStr for Secret {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.is_empty() || text.contains(char::is_control) {
            return Err("a secret is one line of text, and not empty");
        }
        Ok(Self(text.to_owned()))
    }
}

/// With a keyed digest, by which a reload sees a change. [`shown`] leaves that out.
impl Serialize for Secret {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&Digested(&self.0))
    }
}

struct Digested<'a>(&'a str);

impl std::fmt::Display for Digested<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        write!(f, "{HIDDEN}{:016x}", KEY.hash_one(self.0))
    }
}

/// A serialised setting, for people.
pub(super) fn shown(value: &serde_json::Value) -> String {
    let digests = regex_lite::Regex::new(r"\*{3}[0-9a-f]{16}").expect("a constant pattern");
    digests.replace_all(&value.to_string(), HIDDEN).into_owned()
}

/// A node's URL, shown without its keys.
#[derive(Clone)]
pub(crate) struct NodeUrl(pub(crate) Endpoint);

impl FromStr for NodeUrl {
    type Err = EndpointError;

    fn from_str(text: &str) -> Result<Self, EndpointError> {
        text.parse().map(Self)
    }
}

impl Serialize for NodeUrl {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.0.bare_url().unwrap_or(self.0.id()))
    }
}

/// `NAME=VALUE`, whose value may be a secret.
#[derive(Clone)]
pub(crate) struct Property {
    pub(crate) name: String,
    pub(crate) value: Secret,
}

impl FromStr for Property {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (key, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
        Ok(Self { name: name(key)?, value: value.parse()? })
    }
}

impl Serialize for Property {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{}={}", self.name, Digested(&self.value.0)))
    }
}

/// Where other processes reach this one. What it leaves out is as the port itself has it.
#[derive(Clone, Serialize)]
#[serde(transparent)]
pub(crate) struct Advertised(String);

impl Advertised {
    /// The URL of a port that listens on `port`, with or without TLS.
    pub(crate) fn url(&self, tls: bool, port: u16) -> String {
        let (text, scheme) = (&self.0, if tls { "https" } else { "http" });
        match text.parse::<Authority>() {
            Ok(authority) if authority.port().is_some() => format!("{scheme}://{text}"),
            Ok(_) => format!("{scheme}://{text}:{port}"),
            Err(_) => text.clone(),
        }
    }
}

impl FromStr for Advertised {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bracketed = text.parse::<Ipv6Addr>().map(|ip| format!("[{ip}]"));
        let advertised = Self(bracketed.unwrap_or_else(|_| text.trim_end_matches('/').to_owned()));
        let url = advertised.url(false, 1);
        let endpoint = url.parse::<Endpoint>().ok().filter(|_| url.starts_with("http"));
        let reachable = |endpoint: &Endpoint| {
            let everywhere = endpoint.host().parse().is_ok_and(|ip: IpAddr| ip.is_unspecified());
            endpoint.is_bare() && endpoint.port() != 0 && !everywhere
        };
        (endpoint.filter(reachable).map(|_| advertised))
            .ok_or("expected a HOST, HOST:PORT or http(s)://HOST:PORT that others can reach")
    }
}

/// `HOST:PORT`; `PORT` on loopback; or `:PORT` on every interface.
pub(crate) fn listen_address(text: &str) -> Result<SocketAddr, &'static str> {
    let (host, port) = match text.strip_prefix(':') {
        Some(port) => (Ipv4Addr::UNSPECIFIED, port),
        None => (Ipv4Addr::LOCALHOST, text),
    };
    let found = port.parse().ok().map(|port: u16| (host, port).into());
    // A text with a slash is a URL, and no resolver should see its key.
    let named = || text.to_socket_addrs().ok()?.min_by_key(SocketAddr::is_ipv6);
    (found.or_else(|| (!text.contains(['/', '@'])).then(named)?))
        .ok_or("expected HOST:PORT, PORT (on loopback) or :PORT (on every interface)")
}

/// A whole number, in decimal or `0x` hex.
pub(crate) fn number(text: &str) -> Result<u64, &'static str> {
    sapwood_chain::json::parse_height(text).ok_or("expected a whole number, in decimal or 0x hex")
}

/// A whole number above 0.
pub(crate) fn positive(text: &str) -> Result<u64, &'static str> {
    number(text).ok().filter(|number| *number > 0).ok_or("expected a whole number above 0")
}

/// A time in milliseconds, up to a day.
pub(crate) fn millis(text: &str) -> Result<u64, &'static str> {
    let millis = positive(text).ok().filter(|millis| *millis <= 86_400_000);
    millis.ok_or("expected a whole number of milliseconds, from 1 to 86400000")
}

/// A word that is safe in a registry key, a label and a log line.
pub(crate) fn name(text: &str) -> Result<String, &'static str> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "._-:".contains(c);
    let valid = !text.is_empty() && text.chars().all(allowed);
    valid.then(|| text.to_owned()).ok_or("expected only letters, digits, '.', '_', '-' and ':'")
}

/// A method's name, or the start of one and `*`.
pub(crate) fn method(text: &str) -> Result<String, &'static str> {
    let valid = text == "*" || name(text.strip_suffix('*').unwrap_or(text)).is_ok();
    valid.then(|| text.to_owned()).ok_or("expected a method's name, or the start of one and *")
}

/// A share above 0 and at most 1.
pub(crate) fn ratio(text: &str) -> Result<f64, &'static str> {
    let ratio = text.parse().ok().filter(|ratio| *ratio > 0.0 && *ratio <= 1.0);
    ratio.ok_or("expected a number above 0 and at most 1, such as 0.8")
}

/// The part of a chain's name after its id.
pub(crate) fn chain_version(text: &str) -> Result<String, &'static str> {
    let key = format!("1-{text}").parse::<ChainKey>();
    key.map(|_| text.to_owned()).map_err(|_| "a version holds only letters, digits, '.', '_', '-'")
}

/// A number of calls a second.
pub(crate) fn per_second(text: &str) -> Result<u32, &'static str> {
    positive(text)?.try_into().map_err(|_| "expected a smaller number")
}

/// `NAME=N`.
pub(crate) fn named_number(text: &str) -> Result<(String, u32), &'static str> {
    let (named, number) = text.split_once('=').ok_or("expected NAME=NUMBER")?;
    Ok((name(named)?, per_second(number)?))
}

/// A network, or one address as a network.
pub(crate) fn network(text: &str) -> Result<String, &'static str> {
    let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(ipnet::IpNet::from));
    network
        .map(|network| network.to_string())
        .map_err(|_| "expected an address, or a network such as 10.0.0.0/8")
}

/// An origin as browsers send it, or `*`.
pub(crate) fn origin(text: &str) -> Result<String, &'static str> {
    match url::Url::parse(text) {
        _ if text == "*" => Ok(text.to_owned()),
        Ok(url) if url.origin().is_tuple() && url.path() == "/" => {
            Ok(url.origin().ascii_serialization())
        }
        _ => Err("expected *, or an origin such as https://app.example"),
    }
}

/// A regular expression.
pub(crate) fn pattern(text: &str) -> Result<String, regex_lite::Error> {
    regex_lite::Regex::new(text).map(|_| text.to_owned())
}
