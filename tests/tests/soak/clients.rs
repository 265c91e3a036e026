//! The load: the source's miner, and clients that read, write, follow the stream and ask for status.
//! They only record; nothing is judged here.

use std::{sync::Arc, time::Duration};

use alloy_primitives::{Address, U64};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use sapwood_chain::{B256, BlockRef};
use sapwood_sdk::v1::{
    GetBlockByHeightRequest, GetIndexRequest, GetStatusRequest, ListLogsRequest, LogFilter, Step,
    SubscribeBlocksRequest, admin_service_client::AdminServiceClient,
    block_service_client::BlockServiceClient, checker_service_client::CheckerServiceClient,
    index_service_client::IndexServiceClient, subscribe_blocks_request::Start,
    subscribe_blocks_response::Event as Streamed,
};
use sapwood_tests::{Rpc, Subscriber, eventually};
use serde_json::{Value, json};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep, timeout},
};

use crate::{
    block_time,
    cluster::{CHAIN, Cluster, FINAL_LAG, FINALITY, Role},
    history::{Event, History, Read, Recorder, Wanted},
};

const PAUSE: Duration = Duration::from_millis(20);
const READERS: u64 = 4;
/// The stream moves to the other gateway this often, and whenever it breaks.
const STAY: Duration = Duration::from_secs(3);
/// What the final check asks for is cached all along, at blocks that are dropped too.
const CACHED: Address = Address::repeat_byte(0xca);

#[derive(Clone)]
struct Client {
    gateways: [String; 2],
    recorder: Arc<Recorder>,
}

pub(crate) fn start(cluster: &Cluster, recorder: &Arc<Recorder>, seed: u64) -> JoinSet<()> {
    let gateways = [0, 1].map(|index| cluster.get(Role::Gateway, index).url());
    let (client, mut tasks) = (Client { gateways, recorder: recorder.clone() }, JoinSet::new());
    tasks.spawn(mine(recorder.clone(), ChaCha8Rng::seed_from_u64(seed)));
    for reader in 0..READERS {
        tasks.spawn(client.clone().poll(reader));
    }
    for index in 0..2 {
        tasks.spawn(watch(cluster.get(Role::Gateway, index).admin_url(), index, recorder.clone()));
    }
    tasks.spawn(client.clone().write());
    tasks.spawn(client.follow());
    tasks
}

/// One move in eight is a reorg, to a branch that is longer, as long, or shorter.
async fn mine(recorder: Arc<Recorder>, mut rng: ChaCha8Rng) {
    for turn in 1.. {
        sleep(block_time()).await;
        match turn % 8 {
            0 => recorder.fork(rng.random_range(1..=3), rng.random_range(1..=3)),
            _ => recorder.fork(0, 1),
        }
    }
}

async fn watch(url: String, index: usize, recorder: Arc<Recorder>) {
    loop {
        if let Ok(mut admin) = AdminServiceClient::connect(url.clone()).await {
            while let Ok(status) = admin.get_status(GetStatusRequest {}).await {
                let chain = status.into_inner().chains.into_iter().find(|c| c.chain == CHAIN);
                let sample = (Instant::now(), chain.unwrap_or_default().health());
                recorder.with(|history| history.healths[index].push(sample));
                sleep(5 * PAUSE).await;
            }
        }
        sleep(PAUSE).await;
    }
}

impl Client {
    fn rpc(&self, gateway: usize) -> Rpc {
        Rpc::new(format!("{}/{CHAIN}", self.gateways[gateway]))
    }

