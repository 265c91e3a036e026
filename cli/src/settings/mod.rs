//! The settings of the commands that run roles. Each is defined once, as a flag.

mod clients;
mod execution;
mod file;
mod indexing;
mod keys;
mod layers;
mod leafage;
mod memory;
mod proxy;
mod roles;
mod seams;
mod values;

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use clap::Args;
pub(crate) use execution::{Execute, read_genesis};
pub(crate) use layers::{Layered, Origin, extend_flags, gather};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use sapwood_chain::ChainKey;
use sapwood_sdk::{Access, v1::Pool};
use sapwood_upstream::Member;
use serde::Serialize;
use serde_json::Value;
pub(crate) use values::{Advertised, Secret, name, number, quotable};
use values::{NodeUrl, chain_version, listen_address, millis, positive};

use crate::{logging::LogLevel, output};

#[derive(Args, Serialize)]
pub(crate) struct Settings {
    /// A YAML file of settings
    #[arg(long, value_name = "FILE")]
    #[serde(skip)]
    config: Option<PathBuf>,
    /// Where it keeps everything
    #[arg(long, value_name = "DIR", default_value = "sapwood-data")]
    pub(crate) data_dir: PathBuf,
    /// Names this process to the others [default: HOST-ADMINPORT]
    #[arg(long, value_parser = name)]
    pub(crate) id: Option<String>,
    /// How much it logs
    #[arg(long, value_name = "LEVEL", default_value = "info", ignore_case = true)]
    pub(crate) log_level: LogLevel,
    /// Threads that serve requests [default: the CPUs that it may use]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub(crate) threads: Option<u16>,
    /// The memory to size caches for [default: the cgroup's limit, or the machine's]
    #[arg(long, value_name = "MB", value_parser = positive)]
    memory_mb: Option<u64>,
    /// The demo chain's time between blocks
    #[arg(long, value_name = "MS", value_parser = millis, default_value_t = 1000)]
    pub(crate) demo_block_ms: u64,
    #[command(flatten)]
    #[serde(flatten)]
    pub(crate) backends: Backends,
    #[command(flatten)]
    #[serde(flatten)]
    pub(crate) ports: Ports,
    #[command(flatten)]
    #[serde(flatten)]
    pub(crate) seams: seams::Seams,
    #[command(flatten)]
    #[serde(flatten)]
    gateway: roles::Gateway,
    #[command(flatten)]
    #[serde(flatten)]
    pub(crate) clients: clients::Clients,
    #[command(flatten)]
    #[serde(flatten)]
    pub(crate) records: clients::Records,
    #[command(flatten)]
    #[serde(flatten)]
    pipeline: roles::Pipeline,
    #[command(flatten)]
    #[serde(flatten)]
    pub(crate) execution: execution::Execution,
    #[command(flatten)]
    #[serde(flatten)]
    pub(crate) indexing: indexing::Indexing,
}

#[derive(Args, Serialize)]
#[command(next_help_heading = "Backends")]
pub(crate) struct Backends {
    /// An ordinary node; repeatable, and grouped by chain id
    #[arg(long, value_name = "URL")]
    upstream: Vec<NodeUrl>,
    /// A node that keeps recent state
    #[arg(long, value_name = "URL")]
    state: Vec<NodeUrl>,
    /// A node that keeps all state
    #[arg(long, value_name = "URL")]
    archive: Vec<NodeUrl>,
    /// A metered provider, used only while no other backend can serve
    #[arg(long, value_name = "URL")]
    fallback: Vec<NodeUrl>,
    /// The only place that transactions go, such as a private relay
    #[arg(long, value_name = "URL")]
    send_to: Vec<NodeUrl>,
    /// Runs only this chain, and refuses backends on another; repeatable
    #[arg(long, visible_alias = "chain", value_name = "ID", value_parser = positive)]
    pub(crate) chain_id: Vec<u64>,
    /// Runs each chain as ID-VERSION, beside its other versions
    #[arg(long, value_name = "VERSION", value_parser = chain_version)]
    chain_version: Option<String>,
}

#[derive(Args, Serialize)]
#[command(next_help_heading = "Ports")]
pub(crate) struct Ports {
    /// The port for clients: JSON-RPC, WebSocket and gRPC
    #[arg(long, value_name = "ADDR", value_parser = listen_address)]
    #[arg(default_value = "127.0.0.1:8663")]
    pub(crate) listen: SocketAddr,
    /// The port for operators: status, changes and metrics
    #[arg(long, value_name = "ADDR", value_parser = listen_address)]
    #[arg(default_value = "127.0.0.1:8664")]
    pub(crate) admin_listen: SocketAddr,
    /// Where other processes reach this one: HOST, HOST:PORT or a URL
    #[arg(long, value_name = "ADDR")]
    pub(crate) advertise: Option<Advertised>,
    /// Needed for changes on the admin port, and off loopback for all its calls
    #[arg(long, value_name = "TOKEN")]
    pub(crate) admin_token: Option<Secret>,
    /// Shared by a cluster's processes, and needed for the calls between them
    #[arg(long, value_name = "TOKEN")]
    pub(crate) cluster_token: Option<Secret>,
    /// Serves the client port over TLS, with this PEM certificate chain
    #[arg(long, value_name = "FILE")]
    pub(crate) tls_cert: Option<PathBuf>,
    /// That certificate's private key
    #[arg(long, value_name = "FILE")]
    pub(crate) tls_key: Option<PathBuf>,
    /// Serves the admin port over TLS too
    #[arg(long)]
    pub(crate) admin_tls: bool,
    /// Certificates to trust for other Sapwood processes, in place of the system's
    #[arg(long, value_name = "FILE")]
    pub(crate) tls_ca: Option<PathBuf>,
}

