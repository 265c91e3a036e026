//! What execution stores for each block, and how a query node reads it.
//!
//! | Bucket | Key | Body |
//! |---|---|---|
//! | inner | `{p}/rules` | the chain's fork schedule, in `sapwood_evm::Rules`' stored form |
//! | inner | `{p}/{blockHash}/execution` | an [`Execution`]: the diff, or why there is none |
//! | inner | `{p}/{stateRoot}/stateDiff` | Leafage's copy of the diff, if the root changed |
//! | outer | `{p}/{blockHash}` | the BlockFile |
//! | outer | `{p}/{height}/{blockHash}` | the [`BlockValidation`] |
//!
//! **Blocks.** An executing publisher stores an [`Execution`] for every block before the record
//! that names it, and publishes the block whatever the outcome. Read it with
//! [`Objects::execution`], which falls back on Leafage's copy. Only a block with a diff has a
//! BlockFile and a BlockValidation. Block 0's diff is the whole allocation, and needs a publisher
//! that has the genesis file. Unless it was told to publish from genesis, a publisher executes only
//! the head of its first record.
//!
//! **A block without a diff.** A node stops serving, and gives the reason as its problem. It goes
//! on if a reorg drops that block. A node that can start from nothing may instead forget all the
//! state that it holds and anchor on a later block that has a diff. The publisher withholds diffs
//! for a while after a disagreement, so nodes need no caution of their own.
//!
//! **Rules.** The publisher stores them before the first diff that they govern, and again when it
//! learns of a fork. Each diff names them by digest: read [`Objects::rules`] again when the digest
//! changes. Leafage's writers store none, so their followers need built-in rules or a genesis file.

use alloy_primitives::{B256, keccak256};
use bytes::Bytes;
use futures::TryStreamExt;
use object_store::{ObjectStore, ObjectStoreExt, PutMode, path::Path};
use sapwood_chain::BlockId;
use sapwood_upstream::gunzip;
use serde::{Deserialize, Serialize};

use super::{Objects, is_missing, read, unavailable};
use crate::{
    Error, Result,
    codec::{self, Attempt, Encoding, MAX_OBJECT_BYTES, gzip},
};

const MAX_VALIDATION_BYTES: usize = 1 << 20;

/// The outcome of executing one block.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Execution {
    /// It agreed with the chain.
    Diff {
        /// The state diff, in Leafage's encoding. `None` when the state did not change.
        rlp: Option<Bytes>,
        /// The digest of the rules that were stored at the time, if any were.
        rules: Option<B256>,
    },
    /// It could not be executed, for this reason: no upstream had its parent's state, say.
    Unavailable(String),
    /// It disagreed with the chain, in this way. What earlier diffs built is suspect too.
    Diverged(String),
}

/// Everything that is stored for a block whose execution agreed with the chain.
#[derive(Clone, Debug)]
pub struct ExecutedBlock {
    /// The block.
    pub id: BlockId,
    /// The state diff; `None` when the state did not change.
    pub diff: Option<Bytes>,
    /// The block's state root, where it differs from its parent's.
    pub new_root: Option<B256>,
    /// What [`Objects::put_rules`] returned.
    pub rules: Option<B256>,
    /// The BlockFile, as JSON.
    pub file: Vec<u8>,
    /// The BlockFile's summary.
    pub validation: BlockValidation,
}

/// A BlockFile's checksum and counts, and whether its block was dropped.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[allow(missing_docs, reason = "each count is the length of the BlockFile's list of that name")]
pub struct BlockValidation {
    /// The sum of the SHA-1 digests of the BlockFile's ids, modulo a million.
    pub validation_hash: u64,
    /// Set by the checker while the block is off the canonical chain.
    pub is_fork: bool,
    pub txs_count: u64,
    pub events_count: u64,
    pub traces_count: u64,
    pub error_events_count: u64,
    pub error_traces_count: u64,
    pub storage_contracts_count: u64,
    /// Members that another writer added, which survive a rewrite.
    #[serde(flatten)]
    pub other: serde_json::Map<String, serde_json::Value>,
}

impl Objects {
    /// Stores the chain's rules, and returns their digest.
    pub async fn put_rules(&self, rules: Bytes) -> Result<B256> {
        let digest = keccak256(&rules);
        put(&self.inner, self.key("rules"), rules).await.map(|()| digest)
    }

