//! Data that an earlier build stored must keep opening. A fixture is never rewritten: a new format
//! adds one. Each has the data folder of a demo chain with a snapshot exported into it, the
//! settings that it ran with, and one step of `sapwood watch`. A second archive adds the gateway's
//! cache of metered answers to that folder.

use std::{fs, path::Path, process::Command};

use sapwood_sdk::v1::{
    SubscribeBlocksRequest, block_service_client::BlockServiceClient,
    subscribe_blocks_request::Start, subscribe_blocks_response::Event,
};
use sapwood_tests::{Rpc, Sapwood, eventually, within};
use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};

use crate::run;

fn unpack() -> TempDir {
    let dir = tempdir().unwrap();
    for name in ["format-1.tar.gz", "format-1-cache.tar.gz"] {
        let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(name);
        let unpacked = Command::new("tar").arg("-xzf").arg(file).current_dir(&dir).status();
        assert!(unpacked.unwrap().success());
    }
    dir
}

#[tokio::test]
async fn a_stored_snapshot_imports_and_a_stored_archive_exports() {
    let dir = unpack();
    let data = dir.path().join("data");
    for (verb, keep) in [("import", "state"), ("export", "archive")] {
        let flags = ["--chain-id", "8663", "--keep", keep, "--data-dir", data.to_str().unwrap()];
        let said = run(&[&["node", "snapshot", verb], &flags[..]].concat()).await.output();
        assert!(said.contains("ed block 24 ("), "{said}");
    }
}

#[tokio::test]
async fn stored_blocks_segments_views_and_cursors_are_served() {
    let dir = unpack();
    let read = |name| fs::read_to_string(dir.path().join(name)).unwrap();
    let up = Sapwood::up().config(&read("sapwood.yaml")).data_from(&dir.path().join("data"));
    let sapwood = up.flag("--views", dir.path().join("views.yaml")).start().await;

    let step: Value = read("step.json").parse().unwrap();
    let start = Some(Start::Cursor(step["cursor"].as_str().unwrap().into()));
    let mut client = BlockServiceClient::connect(sapwood.url()).await.unwrap();
    let stream = client.subscribe_blocks(SubscribeBlocksRequest { start, ..Default::default() });
    let next = within("a step", stream.await.unwrap().into_inner().message()).await;
    let Some(Event::Block(next)) = next.unwrap().unwrap().event else { panic!("a heartbeat") };
    assert_eq!((next.step(), next.number()), (sapwood_sdk::v1::Step::Final, 5));

    // Each try has its own params, since the cache would answer a repeat.
    let mut tries = 0;
    let logs = eventually("the index", async || {
        tries += 1;
        let token = vec![sapwood_demo::token::ADDRESS; tries];
        let filter = json!({ "fromBlock": "0x0", "toBlock": "0x9", "address": token });
        let request = Rpc::request(1, "eth_getLogs", json!([filter]));
        let reply = sapwood.rpc().post(request.to_string()).await;
        (reply.headers.get("x-sapwood-served")? == "index").then(|| reply.json()["result"].take())
    });
    assert!(!logs.await.as_array().unwrap().is_empty());
    eventually("the view", async || {
        let ran = run(&["index", "view", "transfers", "--url", &sapwood.url()]).await;
        ran.status.success().then_some(())
    })
    .await;
    assert_eq!(sapwood.metric("sapwood_index_segments_rebuilt", "").await, 0);
    assert!(!sapwood.log().contains("begins at") && !sapwood.log().contains("indexing logs from"));
}

#[tokio::test]
async fn a_stored_metered_answer_is_served_from_disk() {
    let dir = unpack();
    let up = Sapwood::up().data_from(&dir.path().join("data"));
    let sapwood = up.flag("--budget", "127.0.0.1=1000").start().await;
    eventually("finality", async || sapwood.status().await.finalized.filter(|b| b.number > 2))
        .await;
    let request = Rpc::request(1, "eth_getBlockTransactionCountByNumber", json!(["0x2"]));
    let reply = sapwood.rpc().post(request.to_string()).await;
    assert_eq!(reply.json()["result"], "0x2");
    assert_eq!(reply.headers["x-sapwood-served"], "disk");
}
