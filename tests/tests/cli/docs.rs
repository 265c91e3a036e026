//! The manual: its examples run, its lists are whole, and its links lead somewhere.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use sapwood_demo::{Config, Demo, sample_call, token};
use sapwood_tests::{
    Process, Ready, Rpc, Sapwood, eventually, eventually_eq, sapwood_binary, tool,
};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio_util::sync::CancellationToken;

use crate::{run, run_with};

/// How the scripts begin that install something, and so are not run.
const INSTALLERS: [&str; 3] = ["cargo install ", "deploy/make-secrets", "docker build "];
const WETH: &str = "0xC02aaA39b223FE8D0A0e5C4F27eAD9083C756Cc2";
/// Stands in for an `erc20` view, which the demo's token fails: no event made its first balances.
const RECEIVED: &str = "contracts: [0xC02a…6Cc2]
    events:
      - event: Transfer(address indexed from, address indexed to, uint256 value)
        group_by: [to]
        sum: value";

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn read(path: impl AsRef<Path>) -> String {
    let path = repository().join(path);
    fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

struct Page {
    path: PathBuf,
    /// All but the fenced blocks.
    prose: String,
    /// Each fenced block's language and text.
    blocks: Vec<(String, String)>,
}

impl Page {
    fn at(path: PathBuf) -> Self {
        let text = read(&path);
        let parts: Vec<_> = text.split("```").collect();
        let blocks = parts.iter().skip(1).step_by(2).map(|block| block.split_once('\n').unwrap());
        let blocks = blocks.map(|(language, text)| (language.into(), text.into())).collect();
        Self { path, prose: parts.into_iter().step_by(2).collect(), blocks }
    }

    fn all() -> Vec<Self> {
        let docs = fs::read_dir(repository().join("docs")).unwrap().map(|it| it.unwrap().path());
        let docs = docs.filter(|path| path.extension().is_some_and(|it| it == "md"));
        docs.chain([repository().join("README.md")]).map(Self::at).collect()
    }

    /// What stands between backticks.
    fn spans(&self) -> impl Iterator<Item = &str> {
        self.prose.split('`').skip(1).step_by(2)
    }

    fn has_anchor(&self, anchor: &str) -> bool {
        self.prose.lines().filter(|line| line.starts_with('#')).any(|line| {
            let title = line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
            title.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "") == anchor
        })
    }
}

/// Splits a command as a shell would. It refuses what only a shell could do.
fn words(line: &str) -> Vec<String> {
    let (mut words, mut word, mut quote) = (Vec::new(), String::new(), None);
    for c in line.chars().chain([' ']) {
        match (quote, c) {
            (None, '\'' | '"') => quote = Some(c),
            (Some(open), _) if c == open => quote = None,
            (None, '#') if word.is_empty() => break,
            (None, ' ') => words.extend((!word.is_empty()).then(|| std::mem::take(&mut word))),
            (None, '|' | '&' | ';' | '<' | '>' | '$' | '`') => panic!("cannot run {c} in {line}"),
            _ => word.push(c),
        }
    }
    words
}

fn assert_target(target: &str) {
    assert!(read("Makefile").contains(&format!("\n{target}:")), "there is no `make {target}`");
}

fn between(text: &str, open: char, close: char) -> &str {
    text.split_once(open).unwrap().1.split_once(close).unwrap().0
}

/// For a script that would change the machine: it parses, and its files and settings exist.
async fn inspect(script: &str) {
    assert!(Command::new("sh").args(["-n", "-c", script]).status().unwrap().success(), "{script}");
    let mut previous = "";
    for word in script.split_whitespace() {
        let is_made = word.starts_with("deploy/secrets") || word == "deploy/.env";
        if previous == "--path" || word.starts_with("deploy/") && !is_made {
            assert!(repository().join(word).exists(), "there is no {word}");
        }
        previous = word;
    }
    for line in script.lines().filter(|line| line.ends_with("sapwood.yaml")) {
        let files = [("file.yaml", between(line, '\'', '\'').as_bytes())];
        run_with(&["config", "check", "file.yaml"], &[], &files).await.output();
    }
}