    /// Sends a batch of calls whose answers each reveal their block.
    async fn ask(
        &self,
        gateway: usize,
        calls: Vec<(&str, Value)>,
    ) -> Result<Vec<BlockRef>, String> {
        let batch =
            calls.iter().zip(0..).map(|(call, id)| Rpc::request(id, call.0, call.1.clone()));
        let reply = self.rpc(gateway).try_post(Value::from_iter(batch).to_string()).await;
        let replies = reply.map_err(|error| error.to_string())?.json();
        let list = replies.as_array().ok_or_else(|| replies.to_string())?;
        let mut blocks = Vec::new();
        for (id, (_, params)) in calls.iter().enumerate() {
            let result = replies[id].get("result").ok_or_else(|| replies[id].to_string())?;
            let logs = result.as_array();
            if list.len() != calls.len()
                || replies[id]["id"] != id
                || result.get("echo") != params[0].get("echo")
                || logs.is_some_and(|logs| logs.len() != 1)
            {
                self.recorder.with(|h| h.mismatches.push(format!("{params} gave {}", replies[id])));
                return Err("a reply to another question".into());
            }
            blocks.push(self.recorder.source.source_of(logs.map_or(result, |logs| &logs[0])));
        }
        Ok(blocks)
    }

    async fn read(&self, gateway: usize, wanted: Wanted, calls: Vec<(&str, Value)>) {
        let (asked, outcome) = (Instant::now(), self.ask(gateway, calls).await);
        let read = Read { gateway, wanted, asked, answered: Instant::now(), outcome };
        self.recorder.with(|history| history.reads.push(read));
    }

    async fn poll(self, reader: u64) {
        for serial in 0_u64.. {
            let calls = vec![
                ("eth_call", json!([{ "echo": [reader, serial] }, "latest"])),
                ("eth_getBalance", json!([CACHED, "latest"])),
                ("eth_createAccessList", json!([{}])),
                ("eth_getLogs", json!([{}])),
            ];

            self.read(reader as usize % 2, Wanted::Latest, calls).await;
            sleep(PAUSE).await;
        }
    }

    async fn write(self) {
        for serial in 0_u64.. {
            let (rpc, raw) = (self.rpc(0), json!([format!("0x02{serial:016x}")]));
            let mined = async {
                let hash = rpc.try_call("eth_sendRawTransaction", raw).await.ok()?;
                loop {
                    let receipt = rpc.try_call("eth_getTransactionReceipt", json!([hash])).await;
                    match receipt.ok().filter(|receipt| !receipt.is_null()) {
                        Some(receipt) => return Some(self.recorder.source.source_of(&receipt)),
                        None => sleep(PAUSE / 4).await,
                    }
                }
            };
            // A reorg loses its transactions.
            match timeout(10 * block_time(), mined).await {
                Ok(Some(block)) => {
                    let call = vec![("eth_call", json!([{}, "latest"]))];
                    self.read(serial as usize % 2, Wanted::Written(block), call).await;
                }
                _ => sleep(PAUSE).await,
            }
        }
    }

    async fn follow(self) {
        let (mut start, mut queries) = (Start::FromNumber(1), JoinSet::new());
        let broke = |status: tonic::Status| {
            if status.code() == tonic::Code::OutOfRange {
                self.recorder.with(|history| history.refusals.push(status.to_string()));
            }
        };
        for (gateway, url) in self.gateways.iter().enumerate().cycle() {
            let request = SubscribeBlocksRequest {
                chain: CHAIN.into(),
                start: Some(start.clone()),
                logs: Some(LogFilter::default()),
                ..Default::default()
            };
            let following = async {
                let mut client = BlockServiceClient::connect(url.clone()).await.ok()?;
                let mut stream =
                    client.subscribe_blocks(request).await.map_err(broke).ok()?.into_inner();
                while let Some(message) = stream.message().await.map_err(broke).ok()? {
                    let Some(Streamed::Block(step)) = message.event else { continue };
                    let (at, block) = (Instant::now(), Subscriber::block(&step));
                    let logs = step.logs.iter().map(|log| B256::from_slice(&log.data)).collect();
                    let event = Event { at, gateway, step: step.step(), block, logs };
                    self.recorder.with(|history| history.events.push(event));
                    for gateway in (0..2).filter(|_| step.step() == Step::New) {
                        queries.spawn(self.clone().query_at(gateway, block));
                    }
                    start = Start::Cursor(step.cursor);
                }
                Some(())
            };
            let _ = timeout(STAY, following).await;
            std::iter::from_fn(|| queries.try_join_next()).for_each(Result::unwrap);
            sleep(PAUSE).await;
        }
    }

