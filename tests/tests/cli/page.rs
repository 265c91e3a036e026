//! The status page, in headless Chromium.

use sapwood_chain::BlockRef;
use sapwood_tests::{
    Answer, Port, Process, Ready, Rpc, Sapwood, ScriptedNode, Socket, eventually, eventually_eq,
    tool,
};
use serde_json::{Value, json};

/// The resolver rule covers addresses as well as names, so requests can go only to loopback.
const FLAGS: &[&str] = &[
    "--headless",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-dev-shm-usage",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    // Its sandbox does not start as root, nor from an unpacked package without user namespaces.
    "--no-sandbox",
    "--user-data-dir=profile",
];

/// Each figure above the tree, by its name.
const FIGURES: &str = "Object.fromEntries([...document.querySelectorAll('dt')]
    .map(name => [name.innerText, name.nextElementSibling.innerText]))";

/// A browser with one tab, which is sent to the page once.
struct Tab {
    devtools: Socket,
    _browser: Process,
}

impl Tab {
    async fn open(sapwood: &Sapwood) -> Self {
        let port = Port::reserve();
        let listening = Ready::Printed("DevTools listening");
        let mut browser = Process::new("chromium", tool("chromium"), listening);

        let command = browser.command().args(FLAGS);
        command.arg(format!("--remote-debugging-port={}", port.addr().port()));
        command.arg(sapwood.admin_url());
        browser.restart().await;
        let id = eventually("a tab", async || {
            let targets = Rpc::new(port.url()).get("/json/list").await.ok()?.json();
            let tab = targets.as_array()?.iter().find(|target| target["type"] == "page")?;
            tab["id"].as_str().map(str::to_owned)
        });
        let devtools = Socket::open(&format!("{}/devtools/page/{}", port.url(), id.await)).await;
        Self { devtools, _browser: browser }
    }

    /// Waits until a JavaScript expression has this value. It has none while the page loads.
    async fn shows(&mut self, expression: &str, expected: impl Into<Value>) {
        let params = json!({ "expression": expression, "returnByValue": true });
        let request = json!({ "id": 1, "method": "Runtime.evaluate", "params": params });
        eventually_eq(expression, expected.into(), async || {
            self.devtools.send(&request).await;
            loop {
                let mut reply: Value = self.devtools.receive().await.unwrap().parse().unwrap();
                if reply["id"] == 1 {
                    return reply["result"]["result"]["value"].take();
                }
            }
        })
        .await;
    }

    async fn says(&mut self, selector: &str, text: &str) {
        let all = format!("[...document.querySelectorAll('{selector}')]");
        self.shows(&format!("{all}.some(it => it.innerText.includes({}))", json!(text)), true)
            .await;
    }

    /// Waits until these are the blocks that are drawn on the head's row, or else off it.
    async fn draws(&mut self, on_heads_row: bool, blocks: &[BlockRef]) {
        let expression = format!(
            "[...document.querySelectorAll('svg g')]
                .filter(it => (it.getBBox().y < 20) == {on_heads_row})
                .map(it => it.querySelector('title').textContent).reverse()"
        );
        let hashes: Vec<_> = blocks.iter().map(|block| block.hash.to_string()).collect();
        self.shows(&expression, hashes).await;
    }
}

/// A chain at height 20 that is final at 17.
async fn start() -> (ScriptedNode, Sapwood) {
    let node = ScriptedNode::start(20).await;
    node.finalize(17);
    let sapwood = Sapwood::up().flag("--upstream", node.url()).start().await;
    let finalized = async || sapwood.status().await.finalized;
    eventually_eq("finality", Some(node.block(17).id().into()), finalized).await;
    (node, sapwood)
}

#[tokio::test]
async fn an_open_page_follows_the_chain_through_a_fork() {
    let (node, sapwood) = start().await;
    let heights = format!("(it => [it.published, it.confirmed, it.finalized])({FIGURES})");
    let mut tab = Tab::open(&sapwood).await;
    tab.shows(&heights, ["20", "20", "17"]).await;

    sapwood.rpc().reaches(node.extend(10)).await;
    let dropped = node.blocks_from(29);
    node.fork(2, 3);
    tab.shows(&heights, ["31", "31", "17"]).await;
    tab.draws(true, &node.blocks_from(20)).await;
    tab.draws(false, &dropped).await;
    tab.shows("document.querySelectorAll('svg line').length", 11 + 2).await;
}

