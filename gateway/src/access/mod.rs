//! Who is calling, and what they may do.

mod caller;
mod jwt;

use std::{net::IpAddr, sync::Arc};

use alloy_primitives::{B256, keccak256_uncached, map::B256Map};
pub(crate) use caller::{Allowances, Caller, Pass, Renewal};
use http::{HeaderMap, HeaderValue, header};
use ipnet::IpNet;
pub use jwt::Jwt;

/// Who may call. With no key and no JWT, anyone may.
#[derive(Clone, Default)]
pub struct Access {
    /// By digest, so that the time of a lookup tells nothing of a key.
    keys: B256Map<Arc<Grant>>,
    /// What a JWT's subject can name.
    grants: Vec<Arc<Grant>>,
    own: Option<B256>,
    /// How tokens are verified.
    pub jwt: Option<Jwt>,
    /// The calls a second of a client with no rate of its own; by address where it has no name.
    pub client_rate: Option<u32>,
    /// The proxies whose `X-Forwarded-For` is believed.
    pub trusted_proxies: Vec<IpNet>,
    /// The origins of the web pages that may call; `*` is any.
    pub cors_origins: Vec<String>,
}

/// What one named client may do.
#[derive(Clone, Debug, Default)]
pub struct Grant {
    /// Its name in logs and usage records.
    pub name: String,
    /// When there are any, the only methods that it may call. A trailing `*` matches any ending.
    pub allow: Vec<String>,
    /// Methods that it may not call, in the same form.
    pub deny: Vec<String>,
    /// Its calls a second.
    pub rate: Option<u32>,
}

impl Access {
    /// Lets in a client by any of these keys, or by a JWT whose subject is its name.
    pub fn grant(&mut self, grant: Grant, keys: &[String]) {
        let grant = Arc::new(grant);
        self.keys.extend(keys.iter().map(|key| (keccak256_uncached(key), grant.clone())));
        self.grants.push(grant);
    }

    /// Names the key of the cluster's other roles. It has no limits, and makes no key necessary.
    pub fn trust_own(&mut self, key: &str) {
        self.own = Some(keccak256_uncached(key));
    }

    fn needs_credential(&self) -> bool {
        !self.grants.is_empty() || self.jwt.is_some()
    }

    /// The request's origin, if it has one that may read the reply.
    pub(crate) fn allowed_origin<'a>(&self, headers: &'a HeaderMap) -> Option<&'a HeaderValue> {
        let origin = (!self.cors_origins.is_empty()).then(|| headers.get(header::ORIGIN))??;
        let matches = |known: &String| {
            known == "*" || known.as_bytes().eq_ignore_ascii_case(origin.as_bytes())
        };
        self.cors_origins.iter().any(matches).then_some(origin)
    }

    /// The nearest address that is not a trusted proxy's. What lies beyond it is the client's word.
    fn client_address(&self, peer: IpAddr, headers: &HeaderMap) -> IpAddr {
        let lines = headers.get_all("x-forwarded-for").iter().rev();
        let mut hops = lines.flat_map(|line| line.to_str().unwrap_or_default().rsplit(','));
        let mut address = peer.to_canonical();
        while self.trusted_proxies.iter().any(|proxies| proxies.contains(&address)) {
            let hop = hops.next().unwrap_or_default().trim();
            match hop
                .parse()
                .or_else(|_| hop.parse().map(|with_port: std::net::SocketAddr| with_port.ip()))
            {
                Ok(hop) => address = IpAddr::to_canonical(&hop),
                Err(_) => break,
            }
        }
        address
    }
}
