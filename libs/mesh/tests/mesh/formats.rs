//! The codec against the bytes that Leafage reads and writes.

use std::{
    fmt::Debug,
    io::{Read, Write},
};

use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use sapwood_chain::{B256, BlockRef, ChainKey, hash_bytes};
use sapwood_mesh::{
    Error,
    codec::{Encoding, decode, encode},
    keys,
};
use sapwood_sdk::v1::{
    ConfirmedRecord, HeadRecord, Header, NodeRecord, NodeState, Pool, PublishedRecord, WriterRecord,
};
use serde_json::{Value, json};

const A: B256 = B256::repeat_byte(0xaa);
const B: B256 = B256::repeat_byte(0xbb);
const C: B256 = B256::repeat_byte(0xcc);
const SEVEN: BlockRef = BlockRef { number: 7, hash: B, parent_hash: A, timestamp: 1_700_000_084 };

fn pack(plain: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(plain.as_ref()).unwrap();
    encoder.finish().unwrap()
}

/// `record` is stored as exactly `json`, and read from it whatever members are added.
fn is_stored_as<T: Encoding + PartialEq + Debug>(record: T, mut json: Value, gzipped: bool) {
    let mut plain = encode(&record).unwrap().to_vec();
    if gzipped {
        GzDecoder::new(&std::mem::take(&mut plain)[..]).read_to_end(&mut plain).unwrap();
    }
    assert_eq!(serde_json::from_slice::<Value>(&plain).unwrap(), json);
    json["addedLater"] = json!({ "any": [1] });
    let stored = if gzipped { pack(json.to_string()) } else { json.to_string().into() };
    assert_eq!(decode::<T>(&stored).unwrap(), record);
}

fn context(hash: B256) -> Value {
    json!({ "hash": hash, "parentHash": A, "blockNumber": 7, "timestamp": 1_700_000_084 })
}

fn refusal<T: Encoding + Debug>(stored: &[u8]) -> String {
    match decode::<T>(stored) {
        Err(error @ Error::Decode { .. }) => error.to_string(),
        other => panic!("not refused: {other:?}"),
    }
}

