//! Stores each block's state diff, BlockFile and validation, or why there is none.
//! Invariant: a diff is stored only for a block whose execution agreed with the chain.

mod ready_made;
mod replay;
mod rules;

use std::{sync::Arc, time::Duration};

use alloy_genesis::Genesis;
use alloy_primitives::B256;
use parking_lot::Mutex;
pub use rules::suitability;
use sapwood_chain::{BlockId, BlockRef};
use sapwood_evm::{BlockFile, Digested, Rules};
use sapwood_mesh::{BlockValidation, ExecutedBlock, Execution};
use sapwood_upstream::{Client, Endpoint, ErrorKind, QueryError};
use tokio::time::Instant;

use crate::{choice::Supplier, produce::ProduceError, role::Context, status::Part};

/// How long after a disagreement no diff is stored. Nodes that start again from nothing would
/// otherwise serve between one wrong block and the next.
const DISTRUST: Duration = Duration::from_secs(600);
/// How often the upstream is asked about forks to come.
const RULES_EVERY: Duration = Duration::from_secs(600);

/// How a publisher comes by state diffs.
#[derive(Clone, Debug)]
pub struct Executing {
    /// Where they come from.
    pub source: Source,
    /// The chain's genesis file. Without one, the rules are built in or the upstream's.
    pub genesis: Option<Arc<Genesis>>,
}

/// Where state diffs come from.
#[derive(Clone, Debug)]
pub enum Source {
    /// It executes each block, on state that it reads from the upstreams.
    Replay,
    /// This Leafage write node supplies them.
    WriteNode(Endpoint),
}

pub(crate) struct Executor {
    context: Arc<Context>,
    executing: Executing,
    write_node: Option<Client>,
    /// The rules, their digest in the object store, and when they were last checked.
    rules: tokio::sync::Mutex<Option<(Arc<Rules>, B256, Instant)>>,
    /// Why the last block has no diff; and if it disagreed with the chain, when.
    failure: Mutex<Option<(String, Option<Instant>)>>,
}

