//! Results of costly calls, which stand at later blocks for as long as no diff changes what they read.

use std::{hash::BuildHasher, sync::Arc};

use alloy_primitives::{B256, U256};
use foldhash::fast::{FixedState, RandomState};
use moka::{policy::EvictionPolicy, sync::Cache};
use parking_lot::Mutex;
use sapwood_chain::BlockId;
use sapwood_evm::hash_address;
use sapwood_upstream::Admission;

use super::{
    At, Block, Layer,
    layer::{Account, SlotKey},
};

/// What an entry takes beside its call, its result and its reads.
const ENTRY_BYTES: usize = 4096;

/// What a call read, with the values that it found.
#[derive(Default)]
pub(crate) struct Reads {
    pub(super) accounts: Vec<(B256, Option<Account>)>,
    pub(super) slots: Vec<(SlotKey, U256)>,
}

struct Kept {
    json: Vec<u8>,
    reads: Reads,
    /// The block that it ran at.
    origin: Arc<Block>,
    /// The last block at which it was found to stand.
    checked: Mutex<BlockId>,
}

/// By the text of the call.
pub(crate) struct Results(Cache<Box<[u8]>, Arc<Kept>, RandomState>, Admission);

impl Reads {
    fn survive(&self, layer: &Layer) -> bool {
        let account =
            |(hash, read): &(B256, _)| layer.accounts.get(hash).is_none_or(|now| now == read);
        let slot = |(key, read): &(SlotKey, _)| {
            layer.slot(&B256::from_slice(&key[..32]), key).is_none_or(|now| now == *read)
        };
        self.accounts.iter().all(account) && self.slots.iter().all(slot)
    }

    /// A block's miner is cheaper to touch than other accounts.
    fn include_miner(&self, block: &Block) -> bool {
        let miner = hash_address(block.context.header().beneficiary);
        self.accounts.iter().any(|(hash, _)| *hash == miner)
    }
}

impl Results {
    pub(crate) fn new(bytes: u64) -> Self {
        let weigh = |call: &[u8], Kept { json, reads, .. }: &Kept| {
            call.len()
                + json.len()
                + size_of_val(&*reads.accounts)
                + size_of_val(&*reads.slots)
                + ENTRY_BYTES
        };
        let cache = Cache::builder().eviction_policy(EvictionPolicy::lru()).max_capacity(bytes);
        let cache = cache.weigher(move |call: &Box<_>, kept: &Arc<_>| {
            weigh(call, kept).try_into().unwrap_or(u32::MAX)
        });
        Self(cache.build_with_hasher(RandomState::default()), Admission::default())
    }

    /// Whether this call's result is worth keeping.
    pub(crate) fn admits(&self, call: &[u8], json: &[u8]) -> bool {
        self.1.admits(FixedState::default().hash_one(call), call.len() + json.len() + ENTRY_BYTES)
    }

    /// The call must have read nothing of its block but the state.
    pub(crate) fn keep(&self, call: &[u8], at: &At<'_>, mut reads: Reads, json: Vec<u8>) {
        reads.slots.shrink_to_fit();
        let (origin, checked) = (Arc::clone(&at.block), Mutex::new(at.block.link.id()));
        self.0.insert(call.into(), Arc::new(Kept { json, reads, origin, checked }));
    }

    /// The call's result at this block, if one from the block itself or an ancestor still stands.
    pub(crate) fn get(&self, call: &[u8], at: &At<'_>) -> Option<Vec<u8>> {
        let kept = self.0.get(call)?;
        let (checked, block) = (*kept.checked.lock(), &at.block);
        if checked != block.link.id() {
            let since =
                at.layers.iter().rposition(|layer| layer.link().parent() == Some(checked))?;
            let same_miner =
                kept.origin.context.header().beneficiary == block.context.header().beneficiary;
            let stands = kept.origin.context.runs_like(&block.context)
                && at.layers[since..].iter().all(|layer| kept.reads.survive(layer))
                && (same_miner
                    || !kept.reads.include_miner(&kept.origin) && !kept.reads.include_miner(block));
            stands.then_some(())?;
            *kept.checked.lock() = block.link.id();
        }
        Some(kept.json.clone())
    }
}
