//! Confirms from one taking of the confirmed log until a failure or a halt.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, stream::BoxStream};
use sapwood_chain::{BlockId, BlockRef, FINAL_BLOCKS_KEPT, PlanError, Violation};
use sapwood_mesh::{Error, Leadership, Record, Result};
use sapwood_sdk::v1::{Pool, PublishedRecord};
use sapwood_upstream::{BlockQuery, Cause, Client, Member};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tokio_stream::StreamMap;

use crate::{
    confirm::Confirmer,
    ledger::{Ledger, Target},
    marks, mirror,
    probe::sightings,
    quorum::{Quorum, Sighting},
    role::{Context, NAME, RETRY},
    singleton,
};

const FIRST_READ: usize = 256;
/// How often the quorum is looked at again while a block waits, since members leave by the clock.
const WAITING: Duration = Duration::from_millis(25);
const IDLE: Duration = Duration::from_secs(1);
/// After being held up for this long, by a slow log for one, the backends are asked anew.
const STALE: Duration = Duration::from_secs(2);

struct Term<'a> {
    context: &'a Context,
    epoch: u64,
    confirmer: Confirmer<'a>,
    ledger: Ledger,
    target: watch::Sender<Option<Arc<Target>>>,
    quorum: Quorum,
    backends: HashMap<String, (Member, Client)>,
    probes: StreamMap<String, BoxStream<'static, (Sighting, Instant)>>,
    /// When the quorum was last looked at.
    looked: Instant,
}

/// Returns `Ok` once it has halted the chain. After an error the log's end is unknown.
pub(crate) async fn run(context: &Context, leadership: &Leadership, epoch: u64) -> Result<()> {
    let Context { config, mesh, blocks, feed, .. } = context;
    let writer = leadership.writer(&*mesh.confirmed).await?;
    mirror::catch_up(&*mesh.confirmed, blocks).await?;
    context.store_changed();
    let position = blocks.view()?.position()?;
    if position.epoch > epoch {
        return mesh.directory.restore_epoch(epoch, position.epoch).await;
    }
    let open_ended = position.epoch < epoch || position.finalized.is_none();
    let depth = if open_ended { mirror::LONGEST_READ as u64 } else { FINAL_BLOCKS_KEPT };
    let mut confirmed = blocks.view()?.chain(depth)?;
    if let Some(chain) = &mut confirmed {
        if position.epoch < epoch {
            chain.reset_finality();
        }
        feed.reset(chain, epoch, Vec::new());
    }

    let (marker, marking) = marks::channel(context);
    let mut term = Term {
        context,
        epoch,
        confirmer: Confirmer::new(context, leadership, writer, marker, epoch),
        ledger: Ledger::new(confirmed, epoch, config.finality_depth),
        target: watch::Sender::default(),
        quorum: Quorum::new(config.ready_ratio, config.check_timeout),
        backends: HashMap::new(),
        probes: StreamMap::new(),
        looked: Instant::now(),
    };
    let violation = tokio::select! {
        outcome = term.follow() => outcome?,
        never = marking => match never {},
        never = singleton::run(context) => match never {},
    };
    let Some(violation) = violation else { return Ok(()) };
    tracing::error!("halting the chain: {violation}");
    mesh.directory.halt(violation, NAME, epoch).await
}

