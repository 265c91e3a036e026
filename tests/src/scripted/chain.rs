//! The tree of blocks that scripted nodes share, and each node's view of it.

use std::{
    collections::{HashMap, HashSet},
    mem,
    sync::Arc,
};

use alloy_primitives::{Address, B256, U256};
use parking_lot::Mutex;
use sapwood_chain::BlockRef;
use serde_json::Value;

use super::block::Block;
use crate::ScriptedNode;

/// Canonical blocks, by height.
type Branch = Vec<Arc<Block>>;

/// How a node's head relates to the chain's.
#[derive(Clone, Copy, Debug)]
pub(super) enum Position {
    Behind(u64),
    At(B256),
}

/// What one node holds.
#[derive(Debug)]
pub(super) struct View {
    pub(super) position: Position,
    pub(super) branch: Branch,
    /// Every block that was ever on its branch.
    pub(super) seen: HashSet<B256>,
    pub(super) keeps_orphans: bool,
    pub(super) state_window: u64,
    pub(super) first_block: u64,
}

#[derive(Debug)]
pub(super) struct Tree {
    pub(super) chain_id: u64,
    pub(super) blocks: HashMap<B256, Arc<Block>>,
    canonical: Branch,
    pub(super) finalized: Option<u64>,
    pub(super) pool: Vec<B256>,
    pub(super) views: Vec<View>,
}

impl Tree {
    fn build_on(&mut self, parent: BlockRef, length: u64) -> BlockRef {
        (0..length).fold(parent, |parent, _| {
            let serial = self.blocks.len() as u64;
            let block = Block::new(Some(parent), serial, mem::take(&mut self.pool));
            self.blocks.entry(block.at.hash).or_insert(Arc::new(block)).at
        })
    }

    fn set_head(&mut self, head: B256) {
        move_tip(&mut self.canonical, head, &self.blocks);
        self.update_views();
    }

    pub(super) fn update_views(&mut self) {
        for view in &mut self.views {
            let head = match view.position {
                Position::At(hash) => hash,
                Position::Behind(lag) => {
                    self.canonical[(self.canonical.len() - 1).saturating_sub(lag as usize)].at.hash
                }
            };
            let kept = move_tip(&mut view.branch, head, &self.blocks);
            view.seen.extend(view.branch[kept..].iter().map(|block| block.at.hash));
        }
    }
}

/// Makes `branch` end at `tip`, and returns how many of its blocks stayed.
fn move_tip(branch: &mut Branch, tip: B256, blocks: &HashMap<B256, Arc<Block>>) -> usize {
    let mut added = Vec::new();
    let mut next = Some(blocks.get(&tip).expect("a block of this chain"));
    while let Some(block) = next
        && branch.get(block.at.number as usize).is_none_or(|held| held.at != block.at)
    {
        added.push(block.clone());
        next = blocks.get(&block.at.parent_hash);
    }
    let kept = next.map_or(0, |ancestor| ancestor.at.number as usize + 1);
    branch.truncate(kept);
    branch.extend(added.into_iter().rev());
    kept
}

/// A chain that grows and forks when a test says so, each time in one step. Clones share it.
///
/// Every block above genesis has one log: from [`Self::LOG_ADDRESS`], with [`Self::LOG_TOPIC`]
/// and the block's number as topics, and the block's hash as data.
#[derive(Clone, Debug)]
pub struct ScriptedChain {
    pub(super) tree: Arc<Mutex<Tree>>,
}

impl ScriptedChain {
    /// The id of the chain behind [`ScriptedNode::start`].
    pub const ID: u64 = 1337;
    /// The address of every log.
    pub const LOG_ADDRESS: Address = Address::repeat_byte(0x10);
    /// Topic 0 of every log.
    pub const LOG_TOPIC: B256 = B256::repeat_byte(0x70);

    /// A chain whose head is at `height`, with no `finalized` tag.
    pub fn new(chain_id: u64, height: u64) -> Self {
        let genesis = Arc::new(Block::new(None, !chain_id, Vec::new()));
        let tree = Tree {
            chain_id,
            blocks: [(genesis.at.hash, genesis.clone())].into(),
            canonical: vec![genesis],
            finalized: None,
            pool: Vec::new(),
            views: Vec::new(),
        };
        let chain = Self { tree: Arc::new(Mutex::new(tree)) };
        chain.extend(height);
        chain
    }

    /// Starts another node that follows this chain.
    pub async fn node(&self) -> ScriptedNode {
        let index = {
            let mut tree = self.tree.lock();
            tree.views.push(View {
                position: Position::Behind(0),
                branch: Vec::new(),
                seen: HashSet::new(),
                keeps_orphans: true,
                state_window: u64::MAX,
                first_block: 0,
            });
            tree.update_views();
            tree.views.len() - 1
        };
        ScriptedNode::serve(self.clone(), index).await
    }

    /// The chain's head, which a lagging node does not have yet.
    pub fn head(&self) -> BlockRef {
        self.tree.lock().canonical.last().expect("genesis").at
    }

    /// The canonical block at this height.
    pub fn block(&self, number: u64) -> BlockRef {
        self.tree.lock().canonical[number as usize].at
    }

    /// The canonical blocks from this height up.
    pub fn blocks_from(&self, first: u64) -> Vec<BlockRef> {
        self.tree.lock().canonical[first as usize..].iter().map(|block| block.at).collect()
    }

    /// Whether this block is on the canonical branch.
    pub fn is_canonical(&self, block: BlockRef) -> bool {
        self.tree.lock().canonical.get(block.number as usize).is_some_and(|held| held.at == block)
    }

    /// Adds blocks, the first with the waiting transactions, and returns the new head.
    pub fn extend(&self, count: u64) -> BlockRef {
        self.fork(0, count)
    }

    /// Replaces the top `depth` blocks with `length` new ones, and returns the new head.
    pub fn fork(&self, depth: u64, length: u64) -> BlockRef {
        let mut tree = self.tree.lock();
        let ancestor = tree.canonical[tree.canonical.len() - 1 - depth as usize].at;
        let head = tree.build_on(ancestor, length);
        tree.set_head(head.hash);
        head
    }

    /// Builds a branch that is not canonical, and returns its tip.
    pub fn side_branch(&self, parent: BlockRef, length: u64) -> BlockRef {
        self.tree.lock().build_on(parent, length)
    }

    /// Makes any block that was ever built the head.
    pub fn switch_to(&self, head: BlockRef) {
        self.tree.lock().set_head(head.hash);
    }

    /// Points the `finalized` and `safe` tags at this height. Nothing stops a fork below it.
    pub fn finalize(&self, number: u64) {
        self.tree.lock().finalized = Some(number);
    }

    /// The block that a node's answer to a state query came from.
    pub fn source_of(&self, answer: &Value) -> BlockRef {
        let word = answer.get("blockHash").unwrap_or(answer);
        let hash = serde_json::from_value::<U256>(word.clone()).ok().map(B256::from);
        let block = hash.and_then(|hash| Some(self.tree.lock().blocks.get(&hash)?.at));
        block.unwrap_or_else(|| panic!("{answer} names no block"))
    }
}
