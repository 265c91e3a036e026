//! One client: what it showed, and what that entitles it to.

use std::{
    net::{IpAddr, Ipv6Addr},
    sync::Arc,
    time::{Duration, Instant},
};

use alloy_primitives::keccak256_uncached;
use http::{HeaderMap, header, request::Parts};
use sapwood_upstream::Allowance;

use super::Grant;
use crate::{Peer, chains::Chains, error::Error, rpc::matches_any};

/// The headers by which nodex-proxy's clients describe themselves.
const TAGS: [&str; 8] = [
    "host",
    "client-id",
    "x-api-dapp",
    "x-dbk-biz",
    "x-dbk-source",
    "x-dbk-source-host",
    "x-dbk-env",
    "x-dbk-server-version",
];

/// What a request showed. A lasting connection shows it again, since keys and tokens end.
#[derive(Clone)]
pub(crate) struct Pass {
    credential: Option<String>,
    address: IpAddr,
    tags: Vec<(&'static str, String)>,
}

pub(crate) struct Caller {
    pub(crate) pass: Pass,
    /// From its key or token.
    pub(crate) name: Option<String>,
    grant: Option<Arc<Grant>>,
    limit: Option<(u32, Arc<Allowance>)>,
}

/// Each client's, by name or address. They outlast a reload.
pub(crate) struct Allowances(moka::sync::Cache<Result<String, IpAddr>, Arc<Allowance>>);

impl Default for Allowances {
    fn default() -> Self {
        let cache =
            moka::sync::Cache::builder().eviction_policy(moka::policy::EvictionPolicy::lru());
        Self(cache.max_capacity(1 << 18).time_to_idle(Duration::from_secs(60)).build())
    }
}

impl Pass {
    /// `None` when nothing depends on who calls.
    pub(crate) fn of(chains: &Chains, head: &Parts) -> Option<Self> {
        let config = chains.config.load();
        let access = &config.access;
        let matters =
            access.needs_credential() || access.client_rate.is_some() || config.reporting.is_on();
        (matters || chains.usage.is_on()).then(|| Self::read(chains, head))
    }

    pub(crate) fn read(chains: &Chains, head: &Parts) -> Self {
        let headers: &HeaderMap = &head.headers;
        let text = |name| headers.get(name)?.to_str().ok();
        let bearer = text(header::AUTHORIZATION.as_str()).and_then(|value| value.split_once(' '));
        let bearer =
            bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|parts| parts.1);
        let in_query = || {
            let mut pairs = url::form_urlencoded::parse(head.uri.query()?.as_bytes());
            pairs.find(|(name, _)| name == "key").map(|(_, key)| key.into_owned())
        };
        let peer =
            head.extensions.get().map_or(Ipv6Addr::UNSPECIFIED.into(), |Peer(peer)| peer.ip());
        let tag = |name| {
            Some((name, format!("{:.128}", text(name)?.trim()))).filter(|tag| !tag.1.is_empty())
        };
        Self {
            credential: text("x-api-key")
                .or(bearer)
                .map(|key| key.trim().to_owned())
                .or_else(in_query),
            address: chains.config.load().access.client_address(peer, headers),
            tags: TAGS.into_iter().filter_map(tag).collect(),
        }
    }

    /// Who this is under the current settings.
    pub(crate) fn show(self, chains: &Chains) -> Result<Arc<Caller>, Error> {
        let access = &chains.config.load().access;
        let digest = self.credential.as_ref().map(keccak256_uncached);
        if digest.is_some() && digest == access.own {
            return Ok(Arc::new(Caller {
                pass: self,
                name: Some("sapwood".into()),
                grant: None,
                limit: None,
            }));
        }
        let (name, grant) =
            match (digest.and_then(|digest| access.keys.get(&digest)), &self.credential) {
                _ if !access.needs_credential() => (None, None),
                (Some(grant), _) => (Some(grant.name.clone()), Some(grant.clone())),
                (None, None) => {
                    return Err(Error::Unauthorized(
                        "send a key or token as `Authorization: Bearer`, `x-api-key` or `?key=`",
                    ));
                }
                (None, Some(token)) => {
                    let jwt = access
                        .jwt
                        .as_ref()
                        .ok_or(Error::Unauthorized("that is not a valid key"))?;
                    let name = jwt.subject(token)?;
                    let grant = access.grants.iter().find(|grant| grant.name == name).cloned();
                    (Some(name), grant)
                }
            };
        // One IPv6 subscriber has a whole /64.
        let network = match self.address {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address => address,
        };
        let rate = grant.as_ref().and_then(|grant| grant.rate).or(access.client_rate);
        let allowance = || chains.allowances.0.get_with(name.clone().ok_or(network), Arc::default);
        Ok(Arc::new(Caller {
            limit: rate.map(|rate| (rate, allowance())),
            pass: self,
            name,
            grant,
        }))
    }

    pub(crate) fn tag(&self, name: &str) -> Option<&str> {
        self.tags.iter().find(|(known, _)| *known == name).map(|(_, value)| value.as_str())
    }
}

/// Shows a lasting connection's pass again every few seconds.
pub(crate) struct Renewal {
    chains: Arc<Chains>,
    pass: Pass,
    shown: Instant,
}

impl Renewal {
    pub(crate) fn new(chains: Arc<Chains>, pass: Pass) -> Self {
        Self { chains, pass, shown: Instant::now() }
    }

    pub(crate) fn check(&mut self) -> Result<(), Error> {
        if self.shown.elapsed() > Duration::from_secs(2) {
            self.pass.clone().show(&self.chains)?;
            self.shown = Instant::now();
        }
        Ok(())
    }
}

impl Caller {
    /// Counts one call, if it may make it.
    pub(crate) fn admit(&self, method: &str) -> Result<(), Error> {
        if let Some((rate, allowance)) = &self.limit {
            allowance.take(*rate).map_err(Error::RateLimited)?;
        }
        let bars = |grant: &Arc<Grant>| {
            matches_any(&grant.deny, method)
                || !grant.allow.is_empty() && !matches_any(&grant.allow, method)
        };
        match self.grant.as_ref().is_some_and(bars) {
            true => Err(Error::Denied(format!("{method:.128}"))),
            false => Ok(()),
        }
    }
}

impl std::fmt::Display for Caller {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.pass.address)?;
        let name = self.name.iter().map(|name| ("name", name));
        name.chain(self.pass.tags.iter().map(|(tag, value)| (*tag, value)))
            .try_for_each(|(tag, value)| write!(f, " {tag}={value:?}"))
    }
}