/// Someone who follows one page from its top, with the demo chain as their node.
struct Reader {
    node: String,
    dir: TempDir,
    /// The last `sapwood up`.
    sapwood: Option<Sapwood>,
    exported: Vec<(String, String)>,
}

impl Reader {
    fn file(&self, name: &str) -> String {
        self.dir.path().join(name).display().to_string()
    }

    /// Puts this test's own in place of the manual's contracts, accounts and files.
    fn localise(&self, text: &str) -> String {
        let call: Value = sample_call().parse().unwrap();
        let data = call["params"][0]["data"].as_str().unwrap();
        text.replace(&format!("erc20: {WETH}"), RECEIVED)
            .replace(WETH, &token::ADDRESS.to_string())
            .replace("0xC02a…6Cc2", &token::ADDRESS.to_string())
            .replace("0xd8dA…6045", &format!("0x{}", &data[data.len() - 40..]))
            .replace("views.yaml", &self.file("views.yaml"))
            .replace("/run/secrets/cluster", &self.file("token"))
            .replace("target/release/sapwood", "sapwood")
    }

    async fn up(&mut self, flags: &[&str]) {
        self.sapwood = None;
        let mut launch = Sapwood::up().envs([("SAPWOOD_SEGMENT_BLOCKS", "16")]);
        for (at, flag) in flags.iter().enumerate() {
            let is_node = at > 0 && flags[at - 1] == "--upstream";
            assert!(is_node || !flag.contains(':'), "{flag} may not be on loopback");
            launch = launch.args([if is_node { &self.node } else { *flag }]);
        }
        let sapwood = launch.start().await;
        let link = self.file("sapwood-data");
        let _ = fs::remove_file(&link);
        std::os::unix::fs::symlink(sapwood.data_dir(), link).unwrap();
        self.sapwood = Some(sapwood);
    }

    async fn sapwood(&mut self) -> &Sapwood {
        if self.sapwood.is_none() {
            self.up(&[]).await;
        }
        self.sapwood.as_ref().unwrap()
    }

    async fn spawn(&self, program: &Path, args: &[&str]) -> Process {
        let mut process = Process::new("example", program, Ready::Spawned);
        process.command().args(args).current_dir(&self.dir);
        process.restart().await;
        process
    }

    /// Runs it until it succeeds and prints `sign`, since the chain and the index start empty.
    async fn prints(&self, program: &Path, args: &[&str], sign: &str) {
        eventually_eq(&args.join(" "), Ok(()), async || {
            let mut process = self.spawn(program, args).await;
            let succeeded = process.exited().await.success();
            if succeeded && process.log().contains(sign) { Ok(()) } else { Err(process.log()) }
        })
        .await;
    }

    async fn first_line(&self, args: &[&str]) -> String {
        let process = self.spawn(sapwood_binary(), args).await;
        eventually("a line", async || Some(process.log().split_once('\n')?.0.to_owned())).await
    }

    /// For a role that needs servers: the command exists, and its settings are valid.
    async fn accepts(&self, args: &[&str]) {
        run(&[args, &["--help"]].concat()).await.output();
        let flags = args.iter().copied().skip_while(|word| !word.starts_with("--"));
        let check: Vec<_> = ["config", "check"].into_iter().chain(flags).collect();
        let variables: Vec<_> = self.exported.iter().map(|(k, v)| (&**k, &**v)).collect();
        let printed = run_with(&check, &variables, &[]).await.output();
        for (name, _) in variables.iter().filter(|(name, _)| name.starts_with("SAPWOOD_")) {
            assert!(printed.contains(name), "{name} has no effect: {printed}");
        }
    }

