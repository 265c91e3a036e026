//! One chain's indexer: runs the index for as long as the chain is not halted, and reports on it.

mod audit;
mod backfill;
mod follow;
mod link;
mod repair;
mod views;

use std::{
    collections::BTreeMap,
    convert::Infallible,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use anyhow::Result;
use parking_lot::Mutex;
use sapwood_chain::{ChainKey, Report, Violation};
use sapwood_mesh::{ChainRecords, Directory, Objects};
use sapwood_sdk::v1::{ChainStatus, Health, Progress, RoleStatus};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{Config, Index, Links, Metrics, QueryError, source::Sources};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// Failures are common while the rest of a process starts, so brief ones are not logged.
const QUIET: Duration = Duration::from_millis(800);

/// A running indexer of one chain. Clones share it.
#[derive(Clone)]
pub struct Indexer {
    role: Arc<Role>,
    tasks: TaskTracker,
}

struct Role {
    index: Index,
    links: Links,
    sources: Sources,
    directory: Directory,
    records: watch::Receiver<Arc<ChainRecords>>,
    metrics: Metrics,
    /// The last failure of each job that is failing, and when it was.
    failures: Mutex<BTreeMap<String, (String, Instant)>>,
    progress: Mutex<BTreeMap<String, (u64, u64)>>,
}

/// A line of progress, shown until it is dropped.
struct Bar<'a> {
    role: &'a Role,
    task: String,
    first: u64,
    last: u64,
}

impl Bar<'_> {
    fn reach(&self, next: u64) {
        let counts = [next, self.last + 1].map(|height| height.saturating_sub(self.first));
        self.role.progress.lock().insert(self.task.clone(), counts.into());
    }
}

impl Drop for Bar<'_> {
    fn drop(&mut self) {
        self.role.progress.lock().remove(&self.task);
    }
}

impl Role {
    fn chain(&self) -> &ChainKey {
        &self.directory.chain
    }

    /// Withdraws what was reported of a job that is working again.
    fn working(&self, job: &str) {
        self.failures.lock().remove(job);
    }

    /// Runs `work` over and over, with a report and a pause after each failure.
    async fn keep<F: Future<Output = Result<()>>>(
        &self,
        job: &str,
        work: impl Fn() -> F,
    ) -> Infallible {
        let (mut pause, mut logged) = (FIRST_PAUSE, String::new());
        loop {
            let Err(error) = work().await else {
                self.working(job);
                continue;
            };
            let text = format!("{job}: {error:#}");
            let before = self.failures.lock().insert(job.into(), (text.clone(), Instant::now()));
            pause = match before {
                Some((_, at)) if at.elapsed() < LONGEST_PAUSE * 12 => LONGEST_PAUSE.min(pause * 2),
                _ => FIRST_PAUSE,
            };
            if pause >= QUIET && text != logged {
                tracing::warn!("chain {}: {text}; trying again", self.chain());
                logged = text;
            }
            sleep(pause).await;
        }
    }

    async fn run(&self) {
        let mut records = self.records.clone();
        while let Some(epoch) = ChainRecords::running(&mut records).await {
            tokio::select! {
                never = self.keep(link::JOB, || self.attempt(epoch)) => match never {},
                () = ChainRecords::ended(&mut records, epoch) => {}
            }
            self.index.0.linked.store(false, Relaxed);
            self.failures.lock().clear();
        }
    }

    async fn attempt(&self, epoch: u64) -> Result<()> {
        let Err(error) = self.session(epoch).await else { return Ok(()) };
        self.index.0.linked.store(false, Relaxed);
        if let Some(violation) = error.downcast_ref::<Violation>() {
            tracing::error!("chain {}: {violation}", self.chain());
            self.directory.halt(*violation, "indexer", epoch).await?;
        }
        Err(error)
    }

    async fn observe(&self) -> Infallible {
        let mut states = self.index.0.state.subscribe();
        loop {
            if let Some(state) = &*states.borrow_and_update() {
                self.metrics.observe(self.chain(), state);
            }
            // The index, which this role holds, keeps the channel open.
            let _ = states.changed().await;
        }
    }
}

impl Indexer {
    /// Opens the index, and keeps it current until `stop` is cancelled.
    pub fn start(
        config: Config,
        links: Links,
        directory: Directory,
        objects: &Objects,
        metrics: Metrics,
        stop: CancellationToken,
    ) -> Result<Self> {
        let role = Arc::new(Role {
            sources: Sources::new(&links, &directory.chain)?,
            index: Index::open(config, directory.chain.clone(), objects.outer.clone())?,
            records: directory.watch(),
            failures: Mutex::default(),
            progress: Mutex::default(),
            links,
            directory,
            metrics,
        });
        let (tasks, running) = (TaskTracker::new(), role.clone());
        tasks.spawn(async move {
            tokio::select! {
                () = running.run() => {}
                never = running.observe() => match never {},
                () = stop.cancelled() => {}
            }
        });
        tasks.close();
        Ok(Self { role, tasks })
    }

    /// The index, unless the chain is halted.
    pub(crate) fn index(&self) -> Result<&Index, QueryError> {
        let Role { index, records, .. } = &*self.role;
        let records = records.borrow().clone();
        if let Some(reason) = records.halt_reason() {
            return Err(QueryError::Refused(reason));
        }
        if records.connected && records.epoch != index.state()?.epoch {
            return Err(QueryError::NotReady("the index is being checked after a recovery".into()));
        }
        Ok(index)
    }

    /// Adds what it knows to its chain's status.
    pub fn report(&self, status: &mut ChainStatus) {
        let Role { index, records, failures, progress, .. } = &*self.role;
        records.borrow().report(status);
        let id = index.0.config.id.clone();
        status.roles.push(RoleStatus { role: "indexer".into(), id, standby: false });
        for (failure, _) in failures.lock().values() {
            status.problem(Health::Degraded, failure);
        }
        for (task, &(done, total)) in &*progress.lock() {
            status.progress.push(Progress { task: task.clone(), done, total });
        }
        let Ok(state) = index.state() else { return };
        status.confirmed = status.confirmed.take().or(state.tip.map(Into::into));
        status.finalized = status.finalized.take().or(state.finalized.map(Into::into));
        for view in index.views() {
            if let Err(QueryError::Refused(reason)) = state.check_view(view) {
                status.problem(Health::Degraded, reason);
            }
        }
    }

    /// Resolves once it has stopped.
    pub async fn stopped(&self) {
        self.tasks.wait().await;
    }
}
