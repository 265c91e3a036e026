//! A made-up chain, published straight to one query node. Its objects are in memory.

use std::sync::Arc;

use alloy_consensus::Header;
use alloy_primitives::{Address, B256, U256, hex, keccak256};
use object_store::memory::InMemory;
use prost::Message;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use sapwood_chain::{BlockRef, ChainKey, hash_bytes, json};
use sapwood_evm::{
    AccountDiff, CodeDiff, Rules, SlotDiff, StateDiff, StorageDiff, hash_address, hash_slot,
};
use sapwood_mesh::{BlockValidation, Execution, Mesh, Objects, Seams, codec};
use sapwood_node::{Config, Kind, Metrics, Node, snapshot};
use sapwood_sdk::v1::{self, PublishedRecord, SnapshotManifest};
use sapwood_upstream::LocalNode;
use serde_json::json;
use tempfile::TempDir;
use tokio_util::sync::{CancellationToken, DropGuard};

/// How many each contract starts with. Slot `n` holds `n + 1`.
pub(super) const SLOTS: u64 = 100_000;
/// Returns the slot that its input names.
const CODE: [u8; 9] = hex!("5f3554 5f52 60205ff3");
const ID: u64 = 7;

pub(super) struct Chain {
    pub(super) node: Node,
    pub(super) contracts: u64,
    mesh: Mesh,
    tip: BlockRef,
    unpublished: Vec<BlockRef>,
    rng: ChaCha8Rng,
    _running: DropGuard,
    dir: TempDir,
}

pub(super) fn contract(index: u64) -> Address {
    Address::from_word(U256::from(0x1000 + index).into())
}

/// A diff of these slots and values.
pub(super) fn writes(index: u64, slots: impl Iterator<Item = (u64, u64)>) -> StateDiff {
    let slot = |(slot, value)| SlotDiff {
        slot_hash: hash_slot(U256::from(slot)),
        value: U256::from(value),
    };
    let (address_hash, slots) = (hash_address(contract(index)), slots.map(slot).collect());
    StateDiff { storage: vec![StorageDiff { address_hash, slots }], ..StateDiff::default() }
}

fn deployed(index: u64) -> StateDiff {
    let (address_hash, code_hash) = (hash_address(contract(index)), keccak256(CODE));
    StateDiff {
        accounts: vec![AccountDiff { address_hash, balance: U256::ZERO, nonce: 1, code_hash }],
        code: vec![CodeDiff { hash: code_hash, code: CODE.into() }],
        ..writes(index, (0..SLOTS).map(|slot| (slot, slot + 1)))
    }
}

async fn store(objects: &Objects, parent: Option<BlockRef>, diff: StateDiff) -> v1::Header {
    let header = Header {
        number: parent.map_or(0, |parent| parent.number + 1),
        parent_hash: parent.map_or(B256::ZERO, |parent| parent.hash),
        gas_limit: 30_000_000,
        base_fee_per_gas: Some(7),
        ..Header::default()
    };
    let (hash, mut text) = (header.hash_slow(), json!(header));
    text["hash"] = json!(hash);
    let header = json::header(text.to_string().as_bytes()).expect("a header");
    let execution = Execution::Diff { rlp: Some(diff.to_rlp().into()), rules: None };
    objects.put_header(hash, &header).await.expect("a header");
    objects.put_execution(hash, &execution).await.expect("a diff");
    header
}

impl Chain {
    /// An Archive node takes its one contract from genesis, and a State node all from a snapshot.
    pub(super) async fn start(kind: Kind, contracts: u64) -> Self {
        let (dir, chain) = (TempDir::new().expect("a folder"), ChainKey::new(ID));
        let mut mesh = Seams::embedded(dir.path()).and_then(|s| s.mesh(&chain)).expect("seams");
        (mesh.objects.inner, mesh.objects.outer) =
            (Arc::new(InMemory::new()), Arc::new(InMemory::new()));
        let rules = Some(Arc::new(Rules::from_fork(ID, "shanghai").expect("rules")));
        let config = Config { kind, rules, data_dir: dir.path().into(), ..Config::default() };
        let genesis = store(&mesh.objects, None, deployed(0)).await;
        let tip = BlockRef::try_from(&genesis).expect("a block");
        mesh.objects.put_validation(tip.id(), &BlockValidation::default()).await.expect("a mark");
        if kind == Kind::State {
            import(&config, &chain, genesis, contracts).await;
        }
        let (stop, metrics) =
            (CancellationToken::new(), Metrics::register(&mut Default::default()));
        let no_upstreams = tokio::sync::watch::channel(Vec::new()).1;
        let node = Node::start(config, mesh.clone(), no_upstreams, &metrics, stop.clone());
        let (node, rng) = (node.expect("a node"), ChaCha8Rng::seed_from_u64(contracts));
        let _running = stop.drop_guard();
        Self { node, contracts, mesh, tip, unpublished: Vec::new(), rng, _running, dir }
    }

