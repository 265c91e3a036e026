//! Reads blocks and their diffs from the object store.

use std::{sync::Arc, time::Duration};

use alloy_primitives::B256;
use futures::{StreamExt, TryStreamExt, stream};
use sapwood_chain::{BlockId, BlockRef};
use sapwood_evm::{Rules, StateDiff};
use sapwood_mesh::{Execution, Objects, await_object};
use sapwood_sdk::v1::Header;

use super::Stop;
use crate::state::{Block, Layer};

const CONCURRENCY: usize = 32;
/// No more diffs are taken for one step once they are this large, as stored.
const STEP_BYTES: usize = 32 << 20;
/// How long an object may come after the record that names it.
const PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Loader {
    objects: Objects,
    /// What to use when the publisher stores none.
    given: Option<Arc<Rules>>,
    /// With their digest.
    stored: Option<(Arc<Rules>, B256)>,
}

impl Loader {
    pub(super) fn new(objects: Objects, given: Option<Arc<Rules>>) -> Self {
        Self { objects, given, stored: None }
    }

    /// The stored rules are read again when a diff names others than those at hand.
    pub(super) async fn rules(&mut self, named: Option<B256>) -> Result<Arc<Rules>, Stop> {
        let outdated =
            self.stored.as_ref().map_or(named.is_some() || self.given.is_none(), |(_, digest)| {
                named.is_some_and(|named| named != *digest)
            });
        if outdated && let Some((json, digest)) = self.objects.rules().await? {
            let rules = Rules::from_json(&json, self.objects.chain.id);
            self.stored = Some((Arc::new(rules.map_err(|e| Stop::Stuck(e.to_string()))?), digest));
        }
        let rules = self.stored.as_ref().map(|(rules, _)| rules).or(self.given.as_ref());
        let unknown =
            "the chain's rules are not known: no publisher executes it, and there is no --genesis";
        rules.cloned().ok_or_else(|| Stop::Stuck(unknown.into()))
    }

    async fn header(&self, hash: B256) -> Result<Header, Stop> {
        let header = await_object(PATIENCE, || self.objects.header(hash)).await?;
        header.ok_or_else(|| Stop::Stuck(format!("the header of block {hash} is not stored")))
    }

    pub(super) async fn link(&self, id: BlockId) -> Result<BlockRef, Stop> {
        let block = BlockRef::try_from(&self.header(id.hash).await?).ok();
        block
            .filter(|block| block.id() == id)
            .ok_or_else(|| Stop::Stuck(format!("block {id} is stored wrongly")))
    }

    /// A block without its diff.
    pub(super) async fn bare(&mut self, block: BlockRef) -> Result<Arc<Block>, Stop> {
        Block::new(self.header(block.hash).await?.json, self.rules(None).await?)
            .map_err(Stop::Stuck)
    }

    /// Every executed block at each of these heights. Those not marked as forks come first.
    pub(super) async fn candidates(
        &self,
        heights: impl Iterator<Item = u64>,
    ) -> Result<Vec<Vec<BlockRef>>, Stop> {
        let reads: Vec<_> = heights.map(|number| self.candidates_at(number)).collect();
        stream::iter(reads).buffered(CONCURRENCY).try_collect().await
    }

    async fn candidates_at(&self, number: u64) -> Result<Vec<BlockRef>, Stop> {
        let (hashes, mut blocks) = (self.objects.validated_at(number).await?, Vec::new());
        for &hash in &hashes {
            let id = BlockId { number, hash };
            let is_fork =
                hashes.len() > 1 && self.objects.validation(id).await?.is_some_and(|v| v.is_fork);
            blocks.push((is_fork, self.link(id).await?));
        }
        blocks.sort_by_key(|(is_fork, _)| *is_fork);
        Ok(blocks.into_iter().map(|(_, block)| block).collect())
    }

    /// The layers of as many of these blocks as have one, from the first on. It fails when the first
    /// has none.
    pub(super) async fn layers(&mut self, blocks: &[BlockRef]) -> Result<Vec<Arc<Layer>>, Stop> {
        let reads: Vec<_> = blocks.iter().map(|block| self.read(*block)).collect();
        let (mut reads, mut found) = (stream::iter(reads).buffered(CONCURRENCY), Vec::new());
        let mut bytes = 0;
        while bytes < STEP_BYTES
            && let Some(read) = reads.next().await
        {
            match read {
                Ok(read) => {
                    bytes += alloy_rlp::Encodable::length(&read.1);
                    found.push(read);
                }
                Err(stop) if found.is_empty() => return Err(stop),
                Err(_) => break,
            }
        }
        drop(reads);
        let rules = self.rules(found.last().and_then(|(_, _, rules)| *rules)).await?;
        let build = move || {
            let layers = found.into_iter().map(|(header, diff, _)| {
                Ok(Arc::new(Layer::new(Block::new(header.json, rules.clone())?, diff)))
            });
            layers.collect::<Result<_, String>>().map_err(Stop::Stuck)
        };
        super::blocking(build).await
    }

    async fn read(&self, block: BlockRef) -> Result<(Header, StateDiff, Option<B256>), Stop> {
        let (header, own) =
            tokio::join!(self.header(block.hash), self.objects.execution_by_hash(block.hash));
        let (header, mut parent_root) = (header?, None);
        let execution = match own? {
            Some(execution) => Some(execution),
            None => {
                let root =
                    |header: &Header| B256::try_from(&*header.state_root).unwrap_or_default();
                if let Some(parent) = block.parent() {
                    parent_root = Some(root(&self.header(parent.hash).await?));
                }
                let (root, before) = (root(&header), parent_root.unwrap_or_default());
                await_object(PATIENCE, || self.objects.execution(block.hash, root, before)).await?
            }
        };
        let stuck = |why: &dyn std::fmt::Display| {
            Stop::Stuck(format!("block {block} has no usable diff: {why}"))
        };
        match execution.ok_or_else(|| stuck(&"no publisher has executed it"))? {
            Execution::Unavailable(reason) | Execution::Diverged(reason) => {
                Err(Stop::Stuck(reason))
            }
            Execution::Diff { rlp: None, rules } => Ok((header, StateDiff::default(), rules)),
            Execution::Diff { rlp: Some(rlp), rules } => {
                let diff = StateDiff::from_rlp(&rlp).map_err(|error| stuck(&error))?;
                // Leafage's copy is filed under the new root alone, which two blocks can share.
                if parent_root.is_some_and(|root| root != diff.parent_root) {
                    return Err(stuck(&"the stored one follows another parent"));
                }
                Ok((header, diff, rules))
            }
        }
    }
}
