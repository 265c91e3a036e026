//! The one codec between Sapwood's records and the bytes that Leafage reads and writes.
//! Readers ignore members that they do not know.

use std::io::{Read, Write};

use alloy_primitives::{B256, U64};
use bytes::Bytes;
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use prost::Message;
use sapwood_chain::{BlockId, BlockRef, hash_bytes, parse_hash};
use sapwood_sdk::v1::{self, Pool};
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// The most that a record may unpack to.
pub const MAX_UNPACKED_BYTES: u64 = 256 << 20;

type Attempt<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// A record with a stored form.
pub trait Encoding: Sized {
    /// What to call it in an error.
    const NAME: &'static str;
    /// Its stored form.
    fn to_stored(&self) -> Attempt<Vec<u8>>;
    /// The record in a stored form.
    fn from_stored(bytes: &[u8]) -> Attempt<Self>;
}

/// A record's stored form.
pub fn encode<T: Encoding>(record: &T) -> Result<Bytes> {
    let refuse = |error| Error::Refused(format!("cannot encode {}: {error}", T::NAME));
    record.to_stored().map(Bytes::from).map_err(refuse)
}

/// The record in a stored form.
pub fn decode<T: Encoding>(bytes: &[u8]) -> Result<T> {
    T::from_stored(bytes).map_err(|e| Error::Decode { what: T::NAME, reason: e.to_string() })
}

fn gzip(bytes: &[u8]) -> Attempt<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes)?;
    Ok(encoder.finish()?)
}

fn gunzip(bytes: &[u8]) -> Attempt<Vec<u8>> {
    let mut plain = Vec::new();
    if GzDecoder::new(bytes).take(MAX_UNPACKED_BYTES + 1).read_to_end(&mut plain)? as u64
        > MAX_UNPACKED_BYTES
    {
        return Err(format!("it unpacks to more than {MAX_UNPACKED_BYTES} bytes").into());
    }
    Ok(plain)
}

