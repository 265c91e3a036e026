//! The files in `deploy/` name only metrics and settings that the binary has.

use std::{
    fs,
    path::{Path, PathBuf},
};

use sapwood_tests::{Sapwood, eventually_eq};
use serde_json::{Value, json};

use crate::run;

/// Prometheus adds these to every series.
const TARGET_LABELS: [&str; 2] = ["instance", "job"];

fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../deploy").join(name)
}

fn read(name: impl AsRef<Path>) -> String {
    fs::read_to_string(path("").join(name)).expect("a file in deploy/")
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && !"_-$".contains(c)).filter(|word| !word.is_empty())
}

/// Each piece of `text` between `open` and `close`.
fn between<'a>(text: &'a str, open: &'a str, close: &'a str) -> impl Iterator<Item = &'a str> {
    text.split(open).skip(1).filter_map(move |rest| Some(rest.split_once(close)?.0))
}

/// Each query, with the labels that its legend or its alert's text shows.
fn queries() -> Vec<(String, Vec<String>)> {
    let owned = |labels: &mut dyn Iterator<Item = &str>| labels.map(str::to_owned).collect();
    let mut queries = Vec::new();
    for alert in read("monitoring/alerts.yaml").split("- alert:").skip(1) {
        let query = between(alert, "expr: ", "\n").next().expect(alert);
        queries.push((query.to_owned(), owned(&mut between(alert, "$labels.", " "))));
    }
    let dashboard: Value = serde_json::from_str(&read("monitoring/dashboard.json")).unwrap();
    let panels = dashboard["panels"].as_array().unwrap();
    for target in panels.iter().filter_map(|panel| panel["targets"].as_array()).flatten() {
        let legend = target["legendFormat"].as_str().unwrap_or_default();
        let query = target["expr"].as_str().unwrap();
        queries.push((query.to_owned(), owned(&mut between(legend, "{{", "}}"))));
    }
    let chains = dashboard["templating"]["list"][1]["query"].as_str().unwrap();
    queries.push((chains.to_owned(), owned(&mut between(chains, ", ", ")"))));
    queries
}

/// What a query asks for: each metric, with the text that one of its series must hold.
fn needs(query: &str, shown: &[String]) -> Vec<(String, Vec<String>)> {
    let grouped = between(query, "by (", ")").chain(between(query, "on (", ")")).flat_map(words);
    let labels = grouped.chain(shown.iter().map(String::as_str));
    let labels = labels.filter(|label| !TARGET_LABELS.contains(label));
    let labels: Vec<_> = labels.map(|label| format!("{label}=")).collect();
    // Besides metrics, only functions and Grafana's variables have an underscore.
    let is_metric = |word: &&str| {
        word.contains('_') && !word.starts_with('$') && !query.contains(&format!("{word}("))
    };
    let need = |metric: &str| {
        let open = format!("{metric}{{");
        let matchers = between(query, &open, "}").flat_map(|list| list.split(", "));
        let matchers = matchers.map(|matcher| match matcher.contains(['~', '$', '!']) {
            true => format!("{}=", words(matcher).next().unwrap()),
            false => matcher.to_owned(),
        });
        (metric.to_owned(), matchers.chain(labels.clone()).collect())
    };
    words(query).filter(is_metric).map(need).collect()
}

fn is_exported(metrics: &str, name: &str, labels: &[String]) -> bool {
    metrics.lines().filter_map(|line| line.split_once(['{', ' '])).any(|(metric, rest)| {
        let has = |label: &String| rest.split(',').any(|pair| pair.starts_with(label));
        metric == name && labels.iter().all(has)
    })
}

#[tokio::test]
async fn the_dashboard_and_the_alerts_use_exported_metrics() {
    let needs: Vec<_> = queries().iter().flat_map(|(query, shown)| needs(query, shown)).collect();
    assert!(needs.len() > 40, "{needs:?}");

    let sapwood = Sapwood::up().args(["--index", "--execute", "on"]).start().await;
    // Errors have no series until there is one.
    sapwood.rpc().error("eth_getBlockByNumber", json!(["no tag", false])).await;
    eventually_eq("the missing series", Vec::new(), async || {
        let metrics = sapwood.metrics().await;
        needs.iter().filter(|(name, labels)| !is_exported(&metrics, name, labels)).collect()
    })
    .await;
}

/// Cargo builds no member of a workspace unless it finds them all.
#[test]
fn the_image_is_given_every_member_of_the_workspace() {
    let (workspace, ignored) = (read("../Cargo.toml"), read("../.dockerignore"));
    let members: Vec<_> = between(&workspace, "\nmembers = [", "]").flat_map(words).collect();
    assert!(members.contains(&"cli"), "{members:?}");
    for member in members {
        assert!(ignored.lines().any(|line| line == format!("!{member}")), "{member} is left out");
    }
}

#[tokio::test]
async fn the_manifests_use_settings_that_the_binary_takes() {
    // Every role takes the same settings.
    let help = run(&["up", "--help"]).await.output();
    let taken: Vec<_> = help.lines().filter_map(|line| words(line).next()).collect();

    let manifests = fs::read_dir(path("kubernetes")).unwrap().map(|entry| entry.unwrap().path());
    let mut texts: Vec<_> = manifests.map(read).collect();
    texts.push(read("systemd/sapwood.service"));
    // The rest of these two gives flags to other programs.
    texts.push(read("compose.yaml").split_once("\n  etcd:\n").unwrap().0.to_owned());
    texts.push(read("Dockerfile").rsplit_once("\nCOPY ").unwrap().1.to_owned());

    let lines = texts.iter().flat_map(|text| text.lines());
    let lines = lines.filter(|line| !line.trim_start().starts_with('#'));
    let as_flag = |word: &str| match word.strip_prefix("SAPWOOD_") {
        Some(name) => Some(format!("--{}", name.to_lowercase().replace('_', "-"))),
        None => (word.starts_with("--") && word != "---").then(|| word.to_owned()),
    };
    let mut flags: Vec<_> = lines.flat_map(words).filter_map(as_flag).collect();
    assert!(flags.len() > 30, "{flags:?}");
    flags.retain(|flag| !taken.contains(&flag.as_str()));
    assert!(flags.is_empty(), "sapwood does not take {flags:?}");
}