/// Why a block has no diff.
#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error(transparent)]
    Query(#[from] QueryError),
    /// Asking again will not help.
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    Diverged(String),
    #[error(transparent)]
    Objects(#[from] sapwood_mesh::Error),
}

/// A block's objects, less the validation that follows from them.
struct Made {
    /// `None` when the state did not change.
    diff: Option<Vec<u8>>,
    new_root: Option<B256>,
    file: Vec<u8>,
}

impl Executor {
    pub(crate) fn new(context: &Arc<Context>) -> Option<Self> {
        let executing = context.config.executing.clone()?;
        let write_node = match &executing.source {
            Source::WriteNode(node) => Some(Client::new(node.clone(), context.config.upstream)),
            Source::Replay => None,
        };
        let (rules, failure) = Default::default();
        Some(Self { context: context.clone(), executing, write_node, rules, failure })
    }

    /// A failure that may pass is an error, so that the block is tried again, until `lenient` says
    /// that the stream has waited long enough.
    pub(crate) async fn produce(
        &self,
        block: BlockRef,
        suppliers: &[(Client, Supplier)],
        lenient: bool,
    ) -> Result<(), ProduceError> {
        let Context { mesh, status, .. } = &*self.context;
        let unstored = |error| ProduceError::Unstored(block, error);
        let failure = self.failure.lock().clone();
        let execution = match failure {
            Some((reason, Some(at))) if at.elapsed() < DISTRUST => Execution::Diverged(reason),
            _ => match self.make(block.id(), suppliers).await {
                Ok(executed) => {
                    *self.failure.lock() = None;
                    status.set_problems(Part::Execution, None);
                    return mesh.objects.put_executed(&executed).await.map_err(unstored);
                }
                Err(Fault::Objects(error)) => return Err(unstored(error)),
                Err(Fault::Query(error))
                    if !lenient && failure.is_none() && !is_lasting(&error) =>
                {
                    return Err(ProduceError::Unsupplied { block, reason: error.to_string() });
                }
                Err(fault) => {
                    let diverged = matches!(fault, Fault::Diverged(_));
                    let what = if diverged { "disagrees with the chain" } else { "failed" };
                    let reason = format!("the execution of block {block} {what}: {fault}");
                    *self.failure.lock() = Some((reason.clone(), diverged.then(Instant::now)));
                    status.set_problems(Part::Execution, [reason.clone()]);
                    if diverged {
                        Execution::Diverged(reason)
                    } else {
                        Execution::Unavailable(reason)
                    }
                }
            },
        };
        status.meters.without_diff.inc();
        mesh.objects.put_execution(block.hash, &execution).await.map_err(unstored)
    }

    async fn make(
        &self,
        id: BlockId,
        suppliers: &[(Client, Supplier)],
    ) -> Result<ExecutedBlock, Fault> {
        let ordinary = || suppliers.iter().filter(|(_, supplier)| supplier.has_logs);
        let unmetered = ordinary().any(|(_, supplier)| supplier.holds && !supplier.fallback);
        let usable = ordinary().filter(|(_, supplier)| !(unmetered && supplier.fallback));
        let clients: Vec<_> = match &self.write_node {
            Some(write_node) => vec![write_node],
            None => usable.map(|(client, _)| client).collect(),
        };
        let mut fault = Fault::Query(QueryError::Unexpected("no ordinary node answers".into()));
        for client in clients {
            match self.make_from(client, id).await {
                Err(failed @ Fault::Query(_)) => fault = failed,
                outcome => return outcome,
            }
        }
        Err(fault)
    }

    async fn make_from(&self, client: &Client, id: BlockId) -> Result<ExecutedBlock, Fault> {
        let (Made { diff, new_root, file }, rules) =
            match (&self.write_node, self.rules(client).await) {
                (Some(_), rules) => (ready_made::fetch(client, id).await?, rules.ok().map(|r| r.1)),
                (None, rules) => {
                    let (rules, digest) = rules?;
                    let (genesis, meters) =
                        (self.executing.genesis.as_deref(), &self.context.status.meters);
                    let (made, gas) = replay::run(client, rules, id, genesis).await?;
                    meters.executed_gas.inc_by(gas);
                    (made, Some(digest))
                }
            };
        let Digested { hash, counts } = BlockFile::digest(&file).map_err(QueryError::from)?;
        let validation = BlockValidation {
            validation_hash: hash,
            txs_count: counts[0],
            events_count: counts[1],
            traces_count: counts[2],
            error_events_count: counts[3],
            error_traces_count: counts[4],
            storage_contracts_count: counts[5],
            ..BlockValidation::default()
        };
        Ok(ExecutedBlock { id, diff: diff.map(Into::into), new_root, rules, file, validation })
    }

    /// They are stored before any diff names them.
    async fn rules(&self, client: &Client) -> Result<(Arc<Rules>, B256), Fault> {
        let (mesh, mut known) = (&self.context.mesh, self.rules.lock().await);
        if let Some((rules, digest, _)) =
            known.as_ref().filter(|(.., at)| at.elapsed() < RULES_EVERY)
        {
            return Ok((rules.clone(), *digest));
        }
        let genesis = self.executing.genesis.as_deref();
        // Rules from `eth_config` alone begin at its current fork, so what was stored is built on.
        let stored = mesh.objects.rules().await?;
        let stored = match stored.map(|(json, _)| Rules::from_json(&json, mesh.chain.id)) {
            Some(Err(error @ sapwood_evm::RulesError::Malformed(_))) => {
                tracing::warn!("replacing the stored rules: {error}");
                None
            }
            stored => stored.transpose().map_err(|error| Fault::Unavailable(error.to_string()))?,
        };
        let rules = rules::find(client, mesh.chain.id, genesis, stored).await?;
        let digest = mesh.objects.put_rules(rules.to_json().into()).await?;
        let (rules, ..) = known.insert((Arc::new(rules), digest, Instant::now()));
        Ok((rules.clone(), digest))
    }
}

fn is_lasting(error: &QueryError) -> bool {
    matches!(error, QueryError::Refused(e) if matches!(e.kind(), ErrorKind::Pruned | ErrorKind::NoMethod))
}
