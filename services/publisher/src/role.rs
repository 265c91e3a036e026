//! Starts the publisher, and runs it for as long as it holds the leadership.

use std::{sync::Arc, time::Duration};

use sapwood_mesh::{ChainRecords, Election, Error, Leadership, Mesh};
use sapwood_sdk::v1::ChainStatus;
use sapwood_upstream::Members;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::Instrument;

use crate::{
    Config, Metrics,
    status::{Part, Status},
    term,
};

/// The role's name in status and in halt records.
pub(crate) const NAME: &str = "publisher";

const RETRY: Duration = Duration::from_millis(250);
/// The longest that a stop waits for the registry. The lease runs out by itself after that.
const FAREWELL: Duration = Duration::from_secs(2);

/// One chain's publisher: the leader, or a standby that makes no call to any upstream.
#[derive(Clone)]
pub struct Publisher {
    context: Arc<Context>,
    task: TaskTracker,
}

/// What outlives a term.
pub(crate) struct Context {
    pub(crate) config: Config,
    pub(crate) mesh: Mesh,
    pub(crate) members: Members,
    pub(crate) records: watch::Receiver<Arc<ChainRecords>>,
    pub(crate) status: Status,
}

impl Publisher {
    /// Runs until `stop` is cancelled, through any outage. It fails only for an unusable
    /// [`Config::id`].
    pub fn start(
        config: Config,
        mesh: Mesh,
        members: Members,
        metrics: &Metrics,
        stop: CancellationToken,
    ) -> Result<Self, Error> {
        let election = Election::publisher(&mesh, &config.id)?;
        let span = tracing::info_span!(NAME, chain = %mesh.chain);
        let (records, status) = (mesh.directory.watch(), Status::new(metrics.of(&mesh.chain)));
        let context = Arc::new(Context { config, mesh, members, records, status });
        let task = TaskTracker::new();
        task.spawn(run(context.clone(), election, stop).instrument(span));
        task.close();
        Ok(Self { context, task })
    }

    /// Adds what this publisher knows.
    pub fn report(&self, status: &mut ChainStatus) {
        self.context.status.report(&self.context.config.id, status);
        self.context.records.borrow().report(status);
    }

    /// Resolves once it has stopped and given up the leadership.
    pub async fn stopped(&self) {
        self.task.wait().await;
    }
}

async fn run(context: Arc<Context>, election: Election, stop: CancellationToken) {
    while let Some(leadership) = stop.run_until_cancelled(election.campaign()).await {
        tracing::debug!("leading as {}", context.config.id);
        context.status.set_leading(true);
        tokio::select! {
            biased;
            () = stop.cancelled() => {}
            () = leadership.lost() => tracing::info!("no longer leading"),
            () = lead(&context, &leadership) => {}
        }
        context.status.set_leading(false);
        let _ = timeout(FAREWELL, leadership.resign()).await;
    }
    let _ = timeout(FAREWELL, election.withdraw()).await;
}

/// Starts over from the log's tail after each failure, halt and recovery.
async fn lead(context: &Arc<Context>, leadership: &Leadership) {
    let mut records = context.records.clone();
    while let Some(epoch) = ChainRecords::running(&mut records).await {
        let outcome = tokio::select! {
            biased;
            () = ChainRecords::ended(&mut records, epoch) => Ok(()),
            outcome = term::run(context, leadership, epoch) => outcome,
        };
        context.status.set_problems(Part::Upstreams, None);
        context.status.set_problems(Part::Record, None);
        if let Err(error) = outcome {
            context.status.meters.failures.inc();
            context.status.set_problems(Part::Log, [format!("cannot publish: {error}")]);
        }
        sleep(RETRY).await;
    }
}
