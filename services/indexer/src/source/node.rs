//! Reads a range of final logs from one node, within its limits.
//! Invariant: blocks count as empty only if the node is then seen to keep logs at least that old.

use std::{ops::RangeInclusive, time::Duration};

use alloy_primitives::{Address, U64};
use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use sapwood_upstream::{BlockQuery, Client, ErrorKind, QueryError, TransportError};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;

use super::{Selection, check, parse, window::Window};
use crate::row::{Row, Rows};

const THROTTLE_RETRIES: u32 = 8;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const CONCURRENT_HEADERS: usize = 8;

/// A log that the node is known to have had.
#[derive(Clone, Copy)]
struct Witness {
    block: u64,
    address: Address,
}

impl Witness {
    fn of(row: Row<'_>) -> Self {
        Self { block: row.block, address: row.address.into() }
    }
}

pub(crate) struct Node {
    pub(crate) client: Client,
    witness: Mutex<Option<Witness>>,
}

/// What an error says about asking again.
enum Remedy {
    Wait(Option<Duration>),
    AskForLess,
    None,
}

fn remedy(error: &QueryError) -> Remedy {
    match error {
        QueryError::Transport(TransportError::Status { status: 429, retry_after }) => {
            Remedy::Wait(*retry_after)
        }
        QueryError::Transport(
            TransportError::Connect(_) | TransportError::Status { status: 401..=404, .. },
        ) => Remedy::None,
        QueryError::Refused(error) => match error.kind() {
            ErrorKind::Throttled => Remedy::Wait(None),
            ErrorKind::Pruned | ErrorKind::NoMethod => Remedy::None,
            // Providers word their limits on ranges and results in too many ways to list.
            _ => Remedy::AskForLess,
        },
        _ => Remedy::AskForLess,
    }
}

impl Node {
    pub(super) fn new(client: Client) -> Self {
        Self { client, witness: Mutex::new(None) }
    }

    /// The logs from the start of `blocks` on, and the last block that they cover.
    pub(super) async fn read(
        &self,
        blocks: RangeInclusive<u64>,
        selection: &Selection,
        window: &Window,
    ) -> Result<(Rows, u64)> {
        let (first, end) = blocks.into_inner();
        let (json, last) = loop {
            let last = end.min(first + window.blocks() - 1);
            match self.ask(first..=last, selection).await {
                Ok(json) => break (json, last),
                Err(error) if last > first && matches!(remedy(&error), Remedy::AskForLess) => {
                    window.refused(last - first + 1);
                }
                Err(error) => return Err(error.into()),
            }
        };
        window.served(last - first + 1, json.len());
        let rows = crate::workers::run(move || parse::rows(&json)).await??;
        check::check_range(&rows, &(first..=last), selection)?;
        let oldest = rows.iter().next().map(Witness::of);
        self.vouch(first, oldest.map_or(last + 1, |log| log.block), selection).await?;
        if let Some(oldest) = oldest {
            self.witness.lock().get_or_insert(oldest);
        }
        Ok((rows, last))
    }

    async fn ask(&self, blocks: RangeInclusive<u64>, of: &Selection) -> Result<Bytes, QueryError> {
        let (from, to) = (U64::from(*blocks.start()), U64::from(*blocks.end()));
        let mut filter = json!({ "fromBlock": from, "toBlock": to });
        if !of.contracts.is_empty() {
            filter["address"] = json!(of.contracts);
        }
        if !of.events.is_empty() {
            filter["topics"] = json!([of.events]);
        }
        let mut tries = 0;
        loop {
            let reply = self.client.query_raw("eth_getLogs", json!([filter])).await;
            match reply.as_ref().map_err(remedy) {
                Err(Remedy::Wait(stated)) if tries < THROTTLE_RETRIES => {
                    let pause = stated.unwrap_or(FIRST_PAUSE * (1 << tries));
                    tokio::time::sleep(pause.min(LONGEST_PAUSE)).await;
                    tries += 1;
                }
                _ => return reply,
            }
        }
    }

    /// Fails unless the node's silence about the blocks `first..end` can be believed. Nodes prune
    /// from the oldest block up, so a log that it still has below them is proof.
    async fn vouch(&self, first: u64, end: u64, selection: &Selection) -> Result<()> {
        if first >= end {
            return Ok(());
        }
        let known = self.witness.lock().filter(|witness| witness.block <= first);
        if let Some(Witness { block, address }) = known {
            let selection = Selection { contracts: vec![address], events: Vec::new() };
            let reply = self.ask(block..=block, &selection).await;
            if reply.is_ok_and(|json| parse::rows(&json).is_ok_and(|rows| !rows.is_empty())) {
                return Ok(());
            }
        }
        // Failing that, the first of these blocks that has any log must still have it.
        let header = |number| self.client.header(BlockQuery::Number(number));
        let mut headers = stream::iter(first..end).map(header).buffered(CONCURRENT_HEADERS);
        while let Some(found) = headers.next().await {
            let (block, header) = found?.context("it has pruned those blocks")?;
            let bloom = check::bloom(&header);
            if bloom.map_or(header.gas_used == 0, |bloom| bloom.is_zero()) {
                continue;
            }
            let json = self.ask(block.number..=block.number, &Selection::default()).await?;
            if let Some(witness) = parse::rows(&json)?.iter().next().map(Witness::of) {
                ensure!(!selection.is_all(), "it left out the logs of block {block}");
                *self.witness.lock() = Some(witness);
            } else if bloom.is_some() || !self.has_bare_receipts(block.number).await {
                bail!("it gives no logs for block {block}, which has some: they are pruned");
            }
            return Ok(());
        }
        Ok(())
    }

    /// Where a header does not tell whether its block has logs, the receipts do.
    async fn has_bare_receipts(&self, block: u64) -> bool {
        #[derive(Deserialize)]
        struct Receipt {
            logs: Vec<IgnoredAny>,
        }
        let asking = self.client.query("eth_getBlockReceipts", json!([U64::from(block)]));
        asking.await.is_ok_and(|receipts: Vec<Receipt>| {
            !receipts.is_empty() && receipts.iter().all(|receipt| receipt.logs.is_empty())
        })
    }
}