    async fn command(&mut self, line: &str) {
        let mut line = self.localise(line);
        if line.contains("127.0.0.1:8663") {
            line = line.replace("127.0.0.1:8663", &self.sapwood().await.addr().to_string());
        }
        let owned = words(&line);
        let line: Vec<_> = owned.iter().map(String::as_str).collect();
        match line[..] {
            [] => {}
            ["export", ref pairs @ ..] => {
                let pairs = pairs.iter().map(|pair| pair.split_once('=').unwrap());
                self.exported.extend(pairs.map(|(name, value)| (name.into(), value.into())));
            }
            ["make", "run", ref rest @ ..] => {
                assert_target("run");
                let flags = rest.first().map_or("", |it| it.strip_prefix("ARGS=").unwrap());
                self.up(&Vec::from_iter(flags.split_whitespace())).await;
            }
            ["make", target, ..] => assert_target(target),
            ["sapwood", "up", ref flags @ ..] if self.exported.is_empty() => self.up(flags).await,
            ["sapwood", "up" | "gateway" | "checker" | "publisher" | "node" | "indexer", ..] => {
                self.accepts(&line[1..]).await;
            }
            ["sapwood", "doctor", _, ref flags @ ..] => {
                run(&[&["doctor", &self.node], flags].concat()).await.output();
            }
            ["sapwood", command @ ("status" | "admin" | "index" | "watch"), ..] => {
                let sapwood = self.sapwood().await;
                let is_admin = matches!(command, "status" | "admin");
                let url = if is_admin { sapwood.admin_url() } else { sapwood.url() };
                let args = [&line[1..], &["--url", &url]].concat();
                match command {
                    "watch" => assert!(self.first_line(&args).await.contains("0x")),
                    _ => self.prints(sapwood_binary(), &args, "\n").await,
                }
            }
            ["curl", ref args @ ..] => {
                let own = self.sapwood().await.addr().to_string();
                assert!(args.iter().any(|arg| arg.contains(&own)), "{args:?} goes elsewhere");
                self.prints(Path::new("curl"), args, r#""result":"#).await;
            }
            ["cargo", "run", "-p", "sapwood-sdk", "--example", name, "--", url, file] => {
                let built = env::current_exe().unwrap().with_file_name("../examples").join(name);
                assert!(built.exists(), "build it with: cargo build --workspace --examples");
                let _example = self.spawn(&built, &[url, file]).await;
                eventually("the token's logs in the database", async || {
                    memchr::memmem::find(&fs::read(self.file(file)).ok()?, &token::ADDRESS[..])
                })
                .await;
            }
            _ => panic!("this test does not know how to run {line:?}"),
        }
    }

    async fn keys(&mut self, yaml: &str) {
        fs::write(self.file("keys.yaml"), yaml).unwrap();
        let sapwood = Sapwood::up().flag("--api-keys", self.file("keys.yaml")).start().await;
        let call = Rpc::request(1, "eth_blockNumber", json!([])).to_string();
        assert_eq!(sapwood.rpc().post(call).await.status, 401);
        for rest in yaml.split("key: ").skip(1) {
            let key = rest.split_whitespace().next().unwrap();
            sapwood.rpc().with("x-api-key", key).block_number().await;
        }
    }

    async fn block(&mut self, language: &str, text: &str) {
        match language {
            "sh" if INSTALLERS.iter().any(|start| text.starts_with(start)) => inspect(text).await,
            "sh" => {
                self.exported.clear();
                for line in text.replace("\\\n", "").lines() {
                    self.command(line).await;
                }
            }
            "yaml" if text.starts_with("- name:") => self.keys(text).await,
            "yaml" if text.starts_with("rule_files:") => {
                let (rules, target) = (between(text, '[', ']'), between(text, '"', '"'));
                assert!(read(format!("deploy/monitoring/{rules}")).contains("alert:"));
                let defaults = run(&["config", "check"]).await.output();
                let is_admin = |line: &str| line.contains("admin_listen") && line.contains(target);
                assert!(defaults.lines().any(is_admin), "{target}: {defaults}");
            }
            "yaml" => {
                let flag = if text.starts_with("views:") { "--views" } else { "--config" };
                let files = [("file.yaml", text.as_bytes())];
                run_with(&["config", "check", flag, "file.yaml"], &[], &files).await.output();
            }
            "sql" => {
                let offline = "SET autoinstall_known_extensions = false";
                self.prints(&tool("duckdb"), &["-json", "-c", offline, "-c", text], "\"0x").await;
            }
            "json" => {
                let url = self.sapwood().await.url();
                let real = self.first_line(&["watch", "--json", "--url", &url]).await;
                let members = |text: &str| {
                    let step: Value = text.parse().expect(text);
                    Vec::from_iter(step.as_object().unwrap().keys().cloned())
                };
                assert_eq!(members(text), members(&real));
            }
            "rust" => {
                let doctest: String = text.lines().map(|line| format!("//! {line}\n")).collect();
                assert!(read("sdk/src/lib.rs").contains(&doctest), "not a doctest: {text}");
            }
            "" if text.contains('►') => {}
            _ => panic!("this test does not know how to check a `{language}` block: {text}"),
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn every_example_runs() {
    let stop = CancellationToken::new();
    let config = Config { block_time: Some(Duration::from_millis(100)), ..Config::default() };
    let demo = Demo::start(config, stop.clone()).await.unwrap();
    let _stop = stop.drop_guard();
    for page in Page::all() {
        println!("{}", page.path.display());
        let (node, dir) = (demo.url().to_string(), TempDir::new().unwrap());
        let mut reader = Reader { node, dir, sapwood: None, exported: Vec::new() };
        fs::write(reader.file("token"), "a token for this test alone").unwrap();
        for (_, text) in page.blocks.iter().filter(|(_, text)| text.starts_with("views:")) {
            fs::write(reader.file("views.yaml"), reader.localise(text)).unwrap();
        }
        for (language, text) in &page.blocks {
            reader.block(language, text).await;
        }
    }
}

#[tokio::test]
async fn commands_in_sentences_exist_with_their_flags() {
    let mut commands = 0;
    for page in Page::all() {
        for span in page.spans() {
            let words = span.split([' ', '\n', '[', ']']).filter(|word| !word.is_empty());
            match Vec::from_iter(words)[..] {
                ["make", target, ..] => assert_target(target),
                ["sapwood", ref rest @ ..] => {
                    let is_name = |word: &&str| word.starts_with(|c: char| c.is_ascii_lowercase());
                    let names = rest.iter().copied().take_while(is_name);
                    let help = run(&Vec::from_iter(names.chain(["--help"]))).await.output();
                    let known: Vec<_> = help.split([' ', '\n', '[', ']']).collect();
                    for flag in rest.iter().filter(|word| word.starts_with("--")) {
                        assert!(known.contains(flag), "{}: {span}", page.path.display());
                    }
                    commands += 1;
                }
                _ => {}
            }
        }
    }
    assert!(commands > 0);
}

#[test]
fn every_method_and_every_denied_name_is_listed() {
    let page = Page::at("docs/methods.md".into());
    for (file, list, sample) in [
        ("gateway/src/rpc/methods.rs", "const TABLE", "eth_call"),
        ("gateway/src/stack/policy.rs", "const DENIED", "admin_*"),
    ] {
        let source = read(file);
        let rows = source.split_once(list).unwrap().1.lines();
        let rows: String = rows.take_while(|line| !matches!(*line, "};" | "];")).collect();
        let mut names: Vec<_> = rows.split('"').skip(1).step_by(2).collect();
        assert!(names.contains(&sample), "{names:?}");
        // `other` is the row of every method that has none.
        names.retain(|name| *name != "other" && !page.spans().any(|span| span == *name));
        assert!(names.is_empty(), "{names:?}");
    }
}

#[test]
fn links_lead_somewhere() {
    let mut links = 0;
    for page in Page::all() {
        let targets = page.prose.split("](").skip(1).map(|rest| rest.split_once(')').unwrap().0);
        for link in targets.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let path = match file {
                "" => page.path.clone(),
                _ => page.path.parent().unwrap().join(file),
            };
            let leads = path.exists() && (anchor.is_empty() || Page::at(path).has_anchor(anchor));
            assert!(leads, "{}: {link}", page.path.display());
            links += 1;
        }
    }
    assert!(links > 0);
}
