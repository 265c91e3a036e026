//! `sapwood doctor`.

use sapwood_tests::{Anvil, Port, ScriptedNode};

use crate::run;

#[track_caller]
fn assert_says(report: &str, name: &str, text: &str) {
    let line = report.lines().find_map(|line| line.strip_prefix(name));
    assert!(line.is_some_and(|line| line.contains(text)), "{name}: {text} is not in\n{report}");
}

#[tokio::test]
async fn it_reports_what_a_real_node_supports() {
    let anvil = Anvil::start().await;
    anvil.mine(3).await;
    let report = run(&["doctor", &anvil.url()]).await.output();
    assert_says(&report, "chain", "31337");
    assert_says(&report, "head", "block 3,");
    assert_says(&report, "state", "from genesis");
    assert_says(&report, "new heads", "pushed");
    assert_says(&report, "execution", "development node");
}

#[tokio::test]
async fn it_finds_how_deep_a_pruned_node_is_and_keeps_its_key() {
    let node = ScriptedNode::start(500).await;
    node.keep_state(128);
    node.prune_below(300);
    let report = run(&["doctor", &format!("{}/v3/0123456789abcdef", node.url())]).await.output();
    assert_says(&report, "state", "from block 373;");
    assert_says(&report, "logs", "from block 300;");
    assert_says(&report, "finality", "at a depth");
    assert_says(&report, "new heads", "polled");
    assert!(!report.contains("0123456789abcdef"), "{report}");
}

#[tokio::test]
async fn it_fails_for_a_node_that_does_not_answer() {
    let ran = run(&["doctor", &format!("{}/0123456789abcdef", Port::reserve().url())]).await;
    assert_eq!(ran.status.code(), Some(1));
    assert!(ran.text.contains("cannot connect") && !ran.text.contains("0123456789abcdef"));
}
