//! Follows the confirmed stream, while final rows are sealed and views catch up beside it.

use std::time::Duration;

use anyhow::{Result, anyhow};
use futures::{FutureExt, future::join_all};
use sapwood_chain::Violation;
use sapwood_sdk::{
    Error, Follower, Start,
    v1::{BlockStep, LogFilter, Step},
};
use tokio::{sync::Mutex, time::timeout};

use super::{Role, link::JOB};
use crate::{Sealer, source::check_block};

const SEALING: &str = "sealing";
/// After this long without a step, it checks that the gateway is there.
const IDLE: Duration = Duration::from_secs(2);
/// Bounds on what shares one commit while catching up.
const BATCH_STEPS: usize = 256;
const BATCH_LOGS: usize = 20_000;

impl Role {
    pub(super) async fn follow(&self) -> Result<()> {
        let brake = Mutex::new(());
        let views = join_all(self.index.views().iter().map(|view| self.tend(view, &brake)));
        tokio::select! {
            outcome = self.stream(&brake) => outcome,
            never = self.keep(SEALING, || self.seal()) => match never {},
            never = views.then(|_| std::future::pending()) => never,
        }
    }

    /// It commits nothing while a view holds `brake`.
    async fn stream(&self, brake: &Mutex<()>) -> Result<()> {
        let state = self.index.state()?;
        let start = match state.cursor.as_str() {
            "" => Start::Height(state.next()),
            cursor => Start::Cursor(cursor.to_owned()),
        };
        // Only the whole of a block's logs can be checked against its header.
        let follower = Follower::builder(&self.links.gateways).logs(LogFilter::default());
        let mut follower =
            follower.access(self.links.access.clone()).chain(self.chain()).start(start).build()?;
        loop {
            // The follower waits out an outage in silence, and status must not.
            let Ok(steps) = timeout(IDLE, ready_steps(&mut follower)).await else {
                self.sources.gateway().await?;
                self.working(JOB);
                continue;
            };
            let mut steps = match steps {
                Ok(steps) => steps,
                Err(error @ Error::Cursor { .. }) => return self.start_over(error.into()).await,
                Err(error) => return Err(error.into()),
            };
            for step in &mut steps {
                self.complete(step).await?;
            }
            let _turn = brake.lock().await;
            match self.index.apply(steps).await {
                Ok(()) => self.working(JOB),
                Err(error) if error.is::<Violation>() => return Err(error),
                Err(error) => return self.start_over(error).await,
            }
        }
    }

    /// Falls back to the finalized block, which the next session checks, and fails with `cause`.
    async fn start_over(&self, cause: anyhow::Error) -> Result<()> {
        self.index.edit(|edit| edit.drop_unfinal()).await?;
        Err(cause)
    }

    /// Replaces a new block's logs if they do not fit its header.
    async fn complete(&self, step: &mut BlockStep) -> Result<()> {
        if let (Step::New, Some(header)) = (step.step(), &step.header)
            && let Err(error) = check_block(header, &step.logs)
        {
            let logs = self.sources.block_logs(header).await;
            step.logs = logs.ok_or_else(|| anyhow!("{error}, and no node gives them all"))?;
        }
        Ok(())
    }

    async fn seal(&self) -> Result<()> {
        let (mut sealer, mut states) = (Sealer::new(&self.index)?, self.index.0.state.subscribe());
        loop {
            sealer.catch_up(|number| self.hash_at(number)).await?;
            self.working(SEALING);
            states.changed().await?;
        }
    }
}

/// The next step, and those that have already arrived behind it. Cancel safe.
async fn ready_steps(follower: &mut Follower) -> Result<Vec<BlockStep>, Error> {
    let mut steps = vec![follower.next().await?];
    let mut logs = steps[0].logs.len();
    // An error is left for the next call, which the follower answers from the same place.
    while steps.len() < BATCH_STEPS
        && logs < BATCH_LOGS
        && let Some(Ok(step)) = follower.next().now_or_never()
    {
        logs += step.logs.len();
        steps.push(step);
    }
    Ok(steps)
}
