//! Starts the checker: a standby that mirrors the confirmed log, until it wins the leadership.

use std::{sync::Arc, time::Duration};

use sapwood_chain::{ChainKey, Report};
use sapwood_mesh::{ChainRecords, Election, Error, Leadership, Mesh};
use sapwood_sdk::v1::{ChainStatus, CheckerRecord, Health, RoleStatus};
use sapwood_upstream::Members;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::Instrument;

use crate::{Config, Metrics, feed::Feed, metrics::Meters, mirror, store::Blocks, term};

/// The role's name in status, in halt records and in the data directory.
pub(crate) const NAME: &str = "checker";

pub(crate) const RETRY: Duration = Duration::from_millis(250);
/// The longest that a stop waits for the registry. The lease runs out by itself after that.
const FAREWELL: Duration = Duration::from_secs(2);

/// One chain's checker. Clones share it.
#[derive(Clone)]
pub struct Checker {
    pub(crate) context: Arc<Context>,
    task: TaskTracker,
}

/// What outlives a term.
pub(crate) struct Context {
    pub(crate) config: Config,
    pub(crate) mesh: Mesh,
    pub(crate) members: Members,
    pub(crate) records: watch::Receiver<Arc<ChainRecords>>,
    pub(crate) blocks: Blocks,
    pub(crate) feed: Feed,
    pub(crate) ahead: crate::ahead::Ahead,
    pub(crate) meters: Meters,
    /// Fires when the store has changed.
    pub(crate) stored: watch::Sender<()>,
}

impl Checker {
    /// Runs until `stop` is cancelled, through any outage. It fails only for an unusable folder.
    pub fn start(
        config: Config,
        mesh: Mesh,
        members: Members,
        metrics: &Metrics,
        stop: CancellationToken,
    ) -> Result<Self, Error> {
        let record = CheckerRecord { id: config.id.clone(), address: config.address.clone() };
        let election = Election::checker(&mesh.directory, &record)?;
        let span = tracing::info_span!(NAME, chain = %mesh.chain);
        let context = Arc::new(Context {
            blocks: Blocks::open(&config.data_dir, &mesh.chain, config.retain_blocks)?,
            records: mesh.directory.watch(),
            feed: Feed::new(config.ack_timeout),
            ahead: Default::default(),
            meters: metrics.of(&mesh.chain),
            stored: watch::Sender::default(),
            config,
            mesh,
            members,
        });
        let task = TaskTracker::new();
        task.spawn(run(context.clone(), election, stop).instrument(span));
        task.close();
        Ok(Self { context, task })
    }

    /// Its chain.
    pub fn chain(&self) -> &ChainKey {
        &self.context.mesh.chain
    }

    /// Adds what this checker knows.
    pub fn report(&self, status: &mut ChainStatus) {
        let Context { config, records, blocks, feed, .. } = &*self.context;
        let leading = feed.leading(|leading| {
            status.published = leading.published.map(Into::into).or(status.published.take());
            for problem in leading.problem.iter().chain(&leading.shortfall) {
                status.problem(Health::Degraded, problem);
            }
        });
        let standby = leading.is_none();
        status.roles.push(RoleStatus { role: NAME.into(), id: config.id.clone(), standby });
        match blocks.view().and_then(|view| Ok((view.latest()?, view.position()?))) {
            Ok((latest, position)) => {
                let confirmed = latest.map(|latest| latest.block.id().into());
                status.confirmed = status.confirmed.take().or(confirmed);
                status.finalized = status.finalized.take().or(position.finalized.map(Into::into));
            }
            Err(error) => status.problem(Health::Degraded, error.to_string()),
        }
        records.borrow().report(status);
    }

    /// Resolves once it has stopped and given up the leadership.
    pub async fn stopped(&self) {
        self.task.wait().await;
    }
}

impl Context {
    /// Makes a change of the store known.
    pub(crate) fn store_changed(&self) {
        if let Ok(Some(latest)) = self.blocks.view().and_then(|view| view.latest()) {
            self.meters.set_head(&latest.block);
        }
        self.stored.send_replace(());
    }

    pub(crate) fn set_problem(&self, problem: Option<String>) {
        self.feed.leading(|leading| {
            if let (None, Some(problem)) = (&leading.problem, &problem) {
                tracing::warn!("{problem}");
            }
            leading.problem = problem;
        });
    }
}

async fn run(context: Arc<Context>, election: Election, stop: CancellationToken) {
    loop {
        let leadership = tokio::select! {
            biased;
            () = stop.cancelled() => return,
            leadership = election.campaign() => leadership,
            () = stand_by(&context) => continue,
        };
        context.feed.set_leading(true);
        context.meters.leading.set(1);
        tokio::select! {
            biased;
            () = stop.cancelled() => {}
            () = leadership.lost() => tracing::info!("no longer leading"),
            () = lead(&context, &leadership) => {}
        }
        context.feed.set_leading(false);
        context.meters.leading.set(0);
        let _ = timeout(FAREWELL, leadership.resign()).await;
    }
}

async fn stand_by(context: &Context) {
    loop {
        // A checker that wins at once has nothing to mirror.
        sleep(RETRY).await;
        let log = &*context.mesh.confirmed;
        if let Err(error) = mirror::follow(log, &context.blocks, || context.store_changed()).await {
            tracing::debug!("cannot follow {}: {error}", log.name());
        }
    }
}

/// Starts over from the confirmed log after each failure, halt and recovery.
async fn lead(context: &Arc<Context>, leadership: &Leadership) {
    let mut records = context.records.clone();
    while let Some(epoch) = ChainRecords::running(&mut records).await {
        let outcome = tokio::select! {
            biased;
            () = ChainRecords::ended(&mut records, epoch) => Ok(()),
            outcome = term::run(context, leadership, epoch) => outcome,
        };
        if let Err(error) = outcome {
            context.meters.failures.inc();
            context.set_problem(Some(format!("the checker cannot confirm: {error}")));
        }
        sleep(RETRY).await;
    }
}
