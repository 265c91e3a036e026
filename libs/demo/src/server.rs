//! Runs a generator against the clock, behind a JSON-RPC server on loopback.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    sync::Arc,
    time::{Duration, SystemTime},
};

use jsonrpsee::server::{Server, ServerConfig};
use parking_lot::RwLock;
use tokio::{sync::broadcast, task::JoinHandle, time::MissedTickBehavior};
use tokio_util::sync::CancellationToken;

use crate::{Generator, JournalError, Move, Settings, Step, journal::Journal, rpc};

/// How to run the demo chain.
#[derive(Clone, Debug)]
pub struct Config {
    /// The kind of chain to start. A chain found in `dir` keeps its own.
    pub settings: Settings,
    /// The time between steps; `None` leaves them to [`Demo::step`].
    pub block_time: Option<Duration>,
    /// A folder of its own, from which it resumes the same chain after a restart.
    pub dir: Option<PathBuf>,
    /// The loopback port to listen on; 0 picks a free one.
    pub port: u16,
}

impl Default for Config {
    fn default() -> Self {
        let block_time = Some(Duration::from_secs(1));
        Self { settings: Settings::default(), block_time, dir: None, port: 0 }
    }
}

/// Why the demo did not start.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// Its folder is unusable.
    #[error(transparent)]
    Journal(#[from] JournalError),
    /// Its port is taken.
    #[error("the demo chain cannot listen on loopback: {0}")]
    Listen(#[from] io::Error),
}

/// What the server and the clock share.
pub(crate) struct Node {
    pub(crate) chain: RwLock<Generator>,
    /// The blocks that join the chain, in order.
    pub(crate) heads: broadcast::Sender<Arc<crate::Block>>,
}

impl Node {
    /// Changes the chain and tells subscribers. Readers see nothing until `change` has returned.
    fn advance<E>(
        &self,
        change: impl FnOnce(&mut Generator) -> Result<Step, E>,
    ) -> Result<Step, E> {
        let mut chain = self.chain.write();
        let step = change(&mut chain)?;
        for block in step.added.iter().filter_map(|added| chain.block(added.hash)) {
            // It fails only when nobody subscribes.
            let _ = self.heads.send(block.clone());
        }
        Ok(step)
    }
}

/// A running demo chain, which looks like an ordinary node over HTTP and WebSocket.
pub struct Demo {
    address: SocketAddr,
    node: Arc<Node>,
    journal: Arc<parking_lot::Mutex<Option<Journal>>>,
    task: JoinHandle<()>,
}

impl Demo {
    /// Starts it. It runs until `stop` is cancelled.
    pub async fn start(config: Config, stop: CancellationToken) -> Result<Self, StartError> {
        let Config { settings, block_time, dir, port } = config;
        let (journal, chain) = blocking(move || match dir {
            Some(dir) => {
                Journal::open(&dir, settings).map(|(journal, chain)| (Some(journal), chain))
            }
            None => Ok((None, Generator::with_settings(settings))),
        })
        .await?;
        let node = Arc::new(Node { chain: RwLock::new(chain), heads: broadcast::Sender::new(256) });
        let journal = Arc::new(parking_lot::Mutex::new(journal));
        if block_time.is_some() {
            // The head is fresh from the first request on.
            tick(&node, &journal)?;
        }

        let limits = ServerConfig::builder().max_connections(10_000).build();
        let server =
            Server::builder().set_config(limits).build((Ipv4Addr::LOCALHOST, port)).await?;
        let address = server.local_addr()?;
        let server = server.start(rpc::module(node.clone()));
        let clock = keep_time(block_time, node.clone(), journal.clone(), stop);
        let task = tokio::spawn(async move {
            clock.await;
            // It fails only when the server has stopped already.
            let _ = server.stop();
            server.stopped().await;
        });
        Ok(Self { address, node, journal, task })
    }

    /// Its HTTP endpoint.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Its WebSocket endpoint, on the same port.
    pub fn ws_url(&self) -> String {
        format!("ws://{}", self.address)
    }

    /// Makes the seed's next move now.
    pub fn step(&self) -> Result<Step, JournalError> {
        tick(&self.node, &self.journal)
    }

    /// Makes this move now.
    ///
    /// # Panics
    /// If the chain has a folder, from which only the seed's own moves can be resumed.
    pub fn apply(&self, chosen: Move) -> Step {
        assert!(self.journal.lock().is_none(), "a chain with a folder makes its own moves");
        let Ok(step) =
            self.node.advance(|chain| Ok::<_, std::convert::Infallible>(chain.apply(chosen)));
        step
    }

    /// Reads the chain as it is now.
    pub fn read<T>(&self, read: impl FnOnce(&Generator) -> T) -> T {
        read(&self.node.chain.read())
    }

    /// Waits for it to stop.
    pub async fn stopped(self) {
        self.task.await.expect("the demo chain does not panic");
    }
}

fn tick(node: &Node, journal: &parking_lot::Mutex<Option<Journal>>) -> Result<Step, JournalError> {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let mut journal = journal.lock();
    node.advance(|chain| {
        let step = chain.step_at(now);
        journal.as_mut().map_or(Ok(()), |journal| journal.record(chain, now)).map(|()| step)
    })
}

async fn keep_time(
    block_time: Option<Duration>,
    node: Arc<Node>,
    journal: Arc<parking_lot::Mutex<Option<Journal>>>,
    stop: CancellationToken,
) {
    if let Some(period) = block_time {
        let mut clock = tokio::time::interval_at(tokio::time::Instant::now() + period, period);
        clock.set_missed_tick_behavior(MissedTickBehavior::Delay);
        while stop.run_until_cancelled(clock.tick()).await.is_some() {
            let (node, journal) = (node.clone(), journal.clone());
            if let Err(error) = blocking(move || tick(&node, &journal)).await {
                // Going on would finalize blocks that a restart could not bring back.
                tracing::error!(%error, "the demo chain has stopped growing");
                break;
            }
        }
    }
    stop.cancelled().await;
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work).await.expect("the generator does not panic")
}
