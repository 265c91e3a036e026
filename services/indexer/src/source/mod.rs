//! Final history from nodes: concurrent ranges, handed over in order.

mod check;
mod node;
mod parse;
mod window;

use std::{collections::VecDeque, ops::RangeInclusive, sync::Arc, time::Duration};

use alloy_primitives::{Address, B256};
use anyhow::{Context, Result, anyhow, ensure};
pub(crate) use check::check_block;
use futures::{Stream, future::join_all, stream};
use node::Node;
use sapwood_chain::{BlockId, ChainKey};
use sapwood_sdk::{
    Access,
    v1::{Header, Log},
};
use sapwood_upstream::{BlockQuery, Cause, Client, Options};
use tokio_util::task::AbortOnDropHandle;
use window::Window;

use crate::{Links, row::Rows};

const CONCURRENT_RANGES: usize = 4;
const LIMITS: Options = Options {
    max_reply_bytes: 64 << 20,
    query_timeout: Duration::from_secs(30),
    cause: Cause::Index,
    bundle: 1,
};
/// A node that is slower than this to name a block is passed over.
const PROBE_TIME: Duration = Duration::from_secs(3);

/// Which logs to read. An empty list allows all.
#[derive(Default)]
pub(crate) struct Selection {
    pub(crate) contracts: Vec<Address>,
    pub(crate) events: Vec<B256>,
}

impl Selection {
    fn is_all(&self) -> bool {
        self.contracts.is_empty() && self.events.is_empty()
    }
}

/// A JSON-RPC client that shows a gateway the token of `access`.
pub fn gateway_client(url: &str, access: &Access) -> Result<Client> {
    let key = access.token.iter().map(|token| ("key", token));
    let url = url::Url::parse_with_params(url, key)?;
    Ok(Client::new(url.as_str().trim_end_matches('?').parse()?, LIMITS))
}

/// One chain's nodes and gateways.
pub(crate) struct Sources {
    /// Nodes first, which spares a gateway's cache a flood of history.
    all: Vec<Arc<Node>>,
    gateways: Vec<Client>,
}

impl Sources {
    pub(crate) fn new(links: &Links, chain: &ChainKey) -> Result<Self> {
        ensure!(!links.gateways.is_empty(), "an indexer needs a gateway");
        let gateway = |url| gateway_client(&format!("{url}/{chain}"), &links.access);
        let gateways = links.gateways.iter().map(gateway).collect::<Result<Vec<_>>>()?;
        let nodes = links.nodes.iter().map(|endpoint| Client::new(endpoint.clone(), LIMITS));
        let all = nodes.chain(gateways.clone()).map(|client| Arc::new(Node::new(client))).collect();
        Ok(Self { all, gateways })
    }

    /// The first gateway that has a head, and that head.
    pub(crate) async fn gateway(&self) -> Result<(&Client, BlockId)> {
        let mut failure = anyhow!("it has no block yet");
        for gateway in &self.gateways {
            match gateway.block(BlockQuery::Latest).await {
                Ok(Some(head)) => return Ok((gateway, head.id())),
                Ok(None) => {}
                Err(error) => failure = error.into(),
            }
        }
        Err(failure.context("cannot ask the gateway"))
    }

    /// The confirmed chain's block at this height.
    pub(crate) async fn canonical(&self, number: u64) -> Result<BlockId> {
        let block = self.gateway().await?.0.block(BlockQuery::Number(number)).await?;
        Ok(block.with_context(|| format!("the gateway does not have block {number}"))?.id())
    }

    /// All logs of one block, from the first source whose logs fit the header.
    pub(crate) async fn block_logs(&self, header: &Header) -> Option<Vec<Log>> {
        for node in &self.all {
            if let Ok(found) = node.client.logs(header).await
                && check_block(header, &found.logs).is_ok()
            {
                return Some(found.logs);
            }
        }
        None
    }

    /// The selected logs from `first` up to `last`, a final block, in runs that each name the last
    /// block that they cover. Only sources that have `last` itself are asked.
    pub(crate) async fn history(
        &self,
        first: u64,
        last: BlockId,
        selection: Selection,
    ) -> Result<impl Stream<Item = Result<(Rows, u64)>> + use<>> {
        let probes = self.all.iter().cloned().map(|node| async move {
            let asking = node.client.block(BlockQuery::Number(last.number));
            let found = tokio::time::timeout(PROBE_TIME, asking).await.ok()?.ok()??;
            (found.id() == last).then(|| (node, Window::new()))
        });
        let nodes: Vec<_> = join_all(probes).await.into_iter().flatten().collect();
        ensure!(!nodes.is_empty(), "no node has the final block {last}");
        let reader = Arc::new(Reader { nodes, selection, preferred: 0.into() });
        let ranges = Ranges { reader, next: first, last: last.number, under_way: VecDeque::new() };
        Ok(stream::try_unfold(ranges, Ranges::next))
    }
}

struct Reader {
    nodes: Vec<(Arc<Node>, Window)>,
    selection: Selection,
    /// The node that last served a range.
    preferred: parking_lot::Mutex<usize>,
}

impl Reader {
    async fn read(self: Arc<Self>, blocks: RangeInclusive<u64>) -> Result<(Rows, u64)> {
        let (preferred, count, mut failures) =
            (*self.preferred.lock(), self.nodes.len(), Vec::new());
        for at in (preferred..preferred + count).map(|at| at % count) {
            let (node, window) = &self.nodes[at];
            match node.read(blocks.clone(), &self.selection, window).await {
                Ok(read) => {
                    *self.preferred.lock() = at;
                    return Ok(read);
                }
                Err(error) => failures.push(format!("{}: {error:#}", node.client.endpoint())),
            }
        }
        Err(anyhow!("cannot read logs from block {} on ({})", blocks.start(), failures.join("; ")))
    }
}

type Reading = AbortOnDropHandle<Result<(Rows, u64)>>;

struct Ranges {
    reader: Arc<Reader>,
    /// The first block that has not been asked for.
    next: u64,
    last: u64,
    /// In order, each with the last block that it was asked for.
    under_way: VecDeque<(Reading, u64)>,
}

impl Ranges {
    fn start(&self, first: u64, last: u64) -> (Reading, u64) {
        (AbortOnDropHandle::new(tokio::spawn(self.reader.clone().read(first..=last))), last)
    }

    async fn next(mut self) -> Result<Option<((Rows, u64), Self)>> {
        while self.under_way.len() < CONCURRENT_RANGES && self.next <= self.last {
            let blocks = self.reader.nodes[*self.reader.preferred.lock()].1.blocks();
            let last = self.last.min(self.next + blocks - 1);
            self.under_way.push_back(self.start(self.next, last));
            self.next = last + 1;
        }
        let Some((reading, asked)) = self.under_way.pop_front() else { return Ok(None) };
        let (rows, last) = reading.await??;
        if last < asked {
            self.under_way.push_front(self.start(last + 1, asked));
        }
        Ok(Some(((rows, last), self)))
    }
}
