//! Changes the state. Each change makes a new view, which replaces the old one in one step.

use std::sync::Arc;

use alloy_primitives::{B256, map::FbBuildHasher};
use arc_swap::ArcSwapOption;
use parking_lot::Mutex;
use revm::bytecode::Bytecode;
use sapwood_chain::{BlockId, StateKey, StateValue};
use sapwood_evm::{account_info, hash_address, hash_slot};
use sapwood_mesh::{Error, Result};

use super::{
    Block, Disk, Layer, View, Wanted, Watermark,
    fetched::{Fetched, Key, Value},
    layer::Account,
    view::{Base, HotSlots},
};

const HOT_SLOTS: usize = 1 << 15;

/// Analysed code, by hash.
pub(super) type Codes = moka::sync::Cache<B256, Bytecode, FbBuildHasher<32>>;

pub(crate) struct Tree {
    /// Empty until there is a block.
    pub(crate) view: ArcSwapOption<View>,
    /// `None` for a node that starts from nothing.
    pub(crate) disk: Option<Arc<Disk>>,
    codes: Codes,
    /// It outlasts a new start, as its keys name their blocks. A freed table would stay resident.
    hot: Arc<HotSlots>,
    window: usize,
    cache_bytes: u64,
    writing: Mutex<()>,
}

impl Tree {
    pub(crate) fn new(disk: Option<Disk>, window: u64, cache_bytes: u64) -> Self {
        let codes = moka::sync::Cache::builder()
            .max_capacity(cache_bytes / 4)
            .eviction_policy(moka::policy::EvictionPolicy::lru())
            .weigher(|_, code: &Bytecode| (code.len() * 9 / 8 + 256).try_into().unwrap_or(u32::MAX))
            .build_with_hasher(FbBuildHasher::default());
        let (view, disk, writing) = (ArcSwapOption::empty(), disk.map(Arc::new), Mutex::default());
        let hot = Arc::new(HotSlots::new(HOT_SLOTS, Default::default()));
        Self { view, disk, codes, hot, window: window as usize, cache_bytes, writing }
    }

    /// Starts at `bottom`: the disk's last block, or with no disk any block, of which nothing is known.
    pub(crate) fn start_at(&self, bottom: Arc<Block>) {
        let _writing = self.writing.lock();
        let base = match &self.disk {
            Some(disk) => Base::Disk(disk.clone(), disk.reverts()),
            None => Base::Fetched(Arc::new(Fetched::new(self.cache_bytes / 4 * 3))),
        };
        let (codes, (layers, dropped, finalized)) = (self.codes.clone(), Default::default());

        self.view.store(Some(Arc::new(View {
            base,
            codes,
            hot: self.hot.clone(),
            bottom,
            layers,
            dropped,
            finalized,
        })));
    }

    /// Makes the last of these linked blocks the head. False when the state of the first one's parent
    /// is out of reach. It may wait for the disk.
    pub(crate) fn advance(&self, added: Vec<Arc<Layer>>, finalized: Option<u64>) -> Result<bool> {
        let _writing = self.writing.lock();
        let (Some(view), Some(parent)) =
            (self.view.load_full(), added.first().and_then(|l| l.link().parent()))
        else {
            return Ok(false);
        };
        let mut view = View { finalized, ..View::clone(&view) };
        if parent.number < view.bottom.link.number && !self.revert(&mut view, parent)? {
            return Ok(false);
        }
        let kept = (parent.number - view.bottom.link.number) as usize;
        let under =
            view.layers.get(..kept).map(|l| l.last().map_or(&view.bottom.link, |l| l.link()));
        if under.is_none_or(|under| under.id() != parent) {
            return Ok(false);
        }
        view.dropped.extend(view.layers.drain(kept..).map(|layer| (layer.link().hash, layer)));
        for layer in added {
            view.dropped.remove(&layer.link().hash);
            view.layers.push(layer);
        }
        self.view.store(Some(Arc::new(view)));
        Ok(true)
    }

    fn revert(&self, view: &mut View, to: BlockId) -> Result<bool> {
        let Some(disk) = &self.disk else { return Ok(false) };
        let txn = disk.snapshot()?;
        let reachable = disk.reach(&txn)?.is_some_and(|(lowest, _)| lowest <= to.number);
        let header =
            disk.header(&txn, to.number)?.filter(|(hash, _)| reachable && *hash == to.hash);
        let Some((_, json)) = header else { return Ok(false) };
        let rules = view.bottom.context.rules().clone();
        view.bottom = Block::new(json.to_owned(), rules).map_err(Error::Refused)?;
        disk.revert(to.number)?;
        view.base = Base::Disk(disk.clone(), disk.reverts());
        view.layers.clear();
        view.dropped.clear();
        Ok(true)
    }

    /// Moves the layers below the window into the base, final or not, so that memory is bounded.
    /// It may wait for the disk.
    pub(crate) fn merge(&self, watermark: Watermark) -> Result<()> {
        let _writing = self.writing.lock();
        let Some(view) = self.view.load_full().filter(|view| view.layers.len() > self.window)
        else {
            return Ok(());
        };
        let mut view = View::clone(&view);
        let old: Vec<_> = view.layers.drain(..view.layers.len() - self.window).collect();
        match &view.base {
            Base::Disk(disk, _) => disk.append(&old, watermark)?,
            Base::Fetched(fetched) => old.iter().for_each(|layer| {
                layer.code.iter().for_each(|(hash, code)| self.codes.insert(*hash, code.clone()));
                fetched.merge(layer);
            }),
        }
        view.bottom = old[old.len() - 1].block.clone();
        view.dropped.retain(|_, layer| layer.link().number > view.bottom.link.number);
        self.view.store(Some(Arc::new(view)));
        Ok(())
    }

    /// Takes values that were fetched at `block`. Each is the base's too, unless a diff in between
    /// decides it; and if the base has passed that block or left its branch, none is of use.
    pub(crate) fn learn(&self, block: B256, values: Vec<(StateKey, StateValue)>) {
        let _writing = self.writing.lock();
        let Some(view) = self.view.load_full() else { return };
        let (Base::Fetched(fetched), Ok(Some(at))) = (&view.base, view.at(Wanted::Hash(block)))
        else {
            return;
        };
        for (key, value) in values {
            let value = match value {
                StateValue::Word(word) => Value::Word(word),
                StateValue::Account(account) => {
                    Value::Account(account.map(account_info).map(|info| {
                        self.codes.insert(info.code_hash, info.code.unwrap_or_default());
                        Account {
                            balance: info.balance,
                            nonce: info.nonce,
                            code_hash: info.code_hash,
                        }
                    }))
                }
            };
            let mut layers = at.layers.iter();
            let (key, decided) = match key {
                StateKey::Account(address) => {
                    let hash = hash_address(address);
                    (Key::Account(hash), layers.any(|layer| layer.accounts.contains_key(&hash)))
                }
                StateKey::Slot(address, slot) => {
                    let hash = hash_address(address);
                    let key = hash.concat_const(hash_slot(slot));
                    (Key::Slot(key), layers.any(|layer| layer.slot(&hash, &key).is_some()))
                }
                StateKey::BlockHash(number) => {
                    (Key::BlockHash(number), number > view.bottom.link.number)
                }
            };
            if !decided {
                fetched.insert(key, value, view.bottom.link.number);
            }
        }
    }
}