impl Term<'_> {
    /// Ends with a violation, or with nothing when the published log is of a later epoch.
    async fn follow(&mut self) -> Result<Option<Violation>> {
        let context = self.context;
        let (mut members, mut records) = (context.members.clone(), context.records.clone());
        let Some(next) = self.read_back().await? else { return Ok(None) };
        let mut published = context.mesh.published.read(next).ready_chunks(4096);
        let mut outdated = true;
        self.seat();
        loop {
            if outdated {
                match self.retarget().await {
                    Err(PlanError::Violation(violation)) => return Ok(Some(violation)),
                    Err(error) => {
                        context.set_problem(Some(format!("the published log has a gap: {error}")));
                    }
                    Ok(()) => outdated = false,
                }
            }
            let target = self.target.borrow().clone().filter(|_| !outdated);
            self.probe();
            while let Some(Some((id, (sighting, asked)))) = self.probes.next().now_or_never() {
                self.quorum.see(&id, sighting, asked);
            }
            if let Some(target) = &target
                && self.confirm(target).await?
            {
                outdated = true;
                continue;
            }
            if !outdated {
                context.set_problem(None);
            }
            let pending = target.is_some_and(|target| target.is_pending());
            tokio::select! {
                Some(page) = published.next() => {
                    if !self.hear(&page.into_iter().collect::<Result<Vec<_>>>()?).await? {
                        return Ok(None);
                    }
                    if let Some(head) = self.ledger.published() {
                        context.ahead.start(&context.mesh.objects, head.hash);
                    }
                    outdated = true;
                }
                Some((id, (sighting, asked))) = self.probes.next() => {
                    self.quorum.see(&id, sighting, asked);
                }
                Ok(()) = members.changed() => self.seat(),
                Ok(()) = records.changed() => self.seat(),
                () = sleep(if pending { WAITING } else if outdated { RETRY } else { IDLE }) => {}
            }
        }
    }

    /// Reads the published log as far back as the confirmed chain, and returns where it goes on.
    async fn read_back(&mut self) -> Result<Option<u64>> {
        let mut count = FIRST_READ;
        loop {
            let tail = self.context.mesh.published.tail(count).await?;
            if !self.hear(&tail.records).await? {
                return Ok(None);
            }
            let linked = !matches!(self.ledger.target(), Err(PlanError::Missing(_)));
            if linked || tail.records.len() < count {
                return Ok(Some(tail.next));
            }
            count *= 4;
        }
    }

    /// False when a record follows a recovery that this term has not heard of.
    async fn hear(&mut self, records: &[Record]) -> Result<bool> {
        let mesh = &self.context.mesh;
        let records: Vec<PublishedRecord> = mesh.published.decode(records);
        for record in records {
            if record.epoch > self.epoch {
                return mesh
                    .directory
                    .restore_epoch(self.epoch, record.epoch)
                    .await
                    .map(|()| false);
            }
            self.ledger.hear(&record);
        }
        self.context.feed.leading(|leading| leading.published = self.ledger.published());
        Ok(true)
    }

    async fn retarget(&mut self) -> Result<(), PlanError> {
        let target = loop {
            match self.ledger.target() {
                Err(PlanError::Missing(id)) => self.fill(id).await.ok_or(PlanError::Missing(id))?,
                other => break other?.map(Arc::new),
            }
        };
        // The probes care only for the tip.
        self.target.send_if_modified(|slot| {
            let tip = |target: &Option<Arc<Target>>| target.as_ref().map(|t| *t.chain.tip());
            let moved = tip(slot) != tip(&target);
            *slot = target;
            moved
        });
        Ok(())
    }

    /// Finds a block that the log lacks, and the ancestors that may be lacking too.
    async fn fill(&mut self, mut id: BlockId) -> Option<()> {
        for _ in 0..FIRST_READ {
            let block = self.find(id).await?;
            self.ledger.learn(block);
            let lacking = |parent: &BlockId| {
                self.ledger.confirmed().is_some_and(|chain| parent.number > chain.tip().number)
            };
            let Some(parent) = block.parent().filter(lacking) else { break };
            id = parent;
        }
        Some(())
    }

    async fn find(&mut self, id: BlockId) -> Option<BlockRef> {
        let stored = self.context.mesh.objects.header(id.hash).await.ok().flatten();
        let mut found = stored.and_then(|header| BlockRef::try_from(&header).ok());
        let mut backends: Vec<_> = self.backends.values().collect();
        backends.sort_by_key(|(member, _)| member.pool);
        for (_, client) in backends {
            if found.is_none() {
                found = client.block(BlockQuery::Hash(id.hash)).await.ok().flatten();
            }
        }
        found.filter(|block| block.id() == id)
    }

    /// Takes the backends from the configuration and the registry.
    fn seat(&mut self) {
        let Context { members, records, .. } = self.context;
        let mut wanted = Member::merge(&members.borrow(), records.borrow().nodes.values());
        if wanted.iter().any(|member| member.pool != Pool::Native) {
            wanted.retain(|member| member.pool != Pool::Native);
        }
        for (id, _) in self.backends.extract_if(|_, (member, _)| !wanted.contains(member)) {
            self.probes.remove(&id);
        }
        self.quorum.seat(wanted.iter().map(|member| (member.endpoint.id(), member.pool)));
        for member in wanted {
            let (id, endpoint) = (member.endpoint.id().to_owned(), member.endpoint.clone());
            let connect = || (member, Client::new(endpoint, Cause::Confirm.into()));
            self.backends.entry(id).or_insert_with(connect);
        }
    }

    /// Watches every backend, but a metered one only while it is needed.
    fn probe(&mut self) {
        let Context { config, mesh, .. } = self.context;
        let metered = self.quorum.needs_fallbacks(Instant::now());
        for (id, (member, client)) in &self.backends {
            if member.pool == Pool::Fallback && !metered {
                self.probes.remove(id);
            } else if !self.probes.contains_key(id) {
                let probe =
                    sightings(client.clone(), mesh.chain.id, self.target.subscribe(), config);
                self.probes.insert(id.clone(), probe);
            }
        }
    }

    /// Confirms what has its quorum, and says whether anything had.
    async fn confirm(&mut self, target: &Target) -> Result<bool> {
        let now = Instant::now();
        if now - std::mem::replace(&mut self.looked, now) > STALE {
            self.quorum.doubt(now);
            // This has every probe ask again.
            self.target.send_modify(|_| ());
        }
        let height = self.quorum.decide(target, now);
        let shortfall = self.quorum.is_stalled(now).then(|| self.quorum.shortfall(target));
        self.context.feed.leading(|leading| leading.shortfall = shortfall);
        let Some(height) = height else {
            // A backend that has not followed a pending reorg yet still holds the confirmed head.
            let tip = self.ledger.confirmed().map(|chain| chain.tip().id());
            if let Some(tip) = tip.filter(|tip| target.chain.contains(*tip)) {
                self.confirmer.record_states(&self.quorum.states(target, tip.number, now)).await?;
            }
            return Ok(false);
        };
        let step = self.ledger.step(target, height).map_err(|e| Error::Refused(e.to_string()))?;
        let states = self.quorum.states(target, step.chain.tip().number, now);
        self.confirmer.confirm(&self.ledger, &step, &states).await?;
        self.ledger.commit(step);
        Ok(true)
    }
}
