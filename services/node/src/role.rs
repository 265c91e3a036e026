//! Starts a query node, and says what it can answer.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use sapwood_chain::Report;
use sapwood_mesh::{Error, Mesh, Registration, codec, keys};
use sapwood_sdk::v1::{
    ChainStatus, Health, NodeRecord, NodeState, NodeStatus, Progress, RoleStatus,
};
use sapwood_upstream::{Endpoint, JsonRpcServer, LocalNode, Members, Reply};
use tokio::sync::watch;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::Instrument;

use crate::{
    Config, Kind, Metrics, follow,
    metrics::Meters,
    rpc::{self, Lanes, Upstreams},
    state::{Disk, Results, Tree},
};

/// The role's name in status and in halt records.
pub(crate) const NAME: &str = "node";

/// One chain's query node. Clones share it.
#[derive(Clone)]
pub struct Node {
    pub(crate) context: Arc<Context>,
    pub(crate) json_rpc: JsonRpcServer,
    task: TaskTracker,
}

pub(crate) struct Context {
    pub(crate) config: Config,
    pub(crate) mesh: Mesh,
    pub(crate) tree: Tree,
    pub(crate) results: Results,
    pub(crate) lanes: Lanes,
    pub(crate) upstreams: Upstreams,
    pub(crate) meters: Meters,
    pub(crate) stop: CancellationToken,
    serving: AtomicBool,
    status: watch::Sender<Option<NodeStatus>>,
    /// While it catches up: the height that it began at, its own, and the published one.
    progress: Mutex<Option<(u64, u64, u64)>>,
}

impl Node {
    /// Runs until `stop` is cancelled, through any outage. It fails only for an unusable folder or
    /// address. Only a node that starts from nothing asks the `upstreams`.
    pub fn start(
        config: Config,
        mesh: Mesh,
        upstreams: Members,
        metrics: &Metrics,
        stop: CancellationToken,
    ) -> Result<Self, Error> {
        let open = || Disk::open(&config.data_dir, &mesh.chain, config.kind == Kind::Archive);
        let disk = (config.kind != Kind::OnDemand).then(open).transpose()?;
        let registration = config.advertise.as_deref().map(|url| register(&mesh, &config, url));
        let registration = registration.transpose()?;
        let span = tracing::info_span!(NAME, chain = %mesh.chain);
        let (chain, pool) = (mesh.chain.to_string(), config.kind.pool().into());
        let status =
            NodeStatus { chain, pool, problem: "it is starting".into(), ..Default::default() };
        let context = Arc::new(Context {
            tree: Tree::new(disk, config.window, config.cache_bytes / 8 * 7),
            results: Results::new(config.cache_bytes / 8),
            lanes: Lanes::default(),
            upstreams: Upstreams::new(upstreams, config.warm_rate),
            meters: metrics.of(&mesh.chain),
            serving: AtomicBool::new(false),
            status: watch::Sender::new(Some(status)),
            progress: Mutex::default(),
            config,
            mesh,
            stop,
        });
        let (task, running) = (TaskTracker::new(), context.clone());
        let run = async move {
            running.stop.run_until_cancelled(follow::run(running.clone())).await;
            running.status.send_replace(None);
            if let Some(registration) = registration {
                let _ =
                    tokio::time::timeout(sapwood_mesh::LEASE_TTL, registration.withdraw()).await;
            }
        };
        task.spawn(run.instrument(span));
        task.close();
        Ok(Self { json_rpc: JsonRpcServer::new(rpc::methods(context.clone())), context, task })
    }

    /// Adds what this node knows. Where it is `alone` in its process, nothing else serves for it.
    pub fn report(&self, status: &mut ChainStatus, alone: bool) {
        let Context { config, progress, .. } = &*self.context;
        status.roles.push(RoleStatus { role: NAME.into(), id: config.id.clone(), standby: false });
        status.worsen(Health::Ok);
        let own = self.context.status.borrow().clone().unwrap_or_default();
        if !own.serving {
            let health = if alone { Health::Unavailable } else { Health::Degraded };
            status.problem(health, format!("the query node is not serving: {}", own.problem));
        } else if !own.problem.is_empty() {
            status.problem(Health::Degraded, format!("the query node is held up: {}", own.problem));
        }
        let head = self.context.tree.view.load().as_ref().map(|view| view.head().id().into());
        status.latest = status.latest.take().or(head.filter(|_| alone));
        status.progress.extend(progress.lock().map(|(first, head, tip)| Progress {
            task: "catching up".into(),
            done: head.saturating_sub(first),
            total: tip.saturating_sub(first),
        }));
    }

    /// Resolves once it has stopped and left the registry.
    pub async fn stopped(&self) {
        self.task.wait().await;
    }
}

fn register(mesh: &Mesh, config: &Config, url: &str) -> Result<Registration, Error> {
    let endpoint: Endpoint =
        url.parse().map_err(|e| Error::Refused(format!("--advertise: {e}")))?;
    let record = NodeRecord {
        address: endpoint.host().to_owned(),
        port: endpoint.port().into(),
        pool: config.kind.pool().into(),
        state: NodeState::Lagging.into(),
        url: if endpoint.is_tls() { url.to_owned() } else { String::new() },
        ..NodeRecord::default()
    };
    let key = mesh.directory.key(&format!("{}{}", keys::NODES, endpoint.id()));
    Ok(Registration::keep(mesh.directory.registry.clone(), key, codec::encode(&record)?))
}

impl LocalNode for Node {
    fn call<'a>(&'a self, method: &'a str, params: &'a [u8]) -> BoxFuture<'a, Reply> {
        Box::pin(rpc::answer(&self.context, method, params, None))
    }

    fn status(&self) -> watch::Receiver<Option<NodeStatus>> {
        self.context.status.subscribe()
    }
}

impl Context {
    pub(crate) fn is_serving(&self) -> bool {
        self.serving.load(Relaxed)
    }

    pub(crate) fn set_status(&self, serving: bool, problem: String) {
        self.publish(serving, Some(problem));
    }

    /// Also makes the current view's head known.
    pub(crate) fn set_serving(&self, serving: bool) {
        self.publish(serving, None);
    }

    pub(crate) fn set_progress(&self, heights: Option<(u64, u64)>) {
        let mut progress = self.progress.lock();
        *progress = heights.map(|(head, tip)| (progress.map_or(head, |p| p.0), head, tip));
        if let Some((head, tip)) = heights {
            self.status.send_if_modified(|status| {
                status
                    .iter_mut()
                    .for_each(|s| s.problem = format!("it is at block {head} of {tip}"));
                false
            });
        }
    }

    fn publish(&self, serving: bool, problem: Option<String>) {
        self.status.send_if_modified(|status| {
            let (Some(status), view) = (status, self.tree.view.load()) else { return false };
            let before = status.clone();
            self.serving.store(serving, Relaxed);
            status.serving = serving;
            status.head = view.as_ref().map(|view| (*view.head()).into());
            status.oldest_state = view.as_ref().map_or(0, |view| view.oldest());
            status.problem = problem.unwrap_or(before.problem.clone());
            if before.serving && !serving && !status.problem.is_empty() {
                tracing::warn!("the query node has stopped serving: {}", status.problem);
            }
            self.meters.head.set(status.head.as_ref().map_or(0, |head| head.number as i64));
            *status != before
        });
    }
}