fn optional_hash(bytes: &[u8]) -> Attempt<Option<B256>> {
    Ok((!bytes.is_empty()).then(|| parse_hash(bytes)).transpose()?)
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Context {
    hash: B256,
    parent_hash: B256,
    block_number: u64,
    timestamp: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Published {
    change_type: u64,
    new_blocks: Vec<Context>,
    drop_blocks: Option<Vec<Context>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    finalized: Option<BlockId>,
    #[serde(default, skip_serializing_if = "is_default")]
    epoch: u64,
}

impl Encoding for v1::PublishedRecord {
    const NAME: &'static str = "a block change notification";

    fn to_stored(&self) -> Attempt<Vec<u8>> {
        let contexts = |blocks| -> Attempt<Vec<Context>> {
            let context = |BlockRef { number, hash, parent_hash, timestamp }| Context {
                hash,
                parent_hash,
                block_number: number,
                timestamp,
            };
            Ok(BlockRef::parse_all(blocks)?.into_iter().map(context).collect())
        };
        let reorg = !self.drop_blocks.is_empty();
        gzip(&serde_json::to_vec(&Published {
            change_type: if reorg { 2 } else { 1 },
            new_blocks: contexts(&self.new_blocks)?,
            drop_blocks: reorg.then(|| contexts(&self.drop_blocks)).transpose()?,
            finalized: BlockId::parse_optional(&self.finalized)?,
            epoch: self.epoch,
        })?)
    }

    fn from_stored(bytes: &[u8]) -> Attempt<Self> {
        let stored: Published = serde_json::from_slice(&gunzip(bytes)?)?;
        let block = |Context { hash, parent_hash, block_number, timestamp }| {
            BlockRef { number: block_number, hash, parent_hash, timestamp }.into()
        };
        if stored.new_blocks.is_empty() {
            return Err("newBlocks is empty".into());
        }
        Ok(Self {
            new_blocks: stored.new_blocks.into_iter().map(block).collect(),
            drop_blocks: stored.drop_blocks.into_iter().flatten().map(block).collect(),
            finalized: stored.finalized.map(Into::into),
            epoch: stored.epoch,
        })
    }
}

#[derive(Serialize, Deserialize)]
struct Confirmed {
    chain_id: u64,
    block_id: B256,
    block_height: u64,
    block_timestamp: u64,
    is_fork: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    parent_id: Option<B256>,
    #[serde(skip_serializing_if = "Option::is_none")]
    finalized: Option<BlockId>,
    #[serde(default, skip_serializing_if = "is_default")]
    epoch: u64,
}

impl Encoding for v1::ConfirmedRecord {
    const NAME: &'static str = "a confirmed-block notification";

    fn to_stored(&self) -> Attempt<Vec<u8>> {
        let block = self.block.as_ref().ok_or("it names no block")?;
        gzip(&serde_json::to_vec(&Confirmed {
            chain_id: self.chain_id,
            block_id: parse_hash(&block.hash)?,
            block_height: block.number,
            block_timestamp: block.timestamp,
            is_fork: self.is_fork,
            parent_id: optional_hash(&block.parent_hash)?,
            finalized: BlockId::parse_optional(&self.finalized)?,
            epoch: self.epoch,
        })?)
    }

    fn from_stored(bytes: &[u8]) -> Attempt<Self> {
        let stored: Confirmed = serde_json::from_slice(&gunzip(bytes)?)?;
        Ok(Self {
            chain_id: stored.chain_id,
            block: Some(v1::BlockRef {
                number: stored.block_height,
                hash: hash_bytes(stored.block_id),
                parent_hash: stored.parent_id.map(hash_bytes).unwrap_or_default(),
                timestamp: stored.block_timestamp,
            }),
            is_fork: stored.is_fork,
            finalized: stored.finalized.map(Into::into),
            epoch: stored.epoch,
        })
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Head {
    latest_block_number: U64,
    #[serde(skip_serializing_if = "Option::is_none")]
    hash: Option<B256>,
    #[serde(skip_serializing_if = "Option::is_none")]
    parent_hash: Option<B256>,
    #[serde(skip_serializing_if = "Option::is_none")]
    finalized: Option<BlockId>,
}

impl Encoding for v1::HeadRecord {
    const NAME: &'static str = "lastBlockNumber";

    fn to_stored(&self) -> Attempt<Vec<u8>> {
        Ok(serde_json::to_vec(&Head {
            latest_block_number: U64::from(self.number),
            hash: optional_hash(&self.hash)?,
            parent_hash: optional_hash(&self.parent_hash)?,
            finalized: BlockId::parse_optional(&self.finalized)?,
        })?)
    }

    fn from_stored(bytes: &[u8]) -> Attempt<Self> {
        let stored: Head = serde_json::from_slice(bytes)?;
        Ok(Self {
            number: stored.latest_block_number.to(),
            hash: stored.hash.map(hash_bytes).unwrap_or_default(),
            parent_hash: stored.parent_hash.map(hash_bytes).unwrap_or_default(),
            finalized: stored.finalized.map(Into::into),
        })
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Node {
    #[serde(default)]
    state_type: i32,
    address: String,
    port: u16,
    #[serde(default)]
    node_type: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    weight: Option<i64>,
    #[serde(default, skip_serializing_if = "is_default")]
    source: String,
    #[serde(default, skip_serializing_if = "is_default")]
    url: String,
    /// A pool that `nodeType` cannot express.
    #[serde(default, skip_serializing_if = "is_default")]
    pool: String,
}

const ADDED_POOLS: [(&str, Pool); 2] =
    [("probed", Pool::Unspecified), ("fallback", Pool::Fallback)];

impl Encoding for v1::NodeRecord {
    const NAME: &'static str = "a node record";

    fn to_stored(&self) -> Attempt<Vec<u8>> {
        let added = ADDED_POOLS.iter().find(|(_, pool)| *pool == self.pool());
        Ok(serde_json::to_vec(&Node {
            state_type: self.state,
            address: self.address.clone(),
            port: self.port.try_into()?,
            node_type: if self.pool() == Pool::Archive { 2 } else { 1 },
            weight: self.weight.map(Into::into),
            source: self.source.clone(),
            url: self.url.clone(),
            pool: added.map(|(name, _)| (*name).to_owned()).unwrap_or_default(),
        })?)
    }

    fn from_stored(bytes: &[u8]) -> Attempt<Self> {
        let stored: Node = serde_json::from_slice(bytes)?;
        let stated = if stored.node_type == 2 { Pool::Archive } else { Pool::State };
        let added = ADDED_POOLS.iter().find(|(name, _)| *name == stored.pool);
        Ok(Self {
            address: stored.address,
            port: stored.port.into(),
            pool: added.map_or(stated, |&(_, pool)| pool).into(),
            state: stored.state_type,
            weight: stored.weight.map(|weight| weight.try_into().unwrap_or(0)),
            source: stored.source,
            url: stored.url,
        })
    }
}

#[derive(Serialize, Deserialize)]
struct Checker {
    id: String,
    address: String,
}

impl Encoding for v1::CheckerRecord {
    const NAME: &'static str = "a checker record";

    fn to_stored(&self) -> Attempt<Vec<u8>> {
        Ok(serde_json::to_vec(&Checker { id: self.id.clone(), address: self.address.clone() })?)
    }

    fn from_stored(bytes: &[u8]) -> Attempt<Self> {
        let Checker { id, address } = serde_json::from_slice(bytes)?;
        Ok(Self { id, address })
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Writer {
    node_x_bucket: String,
    chain_table_bucket: String,
    region: String,
    brokers: Option<Vec<String>>,
    topic: String,
    #[serde(skip_serializing_if = "is_default")]
    leases_leader_key: bool,
}

impl Encoding for v1::WriterRecord {
    const NAME: &'static str = "a writer record";

    fn to_stored(&self) -> Attempt<Vec<u8>> {
        Ok(serde_json::to_vec(&Writer {
            node_x_bucket: self.inner_bucket.clone(),
            chain_table_bucket: self.outer_bucket.clone(),
            region: self.region.clone(),
            brokers: Some(self.brokers.clone()),
            topic: self.topic.clone(),
            leases_leader_key: self.leases_leader_key,
        })?)
    }

    fn from_stored(bytes: &[u8]) -> Attempt<Self> {
        let stored: Writer = serde_json::from_slice(bytes)?;
        Ok(Self {
            inner_bucket: stored.node_x_bucket,
            outer_bucket: stored.chain_table_bucket,
            region: stored.region,
            brokers: stored.brokers.unwrap_or_default(),
            topic: stored.topic,
            leases_leader_key: stored.leases_leader_key,
        })
    }
}

#[derive(Serialize, Deserialize)]
struct Halt {
    finalized: Option<BlockId>,
    conflicting: Option<BlockId>,
    role: String,
    time: u64,
}

impl Encoding for v1::HaltRecord {
    const NAME: &'static str = "a halt record";

    fn to_stored(&self) -> Attempt<Vec<u8>> {
        Ok(serde_json::to_vec(&Halt {
            finalized: BlockId::parse_optional(&self.finalized)?,
            conflicting: BlockId::parse_optional(&self.conflicting)?,
            role: self.role.clone(),
            time: self.time,
        })?)
    }

    fn from_stored(bytes: &[u8]) -> Attempt<Self> {
        let Halt { finalized, conflicting, role, time } = serde_json::from_slice(bytes)?;
        let (finalized, conflicting) = (finalized.map(Into::into), conflicting.map(Into::into));
        Ok(Self { finalized, conflicting, role, time })
    }
}

impl Encoding for u64 {
    const NAME: &'static str = "a decimal number";

    fn to_stored(&self) -> Attempt<Vec<u8>> {
        Ok(self.to_string().into_bytes())
    }

    fn from_stored(bytes: &[u8]) -> Attempt<Self> {
        Ok(serde_json::from_slice(bytes)?)
    }
}

impl Encoding for v1::Header {
    const NAME: &'static str = "a header";

    fn to_stored(&self) -> Attempt<Vec<u8>> {
        gzip(self.json.as_bytes())
    }

    fn from_stored(bytes: &[u8]) -> Attempt<Self> {
        Ok(sapwood_chain::json::header(&gunzip(bytes)?)?)
    }
}

impl Encoding for v1::BlockLogs {
    const NAME: &'static str = "a block's logs";

    fn to_stored(&self) -> Attempt<Vec<u8>> {
        gzip(&self.encode_to_vec())
    }

    fn from_stored(bytes: &[u8]) -> Attempt<Self> {
        Ok(Self::decode(Bytes::from(gunzip(bytes)?))?)
    }
}