    pub(super) fn height(&self) -> u64 {
        self.tip.number
    }

    pub(super) fn stored_bytes(&self) -> u64 {
        let file = self.dir.path().join(format!("{ID}/state/data.mdb"));
        file.metadata().expect("a store").len()
    }

    pub(super) async fn add(&mut self, diff: StateDiff) {
        let header = store(&self.mesh.objects, Some(self.tip), diff).await;
        self.tip = BlockRef::try_from(&header).expect("a block");
        self.unpublished.push(self.tip);
    }

    /// Each block changes 500 accounts and 1,000 slots, as a busy one on mainnet does. Half are
    /// among a few that change again and again, and half are new.
    pub(super) async fn add_busy(&mut self, blocks: u64) {
        for _ in 0..blocks {
            let (mut diff, number) = (StateDiff::default(), self.height());
            for turn in 0..500 {
                let (owners, keys) = match turn % 2 {
                    0 => (self.contracts.min(20), 200),
                    _ => (self.contracts, u64::MAX / 4),
                };
                let (owner, key) =
                    (self.rng.random_range(0..owners), self.rng.random_range(0..keys));
                let slots = [2 * key, 2 * key + 1].map(|slot| (SLOTS + slot, number + 1));
                diff.storage.extend(writes(owner, slots.into_iter()).storage);
                diff.accounts.push(AccountDiff {
                    address_hash: keccak256([owner, key].map(u64::to_be_bytes).concat()),
                    balance: U256::from(number),
                    nonce: number,
                    code_hash: keccak256([]),
                });
            }
            self.add(diff).await;
        }
    }

    /// Returns when the node serves the tip, and a State node has stored all below its window.
    pub(super) async fn publish(&mut self) {
        let record = PublishedRecord {
            new_blocks: self.unpublished.drain(..).map(Into::into).collect(),
            finalized: Some(self.tip.id().into()),
            ..PublishedRecord::default()
        };
        let mut writer = self.mesh.published.writer().await.expect("a writer");
        writer.append(vec![codec::encode(&record).expect("a record")]).await.expect("a log");
        let (mut status, tip) = (self.node.status(), Some(self.tip.into()));
        let floor = self.height().saturating_sub(Config::default().window);
        let stored = |s: &v1::NodeStatus| s.pool() == v1::Pool::Archive || s.oldest_state >= floor;
        let reached = status
            .wait_for(|s| s.as_ref().is_some_and(|s| s.serving && s.head == tip && stored(s)));
        drop(sapwood_tests::within("the node to catch up", reached).await.expect("a status"));
    }
}

async fn import(config: &Config, chain: &ChainKey, genesis: v1::Header, contracts: u64) {
    let (inner, outer) = (Arc::new(InMemory::new()), Arc::new(InMemory::new()));
    let objects = Objects { inner, outer, chain: chain.clone(), needs_pruning: false };
    let mut order: Vec<_> = (0..contracts).collect();
    // As an export has them.
    order.sort_by_key(|index| hash_address(contract(*index)));
    let (mut parts, mut part) = (Vec::new(), deployed(0));
    for index in order {
        let address_hash = hash_address(contract(index));
        (part.accounts[0].address_hash, part.storage[0].address_hash) =
            (address_hash, address_hash);
        let rlp = part.to_rlp();
        let digest = keccak256(&rlp);
        objects.put_snapshot(&digest.to_string(), rlp.into()).await.expect("a part");
        parts.push(hash_bytes(digest));
    }
    let (chain, headers) = (chain.to_string(), vec![genesis]);
    let mut body = SnapshotManifest { format_version: 1, chain, headers, parts }.encode_to_vec();
    body.extend(keccak256(&body));
    objects.put_snapshot("latest", body.into()).await.expect("a manifest");
    snapshot::import(config, objects).await.expect("an import");
}