#[test]
fn a_new_block_is_change_type_1_with_null_drops() {
    let record = PublishedRecord { new_blocks: vec![SEVEN.into()], ..Default::default() };
    let json = json!({ "changeType": 1, "newBlocks": [context(B)], "dropBlocks": null });
    is_stored_as(record.clone(), json, true);
    for drops in [r#","dropBlocks":[]"#, ""] {
        let stored = pack(format!(r#"{{"changeType":1,"newBlocks":[{}]{drops}}}"#, context(B)));
        assert_eq!(decode::<PublishedRecord>(&stored).unwrap(), record);
    }
}

#[test]
fn a_reorg_is_change_type_2_and_finality_is_an_added_member() {
    let record = PublishedRecord {
        new_blocks: vec![BlockRef { hash: C, ..SEVEN }.into()],
        drop_blocks: vec![SEVEN.into()],
        finalized: SEVEN.parent().map(Into::into),
        epoch: 2,
    };
    let json = json!({
        "changeType": 2, "newBlocks": [context(C)], "dropBlocks": [context(B)],
        "finalized": { "number": 6, "hash": A }, "epoch": 2,
    });
    is_stored_as(record, json, true);
}

#[test]
fn a_confirmed_block_has_leafages_five_members_and_may_name_its_parent() {
    let block = Some(SEVEN.into());
    let mut record = ConfirmedRecord { chain_id: 1, block, is_fork: true, ..Default::default() };
    let mut json = json!({
        "chain_id": 1, "block_id": B, "block_height": 7, "block_timestamp": 1_700_000_084,
        "is_fork": true, "parent_id": A,
    });
    is_stored_as(record.clone(), json.clone(), true);
    record.block.as_mut().unwrap().parent_hash.clear();
    json.as_object_mut().unwrap().remove("parent_id");
    is_stored_as(record, json, true);
}

#[test]
fn the_head_is_a_hex_quantity_with_or_without_its_hash() {
    let bare = HeadRecord { number: 26, ..Default::default() };
    is_stored_as(bare.clone(), json!({ "latestBlockNumber": "0x1a" }), false);
    let whole = HeadRecord { hash: hash_bytes(B), parent_hash: hash_bytes(A), ..bare };
    is_stored_as(whole, json!({ "latestBlockNumber": "0x1a", "hash": B, "parentHash": A }), false);
}

#[test]
fn a_node_keeps_its_weight_and_source_and_an_unknown_type_is_state() {
    let mut node = NodeRecord { address: "10.0.0.5".into(), port: 8545, ..Default::default() };
    node.set_pool(Pool::State);
    node.set_state(NodeState::Lagging);
    let mut json = json!({ "stateType": 2, "address": "10.0.0.5", "port": 8545, "nodeType": 1 });
    is_stored_as(node.clone(), json.clone(), false);
    json["nodeType"] = json!(9);
    assert_eq!(decode::<NodeRecord>(json.to_string().as_bytes()).unwrap(), node);

    node.set_pool(Pool::Archive);
    (node.weight, node.source) = (Some(100), "manual".into());
    (json["nodeType"], json["weight"], json["source"]) = (json!(2), json!(100), json!("manual"));
    is_stored_as(node, json, false);
}

#[test]
fn a_writer_names_its_buckets_and_topic() {
    let record = WriterRecord {
        inner_bucket: "in".into(),
        outer_bucket: "out".into(),
        region: "r".into(),
        brokers: vec!["k:9092".into()],
        topic: "t".into(),
        leases_leader_key: false,
    };
    let json = json!({
        "node_x_bucket": "in", "chain_table_bucket": "out", "region": "r",
        "brokers": ["k:9092"], "topic": "t",
    });
    is_stored_as(record, json, false);
}

#[test]
fn a_header_is_one_flat_object_that_keeps_unknown_members() {
    let json = json!({
        "number": "0x7", "hash": B, "parentHash": A, "timestamp": "0x6553f154", "stateRoot": C,
        "l1BlockNumber": "0x1",
    });
    let header: Header = decode(&pack(json.to_string())).unwrap();
    assert_eq!((BlockRef::try_from(&header).unwrap(), &header.state_root[..]), (SEVEN, &C[..]));
    let stored = encode(&header).unwrap();
    assert_eq!(serde_json::from_reader::<_, Value>(GzDecoder::new(&stored[..])).unwrap(), json);
}

#[test]
fn damaged_records_are_refused_by_kind() {
    let record = PublishedRecord { new_blocks: vec![SEVEN.into()], ..Default::default() };
    let whole = encode(&record).unwrap();
    for length in 0..whole.len() {
        assert!(refusal::<PublishedRecord>(&whole[..length]).contains("block change notification"));
    }
    let empty = pack(r#"{"changeType":1,"newBlocks":[]}"#);
    assert!(refusal::<PublishedRecord>(&empty).contains("newBlocks is empty"));
    assert!(refusal::<NodeRecord>(br#"{"address":"a","port":70000}"#).contains("node record"));
    assert!(refusal::<HeadRecord>(b"{}").contains("latestBlockNumber"));
}

#[test]
fn what_unpacks_past_its_cap_is_neither_read_nor_written() {
    let bomb = pack(vec![b' '; (16 << 20) + 1]);
    assert!(refusal::<PublishedRecord>(&bomb).contains("larger than 16 MiB"));
    assert!(refusal::<ConfirmedRecord>(&bomb).contains("larger than 16 MiB"));
    let logs = |wire: Vec<u8>| refusal::<sapwood_sdk::v1::BlockLogs>(&pack(wire));
    assert!(logs([0x0a, 0].repeat((1 << 20) + 1)).contains("more than 1048576 logs"));
    assert!(logs([vec![0x0a, 10], [0x12, 0].repeat(5)].concat()).contains("more than 4 topics"));
    assert!(refusal::<Header>(&bomb).contains("larger than 4 MiB"));
    let header = Header { json: " ".repeat(5 << 20), ..Default::default() };
    assert!(matches!(encode(&header), Err(Error::Refused(_))));
}

#[test]
fn keys_name_a_version_with_a_slash_or_a_hyphen() {
    let versioned: ChainKey = "1-a-b".parse().unwrap();
    assert_eq!(keys::key(&versioned, keys::HEAD), "1/a-b/lastBlockNumber");
    for key in ["1/a-b/nodes/x_1", "1-a-b/nodes/x_1"] {
        assert_eq!(keys::split(key), Some((versioned.clone(), "nodes/x_1")));
    }
    assert_eq!(keys::split("1/writers/leader"), Some((ChainKey::new(1), "writers/leader")));
    assert_eq!([keys::split("1/unknown"), keys::split("other/gateway")], [None, None]);
}
