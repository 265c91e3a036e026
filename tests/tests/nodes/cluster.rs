//! Query nodes in processes of their own, over real etcd, Kafka and S3.

use alloy_primitives::{Address, B256, U256, keccak256};
use object_store::ObjectStoreExt;
use sapwood_chain::{BlockRef, ChainKey};
use sapwood_evm::{AccountDiff, StateDiff, hash_address};
use sapwood_mesh::{BlockValidation, KafkaConfig, Mesh, Seams, SeamsConfig, codec};
use sapwood_sdk::v1::{Health, PublishedRecord};
use sapwood_tests::{Emitter, Etcd, Kafka, Launch, S3, Sapwood, eventually, eventually_eq};
use serde_json::{Value, json};

use crate::{anvil, served};

async fn serves(node: &Sapwood, head: BlockRef) {
    let latest =
        async || node.rpc().try_call("getLatestBlock", json!([])).await.map(|b| b["id"].clone());
    eventually_eq("the node's head", Ok(json!(head.hash)), latest).await;
}

#[tokio::test]
async fn nodes_start_cold_or_from_a_snapshot_register_themselves_and_serve_a_gateway() {
    let (etcd, kafka, s3, anvil) =
        tokio::join!(Etcd::start(), Kafka::start(), S3::start(), anvil("cancun"));
    let (genesis, emitter) = (anvil.genesis_file().await, Emitter::deploy(&anvil).await);
    let role = |role| -> Launch {
        let launch =
            Sapwood::role(role).flag("--etcd", etcd.url()).flag("--kafka", kafka.brokers());
        launch.flag("--s3", s3.url()).envs(s3.env()).args([
            "--chain-id",
            "31337",
            "--state-window",
            "4",
        ])
    };
    let publisher = role("publisher").flag("--upstream", anvil.url()).flag("--genesis", genesis);
    let _publisher = publisher.args(["--from-genesis", "--finality-depth", "6"]).start().await;
    let checker = role("checker").start().await;
    let gateway = Sapwood::role("gateway").flag("--etcd", etcd.url()).spawn().await;
    let mut archive = role("node").flag("--keep", "archive").start().await;
    for value in 0..14 {
        serves(&archive, emitter.emit(&anvil, value).await).await;
    }
    let dropped = anvil.head().await;
    anvil.rewind(2).await;
    let head = emitter.emit(&anvil, 99).await;
    serves(&gateway, head).await;
    let old = json!([emitter.read(), "0x3"]);
    assert_eq!(
        served(&gateway, "eth_call", &old).await,
        (Ok(Emitter::reading(1, 3)), "archive".into())
    );
    assert!(checker.rpc().call("getLatestBlock", json!([])).await["validation_hash"].is_u64());
    let direct = archive.rpc();
    assert_eq!(
        direct.call("eth_call", json!([emitter.read(), dropped.hash])).await,
        Emitter::reading(13, 15)
    );
    assert_eq!(direct.call("blockIsValid", json!([dropped.hash])).await, false);
    assert_eq!(direct.call("getBlockByHeight", json!(["0xe"])).await["id"], json!(head.hash));
    assert_eq!(direct.error("getBlockByHeight", json!(["0xf"])).await["code"], -39007);
    assert_eq!(
        direct.call("eth_getBlockByNumber", json!(["finalized", false])).await["number"],
        "0x9"
    );
    assert_eq!(
        direct.error("eth_call", json!([{ "data": crate::REVERT }])).await["data"],
        "0xdeadbeef"
    );

    archive.terminate().await;
    let dir = tempfile::tempdir().unwrap();
    let snapshot = async |verb, dir: &std::path::Path, keep| {
        let args =
            ["node", "snapshot", verb, "--chain-id", "31337", "--keep", keep, "--s3", &s3.url()];
        let mut process = sapwood_tests::Process::new(
            verb,
            sapwood_tests::sapwood_binary(),
            sapwood_tests::Ready::Spawned,
        );
        process.command().args(args).arg("--data-dir").arg(dir).envs(s3.env());
        process.restart().await;
        (process.exited().await.success(), process.log())
    };
    assert!(
        snapshot("export", &archive.data_dir(), "archive").await.1.contains("exported block 9")
    );
    assert!(snapshot("import", dir.path(), "state").await.0);
    assert!(snapshot("import", dir.path(), "state").await.1.contains("is not empty"));
    let state = role("node").data_from(dir.path()).start().await;
    let head = emitter.emit(&anvil, 100).await;
    serves(&gateway, head).await;
    let answer = served(&gateway, "eth_call", &json!([emitter.read()])).await;
    assert_eq!(answer, (Ok(Emitter::reading(100, head.number)), "state".into()));
    assert_eq!(state.rpc().error("eth_call", old).await["code"], -39006);
    let record = json!({ "stateType": 1, "address": "127.0.0.1", "port": state.addr().port(), "nodeType": 1 });
    let records = async || {
        etcd.list("31337/nodes/").await.values().map(|v| v.parse().unwrap()).collect::<Vec<Value>>()
    };
    eventually_eq("its record", vec![record], records).await;
}

