//! The base of a node that starts from nothing: the values that it has fetched or seen in a diff.
//! Invariant: an entry is its key's value from the block that it is tagged with up to the base's.

use alloy_primitives::{B256, U256, map::B256Map};
use foldhash::fast::RandomState;
use moka::sync::Cache;
use parking_lot::RwLock;

use super::{
    Layer,
    layer::{Account, SlotKey},
};

/// What an entry takes in memory, the cache's own share included.
const ENTRY_BYTES: u64 = 400;
/// After this many wipes, all slots are forgotten in place of remembering each wipe.
const MAX_WIPES: usize = 1 << 18;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Key {
    Account(B256),
    Slot(SlotKey),
    BlockHash(u64),
}

#[derive(Clone, Copy)]
pub(crate) enum Value {
    Account(Option<Account>),
    Word(U256),
}

pub(crate) struct Fetched {
    entries: Cache<Key, (u64, Value), RandomState>,
    /// The height below which every slot is void, and the same for single accounts.
    wipes: RwLock<(u64, B256Map<u64>)>,
}

impl Fetched {
    pub(crate) fn new(bytes: u64) -> Self {
        let builder = Cache::builder().max_capacity(bytes / ENTRY_BYTES);
        // An update must never be turned away while the value that it replaces stays.
        let builder = builder.eviction_policy(moka::policy::EvictionPolicy::lru());
        Self {
            entries: builder.build_with_hasher(RandomState::default()),
            wipes: RwLock::default(),
        }
    }

    /// The value after block `number`, which is the base of some view.
    pub(crate) fn get(&self, key: &Key, number: u64) -> Option<Value> {
        let (since, value) = self.entries.get(key)?;
        let wiped = matches!(key, Key::Slot(slot) if {
            let (all, each) = &*self.wipes.read();
            since < each.get(&B256::from_slice(&slot[..32])).copied().unwrap_or(*all)
        });
        (since <= number && !wiped).then_some(value)
    }

    pub(crate) fn insert(&self, key: Key, value: Value, number: u64) {
        self.entries.insert(key, (number, value));
    }

    /// Moves the base on by one block.
    pub(crate) fn merge(&self, layer: &Layer) {
        let block = layer.link();
        if !layer.wiped.is_empty() {
            let (all, each) = &mut *self.wipes.write();
            each.extend(layer.wiped.iter().map(|address| (*address, block.number)));
            if each.len() > MAX_WIPES {
                (*all, *each) = (block.number, B256Map::default());
            }
        }
        let accounts =
            layer.accounts.iter().map(|(key, a)| (Key::Account(*key), Value::Account(*a)));
        let slots = layer.slots.iter().map(|(key, word)| (Key::Slot(*key), Value::Word(*word)));
        let hash = (Key::BlockHash(block.number), Value::Word(block.hash.into()));
        for (key, value) in accounts.chain(slots).chain([hash]) {
            self.insert(key, value, block.number);
        }
    }
}
