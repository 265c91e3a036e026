//! The event index, through the real binary.

mod anvil;
mod crashes;
mod history;
mod roles;
mod token;

use std::{
    fs,
    path::{Path, PathBuf},
};

use sapwood_chain::BlockRef;
use sapwood_sdk::{
    Access, Connection, Remote,
    v1::{GetIndexRequest, GetIndexResponse, index_service_client::IndexServiceClient},
};
use sapwood_tests::{Launch, Rpc, Sapwood, ScriptedNode, eventually, eventually_eq};
use serde_json::{Value, json};

fn client(sapwood: &Sapwood) -> IndexServiceClient<Connection> {
    Remote::new(&sapwood.url(), &Access::default()).unwrap().index()
}

async fn describe(sapwood: &Sapwood) -> Option<GetIndexResponse> {
    Some(client(sapwood).get_index(GetIndexRequest::default()).await.ok()?.into_inner())
}

async fn indexes(sapwood: &Sapwood, block: BlockRef) {
    let tip = async || describe(sapwood).await?.block;
    eventually_eq("the index's tip", Some(block.id().into()), tip).await;
}

async fn seals_below(sapwood: &Sapwood, height: u64) {
    let watermark = async || Some(describe(sapwood).await?.sealed_below);
    eventually_eq("the watermark", Some(height), watermark).await;
}

async fn reports(sapwood: &Sapwood, text: &str) {
    let told = async || sapwood.status().await.problems.into_iter().find(|it| it.contains(text));
    eventually(text, told).await;
}

/// `sapwood up`, indexing all of a scripted chain in segments of ten blocks.
fn up(node: &ScriptedNode) -> Launch {
    let up = Sapwood::up().flag("--upstream", node.url());
    up.args(["--index-from", "0", "--segment-blocks", "10"])
}

fn range(from: u64, to: u64) -> Value {
    json!({ "fromBlock": format!("{from:#x}"), "toBlock": format!("{to:#x}") })
}

/// The logs that a gateway gives, and what gave them.
async fn get_logs(gateway: &Rpc, filter: &Value) -> (Value, String) {
    let reply = gateway.post(Rpc::request(1, "eth_getLogs", json!([filter])).to_string()).await;
    let served = reply.headers.get("x-sapwood-served").map(|name| name.to_str().unwrap());
    (reply.json()["result"].take(), served.unwrap_or_default().to_owned())
}

/// Checks that the index has each log of a scripted chain exactly once.
async fn agrees(sapwood: &Sapwood, node: &ScriptedNode) {
    indexes(sapwood, node.head()).await;
    let mut printing = Sapwood::run(&["index", "logs", "--url", &sapwood.url()]).await;
    assert!(printing.exited().await.success(), "{}", printing.log());
    let parse = |line| {
        let mut log: Value = serde_json::from_str(line).unwrap();
        // A scripted node leaves it out of logs.
        log.as_object_mut().unwrap().remove("blockTimestamp");
        log
    };
    let logs: Value = printing.log().lines().map(parse).collect();
    assert_eq!(logs, node.rpc().call("eth_getLogs", json!([range(0, node.head().number)])).await);
}

/// The files in every `segments` folder below `dir`, in order.
fn segments(dir: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for path in fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path()) {
        if dir.ends_with("segments") && path.extension().is_some_and(|end| end == "parquet") {
            found.push(path);
        } else {
            found.extend(segments(&path));
        }
    }
    found.sort();
    found
}

fn segment_names(sapwood: &Sapwood) -> Vec<String> {
    let name = |path: PathBuf| path.file_name().unwrap().to_string_lossy().into_owned();
    segments(&sapwood.data_dir()).into_iter().map(name).collect()
}
