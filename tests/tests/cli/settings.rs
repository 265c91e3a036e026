//! Flags, variables and the config file, as `sapwood config check` reads them.

use std::collections::BTreeMap;

use crate::{Ran, run, run_with};

const KEY: &str = "9aa3d95b3bc440fa88ea12eaa4456161";
const FILE: &str = "\
# Two nodes.
upstream:
  - http://127.0.0.1:1
  - ws://127.0.0.1:2
chain_id: 10
listen: 127.0.0.1:9000
data_dir: my data
ready_ratio: 0.5
leafage_compatible: true
";

async fn check(file: impl AsRef<[u8]>) -> Ran {
    run_with(&["config", "check", "sapwood.yaml"], &[], &[("sapwood.yaml", file.as_ref())]).await
}

/// Each setting's value, without where it was given.
#[track_caller]
fn values(ran: Ran) -> BTreeMap<String, String> {
    let text = ran.output();
    let pairs = text.lines().filter_map(|line| line.split("  # ").next()?.split_once(": "));
    pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}

#[tokio::test]
async fn flags_variables_and_the_file_say_the_same() {
    let from_file = values(check(FILE).await);
    for (name, value) in [
        ("upstream", r#"["http://127.0.0.1:1/","ws://127.0.0.1:2/"]"#),
        ("chain_id", "[10]"),
        ("listen", r#""127.0.0.1:9000""#),
        ("admin_listen", r#""127.0.0.1:8664""#),
        ("data_dir", r#""my data""#),
        ("ready_ratio", "0.5"),
        ("leafage_compatible", "true"),
    ] {
        assert_eq!(from_file[name], value);
    }
    let flags = "config|check|--upstream|http://127.0.0.1:1|--upstream=ws://127.0.0.1:2|--chain-id|\
                 10|--listen|9000|--data-dir|my data|--ready-ratio|0.5|--leafage-compatible";
    assert_eq!(values(run(&flags.split('|').collect::<Vec<_>>()).await), from_file);
    let variables = [
        ("SAPWOOD_UPSTREAM", "http://127.0.0.1:1, ws://127.0.0.1:2"),
        ("SAPWOOD_CHAIN_ID", "0xa"),
        ("SAPWOOD_LISTEN", "localhost:9000"),
        ("SAPWOOD_DATA_DIR", "my data"),
        ("SAPWOOD_READY_RATIO", "0.5"),
        ("SAPWOOD_LEAFAGE_COMPATIBLE", "1"),
        ("SAPWOOD_FALLBACK", ""),
    ];
    assert_eq!(values(run_with(&["config", "check"], &variables, &[]).await), from_file);
}

#[tokio::test]
async fn a_flag_beats_a_variable_which_beats_the_file() {
    let variables = [
        ("SAPWOOD_CONFIG", "a.yaml"),
        ("SAPWOOD_CHAIN_ID", "11"),
        ("SAPWOOD_LISTEN", "9001"),
        ("SAPWOOD_UPSTRAEM", "http://127.0.0.1:3"),
    ];
    let args = ["config", "check", "--listen", "9002", "--leafage-compatible=false"];
    let text = run_with(&args, &variables, &[("a.yaml", FILE.as_bytes())]).await.output();
    for line in [
        r#"listen: "127.0.0.1:9002"  # flag"#,
        "leafage_compatible: false  # flag",
        "chain_id: [11]  # SAPWOOD_CHAIN_ID",
        "ready_ratio: 0.5  # a.yaml:8",
        "SAPWOOD_UPSTRAEM has no effect; did you mean SAPWOOD_UPSTREAM?",
    ] {
        assert!(text.contains(line), "{line}\n{text}");
    }
}

#[tokio::test]
async fn a_file_means_the_same_however_it_was_saved_or_spelled() {
    let expected = values(check(FILE).await);
    let mut files = vec![format!("\u{feff}{FILE}"), format!("---\n{FILE}\n\nfallback:\n")];
    files.extend(
        [
            ("\n", "\r\n"),
            ("127.0.0.1:9000", "9000"),
            ("127.0.0.1:9000", "\"9000\""),
            ("127.0.0.1:9000", "'127.0.0.1:9000'  # clients"),
            ("chain_id: 10", "chain_id: 0xA"),
            ("chain_id: 10", "chain_id: \"0xa\""),
            ("chain_id: 10", "chain-id: ['10']"),
            ("0.5", "\"0.5\""),
            ("true", "yes"),
            ("\n  - ws", ", ws"),
        ]
        .map(|(from, to)| FILE.replace(from, to)),
    );
    let mut files: Vec<_> = files.into_iter().map(String::into_bytes).collect();
    files.push(format!("\u{feff}{FILE}").encode_utf16().flat_map(u16::to_le_bytes).collect());
    for file in files {
        assert_eq!(values(check(&file).await), expected, "{}", String::from_utf8_lossy(&file));
    }
    assert_eq!(values(check("# nothing\n").await), values(run(&["config", "check"]).await));
    let text = values(check("chain_version: 1.10\nid: 007\n").await);
    assert_eq!([&text["chain_version"], &text["id"]], [r#""1.10""#, r#""007""#]);
}

#[tokio::test]
async fn a_mistake_in_the_file_is_named_with_its_line() {
    for (file, says) in [
        ("id: a\nupstrem: x\n", ":2: unknown setting `upstrem`; did you mean `upstream`?"),
        ("id: a\n\nlisten: 99999\n", ":3: listen: expected HOST:PORT"),
        ("upstream:\n  - http://127.0.0.1:1\n  - ftp://127.0.0.1\n", ":3: upstream: "),
        ("ready_ratio: 80\n", ":1: ready_ratio: expected a number above 0 and at most 1"),
        ("timeout_ms: 5s\n", ":1: timeout_ms: expected a whole number of milliseconds"),
        ("log_level: loud\n", ":1: log_level: expected one of error, warn"),
        ("data_dir: a\ndata-dir: b\n", ":2: `data_dir` is given twice"),
        ("id: a\nid: b\n", ":2: "),
        ("id: a\nlisten: [1, 2]\n", ":2: "),
        ("id: a\n  listen: 1\n", ":2: "),
        ("- upstream\n", ":1: "),
    ] {
        check(file).await.assert_failed(2, &format!("sapwood.yaml{says}"));
    }
    run(&["config", "check", "none.yaml"]).await.assert_failed(2, "cannot read none.yaml");
    let ran = run_with(&["config", "check"], &[("SAPWOOD_THREADS", "0")], &[]).await;
    ran.assert_failed(2, "SAPWOOD_THREADS");
    run(&["config", "check", "--upstrem", "x"]).await.assert_failed(2, "--upstream");
}

#[tokio::test]
async fn settings_that_cannot_work_together_are_refused() {
    for (file, says) in [
        ("state: http://127.0.0.1:1\narchive: http://127.0.0.1:1/\n", "is in two of"),
        ("tls_cert: a.pem\n", "--tls-key"),
        ("etcd_prefix: a\n", "need --etcd"),
        ("kafka: 127.0.0.1:1\nkafka_user: a\n", "--kafka-password"),
    ] {
        check(file).await.assert_failed(1, says);
    }
}

#[tokio::test]
async fn keys_are_never_repeated() {
    let url = format!("https://127.0.0.1:1/v3/{KEY}");
    let token = format!("{KEY}\r\n");
    let args = ["config", "check", "--upstream", &url, "--admin-token-file", "token"];
    let valid = run_with(&args, &[], &[("token", token.as_bytes())]).await;
    assert!(valid.text.contains(r#"admin_token: "***""#), "{valid:?}");
    for ran in [
        valid,
        run(&["config", "check", "--upstream", &url.replace("https", "htps")]).await,
        run(&["config", "check", "--listen", &url]).await,
        run(&[&url]).await,
        check(&url).await,
        check(format!("upstream:{url}\nid: a\n")).await,
        check(format!("listen: {url}\n")).await,
    ] {
        assert!(!ran.text.is_empty() && !ran.text.contains(KEY), "{ran:?}");
    }
}

#[tokio::test]
async fn a_file_of_leafages_checker_is_translated() {
    let file = "chain_id: 1\nlisten: 127.0.0.1:8882\ncheck_num: 3\nconsistency_db_path: db\n\
                etcd_endpoints: [\"127.0.0.1:1\"]\ninner_brokers: [\"127.0.0.1:2\"]\n\
                outer_new_block_topic: pipeline_1\n";
    let ran = check(file).await;
    assert!(ran.text.contains("no effect: check_num"), "{ran:?}");
    let values = values(ran);
    let ours = ["data_dir", "etcd", "kafka", "confirmed_topic", "leafage_compatible"];
    assert_eq!(
        ours.map(|name| values[name].as_str()),
        [r#""db""#, r#"["127.0.0.1:1"]"#, r#"["127.0.0.1:2"]"#, r#""pipeline_1""#, "true"]
    );
}

#[tokio::test]
async fn the_manual_lists_every_setting() {
    let manual = include_str!("../../../docs/configuration.md");
    let help = run(&["up", "--help"]).await.output();
    let flags =
        help.lines().filter_map(|line| line.trim().strip_prefix("--")?.split([' ', '[']).next());
    let flags: Vec<_> = flags.filter(|flag| !flag.ends_with("-file")).collect();
    assert!(flags.contains(&"upstream"));
    let missing: Vec<_> = flags.iter().filter(|f| !manual.contains(&format!("`--{f}"))).collect();
    assert!(missing.is_empty(), "{missing:?}");
}

#[tokio::test]
async fn completions_know_commands_and_flags() {
    for shell in ["bash", "zsh", "fish"] {
        let script = run(&["completions", shell]).await.output();
        assert!(script.contains("switch-leader") && script.contains("admin-token-file"), "{shell}");
    }
}

#[tokio::test]
async fn numbers_in_keys_and_views_may_be_quoted_or_hex() {
    let weth = "0xC02aaA39b223FE8D0A0e5C4F27eAD9083C756Cc2";
    for number in ["10", "'10'", "0xa", "'0xa'"] {
        let keys = format!("- {{name: a, key: 0123456789abcdefg, rate: {number}}}");
        let views = format!("views: [{{name: a, chain: {number}, from: {number}, erc20: {weth}}}]");
        let files = [("keys.yaml", keys.as_bytes()), ("views.yaml", views.as_bytes())];
        let args = ["config", "check", "--api-keys", "keys.yaml", "--views", "views.yaml"];
        assert!(run_with(&args, &[], &files).await.output().contains("views.yaml"), "{number}");
    }
}
