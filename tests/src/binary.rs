//! The real `sapwood` binary, in any role.

use std::{
    env,
    ffi::OsStr,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use sapwood_chain::BlockRef;
use sapwood_sdk::v1::{
    BackendStatus, ChainStatus, GetStatusRequest, NodeState,
    admin_service_client::AdminServiceClient,
};
use serde_json::Value;

use crate::{
    Port, Process, Ready, Rpc, eventually_eq, process::deref_to_process, tools::repository, within,
};

/// The binary that `SAPWOOD_BIN` names, as `make` does after building it; otherwise cargo brings
/// it up to date first, optimised if this code is.
pub fn sapwood_binary() -> &'static Path {
    static BINARY: LazyLock<PathBuf> =
        LazyLock::new(|| env::var_os("SAPWOOD_BIN").map_or_else(build, Into::into));
    &BINARY
}

fn build() -> PathBuf {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(repository()).args(["build", "--package=sapwood", "--bin=sapwood"]);
    cargo.arg("--message-format=json-render-diagnostics");
    cargo.args((!cfg!(debug_assertions)).then_some("--release"));
    // Some build scripts watch what cargo sets for a test, and would run again.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|prefix| text.starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    let output = cargo.output().expect("cargo");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let mut messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
    let path = messages.find_map(|message| Some(message.ok()?["executable"].as_str()?.into()));
    path.expect("cargo built an executable")
}

/// A `sapwood` that has not started yet.
#[derive(Debug)]
#[must_use]
pub struct Launch(Sapwood);

impl Launch {
    /// Adds a flag and its value.
    pub fn flag(self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.args([OsStr::new(name), value.as_ref()])
    }

    /// Adds arguments.
    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.0.command().args(args);
        self
    }

    /// Sets variables.
    pub fn envs(
        mut self,
        variables: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
    ) -> Self {
        self.0.command().envs(variables);
        self
    }

    /// Gives it a configuration file with this text.
    pub fn config(self, yaml: &str) -> Self {
        std::fs::write(self.0.dir().join("sapwood.yaml"), yaml).expect("a configuration file");
        self.flag("--config", "sapwood.yaml")
    }

    /// The address that its client port will have.
    pub fn addr(&self) -> SocketAddr {
        self.0.addr()
    }

    /// The address that its admin port will have.
    pub fn admin_addr(&self) -> SocketAddr {
        self.0.admin.addr()
    }

    /// Starts it on a copy of this data folder.
    pub fn data_from(self, dir: &Path) -> Self {
        let copy = Command::new("cp").arg("-R").arg(dir).arg(self.0.data_dir()).status();
        assert!(copy.expect("cp").success());
        self
    }

    /// Starts it on this very data folder.
    pub fn data_linked_to(self, dir: &Path) -> Self {
        std::os::unix::fs::symlink(dir, self.0.data_dir()).expect("a link");
        self
    }

    /// Starts it, and waits until it is alive.
    pub async fn spawn(mut self) -> Sapwood {
        self.0.restart().await;
        self.0
    }

    /// Starts it, and waits until it is ready to serve.
    pub async fn start(self) -> Sapwood {
        let sapwood = self.spawn().await;
        sapwood.ready().await;
        sapwood
    }
}

/// A running `sapwood` with its own ports and data folder. After a restart it is alive, and
/// [`Self::ready`] waits for the rest.
#[derive(Debug)]
pub struct Sapwood {
    process: Process,
    client: Port,
    admin: Port,
}
deref_to_process!(Sapwood);

impl Sapwood {
    /// Prepares `sapwood up`.
    pub fn up() -> Launch {
        Self::role("up")
    }

    /// Prepares `sapwood ROLE`.
    pub fn role(role: &str) -> Launch {
        let (client, admin) = (Port::reserve(), Port::reserve());
        let alive = Ready::Http(format!("{}/healthz", admin.url()));
        let mut process = Process::new(role, sapwood_binary(), alive);
        process
            .command()
            .envs(env::var_os("RUST_LOG").map(|filter| ("RUST_LOG", filter)))
            .args([role, "--data-dir", "data"])
            .args(["--listen", &client.to_string(), "--admin-listen", &admin.to_string()]);
        Launch(Self { process, client, admin })
    }

    /// Starts a command that serves nothing, such as `watch` or `status`.
    pub async fn run(args: &[&str]) -> Process {
        let mut process = Process::new(args[0], sapwood_binary(), Ready::Spawned);
        process.command().args(args);
        process.restart().await;
        process
    }

    /// Waits until `/readyz` gives 200.
    pub async fn ready(&self) {
        let status = async || self.admin().get("/readyz").await.ok().map(|reply| reply.status);
        eventually_eq("sapwood to be ready", Some(200), status).await;
    }

    /// The address of its client port.
    pub fn addr(&self) -> SocketAddr {
        self.client.addr()
    }

    /// The URL of its client port.
    pub fn url(&self) -> String {
        self.client.url()
    }

    /// The URL of its admin port.
    pub fn admin_url(&self) -> String {
        self.admin.url()
    }

    /// A client of its client port.
    pub fn rpc(&self) -> Rpc {
        Rpc::new(self.url())
    }

    /// A client of its admin port.
    pub fn admin(&self) -> Rpc {
        Rpc::new(self.admin_url())
    }

    /// Its `--data-dir`.
    pub fn data_dir(&self) -> PathBuf {
        self.dir().join("data")
    }

    /// Its metrics, as text.
    pub async fn metrics(&self) -> String {
        self.admin().get("/metrics").await.expect("metrics").text().to_owned()
    }

    /// The sum of the series of a metric whose labels hold this text.
    pub async fn metric(&self, name: &str, label: &str) -> u64 {
        let text = self.metrics().await;
        let series = text.lines().filter(|line| line.starts_with(name) && line.contains(label));
        series.filter_map(|line| line.rsplit(' ').next()?.parse::<u64>().ok()).sum()
    }

    /// The query node in its own process, as its gateway sees it.
    pub async fn node(&self) -> Option<BackendStatus> {
        self.status().await.backends.into_iter().find(|backend| backend.id.starts_with("node_"))
    }

    /// Waits until `latest` is this block, and the query node in its own process serves it.
    pub async fn node_reaches(&self, block: BlockRef) {
        let id = Some(block.id().into());
        let expected = (id.clone(), Some((id, NodeState::CaughtUp, String::new())));
        eventually_eq("the query node", expected, async || {
            let node =
                self.node().await.map(|node| (node.head.clone(), node.state(), node.problem));
            (self.status().await.latest, node)
        })
        .await;
    }

    /// The status of each of its chains.
    pub async fn chains(&self) -> Vec<ChainStatus> {
        within("a status", async {
            let mut admin = AdminServiceClient::connect(self.admin_url()).await.expect("gRPC");
            admin.get_status(GetStatusRequest {}).await.expect("a status").into_inner().chains
        })
        .await
    }

    /// The status of its first chain; empty while it knows of none.
    pub async fn status(&self) -> ChainStatus {
        self.chains().await.into_iter().next().unwrap_or_default()
    }
}
