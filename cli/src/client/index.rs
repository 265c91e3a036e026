//! `sapwood index`: logs, views and decoded tables from a running index.

use std::{path::PathBuf, time::Duration};

use alloy_primitives::{Address, B256, hex};
use anyhow::{Context, Result, anyhow};
use clap::{Args, Subcommand};
use sapwood_chain::hash_bytes;
use sapwood_indexer::Export;
use sapwood_sdk::{
    Connection, Remote,
    events::Abi,
    v1::{
        BlockId, GetIndexRequest, IndexedLog, ListLogsRequest, ListViewRowsRequest, LogFilter,
        TopicFilter, index_service_client::IndexServiceClient,
    },
};
use serde_json::json;
use tonic::{Response, Status};

use crate::{
    output::{self, printable},
    settings::{Secret, access, number},
};

const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Args)]
pub(crate) struct Target {
    /// An indexer, or a gateway that has one
    #[arg(long, default_value = "http://127.0.0.1:8663")]
    url: String,
    /// The chain, when there are several: its id, or ID-VERSION
    #[arg(long)]
    chain: Option<String>,
    /// A bearer token to send
    #[arg(long)]
    token: Option<Secret>,
    /// Certificates to trust, in place of the system's
    #[arg(long, value_name = "FILE")]
    tls_ca: Option<PathBuf>,
}

#[derive(Args)]
pub(crate) struct Blocks {
    /// The first block [default: the index's first]
    #[arg(long, value_name = "N", value_parser = number)]
    from: Option<u64>,
    /// The last block [default: the index's highest]
    #[arg(long, value_name = "N", value_parser = number)]
    to: Option<u64>,
}

#[derive(Args)]
pub(crate) struct Topics {
    /// Only logs with this topic 0; repeat for alternatives
    #[arg(long, value_name = "HASH", value_parser = topic)]
    topic0: Vec<B256>,
    /// The same for topic 1, which can be given as an address
    #[arg(long, value_name = "VALUE", value_parser = topic)]
    topic1: Vec<B256>,
    /// The same for topic 2
    #[arg(long, value_name = "VALUE", value_parser = topic)]
    topic2: Vec<B256>,
    /// The same for topic 3
    #[arg(long, value_name = "VALUE", value_parser = topic)]
    topic3: Vec<B256>,
}

impl Topics {
    fn filters(self) -> Vec<TopicFilter> {
        let mut lists = vec![self.topic0, self.topic1, self.topic2, self.topic3];
        while lists.pop_if(|last| last.is_empty()).is_some() {}
        let filter =
            |list: Vec<_>| TopicFilter { any_of: list.into_iter().map(hash_bytes).collect() };
        lists.into_iter().map(filter).collect()
    }
}

#[derive(Subcommand)]
pub(crate) enum IndexCommand {
    /// Shows what the index covers, and the state of its views
    Status(Target),
    /// Prints logs as JSON lines, in the form of eth_getLogs
    Logs {
        /// Only this contract's logs; repeatable
        #[arg(long, value_name = "ADDRESS")]
        contract: Vec<Address>,
        #[command(flatten)]
        topics: Topics,
        #[command(flatten)]
        blocks: Blocks,
        #[command(flatten)]
        target: Target,
    },
    /// Prints a view's rows as JSON lines
    View {
        /// The view's name
        name: String,
        /// Only rows whose key begins with these values
        key: Vec<String>,
        /// Only the N largest values, largest first
        #[arg(long, value_name = "N", conflicts_with = "key")]
        #[arg(value_parser = clap::value_parser!(u32).range(1..))]
        top: Option<u32>,
        #[command(flatten)]
        target: Target,
    },
    /// Writes a contract's decoded events as Parquet, one file for each event
    Export {
        /// The contract; repeatable
        #[arg(long, value_name = "ADDRESS", required = true)]
        contract: Vec<Address>,
        /// Its ABI, or a Foundry or Hardhat artifact
        #[arg(long, value_name = "FILE", required_unless_present = "event")]
        abi: Option<PathBuf>,
        /// In place of an ABI, one event as Solidity declares it
        #[arg(long, value_name = "SIGNATURE", conflicts_with = "abi")]
        event: Option<String>,
        /// The folder to write to
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
        #[command(flatten)]
        blocks: Blocks,
        #[command(flatten)]
        target: Target,
    },
}

fn topic(text: &str) -> Result<B256, &'static str> {
    let address = |_| text.parse().map(|address: Address| address.into_word());
    text.parse().or_else(address).map_err(|_| "a topic is 32 bytes, or an address")
}

fn height(block: &Option<BlockId>) -> String {
    block.as_ref().map_or("none".to_owned(), |block| block.number.to_string())
}

struct Session {
    remote: Remote,
    client: IndexServiceClient<Connection>,
    chain: String,
}

impl Target {
    fn open(self) -> Result<Session> {
        let remote = Remote::new(&self.url, &access(self.token.as_ref(), self.tls_ca.as_deref())?)?;
        let chain = self.chain.unwrap_or_else(|| remote.chain().to_owned());
        Ok(Session { client: remote.index(), remote, chain })
    }
}

