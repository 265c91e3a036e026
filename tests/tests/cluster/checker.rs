//! The checker's takeovers, its records in etcd, version mode, and Leafage's lookups.

use sapwood_chain::{BlockRef, ChainKey};
use sapwood_mesh::{BlockValidation, KafkaConfig, Mesh, Seams, SeamsConfig, codec};
use sapwood_sdk::v1::{ConfirmedRecord, PublishedRecord};
use sapwood_tests::{Rpc, Sapwood, ScriptedNode, eventually, eventually_eq};
use serde_json::{Value, json};

use crate::rig::{Servers, Topic};

/// The chain's topics, to write to as Leafage's own parts would.
fn mesh(servers: &Servers, dir: &tempfile::TempDir) -> Mesh {
    let kafka = KafkaConfig { brokers: vec![servers.kafka.brokers()], ..KafkaConfig::default() };
    let config =
        SeamsConfig { kafka: Some(kafka), data_dir: dir.path().into(), ..SeamsConfig::default() };
    Seams::open(config).unwrap().mesh(&ChainKey::new(1337)).unwrap()
}

fn published(blocks: &[BlockRef]) -> bytes::Bytes {
    let new_blocks = blocks.iter().map(|block| (*block).into()).collect();
    codec::encode(&PublishedRecord { new_blocks, ..PublishedRecord::default() }).unwrap()
}

/// As Leafage's checker writes it, with no parent.
fn confirmed(block: &BlockRef, is_fork: bool) -> bytes::Bytes {
    let block = sapwood_sdk::v1::BlockRef { parent_hash: Default::default(), ..(*block).into() };
    let record =
        ConfirmedRecord { chain_id: 1337, block: Some(block), is_fork, ..Default::default() };
    codec::encode(&record).unwrap()
}

async fn latest(checker: &Sapwood, block: BlockRef) {
    let id =
        async || checker.rpc().try_call("getLatestBlock", json!([])).await.map(|i| i["id"].clone());
    eventually_eq("the checker's head", Ok(json!(block.hash)), id).await;
}

#[tokio::test]
async fn with_an_empty_disk_it_finishes_a_reorg_that_leafages_checker_left_half_done() {
    let (servers, node) = tokio::join!(Servers::start(), ScriptedNode::start(10));
    let dir = tempfile::tempdir().unwrap();
    let mesh = mesh(&servers, &dir);
    let old = node.blocks_from(1);
    let head = node.fork(3, 4);
    // The reorg is sent twice, after a record that cannot be read, and block 8 is in none of them.
    let reorg = published(&node.blocks_from(9));
    let inner = vec![published(&old), "rubbish".into(), reorg.clone(), reorg];
    mesh.published.writer().await.unwrap().append(inner).await.unwrap();
    let outer = old.iter().map(|block| confirmed(block, false)).chain([confirmed(&old[9], true)]);
    mesh.confirmed.writer().await.unwrap().append(outer.collect()).await.unwrap();
    let record = json!({
        "stateType": 2, "address": "127.0.0.1", "port": node.addr().port(), "nodeType": 1,
        "weight": 30, "source": "manual",
    });
    servers.etcd.put("1337/nodes/mine", &record.to_string()).await;

    let yaml = format!(
        "chain_id: 1337\ncheck_num: 0\netcd_endpoints: [{}]\ninner_brokers: [{brokers}]\n\
         outer_brokers: [{brokers}]\ninner_new_block_topic: nodex_pipeline_1337\n\
         outer_new_block_topic: pipeline_1337\n",
        servers.etcd.addr(),
        brokers = servers.kafka.brokers(),
    );
    let checker = Sapwood::role("checker").config(&yaml).start().await;
    let mut topic = Topic::open(&servers.kafka, "pipeline_1337");
    topic.reach(head).await;
    topic.assert_equals(&node.blocks_from(1));
    assert!(checker.log().contains("passed over nodex_pipeline_1337 record"));

    let value = async |key| servers.etcd.get(key).await.and_then(|v| v.parse::<Value>().ok());
    assert_eq!(value("1337/lastBlockNumber").await.unwrap()["latestBlockNumber"], "0xb");
    let mut expected = record;
    expected["stateType"] = json!(1);
    assert_eq!(value("1337/nodes/mine").await.as_ref(), Some(&expected));
    assert_eq!(servers.etcd.list("1337/nodes/").await.len(), 1);

    latest(&checker, head).await;
    let rpc = checker.rpc();
    let info = json!({ "id": head.hash, "num": 11, "is_fork": false });
    for height in ["0xb", "11"] {
        assert_eq!(rpc.call("getBlockByHeight", json!([height])).await, info);
    }
    assert_eq!(rpc.call("getBlockById", json!([old[8].hash])).await["is_fork"], true);
    assert_eq!(rpc.call("blockIsValid", json!([old[8].hash])).await, false);
    assert_eq!(rpc.error("getBlockByHeight", json!(["12"])).await["code"], -39005);
    assert_eq!(rpc.error("getBlockByHeight", json!([{}])).await["code"], -32602);
    let reply =
        rpc.post(Rpc::request("mine", "blockIsValid", json!([head.hash])).to_string()).await;
    assert_eq!(reply.json(), json!({ "jsonrpc": "2.0", "id": "mine", "result": true }));
    let metrics = rpc.get("/metrics").await.unwrap();
    for line in [
        "pipeline_node_info{chain_id=\"1337\",role=\"consistency-checker\"} 1",
        "pipeline_block_num{chain=\"1337\"} 11",
        "pipeline_fork_scan_rewrites_total",
        "pipeline_drop_block_rewrite_failures_total",
    ] {
        assert!(metrics.text().contains(line), "{line}");
    }

    node.stop().await;
    expected["stateType"] = json!(3);
    eventually_eq("its loss", Some(expected), async || value("1337/nodes/mine").await).await;
}

