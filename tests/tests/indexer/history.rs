//! Backfill and segments, against nodes and files that misbehave.

use std::{
    fs,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use sapwood_sdk::v1::{Health, ListLogsRequest};
use sapwood_tests::{Answer, Call, Sapwood, ScriptedNode, eventually, eventually_eq, quantity};
use serde_json::{Value, json};
use tonic::Code;

use crate::{
    agrees, client, describe, get_logs, indexes, range, reports, seals_below, segment_names,
    segments, up,
};

async fn finalized_at(height: u64) -> ScriptedNode {
    let node = ScriptedNode::start(height + 5).await;
    node.finalize(height);
    node
}

/// The first and last block of an `eth_getLogs` that names a range.
fn asked(call: &Call) -> Option<(u64, u64)> {
    let filter = &call.params[0];
    Some((quantity(filter.get("fromBlock")?), quantity(filter.get("toBlock")?)))
}

#[tokio::test]
async fn backfill_adapts_to_a_providers_limits_and_seals_what_the_tip_would() {
    let node = finalized_at(8).await;
    let follower = up(&node).start().await;
    indexes(&follower, node.head()).await;
    node.extend(192);
    node.finalize(200);
    seals_below(&follower, 200).await;

    let calls = AtomicU64::new(0);
    node.on("eth_getLogs", move |call| match asked(call) {
        Some((from, to)) if to - from >= 5 => Answer::error(-32602, "range is over 5 blocks"),
        Some(_) if calls.fetch_add(1, Relaxed) % 9 == 4 => Answer::error(429, "slow down"),
        _ => Answer::normal(),
    });
    node.clear_calls();
    let backfiller = up(&node).start().await;
    seals_below(&backfiller, 200).await;
    let ranges: Vec<_> = node.calls_to("eth_getLogs").iter().filter_map(asked).collect();
    let refused = ranges.iter().filter(|(from, to)| to - from >= 5).count();
    assert!((1..20).contains(&refused) && ranges.len() < 120, "{ranges:?}");
    assert_eq!(segment_names(&backfiller), segment_names(&follower));
    node.behave();
    agrees(&backfiller, &node).await;
}

#[tokio::test]
async fn an_empty_reply_for_pruned_logs_is_never_sealed() {
    let node = finalized_at(100).await;
    node.on("eth_getLogs", |call| match asked(call) {
        Some((from, _)) if from < 50 => Answer::result(json!([])),
        _ => Answer::normal(),
    });
    let sapwood = up(&node).start().await;
    reports(&sapwood, "they are pruned").await;
    assert_eq!(describe(&sapwood).await.unwrap().sealed_below, 0);
    assert_eq!(segment_names(&sapwood), [""; 0]);
    node.behave();
    seals_below(&sapwood, 100).await;
    agrees(&sapwood, &node).await;
}

#[tokio::test]
async fn logs_that_do_not_fit_their_header_are_not_indexed() {
    let node = finalized_at(5).await;
    let sapwood = up(&node).start().await;
    let before = node.head();
    indexes(&sapwood, before).await;
    let block = node.side_branch(before, 1);
    let mut other = node.rpc().call("eth_getLogs", json!([range(1, 1)])).await;
    other[0]["blockHash"] = json!(block.hash);
    other[0]["blockNumber"] = json!(format!("{:#x}", block.number));
    node.on("eth_getLogs", move |_| Answer::result(other.clone()));
    node.switch_to(block);
    reports(&sapwood, "lack some that its header's bloom shows").await;
    assert_eq!(describe(&sapwood).await.unwrap().block, Some(before.id().into()));
    node.behave();
    agrees(&sapwood, &node).await;
}

#[tokio::test]
async fn a_damaged_segment_is_rebuilt_and_never_served() {
    let node = finalized_at(100).await;
    let mut sapwood = up(&node).start().await;
    seals_below(&sapwood, 100).await;
    indexes(&sapwood, node.head()).await;
    let files = segments(&sapwood.data_dir());
    let contents = || files.iter().map(|path| fs::read(path).ok()).collect::<Vec<_>>();
    let sealed = contents();
    let mut flipped = fs::read(&files[2]).unwrap();
    flipped[400] ^= 1;
    fs::write(&files[2], flipped).unwrap();

    let refusal = client(&sapwood).list_logs(ListLogsRequest::default()).await.unwrap_err();
    assert_eq!(refusal.code(), Code::Unavailable, "{refusal}");
    eventually("the rebuild", async || (contents() == sealed).then_some(())).await;

    fs::write(&files[4], b"PAR1").unwrap();
    let expected = node.rpc().call("eth_getLogs", json!([range(35, 55)])).await;
    assert_eq!(get_logs(&sapwood.rpc(), &range(35, 55)).await, (expected, "upstream".into()));
    eventually("the rebuild", async || (contents() == sealed).then_some(())).await;

    sapwood.kill();
    fs::remove_file(&files[7]).unwrap();
    sapwood.restart().await;
    eventually("the rebuild", async || (contents() == sealed).then_some(())).await;
    agrees(&sapwood, &node).await;
}

#[tokio::test]
async fn a_reorg_below_the_watermark_halts_until_the_chain_is_recovered() {
    let node = finalized_at(25).await;
    let sapwood = up(&node).start().await;
    indexes(&sapwood, node.head()).await;
    node.extend(15);
    node.finalize(42);
    seals_below(&sapwood, 40).await;
    let before = segment_names(&sapwood);
    node.fork(10, 12);
    eventually_eq("the halt", Health::Halted, async || sapwood.status().await.health()).await;
    // The gateway, which seldom polls, then serves the old branch for a while after the recovery.
    let heard = tokio::time::Instant::now() + std::time::Duration::from_secs(4);
    node.on("eth_getBlockByNumber", move |call| match call.params[0] == "latest" {
        true => Answer::normal().until(tokio::time::sleep_until(heard)),
        false => Answer::normal(),
    });
    let refusal = eventually("a refusal", async || {
        client(&sapwood).list_logs(ListLogsRequest::default()).await.err()
    });
    assert_eq!(refusal.await.code(), Code::FailedPrecondition);
    assert_eq!(segment_names(&sapwood), before);

    let mut recover = Sapwood::run(&["admin", "recover", "--url", &sapwood.admin_url()]).await;
    assert!(recover.exited().await.success());
    agrees(&sapwood, &node).await;
    seals_below(&sapwood, 40).await;
    let after = segment_names(&sapwood);
    assert!(after.len() == 4 && after[..3] == before[..3] && after[3] != before[3], "{after:?}");
}

#[tokio::test]
async fn an_index_of_some_contracts_answers_only_for_those() {
    let node = finalized_at(100).await;
    let quiet = format!("0x{}", "22".repeat(20));
    let mut sapwood = up(&node).flag("--index-contract", &quiet).start().await;
    indexes(&sapwood, node.head()).await;
    let mut filter = range(1, 105);
    let (logs, served) = get_logs(&sapwood.rpc(), &filter).await;
    assert_eq!((logs.as_array().unwrap().len(), served.as_str()), (105, "upstream"));
    filter["address"] = quiet.into();
    assert_eq!(get_logs(&sapwood.rpc(), &filter).await, (Value::Array(vec![]), "index".into()));

    sapwood.kill();
    let dir = sapwood.data_dir();
    let args = ["--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0", "--index"];
    let same = ["up", "--upstream", &node.url(), "--data-dir", dir.to_str().unwrap()];
    let mut wider = Sapwood::run(&[same, args].concat()).await;
    assert!(!wider.exited().await.success());
    assert!(wider.log().contains("it keeps other contracts"), "{}", wider.log());
}

#[tokio::test]
async fn a_view_catches_up_although_finality_outruns_the_node() {
    let (node, dir) = (finalized_at(40).await, tempfile::tempdir().unwrap());
    let view = json!({ "name": "late", "from": 0, "contracts": [alloy_primitives::Address::ZERO], "events": [{ "event": "Never()" }] });
    fs::write(dir.path().join("views.yaml"), json!({ "views": [view] }).to_string()).unwrap();
    node.on("eth_getLogs", |call| match asked(call) {
        Some(_) => Answer::normal().after(std::time::Duration::from_millis(600)),
        None => Answer::normal(),
    });
    let up = Sapwood::up().flag("--upstream", node.url());
    let sapwood = up.flag("--views", dir.path().join("views.yaml")).start().await;
    let request =
        sapwood_sdk::v1::ListViewRowsRequest { view: "late".into(), ..Default::default() };
    let page = eventually("the view", async || {
        node.finalize(node.extend(1).number - 5);
        client(&sapwood).list_view_rows(request.clone()).await.ok()
    });
    assert!(page.await.into_inner().rows.is_empty());
}
