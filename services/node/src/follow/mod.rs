//! Keeps the state at the published head. The node stores no offset: its own head says where it is.

mod load;

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use load::Loader;
use sapwood_chain::{BlockId, BlockRef, Chain, PlanError, Published, Violation, json};
use sapwood_mesh::{ChainRecords, Error, Record};
use sapwood_sdk::v1::PublishedRecord;
use tokio::time::sleep;

use crate::{
    role::{Context, NAME},
    state::{Block, Disk, REVERSIBLE, Watermark},
};

const FIRST_READ: usize = 256;
/// The most blocks applied in one step.
const STEP: usize = 256;
/// How many heights of a long gap are resolved at a time. A fork among them that nobody has marked
/// is undone by the next stretch, so only blocks [`REVERSIBLE`] below its end count as final.
const STRETCH: u64 = 512;
/// How many published blocks a node that is stuck remembers. It finds older ones in the store.
const BACKLOG: u64 = 1 << 16;
/// How long a node that is stuck rests for each height that it has listed in vain. Listings are billed.
const REST: Duration = Duration::from_millis(50);
const RETRY: Duration = Duration::from_millis(500);

/// Why the head cannot move on.
#[derive(Debug, thiserror::Error)]
enum Stop {
    /// A seam has failed. What the node holds is still right.
    #[error(transparent)]
    Seam(#[from] Error),
    /// The next block cannot be applied, so the node stops serving.
    #[error("{0}")]
    Stuck(String),
    #[error(transparent)]
    Violation(#[from] Violation),
}

/// A panic on one block takes the node out of service with its reason, and spares the other roles.
async fn blocking<T: Send + 'static, E: Into<Stop> + Send + 'static>(
    work: impl FnOnce() -> Result<T, E> + Send + 'static,
) -> Result<T, Stop> {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.map_err(|error| Stop::Stuck(error.to_string()))?.map_err(Into::into)
}

struct Follower {
    context: Arc<Context>,
    loader: Loader,
    published: Published,
    /// The blocks applied; `None` until there is one.
    chain: Option<Chain>,
    epoch: u64,
    /// The last violation found in this epoch, which stands even if it cannot be recorded.
    broken: Option<Violation>,
    /// How many heights it has listed in this attempt, since it last applied a block.
    listed: u32,
}

pub(crate) async fn run(context: Arc<Context>) {
    let mut records = context.mesh.directory.watch();
    let loader = Loader::new(context.mesh.objects.clone(), context.config.rules.clone());
    let (published, chain) = (Published::default(), None);
    let mut follower = Follower {
        context: context.clone(),
        loader,
        published,
        chain,
        epoch: 0,
        broken: None,
        listed: 0,
    };
    loop {
        let halt = records.wait_for(|records| records.connected).await.map(|r| r.halt_reason());
        if let Ok(Some(reason)) = halt {
            context.set_status(false, reason);
        }
        let Some(epoch) = ChainRecords::running(&mut records).await else { return };
        tokio::select! {
            biased;
            () = ChainRecords::ended(&mut records, epoch) => {}
            () = follower.follow_through_outages(epoch) => {}
        }
    }
}

impl Follower {
    async fn follow_through_outages(&mut self, epoch: u64) {
        // A step may have been cut short, so the chain is taken afresh from the state.
        (self.chain, self.published, self.broken, self.epoch) =
            (None, Published::default(), None, epoch);
        loop {
            let Err(stop) = self.follow().await;
            self.report(stop).await;
            sleep(RETRY).await;
        }
    }

    async fn report(&mut self, stop: Stop) {
        let context = &self.context;
        let serving = matches!(stop, Stop::Seam(_)) && context.is_serving();
        context.set_status(serving, stop.to_string());
        if let Stop::Violation(violation) = stop {
            if self.broken.replace(violation).is_none() {
                tracing::error!("halting the chain: {violation}");
            }
            let _ = context.mesh.directory.halt(violation, NAME, self.epoch).await;
        }
    }

    async fn follow(&mut self) -> Result<std::convert::Infallible, Stop> {
        let log = self.context.mesh.published.clone();
        let tail = log.tail(FIRST_READ).await?;
        self.hear(&tail.records);
        let mut pages = log.read(tail.next).ready_chunks(4096);
        loop {
            let outcome = self.catch_up().await;
            let failed = outcome.is_err();
            let listed = std::mem::take(&mut self.listed);
            if let Err(stop) = outcome {
                self.report(stop).await;
                sleep(REST * listed).await;
            }
            tokio::select! {
                Some(page) = pages.next() => self.hear(&page.into_iter().collect::<Result<Vec<_>, _>>()?),
                () = sleep(RETRY), if failed => {}
            }
        }
    }

    fn hear(&mut self, records: &[Record]) {
        let records: Vec<PublishedRecord> = self.context.mesh.published.decode(records);
        records.iter().for_each(|record| self.published.hear(record, self.epoch));
        self.published.keep_recent(BACKLOG);
    }

    async fn catch_up(&mut self) -> Result<(), Stop> {
        self.broken.map_or(Ok(()), Err)?;
        let tip =
            self.published.tip().ok_or(Stop::Stuck("no block has been published yet".into()))?;
        let disk = self.context.tree.disk.clone();
        if let (Some(disk), None) = (&disk, &self.chain) {
            self.chain = Some(self.open(disk).await?);
        }
        match self.advance(tip).await {
            // A node that holds only what it has fetched can forget that, and start at the head.
            Err(Stop::Stuck(_)) if disk.is_none() => self.anchor(tip).await?,
            outcome => outcome?,
        }
        self.context.set_progress(None);
        self.context.set_status(true, String::new());
        Ok(())
    }

    async fn anchor(&mut self, tip: BlockId) -> Result<(), Stop> {
        self.context.set_serving(false);
        let block = self.loader.link(tip).await?;
        let start = match tip.number {
            // Genesis has no execution to agree with, and no diff without its file.
            0 => self.loader.bare(block).await?,
            _ => self.loader.layers(&[block]).await?[0].block.clone(),
        };
        self.context.tree.start_at(start);
        self.chain = Some(Chain::new(block));
        tracing::info!("starting from nothing at block {block}");
        Ok(())
    }

    /// Takes up the disk's chain, which begins at genesis if the disk is empty.
    async fn open(&mut self, disk: &Arc<Disk>) -> Result<Chain, Stop> {
        if disk.reach(&*disk.snapshot()?)?.is_none() {
            let found = self.loader.candidates(0..1).await?.concat();
            let lacking = "block 0 has no diff: run the publisher with --from-genesis and --genesis, \
                           or import a snapshot";
            let genesis = found.first().ok_or(Stop::Stuck(lacking.into()))?;
            let (layer, disk) = (self.loader.layers(&[*genesis]).await?.remove(0), disk.clone());
            blocking(move || {
                disk.seed(0, &layer, true)?;
                disk.found([(layer.link().id(), &*layer.block.json)])
            })
            .await?;
        }
        let (rules, context, disk, epoch) =
            (self.loader.rules(None).await?, self.context.clone(), disk.clone(), self.epoch);
        blocking(move || {
            let (txn, stuck) =
                (disk.snapshot()?, || Stop::Stuck("the store lacks a header".into()));
            let (lowest, tip) = disk.reach(&txn)?.ok_or_else(stuck)?;
            let header = |number| Ok::<_, Stop>(disk.header(&txn, number)?.ok_or_else(stuck)?.1);
            let link = |number| json::block_ref(header(number)?.as_bytes()).map_err(|_| stuck());
            let blocks = (lowest..=tip).map(link).collect::<Result<Vec<_>, _>>()?;
            let mut chain = Chain::from_blocks(&blocks).ok().flatten().ok_or_else(stuck)?;
            let watermark = disk.watermark(&txn)?;
            if let Some(block) = watermark.finalized.filter(|_| watermark.epoch >= epoch) {
                chain.finalize(if block.number > tip { chain.tip().id() } else { block });
            }
            context.set_serving(false);
            context.tree.start_at(Block::new(header(tip)?.to_owned(), rules).map_err(Stop::Stuck)?);
            Ok::<_, Stop>(chain)
        })
        .await
    }

    async fn advance(&mut self, tip: BlockId) -> Result<(), Stop> {
        let (mut goal, mut listed_to) = (tip, 0);
        loop {
            let chain = self.chain.as_ref().ok_or(Stop::Stuck("it has no block".into()))?;
            let head = chain.tip().number;
            match self.published.blocks.plan(chain, goal) {
                Ok(plan) if !plan.is_empty() => self.apply(&plan.added, goal == tip, tip).await?,
                Ok(_) if goal != tip => goal = tip,
                Ok(_) if chain.contains(tip) || self.context.tree.disk.is_some() => return Ok(()),
                Ok(_) => {
                    return Err(Stop::Stuck("the chain has gone below its first block".into()));
                }
                Err(PlanError::Violation(violation)) => return Err(violation.into()),
                Err(PlanError::Missing(id)) if id.number > head.max(listed_to) + 1 => {
                    if self.context.tree.disk.is_none() {
                        return Err(Stop::Stuck("it has fallen behind".into()));
                    }
                    listed_to = id.number.min(head + STRETCH);
                    self.listed += (listed_to - head) as u32;
                    let found = self.loader.candidates(head + 1..=listed_to).await?;
                    if listed_to < id.number {
                        let gap =
                            || Stop::Stuck(format!("no executed block {listed_to} is stored"));
                        goal = found.last().and_then(|at| at.first()).ok_or_else(gap)?.id();
                    }
                    self.published.blocks.extend(found.concat());
                }
                Err(PlanError::Missing(id)) => {
                    self.published.blocks.insert(self.loader.link(id).await?)
                }
                Err(error) => return Err(Stop::Stuck(error.to_string())),
            }
        }
    }

    /// `linked` says that the blocks are known to lead to the published `tip`.
    async fn apply(
        &mut self,
        mut blocks: &[BlockRef],
        linked: bool,
        tip: BlockId,
    ) -> Result<(), Stop> {
        while let Some(mut chain) = self.chain.clone().filter(|_| !blocks.is_empty()) {
            let layers = self.loader.layers(&blocks[..blocks.len().min(STEP)]).await?;
            let step;
            (step, blocks) = blocks.split_at(layers.len());
            chain.follow(step).map_err(|error| Stop::Stuck(error.to_string()))?;
            let certain = chain.tip().number.saturating_sub(if linked { 0 } else { REVERSIBLE });
            let finalized = self.published.final_block(&chain, self.context.config.finality_depth);
            let finalized = finalized.and_then(|block| chain.get(block.number.min(certain)));
            finalized.map(BlockRef::id).map(|block| chain.finalize(block));
            chain.trim(REVERSIBLE);

            let (context, finalized) = (self.context.clone(), chain.finalized());
            if !blocking(move || context.tree.advance(layers, finalized.map(|block| block.number)))
                .await?
            {
                let rebuild = "it must be rebuilt from genesis or a snapshot";
                return Err(Stop::Stuck(format!(
                    "block {} forks below what it can undo; {rebuild}",
                    step[0]
                )));
            }
            self.published.blocks.prune(chain.root().number);
            let (head, context) = (chain.tip().number, self.context.clone());
            (self.chain, self.listed) = (Some(chain), 0);
            context.set_progress((!context.is_serving()).then_some((head, tip.number)));
            context.set_serving(context.is_serving());
            let watermark = Watermark { finalized, epoch: self.epoch };
            blocking(move || {
                context.tree.merge(watermark).map(|()| context.set_serving(context.is_serving()))
            })
            .await?;
        }
        Ok(())
    }
}
