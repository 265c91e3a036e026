//! Publishes from one taking of the log until a failure or a halt.

use std::{fmt::Display, sync::Arc, time::Duration};

use sapwood_chain::{Plan, Violation};
use sapwood_mesh::{Error, Leadership, LogWriter, Result, codec};
use sapwood_sdk::v1::PublishedRecord;
use tokio::time::{Instant, sleep};

use crate::{
    choice::Step,
    ledger::{Ledger, next_blocks},
    opening::Opening,
    produce::Producer,
    resume::resume,
    role::{Context, NAME},
    status::Part,
    upstreams::Upstreams,
};

const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// A block can vanish in a reorg while it is fetched, so a failure is not reported at once.
const REPORT_AFTER: Duration = Duration::from_secs(1);

struct Term<'a> {
    context: &'a Context,
    leadership: &'a Leadership,
    /// The registry's epoch.
    epoch: u64,
    writer: Box<dyn LogWriter>,
    upstreams: Upstreams,
    producer: Producer,
    failing_since: Option<Instant>,
}

/// Returns `Ok` once it has halted the chain. After an error the log's end is unknown.
pub(crate) async fn run(context: &Arc<Context>, leadership: &Leadership, epoch: u64) -> Result<()> {
    let mesh = &context.mesh;
    let writer = leadership.writer(&*mesh.published).await?;
    let confirmed = context.records.borrow().head.clone();
    let resumed = resume(mesh, epoch, confirmed).await?;
    if let Some(&(_, logged)) = resumed.as_ref().filter(|(_, logged)| *logged > epoch) {
        return mesh.directory.restore_epoch(epoch, logged).await;
    }
    context.status.set_problems(Part::Log, None);

    let (upstreams, producer) = (Upstreams::new(context.clone()), Producer::new(context.clone()));
    let mut term =
        Term { context, leadership, epoch, writer, upstreams, producer, failing_since: None };
    let ledger = match resumed {
        Some((chain, logged)) => {
            tracing::info!("publishing from block {}", chain.tip());
            context.status.set_published(&chain);
            term.producer.pruner.follow(&chain);
            Ledger::new(chain, logged, epoch)
        }
        None => term.open().await?,
    };
    let violation = term.follow(ledger).await?;
    tracing::error!("halting the chain: {violation}");
    mesh.directory.halt(violation, NAME, epoch).await
}

impl Term<'_> {
    /// Publishes an empty log's first record.
    async fn open(&mut self) -> Result<Ledger> {
        let mut opening = Opening::default();
        loop {
            self.upstreams.sync(None);
            let started = Instant::now();
            let chain = match opening.propose(&mut self.upstreams, &self.context.config).await {
                Ok(Some(chain)) => chain,
                Ok(None) => {
                    self.upstreams.changed().await;
                    continue;
                }
                Err(error) => {
                    self.back_off(error).await;
                    continue;
                }
            };
            let blocks: Vec<_> = chain.iter().copied().collect();
            self.producer.execute_from = chain.tip().number;
            if let Err(error) = self.producer.prepare(&blocks, false, &mut self.upstreams).await {
                self.back_off(error).await;
                continue;
            }
            self.producer.execute_from = 0;
            let (ledger, record) = Ledger::open(chain, self.epoch);
            self.append(&record, &ledger, started).await?;
            tracing::info!("publishing from block {}", ledger.chain().tip());
            return Ok(ledger);
        }
    }

    /// Publishes each change until the upstreams break finality.
    async fn follow(&mut self, mut ledger: Ledger) -> Result<Violation> {
        loop {
            self.upstreams.sync(Some(&ledger));
            match self.upstreams.choice.decide(ledger.chain(), Instant::now()) {
                Step::Halt(violation) => return Ok(violation),
                Step::Follow(plan) => self.publish(&plan, &mut ledger).await?,
                Step::Wait => {
                    self.failing_since = None;
                    self.context.status.set_problems(Part::Record, None);
                    self.upstreams.changed().await;
                }
            }
        }
    }

    /// Tries to publish one record's worth of `plan`.
    async fn publish(&mut self, plan: &Plan, ledger: &mut Ledger) -> Result<()> {
        let (Context { config, status, .. }, started) = (self.context, Instant::now());
        let Some(blocks) = next_blocks(plan, config.leafage_compatible) else {
            let tip = ledger.chain().tip();
            let held =
                format!("block {tip} was dropped; the reorg is held until its tip is higher");
            status.set_problems(Part::Record, [held]);
            self.upstreams.changed().await;
            return Ok(());
        };
        let more = blocks.len() < plan.added.len();
        if let Err(error) = self.producer.prepare(blocks, more, &mut self.upstreams).await {
            self.back_off(error).await;
            return Ok(());
        }
        let choice = &mut self.upstreams.choice;
        let (plan, record) = ledger
            .commit(blocks, |chain| choice.finalized(chain, config.finality_depth, Instant::now()))
            .map_err(|error| Error::Refused(error.to_string()))?;
        choice.published(&plan, ledger, Instant::now());
        self.append(&record, ledger, started).await?;
        if !plan.dropped.is_empty() {
            let (depth, tip) = (plan.dropped.len(), ledger.chain().tip());
            tracing::info!("a reorg of depth {depth} made block {tip} the head");
        }
        Ok(())
    }

    async fn append(
        &mut self,
        record: &PublishedRecord,
        ledger: &Ledger,
        started: Instant,
    ) -> Result<()> {
        let status = &self.context.status;
        if self.leadership.is_lost() {
            return Err(Error::Fenced { log: self.context.mesh.published.name().to_owned() });
        }
        self.writer.append(vec![codec::encode(record)?]).await?;

        self.failing_since = None;
        self.upstreams.forget_headers(ledger.chain());
        self.producer.pruner.follow(ledger.chain());
        status.set_problems(Part::Record, None);
        status.set_published(ledger.chain());
        status.meters.seconds.observe(started.elapsed().as_secs_f64());
        status.meters.blocks.inc_by(record.new_blocks.len() as u64);
        status.meters.dropped.inc_by(record.drop_blocks.len() as u64);
        status.meters.reorgs.inc_by((!record.drop_blocks.is_empty()).into());
        Ok(())
    }

    async fn back_off(&mut self, error: impl Display) {
        let failing = self.failing_since.get_or_insert_with(Instant::now).elapsed();
        self.context.status.meters.failures.inc();
        let problem = (failing >= REPORT_AFTER).then(|| error.to_string());
        self.context.status.set_problems(Part::Record, problem);
        sleep((failing / 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
    }
}
