//! Produces and stores each block's objects. No record names a block before this has succeeded,
//! so whatever else is made per block belongs in [`Producer::produce`].

use std::{pin::pin, sync::Arc};

use alloy_primitives::map::B256Set;
use futures::{StreamExt, stream};
use sapwood_chain::BlockRef;
use sapwood_sdk::v1::{BlockLogs, Header};
use sapwood_upstream::{BlockQuery, Client, QueryError};
use tokio::time::Instant;

use crate::{
    choice::Supplier,
    execute::Executor,
    fetch::{CONCURRENCY, first_success, is_transient},
    prune::Pruner,
    role::Context,
    upstreams::Upstreams,
};

#[derive(Debug, thiserror::Error)]
pub(crate) enum ProduceError {
    #[error("no upstream supplies block {block}: {reason}")]
    Unsupplied { block: BlockRef, reason: String },
    #[error("cannot store block {0}: {1}")]
    Unstored(BlockRef, sapwood_mesh::Error),
}

pub(crate) struct Producer {
    context: Arc<Context>,
    pub(crate) pruner: Pruner,
    executor: Option<Executor>,
    /// Lower blocks are not executed: no node will start from them.
    pub(crate) execute_from: u64,
    /// What earlier attempts at the next record have stored.
    stored: B256Set,
    /// Since when the upstreams have failed to supply the next record.
    unsupplied: Option<Instant>,
    /// Whether the last record lacked logs.
    lacked_logs: bool,
    /// It did, and was not alone or had blocks waiting behind it: logs are not worth waiting for.
    in_barren_stretch: bool,
}

/// What a block's objects are made from.
struct Material<'a> {
    supplier: &'a str,
    header: Arc<Header>,
    /// An error holds the upstream's refusal; `None` is from a query node.
    logs: Result<Option<BlockLogs>, QueryError>,
}

/// One upstream's failure to supply a block.
struct Failure<'a> {
    reason: String,
    /// What it did supply, when it has the block and refuses its logs.
    partial: Option<Material<'a>>,
}

impl Producer {
    pub(crate) fn new(context: Arc<Context>) -> Self {
        let pruner = Pruner::start(context.clone());
        Self {
            executor: Executor::new(&context),
            execute_from: 0,
            context,
            pruner,
            stored: B256Set::default(),
            unsupplied: None,
            lacked_logs: false,
            in_barren_stretch: false,
        }
    }

    /// Stores the objects of one record's blocks. A failed call keeps its progress for the next.
    ///
    /// Logs that every upstream has refused for `stall_timeout` are left out, and readers then ask
    /// a backend: one such block must not stop the chain.
    pub(crate) async fn prepare(
        &mut self,
        blocks: &[BlockRef],
        more_to_come: bool,
        upstreams: &mut Upstreams,
    ) -> Result<(), ProduceError> {
        let Some(last) = blocks.last() else { return Ok(()) };
        let suppliers: Vec<_> = (upstreams.choice.suppliers(last.id()).into_iter())
            .filter_map(|supplier| Some((upstreams.client(&supplier.id)?.clone(), supplier)))
            .collect();
        let patience = self.context.config.stall_timeout;
        let lenient =
            self.in_barren_stretch || self.unsupplied.is_some_and(|s| s.elapsed() >= patience);
        let (done, todo): (Vec<_>, Vec<_>) =
            blocks.iter().copied().partition(|block| self.stored.contains(&block.hash));
        let mut stored: B256Set = done.iter().map(|block| block.hash).collect();
        let jobs: Vec<_> = todo.into_iter().map(|b| (b, upstreams.header(b.hash))).collect();

        let mut refusal = None;
        let outcome = async {
            let produce = |(block, header)| self.produce(block, header, &suppliers, lenient);
            let mut produced = pin!(stream::iter(jobs).map(produce).buffered(CONCURRENCY));
            while let Some(outcome) = produced.next().await {
                let (block, material) = outcome?;
                stored.insert(block.hash);
                match material.logs {
                    Ok(_) => {
                        upstreams.choice.note_delivery(material.supplier, true, Instant::now())
                    }
                    Err(error) => refusal = Some((block, error)),
                }
            }
            Ok(())
        }
        .await;

        if let Some((block, error)) = &refusal {
            tracing::warn!("no upstream supplies the logs of block {block}: {error}");
        }
        if let Err(ProduceError::Unsupplied { .. }) = outcome {
            self.unsupplied.get_or_insert_with(Instant::now);
            for (_, supplier) in suppliers.iter().filter(|(_, supplier)| supplier.holds) {
                upstreams.choice.note_delivery(&supplier.id, false, Instant::now());
            }
        }
        if outcome.is_ok() {
            stored.clear();
            self.in_barren_stretch = refusal.is_some() && (more_to_come || self.lacked_logs);
            (self.unsupplied, self.lacked_logs) = (None, refusal.is_some());
        }
        self.stored = stored;
        outcome
    }

    /// Makes and stores everything that belongs to one block.
    async fn produce<'a>(
        &self,
        block: BlockRef,
        header: Option<Arc<Header>>,
        suppliers: &'a [(Client, Supplier)],
        lenient: bool,
    ) -> Result<(BlockRef, Material<'a>), ProduceError> {
        let attempts: Vec<_> = (suppliers.iter())
            .map(|(client, supplier)| gather(client, supplier, block, header.clone()))
            .collect();
        let material = match first_success(attempts.into_iter()).await {
            Ok(material) => material,
            Err(failures) => {
                let reason = failures.first().map_or("none answers", |f| &f.reason).to_owned();
                let partial = failures.into_iter().find_map(|failure| failure.partial);
                partial.filter(|_| lenient).ok_or(ProduceError::Unsupplied { block, reason })?
            }
        };

        self.pruner.track(block.id());
        let objects = &self.context.mesh.objects;
        let storing = match &material.logs {
            Ok(Some(logs)) => objects.put_block(block.hash, &material.header, logs).await,
            _ => {
                self.context.status.meters.without_logs.inc();
                objects.put_header(block.hash, &material.header).await
            }
        };
        storing.map_err(|error| ProduceError::Unstored(block, error))?;
        if let Some(executor) = self.executor.as_ref().filter(|_| block.number >= self.execute_from)
        {
            executor.produce(block, suppliers, lenient).await?;
        }
        Ok((block, material))
    }
}

async fn gather<'a>(
    client: &Client,
    supplier: &'a Supplier,
    block: BlockRef,
    header: Option<Arc<Header>>,
) -> Result<Material<'a>, Failure<'a>> {
    let failure = |reason: &dyn std::fmt::Display| Failure {
        reason: format!("{}: {reason}", supplier.id),
        partial: None,
    };
    // Some nodes answer with no logs for a block that they lack, so one must show that it has it.
    let header = match header.filter(|_| supplier.holds) {
        Some(header) => header,
        None => match client.header(BlockQuery::Hash(block.hash)).await {
            Ok(Some((_, header))) => Arc::new(header),
            Ok(None) => return Err(failure(&"it does not have the block")),
            Err(error) => return Err(failure(&error)),
        },
    };
    let logs = if supplier.has_logs { client.logs(&header).await.map(Some) } else { Ok(None) };
    let material = Material { supplier: &supplier.id, header, logs };
    match &material.logs {
        Ok(_) => Ok(material),
        Err(error) if is_transient(error) => Err(failure(error)),
        Err(error) => Err(Failure { reason: failure(error).reason, partial: Some(material) }),
    }
}
