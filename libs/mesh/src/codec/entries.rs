//! The values in the registry: plain JSON.

use alloy_primitives::{B256, U64};
use sapwood_chain::{BlockId, hash_bytes};
use sapwood_sdk::v1::{self, Pool};
use serde::{Deserialize, Serialize};

use super::{Attempt, Encoding, is_default, optional_hash};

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
