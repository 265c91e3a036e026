//! When blocks are executed, and what happens when that goes wrong.

use alloy_primitives::{Address, B256, Bytes, U256, keccak256};
use sapwood_evm::{AccountDiff, StateDiff, hash_address};
use sapwood_tests::{Answer, Anvil, Emitter, Rpc, Sapwood, ScriptedNode, Subscriber, eventually};
use serde_json::json;

use crate::{anvil, served};

#[tokio::test]
async fn auto_leaves_a_development_node_and_an_unknown_chain_alone_and_says_why() {
    let (anvil, unknown) = (Anvil::start().await, ScriptedNode::start(10).await);
    for (url, why) in
        [(anvil.url(), "it is a development node"), (unknown.url(), "pass its genesis file")]
    {
        let sapwood = Sapwood::up().flag("--upstream", url).start().await;
        assert!(sapwood.log().contains(why) && sapwood.node().await.is_none(), "{}", sapwood.log());
    }
}

#[tokio::test]
async fn on_a_mismatch_the_node_stops_serving_and_the_upstream_and_the_stream_go_on() {
    // This anvil lets contracts be larger than Ethereum does.
    let anvil = Anvil::start_with(&["--code-size-limit", "50000"]).await;
    let emitter = Emitter::deploy(&anvil).await;
    let sapwood =
        Sapwood::up().flag("--upstream", anvil.url()).flag("--execute", "on").start().await;
    let mut subscriber = Subscriber::from_number(&sapwood.url(), 1).await;
    sapwood.node_reaches(emitter.emit(&anvil, 1).await).await;

    // PUSH2 30000, PUSH0, RETURN
    anvil.transact(json!({ "input": "0x6175305ff3", "gas": "0x800000" })).await;
    let head = emitter.emit(&anvil, 2).await;
    subscriber.reach(head).await;
    let (answer, by) = served(&sapwood, "eth_call", &json!([emitter.read()])).await;
    assert_eq!((answer, &*by), (Ok(Emitter::reading(2, head.number)), "upstream"));
    let says = |problem: &String| problem.contains("not serving") && problem.contains("gasUsed");
    eventually("the reason", async || sapwood.status().await.problems.into_iter().find(says)).await;
}

#[tokio::test]
async fn diffs_come_ready_made_from_a_leafage_write_node() {
    let (anvil, write_node) = (anvil("cancun").await, ScriptedNode::start(0).await);
    let (genesis, lucky) = (anvil.genesis_file().await, Address::repeat_byte(7));
    let first = anvil.mine(1).await;
    let source = Rpc::new(anvil.url());
    let mut headers = vec![source.call("eth_getBlockByHash", json!([first.hash, false])).await];
    anvil.send(json!({ "to": lucky, "value": "0x5" })).await;
    let second = anvil.mine(1).await;
    headers.push(source.call("eth_getBlockByHash", json!([second.hash, false])).await);
    let branch = anvil.rewind(1).await;
    write_node.on("trace_debankBlock", move |call| {
        let header = headers.iter().find(|header| header["hash"] == call.params[0]).unwrap();
        let root: B256 = serde_json::from_value(header["stateRoot"].clone()).unwrap();
        // Not the balance that anvil has, so that its source shows.
        let (address_hash, balance) = (hash_address(lucky), U256::from(77));
        let accounts = vec![AccountDiff { address_hash, balance, nonce: 0, code_hash: keccak256([]) }];
        let diff = Bytes::from(StateDiff { root, accounts, ..StateDiff::default() }.to_rlp());
        let file = json!({
            "block": { "id": header["hash"] }, "txs": [], "events": [], "traces": [],
            "error_events": [], "error_traces": [], "storage_contracts": [],
        });
        Answer::result(json!({ "block_file": file, "header": header, "state_diff": diff, "validation_hash": 0 }))
    });
    let up = Sapwood::up().flag("--upstream", anvil.url()).flag("--write-node", write_node.url());
    let sapwood = up.flag("--genesis", genesis).flag("--hedge-after-ms", "600000").start().await;
    sapwood.node_reaches(first).await;
    anvil.switch_to(&branch).await;
    sapwood.node_reaches(second).await;
    assert_eq!(sapwood.rpc().call("eth_getBalance", json!([lucky])).await, "0x4d");
}

#[tokio::test]
async fn rules_that_a_newer_build_stored_are_refused_and_left_alone() {
    let anvil = crate::anvil("cancun").await;
    let up = Sapwood::up().flag("--upstream", anvil.url()).flag("--execute", "on");
    let mut sapwood = up.start().await;
    sapwood.node_reaches(anvil.mine(1).await).await;
    sapwood.kill();
    let path = sapwood.data_dir().join("31337/objects/inner/31337/rules");
    let newer = std::fs::read_to_string(&path).unwrap().replace(r#""format":1"#, r#""format":2"#);
    std::fs::write(&path, &newer).unwrap();
    sapwood.restart().await;
    sapwood.rpc().reaches(anvil.mine(1).await).await;
    sapwood_tests::eventually("the refusal", async || {
        let problems = sapwood.status().await.problems;
        problems.iter().any(|text| text.contains("have format 2")).then_some(())
    })
    .await;
    sapwood_tests::eventually_eq("its publication", Some(2), async || {
        Some(sapwood.status().await.published?.number)
    })
    .await;
    assert_eq!(std::fs::read_to_string(path).unwrap(), newer);
}
