//! `kill -9` at each step of a commit and of a seal.

use std::fs;

use alloy_primitives::U256;
use futures::{StreamExt, stream};
use sapwood_sdk::v1::ListViewRowsRequest;
use sapwood_tests::{Anvil, Sapwood, ScriptedNode, eventually};
use serde_json::json;
use tempfile::tempdir;

use crate::{
    agrees, client, indexes, seals_below, segment_names,
    token::{TRANSFER, Token},
    up,
};

const HOLD: &str = "INDEXER_HOLD_AT";
const COMMIT: [&str; 4] = ["commit-rows", "commit-views", "commit-cursor", "commit-done"];
const SEAL: [&str; 5] =
    ["seal-encoded", "seal-segment", "seal-manifest", "seal-watermark", "seal-done"];

async fn kill_when_held(sapwood: &mut Sapwood, point: &str) {
    let held = format!("held at {point}");
    eventually(&held, async || sapwood.log().contains(&held).then_some(())).await;
    sapwood.command().env_remove(HOLD);
    sapwood.kill();
}

/// `history` is how many blocks there are at the start: enough for a backfill, or not.
async fn survives(point: &str, history: u64) {
    let node = ScriptedNode::start(history).await;
    node.finalize(history - 5);
    // The second seal, or a commit after those that set the index up.
    let passes = if point.starts_with("seal") { 2 } else { 5 };
    let mut sapwood = up(&node).envs([(HOLD, format!("{point}:{passes}"))]).spawn().await;
    eventually("the hold", async || {
        if node.head().number < 110 {
            node.finalize(node.extend(1).number - 5);
        }
        sapwood.log().contains("held at").then_some(())
    })
    .await;
    kill_when_held(&mut sapwood, point).await;

    node.fork(3, 3 + 125 - node.head().number);
    node.finalize(120);
    sapwood.restart().await;
    seals_below(&sapwood, 120).await;
    agrees(&sapwood, &node).await;
    let starts: Vec<_> = segment_names(&sapwood).iter().map(|name| name[..12].parse()).collect();
    assert_eq!(starts, (0..120).step_by(10).map(Ok).collect::<Vec<_>>(), "at {point}");
}

#[tokio::test]
async fn a_kill_at_each_step_at_the_tip_leaves_every_row_exactly_once() {
    let points = stream::iter(COMMIT.into_iter().chain(SEAL));
    points.for_each_concurrent(2, |point| survives(point, 8)).await;
}

#[tokio::test]
async fn a_kill_at_each_step_of_a_backfill_leaves_every_row_exactly_once() {
    let points = stream::iter(COMMIT.into_iter().chain(SEAL));
    points.for_each_concurrent(2, |point| survives(point, 100)).await;
}

#[tokio::test]
async fn a_kill_at_each_step_of_a_commit_counts_every_event_exactly_once() {
    let (anvil, dir) = (Anvil::start().await, tempdir().unwrap());
    let token = Token::deploy(&anvil).await;
    let events = json!([{ "event": TRANSFER }]);
    let views = json!({ "views": [{ "name": "count", "contracts": [token.0], "events": events }] });
    fs::write(dir.path().join("views.yaml"), views.to_string()).unwrap();
    let up = Sapwood::up().flag("--upstream", anvil.url()).flag("--execute", "off");
    let mut sapwood = up.flag("--views", dir.path().join("views.yaml")).start().await;
    let mut sent = 0;
    for point in COMMIT {
        sapwood.command().env(HOLD, format!("{point}:4"));
        sapwood.restart().await;
        eventually("the hold", async || {
            anvil.transact(token.transfer(0, 1, U256::ONE)).await;
            sent += 1;
            sapwood.log().contains(&format!("held at {point}")).then_some(())
        })
        .await;
        kill_when_held(&mut sapwood, point).await;
        sapwood.restart().await;
        indexes(&sapwood, anvil.head().await).await;
        let request = ListViewRowsRequest { view: "count".into(), ..Default::default() };
        let page = eventually("the view", async || {
            client(&sapwood).list_view_rows(request.clone()).await.ok()
        });
        assert_eq!(page.await.into_inner().rows[0].value, sent.to_string(), "at {point}");
    }
}