#[tokio::test]
async fn the_singleton_topic_follows_the_chosen_version_across_a_switch_and_a_fork() {
    let (servers, old) = tokio::join!(Servers::start(), ScriptedNode::start(10));
    let new = old.node().await;
    servers.etcd.put("1337/version", "v-1").await;
    let up = |node: &ScriptedNode, version| {
        servers.role("up").flag("--upstream", node.url()).flag("--chain-version", version).start()
    };
    let (_first, second) = (up(&old, "v-1").await, up(&new, "v-2").await);
    let mut topic = Topic::open(&servers.kafka, "pipeline_1337");
    topic.reach(old.head()).await;
    let abandoned = old.extend(3);
    topic.reach(abandoned).await;

    old.stay_at(abandoned);
    second.rpc().reaches(new.fork(2, 4)).await;
    servers.etcd.put("1337/version", "v-2").await;
    topic.reach(new.head()).await;
    topic.reach(new.fork(2, 1)).await;
    topic.assert_equals(&new.blocks_from(0));
    assert_eq!(servers.etcd.get("1337/outer_block_notice").await.as_deref(), Some("v-2"));
}

#[tokio::test]
async fn fork_marks_follow_reorgs_and_a_scan_marks_blocks_that_were_never_confirmed() {
    let (node, dir) = (ScriptedNode::start(10).await, tempfile::tempdir().unwrap());
    let objects = Seams::embedded(dir.path()).unwrap().mesh(&ChainKey::new(1337)).unwrap().objects;
    let base = node.head();
    let [first, second, unseen] = [(); 3].map(|()| node.side_branch(base, 1));
    for block in [first, second, unseen] {
        let validation = BlockValidation { validation_hash: 7, ..BlockValidation::default() };
        objects.put_validation(block.id(), &validation).await.unwrap();
    }
    drop(objects);
    let up = Sapwood::up().flag("--upstream", node.url()).flag("--fork-scan-interval-sec", "1");
    let sapwood = up.data_from(dir.path()).start().await;
    let marked = async |block: BlockRef| {
        let key = format!("1337/objects/outer/1337/{}/{}", block.number, block.hash);
        crate::rig::gunzip_json(&std::fs::read(sapwood.data_dir().join(key)).unwrap())["is_fork"]
            == true
    };
    for (canonical, dropped) in [(first, second), (second, first), (first, second)] {
        node.switch_to(canonical);
        let marks = async || [marked(canonical).await, marked(dropped).await, marked(unseen).await];
        eventually_eq("the marks", [false, true, true], marks).await;
    }
    eventually("a count", async || sapwood.metrics().await.find("pipeline_fork_scan_rewrites"))
        .await;
}