    async fn query_at(self, gateway: usize, block: BlockRef) {
        let blocks = [json!(U64::from(block.number)), json!({ "blockHash": block.hash })];
        let calls = blocks.map(|block| ("eth_call", json!([{ "data": "0x01" }, block])));
        let latest = vec![("eth_call", json!([{}, "latest"]))];
        tokio::join!(
            self.read(gateway, Wanted::Heard(block), calls.into()),
            self.read(gateway, Wanted::After(block), latest)
        );
    }
}

/// Stops the source, gives everything time to reach its head, and records what each store has.
pub(crate) async fn finish(cluster: &Cluster, recorder: &Arc<Recorder>) {
    recorder.fork(0, 4);
    recorder.with(|history| history.frozen = true);
    let head = cluster.source.head();
    let is_late_final =
        |e: &Event| e.step == Step::Final && e.block.number + FINALITY + FINAL_LAG >= head.number;
    let streamed = |History { events, .. }: &mut History| {
        events.iter().any(|e| e.block == head) && events.iter().any(is_late_final)
    };
    let end = Instant::now() + sapwood_tests::PATIENCE;
    while !recorder.with(streamed) && Instant::now() < end {
        sleep(PAUSE).await;
    }

    let gateways = [0, 1].map(|index| cluster.get(Role::Gateway, index).url());
    let (client, mut remains) = (Client { gateways, recorder: recorder.clone() }, Vec::new());
    for index in 0..2 {
        let calls = (1..=head.number).map(|n| ("eth_getBalance", json!([CACHED, U64::from(n)])));
        let mut hashes = Vec::new();
        for calls in calls.collect::<Vec<_>>().chunks(500) {
            hashes.extend(
                client.ask(index, calls.into()).await.unwrap_or_default().iter().map(|b| b.hash),
            );
        }
        remains.push((format!("gateway {index}"), hashes));

        let indexer = cluster.get(Role::Indexer, index);
        let reached = async || {
            let mut index = IndexServiceClient::connect(indexer.url()).await.ok()?;
            let index = index.get_index(GetIndexRequest::default()).await.ok()?.into_inner();
            index.block.filter(|id| *id == head.id().into())
        };
        eventually("an indexer to reach the head", reached).await;
        remains.push((format!("indexer {index}"), indexed(indexer.url()).await));
    }
    let leader = cluster.get(Role::Checker, cluster.leader(Role::Checker).await);
    let (mut checker, mut hashes) =
        (CheckerServiceClient::connect(leader.url()).await.unwrap(), Vec::new());
    for number in 1..=head.number {
        let request = GetBlockByHeightRequest { chain: CHAIN.into(), number };
        hashes.push(match checker.get_block_by_height(request).await {
            Ok(reply) => B256::from_slice(&reply.into_inner().block.unwrap().hash),
            // It has nothing from before the publisher's first block.
            Err(_) if number < FINALITY => cluster.source.block(number).hash,
            Err(_) => B256::ZERO,
        });
    }
    remains.push(("the checker".into(), hashes));
    recorder.with(|history| history.remains = remains);
}

/// Each block's one log holds its hash.
async fn indexed(url: String) -> Vec<B256> {
    let (mut client, mut hashes) = (IndexServiceClient::connect(url).await.unwrap(), Vec::new());
    let mut request = ListLogsRequest::default();
    loop {
        let page = client.list_logs(request.clone()).await.unwrap().into_inner();
        hashes
            .extend(page.logs.iter().map(|log| B256::from_slice(&log.log.as_ref().unwrap().data)));
        if page.next_page_token.is_empty() {
            return hashes;
        }
        request.page_token = page.next_page_token;
    }
}
