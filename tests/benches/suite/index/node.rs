//! A node whose replies are put together from logs that were rendered beforehand, so that serving
//! them costs little more than a copy.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::UNIX_EPOCH,
};

use alloy_primitives::{Address, B256, Bloom, BloomInput, U256, keccak256};
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use sapwood_tests::quantity;
use serde_json::{Value, json};
use tokio::{net::TcpListener, task::JoinSet};
use tokio_util::task::AbortOnDropHandle;

pub(super) const LOGS_IN_OLD_BLOCK: u64 = 10;
pub(super) const LOGS_IN_NEW_BLOCK: u64 = 200;
/// How many of the old blocks have a log of [`RARE`].
pub(super) const RARE_LOGS: u64 = 10;
/// A contract, and the receiver in each of its logs.
pub(super) const RARE: Address = Address::repeat_byte(0x77);
const FINALITY: u64 = 64;
/// Several row groups' worth, so that compression gains nothing from their repeating.
const RECORDED: usize = 20_000;

/// A transfer, without the members that say where it is.
struct Recorded {
    json: String,
    address: Address,
    topics: [B256; 3],
}

impl Recorded {
    fn new(address: Address, topics: [B256; 3], rng: &mut ChaCha8Rng) -> Self {
        let data = B256::from(U256::from(rng.random::<u64>()));
        let transaction = B256::from(rng.random::<[u8; 32]>());
        let log = json!({
            "address": address, "topics": topics, "data": data, "transactionHash": transaction,
            "removed": false,
        });
        Self { json: log.to_string().replace('}', ","), address, topics }
    }
}

pub(super) struct Chain {
    pub(super) head: AtomicU64,
    /// The blocks up to this one are old.
    history: u64,
    genesis_time: u64,
    logs: Vec<Recorded>,
    rare: Recorded,
    /// The end of a log, by its index in its block.
    endings: Vec<String>,
}

fn hash(number: u64) -> B256 {
    let word = |seed: u64| (number + 1).wrapping_mul(seed);
    let scattered = [0x9e37_79b9_7f4a_7c15, 0xbf58_476d_1ce4_e5b9, 0x94d0_49bb_1331_11eb].map(word);
    U256::from_limbs([number, scattered[0], scattered[1], scattered[2]]).into()
}

