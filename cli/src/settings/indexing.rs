//! What is indexed, and how indexers and gateways find each other.

use std::path::{Path, PathBuf};

use alloy_primitives::Address;
use anyhow::{Context, Result};
use clap::Args;
use sapwood_indexer::{Config, View, ViewSpec};
use sapwood_sdk::{Access, Remote, SetupError};
use serde::{Deserialize, Serialize};

use super::{
    Settings, file,
    values::{number, positive},
};

#[derive(Args, Serialize)]
#[command(next_help_heading = "Indexing")]
pub(crate) struct Indexing {
    /// Also indexes event logs; --index-from, --index-contract and --views imply it
    #[arg(long)]
    index: bool,
    /// The first block to index [default: the first that is not final at the first start]
    #[arg(long, value_name = "N", value_parser = number)]
    index_from: Option<u64>,
    /// Keeps only this contract's logs; repeatable
    #[arg(long, value_name = "ADDRESS")]
    index_contract: Vec<Address>,
    /// A YAML file of views: balances, owners, sums and counts
    #[arg(long, value_name = "FILE")]
    views: Option<PathBuf>,
    /// A segment ends with the block that brings it to this many logs
    #[arg(long, value_name = "N", value_parser = positive)]
    #[arg(default_value_t = Config::default().segment_rows)]
    segment_rows: u64,
    /// It also ends before each multiple of this height
    #[arg(long, value_name = "N", value_parser = positive)]
    #[arg(default_value_t = Config::default().segment_blocks)]
    segment_blocks: u64,
    /// The gateway that `sapwood indexer` follows; repeat for failover
    #[arg(long, value_name = "URL", value_parser = port_url)]
    pub(crate) gateway_url: Vec<String>,
    /// The indexer that a gateway asks first for logs
    #[arg(long, value_name = "URL", value_parser = port_url)]
    pub(crate) indexer_url: Option<String>,
}

fn port_url(text: &str) -> Result<String, SetupError> {
    // Without TLS, so that the system's certificates are not needed to check the form.
    Remote::new(&text.replacen("https://", "http://", 1), &Access::default())?;
    Ok(text.to_owned())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ViewsFile {
    views: Vec<ViewSpec>,
}

fn views(path: &Path) -> Result<Vec<View>> {
    let read = || {
        let options = serde_saphyr::options! { with_snippet: false };
        let ViewsFile { views } = serde_saphyr::from_str_with_options(&file::text(path)?, options)?;
        ViewSpec::compile_all(views, |abi| file::text(&path.with_file_name("").join(abi)))
    };
    read().with_context(|| format!("cannot use the views in {}", path.display()))
}

impl Indexing {
    /// Whether `sapwood up` is asked to index.
    pub(crate) fn is_on(&self) -> bool {
        let narrowed = self.index_from.is_some() || !self.index_contract.is_empty();
        self.index || narrowed || self.views.is_some()
    }
}

impl Settings {
    pub(crate) fn indexer_config(&self) -> Result<Config> {
        let given = &self.indexing;
        Ok(Config {
            id: String::new(),
            data_dir: self.data_dir.clone(),
            from: given.index_from,
            contracts: given.index_contract.clone(),
            segment_rows: given.segment_rows,
            segment_blocks: given.segment_blocks,
            views: given.views.as_deref().map(views).transpose()?.unwrap_or_default(),
        })
    }
}
