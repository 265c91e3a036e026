//! Random blocks, and an index that is handed their steps directly.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use alloy_primitives::{Address, B256, U256, keccak256};
use object_store::local::LocalFileSystem;
use rand::{RngExt, seq::IndexedRandom};
use rand_chacha::ChaCha8Rng;
use sapwood_chain::{ChainKey, hash_bytes};
use sapwood_indexer::{Config, Index, Sealer, ViewSpec};
use sapwood_sdk::v1::{
    BlockStep, Header, IndexedLog, ListLogsRequest, ListViewRowsRequest, Log, LogFilter, Step,
};
use serde_json::json;

pub(crate) const TOKEN: Address = Address::repeat_byte(1);
pub(crate) const CONTRACTS: [Address; 3] =
    [TOKEN, Address::repeat_byte(2), Address::repeat_byte(3)];
pub(crate) const TRANSFER: &str = "Transfer(address indexed from, address indexed to, uint value)";
pub(crate) const VIEWS: [&str; 3] = ["net", "owners", "large"];

#[derive(Clone, Debug)]
pub(crate) struct Block {
    pub(crate) header: Header,
    pub(crate) logs: Vec<Log>,
}

pub(crate) fn holder(rng: &mut ChaCha8Rng) -> B256 {
    B256::with_last_byte(rng.random_range(0..5))
}

impl Block {
    /// Its logs are ERC-20 transfers of any size, ERC-721 transfers, and some of neither kind.
    pub(crate) fn after(parent: Option<&Self>, rng: &mut ChaCha8Rng) -> Self {
        let count = if parent.is_none() { 0 } else { *[0, 0, 1, 2, 7].choose(rng).unwrap() };
        let log = |log_index| {
            let mut topics = vec![keccak256("Transfer(address,address,uint256)")];
            topics.extend([holder(rng), holder(rng), holder(rng)]);
            topics.truncate(*[0, 1, 3, 3, 3, 4, 4].choose(rng).unwrap());
            let value = U256::MAX >> *[0, 1, 200, 250, 256usize].choose(rng).unwrap();
            let data = if topics.len() == 3 { value.to_be_bytes_vec() } else { Vec::new() };
            Log {
                address: CONTRACTS.choose(rng).unwrap().to_vec().into(),
                topics: topics.into_iter().map(hash_bytes).collect(),
                data: data.into(),
                log_index,
                transaction_hash: rng.random::<[u8; 32]>().to_vec().into(),
                transaction_index: log_index / 2,
            }
        };
        let logs = (0..count).map(log).collect();
        let header = Header {
            number: parent.map_or(0, |parent| parent.header.number + 1),
            hash: rng.random::<[u8; 32]>().to_vec().into(),
            parent_hash: parent.map_or(hash_bytes(B256::ZERO), |parent| parent.header.hash.clone()),
            timestamp: rng.random_range(1..1 << 40),
            ..Header::default()
        };
        Self { header, logs }
    }

    pub(crate) fn step(&self, step: Step) -> BlockStep {
        let (header, logs) = (Some(self.header.clone()), self.logs.clone());
        BlockStep { step: step.into(), header, logs, cursor: format!("{step:?}") }
    }
}

pub(crate) fn config(dir: &Path, views: usize) -> Config {
    let all = CONTRACTS.map(|address| address.to_string());
    let specs = json!([
        { "name": "net", "contracts": [TOKEN], "events": [
            { "event": TRANSFER, "group_by": ["to"], "sum": "value" },
            { "event": TRANSFER, "group_by": ["from"], "sum": "value", "subtract": true },
        ] },
        { "name": "owners", "erc721": CONTRACTS[2] },
        { "name": "large", "contracts": all, "events": [
            { "event": TRANSFER, "where": ["value > 63"], "group_by": ["$contract", "to"] },
        ] },
    ]);
    let mut specs: Vec<ViewSpec> = serde_json::from_value(specs).unwrap();
    specs.truncate(views);
    let views = ViewSpec::compile_all(specs, |path| fs::read_to_string(path)).unwrap();
    Config { data_dir: dir.to_owned(), views, ..Config::default() }
}

pub(crate) async fn open(config: &Config, chain: u64) -> Index {
    let objects = config.data_dir.join(format!("{chain}/objects"));
    fs::create_dir_all(&objects).unwrap();
    let objects = Arc::new(LocalFileSystem::new_with_prefix(objects).unwrap());
    let index = Index::open(config.clone(), ChainKey::new(chain), objects).unwrap();
    index.begin(None, 0, 0).await.unwrap();
    index.start_views(VIEWS.map(|name| (name.to_owned(), 0)).into()).await.unwrap();
    index
}

pub(crate) async fn seal(sealer: &mut Sealer, branch: &[Block]) {
    let hash_at =
        |number: u64| async move { Ok(B256::from_slice(&branch[number as usize].header.hash)) };
    sealer.catch_up(hash_at).await.unwrap();
}

/// Indexes a branch with no reorg, in one commit, and seals it at the end.
pub(crate) async fn directly(
    config: &Config,
    chain: u64,
    branch: &[Block],
    finals: usize,
) -> Index {
    let index = open(config, chain).await;
    let new = branch.iter().map(|block| block.step(Step::New));
    let steps = new.chain(branch[..finals].iter().map(|block| block.step(Step::Final)));
    index.apply(steps.collect()).await.unwrap();
    seal(&mut Sealer::new(&index).unwrap(), branch).await;
    index
}

pub(crate) async fn logs(index: &Index, filter: LogFilter, page_size: u32) -> Vec<IndexedLog> {
    let mut request = ListLogsRequest { filter: Some(filter), page_size, ..Default::default() };
    let mut logs = Vec::new();
    loop {
        let page = index.logs(request.clone()).await.unwrap();
        logs.extend(page.logs);
        if page.next_page_token.is_empty() {
            return logs;
        }
        request.page_token = page.next_page_token;
    }
}

pub(crate) async fn view(
    index: &Index,
    name: &str,
    largest_first: bool,
) -> Vec<(Vec<String>, String)> {
    let view = name.to_owned();
    let mut request =
        ListViewRowsRequest { view, largest_first, page_size: 2, ..Default::default() };
    let mut rows = Vec::new();
    loop {
        let page = index.view_rows(request.clone()).await.unwrap();
        rows.extend(page.rows.into_iter().map(|row| (row.key, row.value)));
        if page.next_page_token.is_empty() {
            return rows;
        }
        request.page_token = page.next_page_token;
    }
}

/// Every file below `dir`, by its path from there. LMDB's table of readers holds no data.
pub(crate) fn files(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let (mut found, mut folders) = (BTreeMap::new(), vec![dir.to_owned()]);
    while let Some(folder) = folders.pop() {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            if path.is_dir() {
                folders.push(path);
            } else if !path.ends_with("lock.mdb") {
                found.insert(path.strip_prefix(dir).unwrap().to_owned(), fs::read(&path).unwrap());
            }
        }
    }
    found
}
