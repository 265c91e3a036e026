//! Makes one step known. Routing learns of a block before any consumer can:
//! backends' states and `lastBlockNumber`, each gateway, the confirmed log, the store, and only then
//! the announcement.

use sapwood_chain::hash_bytes;
use sapwood_mesh::{Change, Error, Leadership, LogWriter, Result, codec, keys};
use sapwood_sdk::v1::{HeadRecord, NodeState, Prepare};
use tokio::time::Instant;

use crate::{
    ledger::{Ledger, Step},
    marks::Marker,
    nodes::Roll,
    quorum::States,
    role::Context,
};

pub(crate) struct Confirmer<'a> {
    context: &'a Context,
    leadership: &'a Leadership,
    writer: Box<dyn LogWriter>,
    marker: Marker,
    roll: Roll,
    epoch: u64,
}

impl<'a> Confirmer<'a> {
    pub(crate) fn new(
        context: &'a Context,
        leadership: &'a Leadership,
        writer: Box<dyn LogWriter>,
        marker: Marker,
        epoch: u64,
    ) -> Self {
        Self { context, leadership, writer, marker, roll: Roll::default(), epoch }
    }

    pub(crate) async fn record_states(&mut self, states: &States<'_>) -> Result<()> {
        self.roll.write(self.context, self.leadership, states).await
    }

    pub(crate) async fn confirm(
        &mut self,
        ledger: &Ledger,
        step: &Step,
        states: &States<'_>,
    ) -> Result<()> {
        let (context, started) = (self.context, Instant::now());
        let (Context { mesh, blocks, feed, meters, .. }, Step { plan, chain }) = (context, step);
        self.record_states(states).await?;
        self.record_head(step).await?;
        let recorded = Instant::now();

        let holders = states.iter().filter(|(_, state)| **state == NodeState::CaughtUp);
        let holders: Vec<_> = holders.map(|(id, _)| (*id).to_owned()).collect();
        let first = ledger.confirmed().is_none();
        if !first {
            feed.prepare(Prepare {
                sequence: 0,
                blocks: plan.added.iter().map(|block| (*block).into()).collect(),
                finalized: chain.finalized().map(Into::into),
                holders: holders.clone(),
            })
            .await;
        }
        let (prepared, records) = (Instant::now(), ledger.records(step, mesh.chain.id));
        self.writer.append(records.iter().map(codec::encode).collect::<Result<_>>()?).await?;
        let logged = Instant::now();
        blocks.apply(records, false).await?;
        match first {
            true => feed.reset(chain, self.epoch, holders),
            false => feed.announce(chain, self.epoch),
        }

        context.store_changed();
        self.marker.mark(plan);
        meters.seconds.observe(started.elapsed().as_secs_f64());
        let moments = [started, recorded, prepared, logged, Instant::now()];
        for (step, span) in meters.steps.iter().zip(moments.windows(2)) {
            step.observe((span[1] - span[0]).as_secs_f64());
        }
        meters.blocks.inc_by(plan.added.len() as u64);
        meters.dropped.inc_by(plan.dropped.len() as u64);
        meters.gateways.set(feed.gateways() as i64);
        Ok(())
    }

    /// It also proves that this checker still leads, and that no role has halted the chain.
    async fn record_head(&mut self, step: &Step) -> Result<()> {
        let (mesh, tip) = (&self.context.mesh, step.chain.tip());
        let head = HeadRecord {
            number: tip.number,
            hash: hash_bytes(tip.hash),
            parent_hash: hash_bytes(tip.parent_hash),
            finalized: step.chain.finalized().map(Into::into),
        };
        let put = Change::Put(mesh.directory.key(keys::HEAD), codec::encode(&head)?, None);
        let mut conditions = mesh.directory.running_in(self.epoch);
        conditions.push(self.leadership.condition());
        match mesh.directory.registry.transact(conditions, vec![put]).await? {
            true => Ok(()),
            false => Err(Error::Fenced { log: mesh.confirmed.name().to_owned() }),
        }
    }
}
