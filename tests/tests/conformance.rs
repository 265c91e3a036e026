//! The public cases of ethereum/execution-apis, on geth and through Sapwood. `make conformance`
//! runs this with their folder in `SAPWOOD_CASES`.

use std::{
    fs,
    path::{Path, PathBuf},
};

use sapwood_chain::{B256, ChainKey};
use sapwood_evm::{BlockFile, MemoryState, StateDiff};
use sapwood_mesh::{Execution, Seams};
use sapwood_tests::{Geth, Rpc, Sapwood, eventually, quantity, tool};
use serde_json::{Value, json};

const NODE_METHODS: [&str; 7] = [
    "eth_call",
    "eth_estimateGas",
    "eth_createAccessList",
    "eth_getBalance",
    "eth_getCode",
    "eth_getStorageAt",
    "eth_getTransactionCount",
];

fn folder() -> PathBuf {
    std::env::var_os("SAPWOOD_CASES").expect("run `make conformance CASES=FOLDER`").into()
}

async fn geth() -> Geth {
    let (genesis, blocks) = (folder().join("genesis.json"), folder().join("chain.rlp"));
    let geth = Geth::start(&tool("geth"), &genesis, Some(&blocks), &[]).await;
    let reply = geth.engine(fs::read(folder().join("headfcu.json")).unwrap()).await;
    assert_eq!(reply["result"]["payloadStatus"]["status"], "VALID", "{reply}");
    eventually("geth's index", async || {
        geth.rpc().try_call("eth_getTransactionByHash", json!([B256::ZERO])).await.ok()
    })
    .await;
    geth
}

async fn archive(geth: &Geth) -> Sapwood {
    let up = Sapwood::up()
        .flag("--upstream", geth.url())
        .flag("--genesis", folder().join("genesis.json"));
    let sapwood = up
        .args(["--keep", "archive", "--state-window", "8", "--gas-cap", "50000000"])
        .start()
        .await;
    // Unoptimised, executing the whole chain can take a busy machine over a minute.
    let executed = async {
        while sapwood.status().await.published.is_none_or(|block| block.number == 0) {
            tokio::time::sleep(std::time::Duration::from_millis(250)).await;
        }
    };
    tokio::time::timeout(sapwood_tests::PATIENCE * 4, executed).await.expect("executed blocks");
    sapwood.node_reaches(geth.rpc().head().await).await;
    sapwood
}

#[tokio::test]
async fn every_blocks_diff_leads_to_its_state_root_and_its_file_has_its_logs() {
    let geth = geth().await;
    let mut sapwood = archive(&geth).await;
    sapwood.terminate().await;
    let chain = ChainKey::new(quantity(&geth.rpc().call("eth_chainId", json!([])).await));
    let objects = Seams::embedded(sapwood.data_dir()).unwrap().objects(&chain).unwrap();
    let mut state = MemoryState::default();
    assert_eq!(geth.rpc().block_number().await, 54);
    for number in 0..=54 {
        let block = geth.rpc().block_at(number).await;
        let execution = objects.execution_by_hash(block.hash).await.unwrap();
        let Some(Execution::Diff { rlp, .. }) = execution else { panic!("{block}: {execution:?}") };
        rlp.inspect(|rlp| state.apply(&StateDiff::from_rlp(rlp).unwrap()));
        let header = objects.header(block.hash).await.unwrap().unwrap();
        assert_eq!(state.root()[..], header.state_root[..], "{block}");

        let file = objects.block_file(block.hash).await.unwrap().unwrap();
        let validation = objects.validation(block.id()).await.unwrap().unwrap();
        assert_eq!(BlockFile::digest(&file).unwrap().hash, validation.validation_hash);
        let mut file: Value = serde_json::from_slice(&file).unwrap();
        let events = file["events"].as_array_mut().unwrap();
        events.sort_by_key(|event| event["idx"].as_u64());
        let ours: Vec<_> =
            events.iter().map(|e| json!([e["idx"], e["contract_id"], e["data"]])).collect();
        let logs = geth.rpc().call("eth_getLogs", json!([{ "blockHash": block.hash }])).await;
        let logs = logs.as_array().unwrap().iter();
        let theirs: Vec<_> =
            logs.map(|l| json!([quantity(&l["logIndex"]), l["address"], l["data"]])).collect();
        assert_eq!(ours, theirs, "{block}");
    }
}

/// Whether a reply is the expected one. For a `speconly` case any result of the same type is.
fn passes(reply: &Value, expected: &Value, shape_only: bool) -> bool {
    match (&expected["error"], shape_only) {
        (Value::Null, true) => {
            reply.get("result").map(std::mem::discriminant)
                == expected.get("result").map(std::mem::discriminant)
        }
        (Value::Null, false) => reply.get("result") == expected.get("result"),
        (error, _) => ["code", "data"].iter().all(|member| reply["error"][member] == error[member]),
    }
}

