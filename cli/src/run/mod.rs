//! Runs a process's roles, from its settings to its last request.

mod backends;
mod demo;
mod execution;
mod indexing;
mod peers;
mod ports;
mod process;
mod progress;
mod reload;
mod routes;

use std::{
    fs::{self, File, TryLockError},
    path::Path,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use ports::Ports;
pub(crate) use process::Process;
use sapwood_mesh::Seams;
use tokio::{
    signal::unix::{SignalKind, signal},
    time::timeout,
};
use tokio_util::sync::CancellationToken;

use crate::settings::Settings;

/// The longest that a stop takes. It leaves time for requests under way and for farewells.
const STOP_LIMIT: Duration = Duration::from_secs(15);

/// The Keccak hashes kept by a process that runs no calls. The default table suits a query node;
/// elsewhere its 16 MB would become resident page by page, for hashes that never recur.
const FEW_HASHES: usize = 1 << 12;

/// Which roles a process runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Roles {
    All,
    Gateway,
    Checker,
    Publisher,
    Node,
    Indexer,
}

impl Roles {
    fn include(self, role: Self) -> bool {
        self == Self::All || self == role
    }
}

/// Refuses settings that no role could run with. It touches neither the network nor the data.
pub(crate) fn check(settings: &Settings) -> Result<Seams> {
    settings.backends.members()?;
    settings.gateway_config(String::new())?;
    settings.execution.genesis()?;
    indexing::check(settings)?;
    ports::acceptor(&settings.ports)?;
    peers::access(&settings.ports)?;
    Ok(Seams::open(settings.seams_config()?)?)
}

/// Runs until a signal asks it to stop.
pub(crate) async fn run(roles: Roles, settings: Settings) -> Result<()> {
    if !roles.include(Roles::Node) {
        let sized = alloy_primitives::utils::init_keccak_cache(FEW_HASHES);
        debug_assert!(sized, "something was hashed before the table was sized");
    }
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut hangup = signal(SignalKind::hangup())?;
    // Whether it was SIGTERM.
    let mut signalled = async || {
        tokio::select! {
            _ = interrupt.recv() => false,
            _ = terminate.recv() => true,
        }
    };
    let seams = check(&settings)?;
    let is_demo = needs_demo(roles, &settings)?;
    let ports = Ports::bind(roles, &settings.ports)?;
    let _lock = (roles == Roles::All).then(|| lock(&settings.data_dir)).transpose()?;

    // Backends in this process outlast the requests that they are answering.
    let (stop, stop_backends) = (CancellationToken::new(), CancellationToken::new());
    let demo = match is_demo {
        true => Some(demo::start(&settings, stop_backends.clone()).await?),
        false => None,
    };
    let process = Arc::new(Process::new(roles, settings, is_demo, seams, &ports, stop.clone())?);
    let client_url = ports.client.as_ref().map(ports::Port::url);
    let servers = routes::open(&process, ports, &stop);

    let greet = async {
        if let Some(url) = client_url.filter(|_| is_demo) {
            demo::greet(&process, &url).await;
        }
        std::future::pending().await
    };
    let reloads = async {
        while hangup.recv().await.is_some() {
            // It logs the outcome.
            let _ = process.reload();
        }
    };
    let asked = async {
        if signalled().await {
            let _ = timeout(drain(&process), signalled()).await;
        }
    };
    let outcome = tokio::select! {
        Err(error) = backends::keep(&process, demo) => Err(error),
        () = reloads => Ok(()),
        Err(error) = process.indexers.run(&process) => Err(error),
        () = greet => Ok(()),
        never = progress::show(&process) => match never {},
        () = asked => Ok(()),
    };

    tracing::info!("stopping");
    stop.cancel();
    let stopped = async { tokio::join!(servers.wait(), process.stopped()) };
    tokio::select! {
        ended = timeout(STOP_LIMIT, stopped) => if ended.is_err() {
            tracing::warn!("stopped before all work ended");
        },
        _ = signalled() => {}
    }
    outcome
}

/// Fails the readiness checks, and says how long load balancers get to notice.
fn drain(process: &Process) -> Duration {
    process.draining.store(true, Ordering::Relaxed);
    let Some(gateway) = &process.gateway else { return Duration::ZERO };
    gateway.drain();
    let Settings { clients, ports, .. } = &process.settings;
    let usual = if ports.listen.ip().is_loopback() { 0 } else { 5000 };
    Duration::from_millis(clients.drain_delay_ms.unwrap_or(usual))
}

/// Whether there is nothing else to run. Fails for roles that could never have a chain.
fn needs_demo(roles: Roles, settings: &Settings) -> Result<bool> {
    if roles == Roles::Indexer {
        return Ok(false);
    }
    let has_backends = !settings.backends.members()?.is_empty();
    let (has_etcd, has_ids) =
        (!settings.seams.etcd.is_empty(), !settings.backends.chain_id.is_empty());
    if roles != Roles::All && roles != Roles::Gateway {
        for (flag, missing) in [("etcd", !has_etcd), ("kafka", settings.seams.kafka.is_empty())] {
            if missing {
                tracing::warn!("without --{flag} no other process sees this one's work");
            }
        }
    }
    ensure!(
        roles != Roles::Node || settings.backends.chain_id.len() < 2,
        "a node serves one chain"
    );
    match roles {
        _ if has_backends || (has_etcd && has_ids) => Ok(false),
        Roles::Node if has_ids && !settings.seams.kafka.is_empty() => Ok(false),
        Roles::All if !has_ids => Ok(true),
        Roles::Gateway => {
            ensure!(has_etcd, "a gateway needs --etcd, or a backend such as --upstream URL");
            Ok(false)
        }
        _ => bail!("give a backend such as --upstream URL, or --etcd and --chain-id to find them"),
    }
}

/// Keeps a second `sapwood up` out of the folder, for as long as the result lives.
fn lock(dir: &Path) -> Result<File> {
    let take = || {
        fs::create_dir_all(dir)?;
        let folder = File::open(dir)?;
        // A process that has just been killed holds its lock until the kernel has cleared it away.
        for _ in 0..40 {
            match folder.try_lock() {
                Ok(()) => return Ok(folder),
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(25)),
                Err(TryLockError::Error(error)) => return Err(error.into()),
            }
        }
        bail!("another sapwood has it open; give each its own --data-dir")
    };
    take().with_context(|| format!("cannot use the data directory {}", dir.display()))
}
