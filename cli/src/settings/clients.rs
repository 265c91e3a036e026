//! The gateway's settings for who may call, how much, and what is recorded of it.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, ValueEnum};
use regex_lite::Regex;
use sapwood_gateway::{Access, Balance, Config, Jwt, Reporting};
use serde::Serialize;

use super::{
    keys,
    roles::bytes,
    values::{
        Secret, millis, name, named_number, network, number, origin, pattern, per_second, positive,
        ratio,
    },
};

#[derive(Args, Serialize)]
#[command(next_help_heading = "Clients")]
pub(crate) struct Clients {
    /// A YAML file of clients' keys and rules. With one, every call needs a key
    #[arg(long, value_name = "FILE")]
    api_keys: Option<PathBuf>,
    /// Takes JWTs that are signed with this secret, of 32 bytes or more
    #[arg(long, value_name = "SECRET")]
    jwt_secret: Option<Secret>,
    /// Takes JWTs that this PEM key verifies: RSA, EC or Ed25519
    #[arg(long, value_name = "FILE")]
    jwt_public_key: Option<PathBuf>,
    /// The `iss` that a JWT must have
    #[arg(long, value_name = "TEXT")]
    jwt_issuer: Option<String>,
    /// The `aud` that a JWT must have
    #[arg(long, value_name = "TEXT")]
    jwt_audience: Option<String>,
    /// The calls a second of each key, token subject, or else address
    #[arg(long, value_name = "N", value_parser = per_second)]
    client_rate: Option<u32>,
    /// A proxy whose X-Forwarded-For is believed; repeatable
    #[arg(long, value_name = "CIDR", value_parser = network)]
    trusted_proxy: Vec<String>,
    /// A web origin that may call, or *; repeatable
    #[arg(long, value_name = "ORIGIN", value_parser = origin)]
    cors_origin: Vec<String>,
    /// The calls a second of one method, for each chain; repeatable
    #[arg(long, value_name = "METHOD=N", value_parser = named_number)]
    method_rate: Vec<(String, u32)>,
    /// The time limit of one attempt at one method; repeatable
    #[arg(long, value_name = "METHOD=MS", value_parser = named_number)]
    method_timeout_ms: Vec<(String, u32)>,
    /// Denies every method whose name does not match
    #[arg(long, value_name = "REGEX", value_parser = pattern)]
    method_pattern: Option<String>,
    /// Denies every method whose name matches
    #[arg(long, value_name = "REGEX", value_parser = pattern)]
    deny_pattern: Option<String>,
    /// Refuses state that is further below the head
    #[arg(long, value_name = "BLOCKS", value_parser = positive)]
    recent_blocks: Option<u64>,
    /// Refuses a longer range of logs or traces
    #[arg(long, value_name = "BLOCKS", value_parser = positive)]
    max_block_range: Option<u64>,
    /// A larger reply is gzipped for a client that takes that
    #[arg(long, value_name = "KB", value_parser = number)]
    #[arg(default_value_t = Config::default().compress_above as u64 >> 10)]
    compress_above_kb: u64,
    /// How one of several equal backends is chosen
    #[arg(long, value_name = "HOW", default_value = "least-loaded")]
    balance: Strategy,
    /// Copies reads to the mirrors that `sapwood admin add-mirror` names
    #[arg(long)]
    mirror: bool,
    /// The calls a second that this process makes of a backend, by its host or id; repeatable
    #[arg(long, value_name = "BACKEND=N", value_parser = named_number)]
    pub(crate) budget: Vec<(String, u32)>,
    /// Each chain's disk cache of final answers from a --fallback or a backend with a --budget
    #[arg(long, value_name = "MB", value_parser = number)]
    #[arg(default_value_t = Config::default().disk_cache_bytes >> 20)]
    disk_cache_mb: u64,
    /// How long it serves on after SIGTERM, with /readyz failing [default: 5000; on loopback 0]
    #[arg(long, value_name = "MS", value_parser = number)]
    pub(crate) drain_delay_ms: Option<u64>,
}

