//! `sapwood watch`: the confirmed stream, one line for each step.

use std::path::PathBuf;

use alloy_primitives::hex;
use anyhow::{Result, bail};
use clap::Args;
use sapwood_sdk::{
    Error, Follower, Start,
    v1::{BlockStep, Step},
};
use serde::Serialize;

use crate::{
    output,
    settings::{Secret, access, number},
};

#[derive(Args)]
pub(crate) struct Watch {
    /// A gateway, with the chain as its path if it serves several; repeat for failover
    #[arg(long, default_value = "http://127.0.0.1:8663")]
    url: Vec<String>,
    /// The chain: its id, or ID-VERSION
    #[arg(long)]
    chain: Option<String>,
    /// Starts at this height, in place of the head
    #[arg(long, value_name = "N", value_parser = number, conflicts_with = "cursor")]
    from: Option<u64>,
    /// Continues after the step that carried this cursor
    #[arg(long)]
    cursor: Option<String>,
    /// Prints only final blocks, which are never undone
    #[arg(long)]
    final_only: bool,
    /// Prints JSON lines, each with its cursor
    #[arg(long)]
    json: bool,
    /// A bearer token to send
    #[arg(long)]
    token: Option<Secret>,
    /// Certificates to trust, in place of the system's
    #[arg(long, value_name = "FILE")]
    tls_ca: Option<PathBuf>,
}

#[derive(Serialize)]
struct Line {
    step: &'static str,
    number: u64,
    hash: String,
    parent_hash: String,
    cursor: String,
}

impl Line {
    fn of(block: BlockStep) -> Option<Self> {
        let step = match block.step() {
            Step::New => "new",
            Step::Undo => "undo",
            Step::Final => "final",
            Step::Unspecified => return None,
        };
        let header = block.header?;
        Some(Self {
            step,
            number: header.number,
            hash: hex::encode_prefixed(header.hash),
            parent_hash: hex::encode_prefixed(header.parent_hash),
            cursor: block.cursor,
        })
    }
}

impl Watch {
    pub(crate) async fn run(self) -> Result<()> {
        let start = self.cursor.map(Start::Cursor).or(self.from.map(Start::Height));
        let mut follower = Follower::builder(self.url)
            .access(access(self.token.as_ref(), self.tls_ca.as_deref())?)
            .chain(self.chain.unwrap_or_default())
            .start(start.unwrap_or_default())
            .final_only(self.final_only)
            .build()?;
        loop {
            let step = match follower.next().await {
                Err(error @ Error::Cursor { restart_from, .. }) => {
                    bail!("{error}, with --from {restart_from}")
                }
                step => step?,
            };
            match Line::of(step) {
                Some(line) if self.json => output::line(serde_json::to_string(&line)?)?,
                Some(line) => {
                    output::line(format!("{:5} {} {}", line.step, line.number, line.hash))?
                }
                None => {}
            }
        }
    }
}