    /// The chain's rules and their digest, if a publisher has stored them.
    pub async fn rules(&self) -> Result<Option<(Bytes, B256)>> {
        let rules = read(&*self.inner, &self.key("rules"), "the rules").await?;
        Ok(rules.map(|rules| (rules.clone(), keccak256(rules))))
    }

    /// Stores an executed block. A fork mark that it already has is kept.
    pub async fn put_executed(&self, block: &ExecutedBlock) -> Result<()> {
        let ExecutedBlock { id, diff, new_root, rules, file, validation } = block;
        let execution = Execution::Diff { rlp: diff.clone(), rules: *rules };
        let by_root = async {
            let Some((root, diff)) = new_root.zip(diff.clone()) else { return Ok(()) };
            put(&self.inner, self.path(root, "stateDiff"), diff).await
        };
        let file = async {
            let packed =
                gzip(file, MAX_OBJECT_BYTES).map_err(|error| Error::Refused(error.to_string()))?;
            put(&self.outer, self.key(id.hash), packed.into()).await
        };
        let validation = self.put_validation(*id, validation);
        tokio::try_join!(self.put_execution(id.hash, &execution), by_root, file, validation)?;
        Ok(())
    }

    /// Stores the outcome of a block's execution, and nothing else.
    pub async fn put_execution(&self, hash: B256, execution: &Execution) -> Result<()> {
        put(&self.inner, self.path(hash, "execution"), codec::encode(execution)?).await
    }

    /// The outcome that a Sapwood publisher stored for the block `hash`.
    pub async fn execution_by_hash(&self, hash: B256) -> Result<Option<Execution>> {
        self.get(hash, "execution").await
    }

    /// The outcome for the block `hash`, whose header and whose parent's header have these state
    /// roots. `None` when nothing is stored, or not yet.
    ///
    /// Leafage's copy may belong to another block with the same root, so check the diff's parent
    /// root. Genesis has no parent: pass zero.
    pub async fn execution(
        &self,
        hash: B256,
        root: B256,
        parent_root: B256,
    ) -> Result<Option<Execution>> {
        match self.execution_by_hash(hash).await? {
            // A chain that computes no roots shows nothing by leaving them equal.
            None if root.is_zero() => Ok(None),
            None if root == parent_root => Ok(Some(Execution::Diff { rlp: None, rules: None })),
            None => {
                let diff = self.diff_by_root(root).await?;
                Ok(diff.map(|rlp| Execution::Diff { rlp: Some(rlp), rules: None }))
            }
            stored => Ok(stored),
        }
    }

    /// Leafage's copy of the last diff that led to this state root.
    pub async fn diff_by_root(&self, root: B256) -> Result<Option<Bytes>> {
        read(&*self.inner, &self.path(root, "stateDiff"), "a state diff").await
    }

    /// A block's BlockFile as JSON, if it is stored.
    pub async fn block_file(&self, hash: B256) -> Result<Option<Vec<u8>>> {
        let unpack = |packed: Bytes| {
            gunzip(&packed, MAX_OBJECT_BYTES)
                .map_err(|e| Error::Decode { what: "a BlockFile", reason: e.to_string() })
        };
        read(&*self.outer, &self.key(hash), "a BlockFile").await?.map(unpack).transpose()
    }

    /// Stores a block's validation, unless it has one.
    pub async fn put_validation(&self, block: BlockId, validation: &BlockValidation) -> Result<()> {
        let (key, body) = (self.validation_key(block), codec::encode(validation)?);
        match self.outer.put_opts(&key, body.into(), PutMode::Create.into()).await {
            Ok(_) | Err(object_store::Error::AlreadyExists { .. }) => Ok(()),
            Err(error) => Err(unavailable(error)),
        }
    }

    /// A block's validation, if it is stored.
    pub async fn validation(&self, block: BlockId) -> Result<Option<BlockValidation>> {
        let stored = read(&*self.outer, &self.validation_key(block), BlockValidation::NAME).await?;
        stored.map(|bytes| codec::decode(&bytes)).transpose()
    }

    /// Sets a block's `is_fork`. Returns what it was, or `None` if the block has no validation.
    pub async fn mark_fork(&self, block: BlockId, is_fork: bool) -> Result<Option<bool>> {
        let Some(mut validation) = self.validation(block).await? else { return Ok(None) };
        let was = std::mem::replace(&mut validation.is_fork, is_fork);
        if was != is_fork {
            put(&self.outer, self.validation_key(block), codec::encode(&validation)?).await?;
        }
        Ok(Some(was))
    }