impl Chain {
    fn new(history: u64) -> Self {
        let (rng, transfer) =
            (&mut ChaCha8Rng::seed_from_u64(0), keccak256("Transfer(address,address,uint256)"));
        let mut some =
            |count| (0..count).map(|_| Address::from(rng.random::<[u8; 20]>())).collect();
        let (tokens, holders): (Vec<_>, Vec<_>) = (some(200), some(10_000));
        let log = |_| {
            let mut pick = |of: &[Address]| of[rng.random_range(0..of.len())];
            let topics = [transfer, pick(&holders).into_word(), pick(&holders).into_word()];
            Recorded::new(pick(&tokens), topics, rng)
        };
        let ending = |at| format!(r#""transactionIndex":"{at:#x}","logIndex":"{at:#x}"}},"#);
        Self {
            head: AtomicU64::new(history),
            history,
            genesis_time: UNIX_EPOCH.elapsed().unwrap().as_secs() - history,
            logs: (0..RECORDED).map(log).collect(),
            rare: Recorded::new(RARE, [transfer, B256::ZERO, RARE.into_word()], rng),
            endings: (0..LOGS_IN_NEW_BLOCK).map(ending).collect(),
        }
    }

    fn logs_of(&self, number: u64) -> impl Iterator<Item = &Recorded> {
        let count = if number > self.history { LOGS_IN_NEW_BLOCK } else { LOGS_IN_OLD_BLOCK };
        let has_rare = number <= self.history && number % (self.history / RARE_LOGS) == 1;
        (0..count * number.min(1)).map(move |at| match at {
            0 if has_rare => &self.rare,
            _ => &self.logs[(number * count + at) as usize % RECORDED],
        })
    }

    fn number(&self, block: &Value) -> Option<u64> {
        let head = self.head.load(Relaxed);
        let number = match block.as_str()? {
            "latest" | "pending" => head,
            "finalized" | "safe" => head - FINALITY,
            "earliest" => 0,
            hash if hash.len() == 66 => u64::from_str_radix(&hash[50..], 16).ok()?,
            _ => quantity(block),
        };
        (number <= head).then_some(number)
    }

    fn header(&self, number: u64) -> Value {
        let mut bloom = Bloom::ZERO;
        for log in self.logs_of(number) {
            bloom.accrue(BloomInput::Raw(log.address.as_slice()));
            log.topics.iter().for_each(|topic| bloom.accrue(BloomInput::Raw(topic.as_slice())));
        }
        json!({
            "number": format!("{number:#x}"), "hash": hash(number), "logsBloom": bloom,
            "parentHash": number.checked_sub(1).map_or(B256::ZERO, hash), "transactions": [],
            "timestamp": format!("{:#x}", self.genesis_time + number),
        })
    }

    /// It honours a filter's blocks alone, which is all that an index of every log asks by.
    fn write_logs(&self, filter: &Value, out: &mut String) -> Option<()> {
        let bound = |name| self.number(filter.get("blockHash").unwrap_or(&filter[name]));
        let (from, to) = (bound("fromBlock")?, bound("toBlock")?);
        out.reserve((to - from + 1).min(10_000) as usize * 7000);
        out.push('[');
        for number in from..=to {
            let (hash, time) = (hash(number), self.genesis_time + number);
            let block = format!(
                r#""blockHash":"{hash}","blockNumber":"{number:#x}","blockTimestamp":"{time:#x}","#
            );
            for (log, ending) in self.logs_of(number).zip(&self.endings) {
                out.extend([&*log.json, &block, ending]);
            }
        }
        out.truncate(out.trim_end_matches(',').len());
        out.push(']');
        Some(())
    }

    fn reply(&self, call: &Value) -> String {
        let (id, first) = (&call["id"], &call["params"][0]);
        let mut out = format!(r#"{{"jsonrpc":"2.0","id":{id},"result":"#);
        let result = match call["method"].as_str().unwrap_or_default() {
            "eth_getLogs" if self.write_logs(first, &mut out).is_some() => return out + "}",
            "eth_chainId" => json!("0x539"),
            "eth_syncing" => json!(false),
            "web3_clientVersion" => json!("recorded"),
            "eth_blockNumber" => json!(format!("{:#x}", self.head.load(Relaxed))),
            "eth_getBlockByNumber" | "eth_getBlockByHash" => {
                json!(self.number(first).map(|number| self.header(number)))
            }
            _ => {
                let error = json!({ "code": -32601, "message": "not recorded" });
                return json!({ "jsonrpc": "2.0", "id": id, "error": error }).to_string();
            }
        };
        format!("{out}{result}}}")
    }

    async fn answer(
        &self,
        request: Request<Incoming>,
    ) -> Result<Response<Full<Bytes>>, Infallible> {
        let body = request.into_body().collect().await.map(|body| body.to_bytes());
        let call = serde_json::from_slice(&body.unwrap_or_default()).unwrap_or_default();
        Ok(Response::new(self.reply(&call).into()))
    }
}

pub(super) struct Node {
    pub(super) chain: Arc<Chain>,
    pub(super) url: String,
    _serving: AbortOnDropHandle<()>,
}

impl Node {
    /// `history` is a multiple of [`RARE_LOGS`].
    pub(super) async fn start(history: u64) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let chain = Arc::new(Chain::new(history));
        let served = chain.clone();
        let serving = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((tcp, _)) = listener.accept().await {
                tcp.set_nodelay(true).unwrap();
                let chain = served.clone();
                connections.spawn(async move {
                    let service = service_fn(|request| chain.answer(request));
                    http1::Builder::new().serve_connection(TokioIo::new(tcp), service).await
                });
            }
        });
        Self { chain, url, _serving: AbortOnDropHandle::new(serving) }
    }
}
