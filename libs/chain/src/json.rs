//! Headers, logs and quantities as Ethereum's JSON-RPC writes them, for any EVM chain.

use std::collections::BTreeMap;

use alloy_primitives::{Address, B256, Bytes, U64, U256, hex};
use sapwood_sdk::v1;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::{BlockId, BlockRef, hash_bytes};

/// Members of a block object that are not part of its header.
const BODY: [&str; 4] = ["transactions", "uncles", "withdrawals", "size"];

/// A `0x` quantity that fits 64 bits.
pub fn parse_quantity(text: &str) -> Option<u64> {
    let digits = text.strip_prefix("0x").or_else(|| text.strip_prefix("0X"))?;
    u64::from_str_radix(digits, 16).ok().filter(|_| !digits.starts_with('+'))
}

/// A number in `0x` hex or in decimal.
pub fn parse_height(text: &str) -> Option<u64> {
    parse_quantity(text).or_else(|| text.parse().ok().filter(|_| !text.starts_with('+')))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Link {
    number: U64,
    hash: B256,
    parent_hash: B256,
    timestamp: U64,
}

/// The reference in a block or header object.
pub fn block_ref(json: &[u8]) -> serde_json::Result<BlockRef> {
    let Link { number, hash, parent_hash, timestamp } = serde_json::from_slice(json)?;
    Ok(BlockRef { number: number.to(), hash, parent_hash, timestamp: timestamp.to() })
}

/// The header in a block or header object. Only its number, hashes and timestamp are required.
pub fn header(json: &[u8]) -> serde_json::Result<v1::Header> {
    let mut members: BTreeMap<String, &RawValue> = serde_json::from_slice(json)?;
    members.retain(|name, _| !BODY.contains(&name.as_str()));
    let json = serde_json::to_string(&members)?;
    let block = block_ref(json.as_bytes())?;

    let text = |name: &str| members.get(name).map(|value| value.get());
    let bytes = |name| text(name).and_then(|text| serde_json::from_str::<Bytes>(text).ok());
    let quantity = |name| Some(serde_json::from_str::<U256>(text(name)?).ok()?.saturating_to());
    Ok(v1::Header {
        number: block.number,
        hash: hash_bytes(block.hash),
        parent_hash: hash_bytes(block.parent_hash),
        timestamp: block.timestamp,
        state_root: bytes("stateRoot").unwrap_or_default().0,
        miner: bytes("miner").unwrap_or_default().0,
        gas_limit: quantity("gasLimit").unwrap_or(0),
        gas_used: quantity("gasUsed").unwrap_or(0),
        base_fee_per_gas: quantity("baseFeePerGas"),
        logs_bloom: bytes("logsBloom").unwrap_or_default().0,
        json,
    })
}

/// A header as Leafage's `getLatestBlock` and its kin return it.
pub fn leafage_block(header: &v1::Header) -> serde_json::Value {
    serde_json::json!({
        "id": hex::encode_prefixed(&header.hash),
        "height": header.number,
        "timestamp": header.timestamp,
        "parent_id": hex::encode_prefixed(&header.parent_hash),
        "base_fee_per_gas": header.base_fee_per_gas(),
        "miner": hex::encode_prefixed(&header.miner),
        "gas_limit": header.gas_limit,
        "gas_used": header.gas_used,
    })
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Log {
    address: Address,
    topics: Vec<B256>,
    data: Bytes,
    block_number: U64,
    block_hash: B256,
    log_index: U64,
    transaction_hash: B256,
    transaction_index: U64,
}

/// The logs in an `eth_getLogs` result, each with the block that it names.
pub fn logs(json: &[u8]) -> serde_json::Result<Vec<(BlockId, v1::Log)>> {
    let convert = |log: Log| {
        let block = BlockId { number: log.block_number.to(), hash: log.block_hash };
        let log = v1::Log {
            address: bytes::Bytes::copy_from_slice(log.address.as_slice()),
            topics: log.topics.into_iter().map(hash_bytes).collect(),
            data: log.data.0,
            log_index: log.log_index.saturating_to(),
            transaction_hash: hash_bytes(log.transaction_hash),
            transaction_index: log.transaction_index.saturating_to(),
        };
        (block, log)
    };
    Ok(serde_json::from_slice::<Vec<Log>>(json)?.into_iter().map(convert).collect())
}

/// A log of the block with this header, as a subscription or a filter sends it.
pub fn log(header: &v1::Header, log: &v1::Log, removed: bool) -> String {
    let topics: Vec<_> = log.topics.iter().map(hex::encode_prefixed).collect();
    format!(
        r#"{{"address":"0x{}","topics":{topics:?},"data":"0x{}","blockNumber":"{:#x}","blockHash":"0x{}","blockTimestamp":"{:#x}","transactionHash":"0x{}","transactionIndex":"{:#x}","logIndex":"{:#x}","removed":{removed}}}"#,
        hex::encode(&log.address),
        hex::encode(&log.data),
        header.number,
        hex::encode(&header.hash),
        header.timestamp,
        hex::encode(&log.transaction_hash),
        log.transaction_index,
        log.log_index,
    )
}
