//! One block, and what it did to the state.

use std::sync::Arc;

use alloy_primitives::{
    B256, FixedBytes, U256,
    map::{B256Map, B256Set, FbMap},
};
use revm::bytecode::Bytecode;
use sapwood_chain::{BlockRef, json};
use sapwood_evm::{Rules, StateDiff, bytecode, call::BlockContext};

/// The hash of an address, then the hash of a slot.
pub(crate) type SlotKey = FixedBytes<64>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Account {
    pub(crate) balance: U256,
    pub(crate) nonce: u64,
    pub(crate) code_hash: B256,
}

/// A block as calls see it.
#[derive(Debug)]
pub(crate) struct Block {
    pub(crate) link: BlockRef,
    /// The header as JSON-RPC writes it.
    pub(crate) json: String,
    pub(crate) context: BlockContext,
}

#[derive(Debug)]
pub(crate) struct Layer {
    pub(crate) block: Arc<Block>,
    changes: Changes,
}

/// A diff, indexed.
#[derive(Debug)]
pub(crate) struct Changes {
    /// `None` for an account that the block left deleted.
    pub(crate) accounts: B256Map<Option<Account>>,
    /// The accounts whose earlier storage is gone.
    pub(crate) wiped: B256Set,
    pub(crate) slots: FbMap<64, U256>,
    pub(crate) code: B256Map<Bytecode>,
}

impl Block {
    pub(crate) fn new(json: String, rules: Arc<Rules>) -> Result<Arc<Self>, String> {
        let unreadable = |error| format!("a header cannot be read: {error}");
        let link = json::block_ref(json.as_bytes()).map_err(unreadable)?;
        let header = serde_json::from_str(&json).map_err(unreadable)?;
        let context = BlockContext::new(rules, link.hash, header);
        let context = context.map_err(|error| format!("block {link}: {error}"))?;
        Ok(Arc::new(Self { link, json, context }))
    }
}

impl Layer {
    pub(crate) fn new(block: Arc<Block>, diff: StateDiff) -> Self {
        Self { block, changes: Changes::new(diff) }
    }

    pub(crate) fn link(&self) -> &BlockRef {
        &self.block.link
    }
}

impl std::ops::Deref for Layer {
    type Target = Changes;

    fn deref(&self) -> &Changes {
        &self.changes
    }
}

impl Changes {
    pub(crate) fn new(diff: StateDiff) -> Self {
        let deleted = diff.deleted.iter().map(|address| (*address, None));
        let present = diff.accounts.iter().map(|diff| {
            let (balance, nonce, code_hash) = (diff.balance, diff.nonce, diff.code_hash);
            (diff.address_hash, Some(Account { balance, nonce, code_hash }))
        });
        let slots = diff.storage.iter().flat_map(|storage| {
            let slots = storage.slots.iter();
            slots.map(|slot| (storage.address_hash.concat_const(slot.slot_hash), slot.value))
        });
        Self {
            accounts: deleted.chain(present).collect(),
            wiped: diff.deleted.iter().copied().collect(),
            slots: slots.collect(),
            code: diff.code.into_iter().map(|diff| (diff.hash, bytecode(diff.code))).collect(),
        }
    }

    /// The slot's value, if this block decided it.
    pub(crate) fn slot(&self, address: &B256, key: &SlotKey) -> Option<U256> {
        self.slots.get(key).copied().or_else(|| self.wiped.contains(address).then_some(U256::ZERO))
    }
}
