//! `sapwood watch`, and the Follower under it.

use sapwood_tests::{Process, Sapwood, ScriptedNode, eventually};
use serde_json::{Value, json};

async fn lines(watch: &Process, count: usize) -> Vec<Value> {
    eventually("lines", async || {
        let log = watch.log();
        let lines: Vec<_> =
            log.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
        (lines.len() >= count).then_some(lines)
    })
    .await
}

#[tokio::test]
async fn it_resumes_by_itself_after_a_kill_and_from_a_printed_cursor() {
    let node = ScriptedNode::start(10).await;
    let mut sapwood = Sapwood::up().flag("--upstream", node.url()).start().await;
    let url = sapwood.url();
    let watch = Sapwood::run(&["watch", "--json", "--from", "9", "--url", &url]).await;
    lines(&watch, 2).await;
    sapwood.kill();
    let (dropped, head) = (node.head(), node.fork(1, 2));
    sapwood.restart().await;

    let printed = lines(&watch, 5).await;
    let steps: Vec<_> = printed.iter().map(|line| json!([line["step"], line["hash"]])).collect();
    let [nine, ten] = [9, 10].map(|number| node.block(number).hash);
    let expected = [
        ("new", nine),
        ("new", dropped.hash),
        ("undo", dropped.hash),
        ("new", ten),
        ("new", head.hash),
    ];
    assert_eq!(json!(steps), json!(expected));
    let cursor = printed[1]["cursor"].as_str().unwrap();
    let again = Sapwood::run(&["watch", "--json", "--cursor", cursor, "--url", &url]).await;
    assert_eq!(lines(&again, 3).await, printed[2..]);
}