impl Session {
    async fn reply<T>(&self, call: impl Future<Output = Result<Response<T>, Status>>) -> Result<T> {
        let (remote, reply) = (&self.remote, tokio::time::timeout(TIMEOUT, call).await.ok());
        let reply = reply.with_context(|| format!("{remote} did not answer in {TIMEOUT:?}"))?;
        reply.map(Response::into_inner).map_err(|status| anyhow!(remote.explain(&status)))
    }

    async fn status(&self) -> Result<()> {
        let request = GetIndexRequest { chain: self.chain.clone() };
        let index = self.reply(self.client.clone().get_index(request)).await?;
        let contracts: Vec<_> = index.contracts.iter().map(hex::encode_prefixed).collect();
        let contracts = if contracts.is_empty() { "all".into() } else { contracts.join(", ") };
        let mut lines = vec![
            format!("blocks     {} to {}", index.first_block, height(&index.block)),
            format!("finalized  {}", height(&index.finalized)),
            format!("sealed     below {}, in {}/segments", index.sealed_below, index.location),
            format!("contracts  {contracts}"),
        ];
        lines.extend(index.views.iter().map(|view| {
            let state = if view.problem.is_empty() { "ready" } else { &view.problem };
            format!("view       {} ({}): {state}", view.name, view.key_names.join(", "))
        }));
        lines.iter().try_for_each(|line| output::line(printable(line)))
    }

    /// Hands over every page, and returns the block that they were read at.
    async fn logs(
        &self,
        filter: LogFilter,
        Blocks { from, to }: Blocks,
        mut take: impl FnMut(&[IndexedLog]) -> Result<()>,
    ) -> Result<Option<BlockId>> {
        let mut request = ListLogsRequest {
            chain: self.chain.clone(),
            from_block: from,
            to_block: to,
            filter: Some(filter),
            page_size: u32::MAX,
            ..Default::default()
        };
        loop {
            let page = self.reply(self.client.clone().list_logs(request.clone())).await?;
            take(&page.logs)?;
            if page.next_page_token.is_empty() {
                return Ok(page.block);
            }
            request.page_token = page.next_page_token;
        }
    }

    async fn view(&self, view: String, key: Vec<String>, top: Option<u32>) -> Result<()> {
        let (chain, largest_first) = (self.chain.clone(), top.is_some());
        let mut request =
            ListViewRowsRequest { chain, view, key, largest_first, ..Default::default() };
        request.page_size = top.unwrap_or(u32::MAX);
        loop {
            let page = self.reply(self.client.clone().list_view_rows(request.clone())).await?;
            let BlockId { number, hash } = page.block.unwrap_or_default();
            let hash = hex::encode_prefixed(hash);
            for row in &page.rows {
                let key = page.key_names.iter().zip(&row.key);
                let key: serde_json::Value = key.map(|(name, value)| (name, &**value)).collect();
                let line = json!({ "key": key, "value": row.value, "block": number, "hash": hash });
                output::line(line.to_string())?;
            }
            request.page_size = request.page_size.saturating_sub(page.rows.len() as u32);
            if page.next_page_token.is_empty() || request.page_size == 0 {
                return Ok(());
            }
            request.page_token = page.next_page_token;
        }
    }
}

fn print_logs(logs: &[IndexedLog]) -> Result<()> {
    let mut lines = Vec::new();
    for log in logs {
        lines.extend((!lines.is_empty()).then_some(b'\n'));
        sapwood_chain::json::write_log(&mut lines, log, false);
    }
    if lines.is_empty() { Ok(()) } else { output::line(String::from_utf8(lines)?) }
}

fn read_abi(path: PathBuf) -> Result<Abi> {
    let read = || anyhow::Ok(Abi::from_json(&std::fs::read_to_string(&path)?)?);
    read().with_context(|| format!("cannot use {}", path.display()))
}

impl IndexCommand {
    pub(crate) async fn run(self) -> Result<()> {
        match self {
            Self::Status(target) => target.open()?.status().await,
            Self::Logs { contract, topics, blocks, target } => {
                let addresses = contract.iter().map(|address| address.to_vec().into()).collect();
                let filter = LogFilter { addresses, topics: topics.filters() };
                target.open()?.logs(filter, blocks, print_logs).await.map(drop)
            }
            Self::View { name, key, top, target } => target.open()?.view(name, key, top).await,
            Self::Export { contract, abi, event, out, blocks, target } => {
                let abi = abi.map_or_else(|| Ok(Abi::parse(event)?), read_abi)?;
                let (session, mut export) = (target.open()?, Export::create(&out, &abi)?);
                let take = |logs: &[IndexedLog]| logs.iter().try_for_each(|log| export.push(log));
                let block = height(&session.logs(abi.filter(contract), blocks, take).await?);
                if export.undecoded > 0 {
                    output::line(format!("{} logs do not fit the ABI", export.undecoded))?;
                }
                export.finish()?.into_iter().try_for_each(|(path, rows)| {
                    output::line(format!("{}: {rows} rows, read at block {block}", path.display()))
                })
            }
        }
    }
}
