//! The blocks that can be read at one moment. A view never changes, so a query sees one chain.

use std::{borrow::Cow, sync::Arc};

use alloy_primitives::{Address, B256, U256, map::B256Map};
use sapwood_chain::BlockRef;

use super::{Block, Disk, Layer, ReadError, fetched::Fetched, tree::Codes};

/// Slots that were read lately, by block hash, address and slot: the slot's hash, and its value.
/// A hit spares the hashing, the layers and the base.
pub(super) type HotSlots =
    fixed_cache::Cache<(B256, Address, U256), (B256, U256), foldhash::fast::RandomState>;

/// What lies under the layers.
#[derive(Clone)]
pub(crate) enum Base {
    /// With the count of its reverts so far.
    Disk(Arc<Disk>, u64),
    Fetched(Arc<Fetched>),
}

#[derive(Clone)]
pub(crate) struct View {
    pub(super) base: Base,
    pub(super) codes: Codes,
    pub(super) hot: Arc<HotSlots>,
    /// The block whose state the base holds.
    pub(super) bottom: Arc<Block>,
    /// The canonical blocks above it, ascending.
    pub(super) layers: Vec<Arc<Layer>>,
    pub(super) dropped: B256Map<Arc<Layer>>,
    pub(crate) finalized: Option<u64>,
}

/// A block as a query names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wanted {
    Number(u64),
    Hash(B256),
}

/// A block, and the way to its state.
pub(crate) struct At<'v> {
    pub(crate) view: &'v View,
    pub(crate) block: Cow<'v, Arc<Block>>,
    /// From the one above the base up to the block's own.
    pub(super) layers: Cow<'v, [Arc<Layer>]>,
    pub(crate) is_canonical: bool,
}

impl View {
    pub(crate) fn head(&self) -> &BlockRef {
        self.layers.last().map_or(&self.bottom.link, |layer| layer.link())
    }

    /// The lowest height whose state it has.
    pub(crate) fn oldest(&self) -> u64 {
        match &self.base {
            Base::Disk(disk, _) if disk.keeps_history => 0,
            _ => self.bottom.link.number,
        }
    }

    pub(crate) fn at(&self, wanted: Wanted) -> Result<Option<At<'_>>, ReadError> {
        let bottom = &self.bottom.link;
        let count = match wanted {
            Wanted::Number(number) => number.checked_sub(bottom.number),
            Wanted::Hash(hash) if hash == bottom.hash => Some(0),
            Wanted::Hash(hash) => {
                self.layers.iter().rposition(|l| l.link().hash == hash).map(|at| at as u64 + 1)
            }
        };
        match (count, wanted) {
            (Some(count), _) => Ok(self.layers.get(..count as usize).map(|layers| {
                let block = Cow::Borrowed(layers.last().map_or(&self.bottom, |top| &top.block));
                At { view: self, block, layers: layers.into(), is_canonical: true }
            })),
            (None, Wanted::Hash(hash)) if self.dropped.contains_key(&hash) => Ok(self.fork(hash)),
            (None, _) => self.history(wanted),
        }
    }

    fn fork(&self, hash: B256) -> Option<At<'_>> {
        let top = self.dropped.get(&hash)?;
        let branch = std::iter::successors(Some(top), |l| self.dropped.get(&l.link().parent_hash));
        let mut branch: Vec<_> = branch.cloned().collect();
        branch.reverse();
        let parent = branch[0].link().parent()?;
        let trunk =
            self.layers.get(..parent.number.checked_sub(self.bottom.link.number)? as usize)?;
        let joins =
            trunk.last().map_or(&self.bottom.link, |layer| layer.link()).hash == parent.hash;
        let (block, layers) = (Cow::Borrowed(&top.block), [trunk, &branch].concat().into());
        joins.then_some(At { view: self, block, layers, is_canonical: false })
    }

    fn history(&self, wanted: Wanted) -> Result<Option<At<'_>>, ReadError> {
        let Base::Disk(disk, reverts) = &self.base else { return Ok(None) };
        let txn = disk.snapshot()?;
        let number = match wanted {
            Wanted::Number(number) => Some(number),
            Wanted::Hash(hash) => disk.height(&txn, &hash)?,
        };
        let kept = self.oldest()..self.bottom.link.number;
        let Some(number) = number.filter(|number| kept.contains(number)) else { return Ok(None) };
        let header = disk.header(&txn, number)?.filter(|_| disk.still_has(number, *reverts));
        let Some((_, json)) = header else { return Ok(None) };
        let block = Block::new(json.to_owned(), self.bottom.context.rules().clone());
        let block = Cow::Owned(block.map_err(sapwood_mesh::Error::Refused)?);
        Ok(Some(At { view: self, block, layers: Cow::Borrowed(&[]), is_canonical: true }))
    }
}