    /// The hashes of the blocks at this height that have a validation, ascending.
    pub async fn validated_at(&self, height: u64) -> Result<Vec<B256>> {
        let listing = self.outer.list(Some(&self.key(height)));
        let objects: Vec<_> = listing.try_collect().await.map_err(unavailable)?;
        let mut hashes: Vec<B256> =
            objects.iter().filter_map(|object| object.location.filename()?.parse().ok()).collect();
        hashes.sort_unstable();
        Ok(hashes)
    }

    /// Removes what execution stored for a block. Call it before [`Objects::delete_block`], since
    /// the header says where some of it is.
    pub async fn delete_executed(&self, hash: B256) -> Result<()> {
        match self.header(hash).await {
            Ok(Some(header)) => {
                let block = BlockId { number: header.number, hash };
                delete(&self.outer, self.validation_key(block)).await?;
                if let Ok(root) = B256::try_from(&header.state_root[..]) {
                    delete(&self.inner, self.path(root, "stateDiff")).await?;
                }
            }
            Ok(None) | Err(Error::Decode { .. }) => {}
            Err(error) => return Err(error),
        }
        delete(&self.outer, self.key(hash)).await?;
        delete(&self.inner, self.path(hash, "execution")).await
    }

    /// Stores one of a snapshot's objects.
    pub async fn put_snapshot(&self, name: &str, body: Bytes) -> Result<()> {
        put(&self.inner, self.key(format_args!("snapshots/{name}")), body).await
    }

    /// One of a snapshot's objects, if it is stored.
    pub async fn snapshot(&self, name: &str) -> Result<Option<Bytes>> {
        read(&*self.inner, &self.key(format_args!("snapshots/{name}")), "a snapshot").await
    }

    fn key(&self, name: impl std::fmt::Display) -> Path {
        format!("{}/{name}", self.chain.joined('/')).into()
    }

    fn validation_key(&self, block: BlockId) -> Path {
        self.key(format_args!("{}/{}", block.number, block.hash))
    }
}

async fn put(store: &impl ObjectStore, key: Path, body: Bytes) -> Result<()> {
    store.put(&key, body.into()).await.map(drop).map_err(unavailable)
}

async fn delete(store: &impl ObjectStore, key: Path) -> Result<()> {
    match store.delete(&key).await {
        Err(error) if !is_missing(&error) => Err(unavailable(error)),
        _ => Ok(()),
    }
}

const DIFF: u8 = b'D';
const UNAVAILABLE: u8 = b'U';
const DIVERGED: u8 = b'X';

/// A tag, then the rules' digest (zero for none) and the diff, or the reason.
impl Encoding for Execution {
    const NAME: &'static str = "the outcome of an execution";

    fn to_stored(&self) -> Attempt<Vec<u8>> {
        Ok(match self {
            Self::Diff { rlp, rules } => {
                let (rules, rlp) = (rules.unwrap_or_default(), rlp.as_deref().unwrap_or_default());
                [&[DIFF], rules.as_slice(), rlp].concat()
            }
            Self::Unavailable(reason) => [&[UNAVAILABLE], reason.as_bytes()].concat(),
            Self::Diverged(reason) => [&[DIVERGED], reason.as_bytes()].concat(),
        })
    }

    fn from_stored(bytes: &[u8]) -> Attempt<Self> {
        match bytes {
            [DIFF, rest @ ..] => {
                let (rules, rlp) = rest.split_first_chunk().ok_or("it is cut short")?;
                Ok(Self::Diff {
                    rlp: (!rlp.is_empty()).then(|| Bytes::copy_from_slice(rlp)),
                    rules: Some(B256::new(*rules)).filter(|rules| !rules.is_zero()),
                })
            }
            [UNAVAILABLE, reason @ ..] => Ok(Self::Unavailable(str::from_utf8(reason)?.into())),
            [DIVERGED, reason @ ..] => Ok(Self::Diverged(str::from_utf8(reason)?.into())),
            _ => Err("this build does not know its format".into()),
        }
    }
}

impl Encoding for BlockValidation {
    const NAME: &'static str = "a BlockValidation";

    fn to_stored(&self) -> Attempt<Vec<u8>> {
        gzip(&serde_json::to_vec(self)?, MAX_VALIDATION_BYTES)
    }

    fn from_stored(bytes: &[u8]) -> Attempt<Self> {
        Ok(serde_json::from_slice(&gunzip(bytes, MAX_VALIDATION_BYTES)?)?)
    }
}
