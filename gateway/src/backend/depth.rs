//! How far back a backend keeps state, blocks, logs and transactions: by its own account
//! (`eth_capabilities`), else by asking for old things.

use alloy_primitives::{Address, B256, U64};
use sapwood_sdk::v1::Pool;
use sapwood_upstream::{BlockQuery, Client, ErrorKind, QueryError};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::rpc::{Data, NodeKind};

/// How many blocks in a row are tried to find one with a log or a transaction to ask for.
const SAMPLE_BLOCKS: u64 = 3;

/// The blocks for which a backend has one kind of data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Keeps {
    pub(crate) from: u64,
    /// At most this many below its head.
    pub(crate) window: u64,
    /// False while this is only the least that any node keeps.
    pub(crate) known: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Depth([Keeps; 4]);

impl Keeps {
    const ALL: Self = Self::since(0);

    pub(crate) const fn since(from: u64) -> Self {
        Self { from, window: u64::MAX, known: true }
    }

    const fn window(window: u64) -> Self {
        Self { window, ..Self::ALL }
    }

    /// The lowest block, when the backend's head is at this height.
    pub(crate) fn floor(&self, head: u64) -> u64 {
        self.from.max(head.saturating_sub(self.window))
    }
}

impl Depth {
    /// What holds before the backend has been asked.
    pub(crate) fn assumed(pool: Pool, state_window: u64) -> Self {
        let least = Keeps { known: false, ..Keeps::window(0) };
        let state = match pool {
            Pool::State => Keeps { known: false, ..Keeps::window(state_window) },
            _ => least,
        };
        Self([state, least, least, least])
    }

    pub(crate) fn of(&self, data: Data) -> Keeps {
        self.0[data as usize]
    }

    /// A query node's: headers as far back as state.
    pub(crate) fn of_query_node(state: Keeps) -> Self {
        Self([state; 4])
    }

    pub(crate) fn set(&mut self, data: Data, keeps: Keeps) {
        self.0[data as usize] = keeps;
    }
}

#[derive(Default, Deserialize)]
pub(super) struct Capabilities {
    state: Option<Resource>,
    blocks: Option<Resource>,
    logs: Option<Resource>,
    tx: Option<Resource>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Resource {
    #[serde(default)]
    disabled: bool,
    oldest_block: Option<U64>,
    delete_strategy: Option<Strategy>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Strategy {
    retention_blocks: Option<U64>,
}

impl Capabilities {
    /// Empty for a node that lacks the method.
    pub(super) async fn of(client: &Client) -> Result<Self, QueryError> {
        match client.query("eth_capabilities", json!([])).await {
            Err(QueryError::Refused(_) | QueryError::Unexpected(_)) => Ok(Self::default()),
            outcome => outcome,
        }
    }

    fn keeps(&self, data: Data) -> Option<Keeps> {
        let resource = [&self.state, &self.blocks, &self.logs, &self.tx][data as usize].as_ref()?;
        if resource.disabled {
            return Some(Keeps::since(u64::MAX));
        }
        let retention = resource.delete_strategy.as_ref().and_then(|s| s.retention_blocks);
        let window = retention.map_or(u64::MAX, |blocks| blocks.to::<u64>().saturating_sub(1));
        Some(Keeps { window, ..Keeps::since(resource.oldest_block?.to()) })
    }
}

/// One backend, to be asked.
pub(super) struct Probe<'a> {
    pub(super) client: &'a Client,
    pub(super) pool: Pool,
    pub(super) kind: NodeKind,
    pub(super) head: u64,
    pub(super) state_window: u64,
    pub(super) reported: &'a Capabilities,
}

impl Probe<'_> {
    pub(super) async fn keeps(&self, data: Data) -> Result<Keeps, QueryError> {
        let stated = data == Data::State || self.kind != NodeKind::Ordinary;
        match (self.reported.keeps(data), self.pool) {
            (Some(reported), _) => Ok(reported),
            (None, Pool::State) if stated => Ok(Keeps::window(self.state_window)),
            (None, Pool::Archive) if stated => Ok(Keeps::ALL),
            _ => self.search(data).await,
        }
    }

    /// Steps back from the head, further each time, then narrows down on the first thing missing.
    /// What is found is taken as a window, which is right for a node that prunes and safe for one
    /// that does not. Genesis proves nothing, since pruned nodes keep it.
    async fn search(&self, data: Data) -> Result<Keeps, QueryError> {
        let deepest = self.head.saturating_sub(1);
        let (mut kept, mut missing) = (0, 8);
        loop {
            missing = missing.min(deepest);
            if missing == kept {
                return Ok(Keeps::ALL);
            }
            if !self.has(data, self.head - missing).await? {
                break;
            }
            (kept, missing) = (missing, missing.saturating_mul(8));
        }
        while missing - kept > 1 + kept / 256 {
            let middle = kept + (missing - kept) / 2;
            *(if self.has(data, self.head - middle).await? { &mut kept } else { &mut missing }) =
                middle;
        }
        Ok(Keeps::window(kept))
    }

    async fn has(&self, data: Data, number: u64) -> Result<bool, QueryError> {
        let found = match data {
            Data::State => {
                self.exists("eth_getBalance", json!([Address::ZERO, U64::from(number)])).await
            }
            Data::Blocks => {
                self.client.block(BlockQuery::Number(number)).await.map(|b| b.is_some())
            }
            Data::Logs | Data::Transactions => self.has_sample(data, number).await,
        };
        match found {
            Err(QueryError::Refused(error)) => match error.kind() {
                ErrorKind::Throttled => Err(QueryError::Refused(error)),
                // A node that lacks the method says nothing of its depth.
                ErrorKind::NoMethod => Ok(true),
                ErrorKind::Other => Ok(data != Data::State),
                _ => Ok(false),
            },
            Err(QueryError::Unexpected(_)) => Ok(false),
            found => found,
        }
    }

    async fn exists(&self, method: &str, params: Value) -> Result<bool, QueryError> {
        let result = self.client.query_raw(method, params).await?;
        Ok(!matches!(&*result, b"null" | br#""0x""# | b"[]"))
    }

    /// Asks for the first log or transaction from this height on. Empty blocks have lost nothing.
    async fn has_sample(&self, data: Data, number: u64) -> Result<bool, QueryError> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Block {
            hash: B256,
            #[serde(default)]
            logs_bloom: String,
            #[serde(default)]
            transactions: Vec<Value>,
        }
        for number in number..self.head.min(number + SAMPLE_BLOCKS) {
            let params = json!([U64::from(number), false]);
            let block: Option<Block> = self.client.query("eth_getBlockByNumber", params).await?;
            let Some(block) = block else { return Ok(false) };
            let bloom = block.logs_bloom.trim_start_matches("0x");
            let has_logs = bloom.contains(|c| c != '0') && bloom.contains(|c| c != 'f');
            match (data, block.transactions.last()) {
                (Data::Logs, _) if has_logs => {
                    return self.exists("eth_getLogs", json!([{ "blockHash": block.hash }])).await;
                }
                (Data::Transactions, Some(hash)) => {
                    return self.exists("eth_getTransactionByHash", json!([hash])).await;
                }
                _ => {}
            }
        }
        Ok(true)
    }
}