#[tokio::test]
async fn it_shows_each_backends_lag_latency_and_share_and_the_hit_rate() {
    let node = ScriptedNode::start(20).await;
    let behind = node.chain().node().await;
    behind.lag(3);
    let launch = Sapwood::up().flag("--upstream", node.url()).flag("--upstream", behind.url());
    let sapwood = launch.start().await;
    sapwood.rpc().reaches(node.head()).await;
    for _ in 0..4 {
        sapwood.rpc().call("eth_call", json!([{}, "latest"])).await;
    }

    let mut tab = Tab::open(&sapwood).await;
    let status = sapwood.status().await;
    let percent = |part: u64, whole: u64| format!("{:.0}%", 100.0 * part as f64 / whole as f64);
    for (node, lag) in [(&node, "0"), (&behind, "3")] {
        let id = format!("127.0.0.1_{}", node.addr().port());
        let calls = status.backends.iter().find(|backend| backend.id == id).unwrap().calls;
        let share = percent(calls, status.backends.iter().map(|backend| backend.calls).sum());
        let row = format!(
            "[...document.querySelectorAll('tr')].map(row => [...row.cells].map(it => it.innerText))
                .filter(it => it[0] == '{id}')
                .map(it => [it[3], /^[0-9.]+ ms$/.test(it[4]), it[5]])"
        );
        tab.shows(&row, json!([[lag, true, share]])).await;
    }
    let rate = percent(status.cache_hits, status.cache_hits + status.cache_misses);
    assert!(status.cache_hits >= 3, "{status:?}");
    tab.shows(&format!("{FIGURES}['cache hits']"), rate).await;
}

#[tokio::test]
async fn a_halt_shows_with_a_remedy_that_works() {
    let (node, sapwood) = start().await;
    let mut tab = Tab::open(&sapwood).await;
    tab.says("h2 span", "ok").await;
    let finalized = node.block(17);
    node.fork(5, 7);
    tab.says("h2 span", "halted").await;
    for text in [finalized.hash.to_string(), node.block(17).hash.to_string()] {
        tab.says(".problem", &text).await;
    }
    tab.says("p", "branch is the right one, run").await;
    tab.says("p", "sapwood admin recover").await;

    crate::run(&["admin", "recover", "--url", &sapwood.admin_url()]).await.output();
    tab.shows(&format!("{FIGURES}.confirmed"), "22").await;
    tab.shows("document.body.innerText.includes('halted')", false).await;
}

#[tokio::test]
async fn markup_in_a_nodes_error_stays_text() {
    let (node, sapwood) = start().await;
    let markup = "</td><b id=planted>bold</b><script>document.title='planted'</script>";
    node.on("eth_getBlockByNumber", |_| Answer::error(-32000, markup));
    let mut tab = Tab::open(&sapwood).await;
    // One expression, so that both facts are of the same load.
    let facts = format!(
        "[document.body.innerText.includes({}), document.querySelectorAll('#planted, script').length]",
        json!(markup)
    );
    tab.shows(&facts, json!([true, 0])).await;
}

#[tokio::test]
async fn a_terminal_shows_the_same_fork_lag_and_remedy() {
    let (node, sapwood) = start().await;
    sapwood.rpc().reaches(node.extend(10)).await;
    sapwood.rpc().reaches(node.fork(2, 3)).await;
    let mut tab = Tab::open(&sapwood).await;
    node.stop().await;
    let remedy = "Check that the backends are running";
    tab.says(".remedy", remedy).await;

    let text = crate::run(&["status", "--url", &sapwood.admin_url()]).await.output();
    for part in ["--028--029--030--031\n", " \\-029--030\n", ", lag 0", remedy] {
        assert!(text.contains(part), "{part}: {text}");
    }
}