#[derive(Args, Serialize)]
#[command(next_help_heading = "Records of calls")]
pub(crate) struct Records {
    /// Logs a call that takes longer
    #[arg(long, value_name = "MS", value_parser = millis)]
    slow_ms: Option<u64>,
    /// The same for one method; repeatable
    #[arg(long, value_name = "METHOD=MS", value_parser = named_number)]
    method_slow_ms: Vec<(String, u32)>,
    /// Logs each call that fails
    #[arg(long)]
    log_errors: bool,
    /// Also exports nodex-proxy's jrpcx_* metrics
    #[arg(long)]
    jrpcx_metrics: bool,
    /// Reports the time spent on each client to these Kafka brokers
    #[arg(long, value_name = "HOSTS")]
    pub(crate) usage_kafka: Vec<String>,
    /// The topic of those reports
    #[arg(long, value_name = "TOPIC", value_parser = name, default_value = "leafage-usage")]
    pub(crate) usage_topic: String,
    /// The time between them
    #[arg(long, value_name = "MS", value_parser = millis, default_value_t = 5000)]
    pub(crate) usage_interval_ms: u64,
    /// Sends traces to this OpenTelemetry collector, over OTLP/HTTP
    #[arg(long, value_name = "URL")]
    pub(crate) otlp_url: Option<Secret>,
    /// The share of requests that are traced, when the caller has not decided
    #[arg(long, value_name = "SHARE", value_parser = ratio, default_value_t = 0.1)]
    pub(crate) trace_ratio: f64,
}

#[derive(Clone, Copy, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Strategy {
    LeastLoaded,
    Random,
    #[value(alias = "round_robin")]
    RoundRobin,
}

fn times(given: &[(String, u32)]) -> BTreeMap<String, Duration> {
    given.iter().map(|(method, ms)| (method.clone(), Duration::from_millis((*ms).into()))).collect()
}

impl Clients {
    /// The defaults, with these settings in place. It reads the files that they name.
    pub(super) fn config(&self, records: &Records) -> Result<Config> {
        let compile = |pattern: &Option<String>| pattern.as_deref().map(Regex::new).transpose();
        Ok(Config {
            access: self.access()?,
            method_rates: self.method_rate.iter().cloned().collect(),
            method_timeouts: times(&self.method_timeout_ms),
            method_pattern: compile(&self.method_pattern)?,
            denied_pattern: compile(&self.deny_pattern)?,
            recent_blocks: self.recent_blocks,
            max_block_range: self.max_block_range,
            balance: match self.balance {
                Strategy::LeastLoaded => Balance::LeastLoaded,
                Strategy::Random => Balance::Random,
                Strategy::RoundRobin => Balance::RoundRobin,
            },
            mirror: self.mirror,
            compress_above: (bytes(self.compress_above_kb) >> 10) as usize,
            disk_cache_bytes: bytes(self.disk_cache_mb),
            reporting: Reporting {
                slow: records.slow_ms.map(Duration::from_millis),
                slow_methods: times(&records.method_slow_ms),
                errors: records.log_errors,
                jrpcx: records.jrpcx_metrics,
            },
            ..Config::default()
        })
    }

    fn access(&self) -> Result<Access> {
        let mut access = Access::default();
        access.jwt = self.jwt()?;
        access.client_rate = self.client_rate;
        access.cors_origins.clone_from(&self.cors_origin);
        access.trusted_proxies =
            self.trusted_proxy.iter().map(|net| net.parse()).collect::<Result<_, _>>()?;
        if let Some(path) = &self.api_keys {
            keys::read(path, &mut access)?;
        }
        Ok(access)
    }

    fn jwt(&self) -> Result<Option<Jwt>> {
        let (issuer, audience) = (self.jwt_issuer.as_deref(), self.jwt_audience.as_deref());
        let jwt = match (&self.jwt_secret, &self.jwt_public_key) {
            (Some(secret), None) => {
                ensure!(secret.reveal().len() >= 32, "--jwt-secret needs 32 bytes or more");
                Jwt::with_secret(secret.reveal().as_bytes())
            }
            (None, Some(path)) => {
                let unusable = || {
                    format!("cannot read an RSA, EC or Ed25519 public key from {}", path.display())
                };
                Jwt::with_public_key(super::file::text(path).with_context(unusable)?.as_bytes())
                    .with_context(unusable)?
            }
            (None, None) if issuer.or(audience).is_none() => return Ok(None),
            _ => bail!("JWTs need one of --jwt-secret and --jwt-public-key"),
        };
        Ok(Some(jwt.claiming(issuer, audience)))
    }
}