impl Backends {
    /// Every configured backend, once.
    pub(crate) fn members(&self) -> Result<Vec<Member>> {
        let lists = [
            (&self.upstream, Pool::Unspecified),
            (&self.state, Pool::State),
            (&self.archive, Pool::Archive),
            (&self.fallback, Pool::Fallback),
        ];
        let mut members: Vec<Member> = Vec::new();
        for (urls, pool) in lists {
            for NodeUrl(endpoint) in urls {
                match members.iter().find(|known| known.endpoint.id() == endpoint.id()) {
                    Some(known) => ensure!(
                        known.pool == pool,
                        "{endpoint} is in two of --upstream, --state, --archive and --fallback"
                    ),
                    None => members.push(Member { endpoint: endpoint.clone(), pool }),
                }
            }
        }
        Ok(members)
    }

    /// What this process calls the chain with this id.
    pub(crate) fn key(&self, id: u64) -> ChainKey {
        ChainKey { id, version: self.chain_version.clone() }
    }
}

impl Settings {
    /// The bytes of memory that defaults are sized for.
    fn memory(&self) -> u64 {
        self.memory_mb.map_or_else(memory::limit, roles::bytes)
    }

    /// The settings that differ in `new`: those that a reload puts in force, and the rest.
    pub(crate) fn changes(&self, new: &Self) -> Result<(Vec<String>, Vec<String>)> {
        const FIXED: [&str; 11] = [
            "max_bundle",
            "cache_mb",
            "disk_cache_mb",
            "drain_delay_ms",
            "max_backend_calls",
            "max_reply_mb",
            "state_window",
            "trace_ratio",
            "usage_interval_ms",
            "usage_kafka",
            "usage_topic",
        ];
        let mut live =
            [values_of(&self.gateway)?, values_of(&self.clients)?, values_of(&self.records)?]
                .into_iter()
                .flatten()
                .map(|(name, _)| name)
                .collect::<Vec<_>>();
        live.retain(|name| !FIXED.contains(&name.as_str()) && name != "otlp_url");
        live.extend(["upstream", "state", "archive", "fallback"].map(String::from));
        let old = values_of(self)?;
        let changed =
            values_of(new)?.into_iter().filter(|(name, value)| old.get(name) != Some(value));
        Ok(changed.map(|(name, _)| name).partition(|name| live.contains(name)))
    }

    /// Prints each setting that has a value, with where it was given. Secrets are hidden.
    pub(crate) fn print(&self, origins: &BTreeMap<String, Origin>) -> Result<()> {
        let (mut values, sized) = (values_of(self)?, self.gateway_config(String::new())?);
        values.insert("memory_mb".into(), (self.memory() >> 20).into());
        values.insert("cache_mb".into(), (sized.cache_bytes >> 20).into());
        values.insert("max_reply_mb".into(), (sized.limits.reply_bytes >> 20).into());
        values.retain(|_, value| !value.is_null() && *value != Value::Array(Vec::new()));
        values.iter().try_for_each(|(name, value)| {
            let origin = origins.get(name).map(|origin| format!("  # {origin}"));
            output::line(output::printable(&format!(
                "{name}: {}{}",
                values::shown(value),
                origin.unwrap_or_default()
            )))
        })
    }
}

fn values_of(settings: &impl Serialize) -> Result<BTreeMap<String, Value>> {
    Ok(serde_json::from_value(serde_json::to_value(settings)?)?)
}

/// The certificates in a PEM file, which must hold one.
pub(crate) fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let read = || {
        let found: Vec<_> = CertificateDer::pem_file_iter(path)?.collect::<Result<_, _>>()?;
        ensure!(!found.is_empty(), "it holds no PEM certificate");
        Ok(found)
    };
    read().with_context(|| format!("cannot use {}", path.display()))
}

/// How to call another Sapwood process.
pub(crate) fn access(token: Option<&Secret>, ca: Option<&Path>) -> Result<Access> {
    let read = |path| certificates(path).and_then(|_| Ok(std::fs::read(path)?));
    Ok(Access { token: token.map(Secret::reveal), ca_pem: ca.map(read).transpose()? })
}
