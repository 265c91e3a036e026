//! `sapwood up` with no backend.

use sapwood_tests::{Process, Ready, Sapwood, eventually};
use serde_json::Value;

/// Runs the line of the greeting that holds `word`, as a shell would.
async fn try_line(sapwood: &Sapwood, word: &str, further: &str) -> Process {
    let line = eventually("the greeting", async || {
        sapwood.log().lines().find(|line| line.contains(word)).map(str::to_owned)
    });
    let mut shell = Process::new("shell", "sh", Ready::Spawned);
    shell.command().args(["-c", &format!("{} {further}", line.await)]);
    shell.restart().await;
    shell
}

#[tokio::test]
async fn it_says_that_it_is_a_demo_and_its_curl_line_works() {
    let sapwood = Sapwood::up().start().await;
    let mut curl = try_line(&sapwood, "  curl ", "--silent").await;
    assert!(curl.exited().await.success(), "{}", curl.log());
    let reply: Value = serde_json::from_str(&curl.log()).unwrap();
    let word = reply["result"].as_str().unwrap_or_default();
    assert!(word.len() == 66 && !word[2..].trim_matches('0').is_empty(), "{reply}");
    assert!(sapwood.log().contains("this is a demo chain"));
    assert!(!sapwood.log().contains("WARN"), "{}", sapwood.log());
}

#[tokio::test]
async fn its_watch_line_prints_steps() {
    let sapwood = Sapwood::up().flag("--demo-block-ms", "100").start().await;
    let watch = try_line(&sapwood, " watch --url ", "--json").await;
    let line =
        eventually("a step", async || Some(watch.log().split_once('\n')?.0.to_owned())).await;
    let step: Value = serde_json::from_str(&line).expect(&line);
    let members: Vec<_> = ["step", "hash", "parent_hash", "cursor"].map(|name| &step[name]).into();
    assert!(step["number"].is_u64() && members.iter().all(|value| value.is_string()), "{step}");
}

#[tokio::test]
async fn it_goes_on_after_a_kill() {
    let mut sapwood = Sapwood::up().flag("--demo-block-ms", "50").start().await;
    let confirmed_above = async |sapwood: &Sapwood, height| {
        eventually("confirmed blocks", async || {
            sapwood.status().await.confirmed.map(|block| block.number).filter(|n| *n > height)
        })
        .await
    };
    let first = confirmed_above(&sapwood, 0).await;
    let before = confirmed_above(&sapwood, first + 20).await;
    sapwood.restart().await;
    confirmed_above(&sapwood, before + 5).await;
    assert_eq!(sapwood.status().await.halt, None);
}
