//! Headers, logs and quantities as Ethereum's JSON-RPC writes them, for any EVM chain.

use std::{collections::BTreeMap, io::Write};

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

/// Appends a log as `eth_getLogs`, a filter or a subscription gives it.
pub fn write_log(out: &mut Vec<u8>, indexed: &v1::IndexedLog, removed: bool) {
    let (Some(block), Some(log)) = (&indexed.block, &indexed.log) else {
        return out.extend_from_slice(b"null");
    };
    write_hex(out, r#"{"address":"#, &log.address);
    out.extend_from_slice(br#","topics":["#);
    for (at, topic) in log.topics.iter().enumerate() {
        write_hex(out, if at == 0 { "" } else { "," }, topic);
    }
    write_hex(out, r#"],"data":"#, &log.data);
    write_hex(out, r#","blockHash":"#, &block.hash);
    write_hex(out, r#","transactionHash":"#, &log.transaction_hash);
    let known_time = Some(("blockTimestamp", indexed.timestamp)).filter(|time| time.1 != 0);
    let quantities = [
        ("blockNumber", block.number),
        ("transactionIndex", log.transaction_index.into()),
        ("logIndex", log.log_index.into()),
    ];
    // Writing to a vector cannot fail.
    for (name, value) in quantities.into_iter().chain(known_time) {
        let _ = write!(out, r#","{name}":"{value:#x}""#);
    }
    let _ = write!(out, r#","removed":{removed}}}"#);
}

fn write_hex(out: &mut Vec<u8>, before: &str, bytes: &[u8]) {
    out.extend_from_slice(before.as_bytes());
    out.extend_from_slice(b"\"0x");
    let start = out.len();
    out.resize(start + 2 * bytes.len(), 0);
    hex::encode_to_slice(bytes, &mut out[start..]).expect("two digits for each byte");
    out.push(b'"');
}
