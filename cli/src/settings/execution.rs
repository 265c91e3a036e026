//! Whether blocks are executed, and what query nodes keep.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use alloy_genesis::Genesis;
use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use sapwood_evm::{Rules, call::Limits};
use sapwood_node::{Config, Kind};
use serde::Serialize;

use super::{
    Settings,
    roles::{bytes, ms},
    values::{NodeUrl, positive},
};

#[derive(Clone, Copy, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Execute {
    Auto,
    On,
    Off,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
enum Keep {
    OnDemand,
    State,
    Archive,
}

#[derive(Args, Serialize)]
#[command(next_help_heading = "Execution and query nodes")]
pub(crate) struct Execution {
    /// Whether blocks are executed for query nodes; auto does so only where that is free and exact
    #[arg(long, value_enum, value_name = "WHEN", default_value_t = Execute::Auto)]
    execute: Execute,
    /// A chain's genesis file, in geth's format
    #[arg(long, value_name = "FILE")]
    genesis: Option<PathBuf>,
    /// Publishes an empty log from block 0, and keeps every block's objects
    #[arg(long)]
    from_genesis: bool,
    /// Takes state diffs from this Leafage write node, in place of executing
    #[arg(long, value_name = "URL")]
    pub(crate) write_node: Option<NodeUrl>,
    /// What a query node keeps [default: on-demand with an upstream, else state]
    #[arg(long, value_enum, value_name = "WHAT")]
    keep: Option<Keep>,
    /// A query node's cache of state and code [default: 1/8 of the memory]
    #[arg(long, value_name = "MB", value_parser = positive)]
    state_cache_mb: Option<u64>,
    /// The values a second that an on-demand node may fetch to warm itself
    #[arg(long, value_name = "N", value_parser = positive)]
    #[arg(default_value_t = Config::default().warm_rate.into())]
    warm_rate: u64,
    /// The most gas that a call may use on a query node
    #[arg(long, value_name = "GAS", value_parser = positive)]
    #[arg(default_value_t = Limits::default().gas_cap)]
    gas_cap: u64,
    /// The longest that it may run
    #[arg(long, value_name = "MS", value_parser = positive)]
    #[arg(default_value_t = ms(Limits::default().time))]
    call_timeout_ms: u64,
    /// The most memory that it may take
    #[arg(long, value_name = "MB", value_parser = positive)]
    #[arg(default_value_t = Limits::default().memory as u64 >> 20)]
    call_memory_mb: u64,
}

impl Execution {
    /// A setting that is of use only with execution turns `auto` on.
    pub(crate) fn mode(&self) -> Execute {
        let implied = self.write_node.is_some() || self.from_genesis || self.keep.is_some();
        if self.execute == Execute::Auto && implied { Execute::On } else { self.execute }
    }

    /// A node that keeps all of the state needs every diff, unless a snapshot has started it.
    pub(crate) fn starts_at_genesis(&self) -> bool {
        self.from_genesis
            || self.keep == Some(Keep::Archive)
            || self.keep == Some(Keep::State) && self.genesis.is_some()
    }

    pub(crate) fn genesis(&self) -> Result<Option<Arc<Genesis>>> {
        Ok(self.genesis.as_deref().map(read_genesis).transpose()?.map(Arc::new))
    }
}

impl Settings {
    pub(crate) fn node_config(
        &self,
        id: String,
        chain_id: u64,
        genesis: Option<&Genesis>,
    ) -> Result<Config> {
        let given = &self.execution;
        let rules = genesis.map(|genesis| Rules::from_genesis(&genesis.config)).transpose()?;
        Ok(Config {
            id,
            kind: match given.keep {
                Some(Keep::Archive) => Kind::Archive,
                Some(Keep::State) => Kind::State,
                None if self.backends.members()?.is_empty() && !self.seams.kafka.is_empty() => {
                    Kind::State
                }
                None | Some(Keep::OnDemand) => Kind::OnDemand,
            },
            data_dir: self.data_dir.clone(),
            advertise: None,
            rules: rules.or_else(|| Rules::builtin(chain_id)).map(Arc::new),
            window: self.gateway.state_window,
            finality_depth: self.pipeline.finality_depth,
            cache_bytes: given.state_cache_mb.map_or(self.memory() / 8, bytes),
            warm_rate: given.warm_rate.try_into().unwrap_or(u32::MAX),
            limits: Limits {
                gas_cap: given.gas_cap,
                time: Duration::from_millis(given.call_timeout_ms),
                memory: bytes(given.call_memory_mb) as usize,
            },
        })
    }
}

pub(crate) fn read_genesis(path: &Path) -> Result<Genesis> {
    let parse = || {
        let text = super::file::text(path)?;
        let file: serde_json::Value = serde_json::from_str(&text)?;
        ensure!(
            file["config"]["chainId"].is_u64(),
            "its config.chainId is missing, or not a whole number"
        );
        let genesis: Genesis = serde_json::from_str(&text)?;
        Rules::from_genesis(&genesis.config)?;
        Ok(genesis)
    };
    parse().with_context(|| format!("cannot use the genesis file {}", path.display()))
}