/// Geth's failure to make an access list names the hash of a transaction that it made up.
fn without_hash(mut reply: Value) -> Value {
    let parts = reply["error"]["message"].as_str().and_then(|text| text.split_once(" err: "));
    if let Some((_, cause)) = parts.filter(|(start, _)| start.starts_with("failed to apply")) {
        reply["error"]["message"] = format!("failed to apply transaction: {cause}").into();
    }
    reply
}

fn entries(dir: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> =
        fs::read_dir(dir).into_iter().flatten().map(|e| e.unwrap().path()).collect();
    paths.sort();
    paths
}

#[tokio::test]
async fn every_case_that_geth_passes_passes_through_the_gateway() {
    // Each has its own geth, since some cases send transactions.
    let (reference, upstream) = tokio::join!(geth(), geth());
    let sapwood = archive(&upstream).await;
    let (mut passed, mut by_nodes, mut failures) = (0, 0, Vec::new());
    for case in entries(&folder()).iter().flat_map(|dir| entries(dir)) {
        let text = fs::read_to_string(&case).unwrap();
        let lines = |mark| text.lines().filter_map(move |line| line.strip_prefix(mark));
        for (request, expected) in lines(">> ").zip(lines("<< ")) {
            let (expected, shape_only) = (expected.parse().unwrap(), text.contains("speconly"));
            let theirs = reference.rpc().post(request.to_owned()).await.json();
            let ours = sapwood.rpc().post(request.to_owned()).await;
            if !passes(&theirs, &expected, shape_only) {
                println!("geth fails {}", case.display());
                continue;
            }
            let is_nodes =
                NODE_METHODS.iter().any(|method| request.contains(&format!("\"{method}\"")));
            let served = ours.headers.get("x-sapwood-served").map(|by| by.to_str().unwrap());
            let exact = !is_nodes
                || ours.json() == without_hash(theirs.clone())
                || theirs["error"]["code"] == -32602;
            if !passes(&ours.json(), &expected, shape_only)
                || !exact
                || is_nodes && served == Some("upstream")
            {
                failures.push(format!(
                    "{}, from {served:?}:\n  {:.300}\n  {:.300}",
                    case.display(),
                    ours.text(),
                    theirs.to_string()
                ));
            }
            (passed, by_nodes) = (passed + 1, by_nodes + usize::from(served == Some("archive")));
        }
    }
    println!("geth passes {passed} exchanges, and the query node answered {by_nodes}");
    assert!(failures.is_empty() && passed > 100 && by_nodes > 10, "{}", failures.join("\n"));
}

/// Replays each transaction as a call on its parent's state, under every fork.
#[tokio::test]
async fn calls_estimates_access_lists_and_traces_equal_geths_at_every_block() {
    let geth = geth().await;
    let sapwood = archive(&geth).await;
    let mut failures = Vec::new();
    for number in 1..=54 {
        let block =
            geth.rpc().call("eth_getBlockByNumber", json!([format!("{number:#x}"), true])).await;
        for tx in block["transactions"].as_array().unwrap().iter().take(4) {
            let call = json!({ "from": tx["from"], "to": tx["to"], "input": tx["input"], "value": tx["value"], "gas": tx["gas"] });
            let at = format!("{:#x}", number - 1);
            for (method, params) in [
                ("eth_call", json!([call, at])),
                ("eth_estimateGas", json!([call, at])),
                ("eth_createAccessList", json!([call, at])),
                (
                    "debug_traceCall",
                    json!([call, at, { "tracer": "callTracer", "tracerConfig": { "withLog": true } }]),
                ),
                ("debug_traceCall", json!([call, at, { "tracer": "prestateTracer" }])),
                (
                    "debug_traceCall",
                    json!([call, at, { "tracer": "prestateTracer", "tracerConfig": { "diffMode": true } }]),
                ),
            ] {
                let request = Rpc::request(1, method, params).to_string();
                let (ours, theirs) = (
                    sapwood.rpc().post(request.clone()).await,
                    geth.rpc().post(request.clone()).await,
                );
                if ours.json() != without_hash(theirs.json())
                    || ours.headers["x-sapwood-served"] == "upstream"
                {
                    failures.push(format!(
                        "{request:.500}\n  {:.700}\n  {:.700}",
                        ours.text(),
                        theirs.text()
                    ));
                }
            }
        }
    }
    assert!(
        failures.is_empty(),
        "{} differ:\n{}",
        failures.len(),
        failures[..failures.len().min(8)].join("\n")
    );
}

#[tokio::test]
async fn execution_is_chosen_unasked_on_a_private_geth_whose_rules_come_from_eth_config() {
    let geth = geth().await;
    let sapwood = Sapwood::up().flag("--upstream", geth.url()).start().await;
    sapwood.node_reaches(geth.rpc().head().await).await;
    assert!(sapwood.log().contains("is private and agrees with a trial"), "{}", sapwood.log());
}