/// Writes as Leafage's writer does: headers, diffs under the state root, and no rules or finality.
struct Writer {
    mesh: Mesh,
}

const HOLDER: Address = Address::repeat_byte(1);

impl Writer {
    /// A block that leaves the holder with this balance, which is also its state root.
    async fn block(&self, parent: Option<(BlockRef, u64)>, balance: u64) -> (BlockRef, u64) {
        let root = |balance| keccak256(u64::to_be_bytes(balance));
        let (number, parent_hash) = parent.map_or((0, B256::ZERO), |(p, _)| (p.number + 1, p.hash));
        let header = alloy_consensus::Header {
            number,
            parent_hash,
            state_root: root(balance),
            ..Default::default()
        };
        let mut json = json!(header);
        json["hash"] = json!(header.hash_slow());
        let header = sapwood_chain::json::header(json.to_string().as_bytes()).unwrap();
        let (block, objects) = (BlockRef::try_from(&header).unwrap(), &self.mesh.objects);
        let account = AccountDiff {
            address_hash: hash_address(HOLDER),
            balance: U256::from(balance),
            nonce: 0,
            code_hash: keccak256([]),
        };
        let parent_root = parent.map_or(B256::ZERO, |(_, before)| root(before));
        let diff = StateDiff {
            root: root(balance),
            parent_root,
            accounts: vec![account],
            ..Default::default()
        };
        let key = format!("1/{}/stateDiff", diff.root).into();
        let validation = BlockValidation::default();
        let (a, b, c) = tokio::join!(
            objects.inner.put(&key, diff.to_rlp().into()),
            objects.put_header(block.hash, &header),
            objects.put_validation(block.id(), &validation)
        );
        a.unwrap();
        b.and(c).unwrap();
        (block, balance)
    }

    async fn publish(&self, block: BlockRef) {
        let record = PublishedRecord { new_blocks: vec![block.into()], ..Default::default() };
        self.mesh
            .published
            .writer()
            .await
            .unwrap()
            .append(vec![codec::encode(&record).unwrap()])
            .await
            .unwrap();
    }
}

#[tokio::test]
async fn a_node_follows_a_leafage_cluster_past_unmarked_forks_and_refuses_another_parents_diff() {
    let (kafka, dir) = (Kafka::start().await, tempfile::tempdir().unwrap());
    let launch = Sapwood::role("node")
        .args(["--chain-id", "1", "--keep", "archive"])
        .flag("--kafka", kafka.brokers());
    let config = KafkaConfig { brokers: vec![kafka.brokers()], ..KafkaConfig::default() };
    let config =
        SeamsConfig { kafka: Some(config), data_dir: dir.path().into(), ..Default::default() };
    let writer = Writer { mesh: Seams::open(config).unwrap().mesh(&ChainKey::new(1)).unwrap() };
    let mut chain = vec![writer.block(None, 0).await];
    for number in 1..=600 {
        let parent = chain[number as usize - 1];
        chain.push(writer.block(Some(parent), number).await);
        // Rivals that nobody has marked, around where one stretch of the catch-up ends.
        for rival in (1..=4).filter(|_| (510..=514).contains(&number)) {
            writer.block(Some(parent), 1000 * rival + number).await;
        }
    }
    writer.publish(chain[600].0).await;
    let node = launch.data_linked_to(dir.path()).start().await;
    serves(&node, chain[600].0).await;
    for number in [1, 511, 512, 513, 600] {
        let hex = format!("{number:#x}");
        assert_eq!(node.rpc().call("eth_getBalance", json!([HOLDER, hex])).await, hex);
    }

    let (next, _) = writer.block(Some(chain[600]), 7777).await;
    writer.block(Some(chain[599]), 7777).await;
    writer.publish(next).await;
    let says = |problem: &String| problem.contains("follows another parent");
    eventually("its refusal", async || node.status().await.problems.into_iter().find(says)).await;
    assert_eq!(node.status().await.health(), Health::Unavailable);
}
