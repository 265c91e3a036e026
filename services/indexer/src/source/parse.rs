//! Reads an `eth_getLogs` result into packed rows, with no allocation for each log.

use std::fmt;

use alloy_primitives::hex;
use sapwood_chain::json::parse_quantity;
use serde::{
    Deserialize, Deserializer,
    de::{Error, SeqAccess, Visitor},
};
use smallvec::SmallVec;

use crate::row::{MAX_TOPICS, Row, Rows};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Log<'a> {
    address: &'a str,
    #[serde(borrow)]
    topics: SmallVec<[&'a str; MAX_TOPICS]>,
    data: &'a str,
    block_number: &'a str,
    block_hash: &'a str,
    block_timestamp: Option<Timestamp>,
    transaction_hash: &'a str,
    transaction_index: &'a str,
    log_index: &'a str,
    #[serde(default)]
    removed: bool,
}

/// Nodes write it as a quantity or as a number.
struct Timestamp(u64);

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        let text = <&serde_json::value::RawValue>::deserialize(json)?.get().trim_matches('"');
        Ok(Self(sapwood_chain::json::parse_height(text).unwrap_or(0)))
    }
}

impl Log<'_> {
    fn push_to(&self, rows: &mut Rows, data: &mut Vec<u8>) -> Option<()> {
        let mut topics = [[0; 32]; MAX_TOPICS];
        let topics = topics.get_mut(..self.topics.len())?;
        for (text, topic) in self.topics.iter().zip(&mut *topics) {
            hex::decode_to_slice(text, topic).ok()?;
        }
        data.resize(self.data.len().checked_sub(2)? / 2, 0);
        hex::decode_to_slice(self.data, data).ok()?;
        rows.push(Row {
            timestamp: self.block_timestamp.as_ref().map_or(0, |time| time.0),
            block: parse_quantity(self.block_number)?,
            log_index: parse_quantity(self.log_index)?.try_into().ok()?,
            transaction_index: parse_quantity(self.transaction_index)?.try_into().ok()?,
            block_hash: &hex::decode_to_array(self.block_hash).ok()?,
            transaction_hash: &hex::decode_to_array(self.transaction_hash).ok()?,
            address: &hex::decode_to_array(self.address).ok()?,
            topics,
            data,
        });
        Some(())
    }
}

struct Logs(Rows);

impl<'de> Visitor<'de> for Logs {
    type Value = Rows;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of logs")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut logs: A) -> Result<Rows, A::Error> {
        let mut data = Vec::new();
        while let Some(log) = logs.next_element::<Log<'de>>()? {
            if log.removed {
                return Err(A::Error::custom("a final log is marked as removed"));
            }
            log.push_to(&mut self.0, &mut data)
                .ok_or_else(|| A::Error::custom("a malformed log"))?;
        }
        Ok(self.0)
    }
}

/// The logs, in chain order.
pub(super) fn rows(json: &[u8]) -> anyhow::Result<Rows> {
    let mut reader = serde_json::Deserializer::from_str(std::str::from_utf8(json)?);
    let rows = reader.deserialize_seq(Logs(Rows::with_capacity(json.len() / 2)))?;
    if rows.iter().is_sorted_by_key(|row| row.position()) {
        return Ok(rows);
    }
    let mut sorted: Vec<_> = rows.iter().collect();
    sorted.sort_by_key(Row::position);
    Ok(sorted.into_iter().collect())
}
