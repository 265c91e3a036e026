//! The object that selects logs in JSON-RPC, and the logs of a step that it selects.

use std::ops::RangeInclusive;

use alloy_primitives::Bytes;
use sapwood_chain::json;
use sapwood_sdk::v1::{BlockId, IndexedLog, Log, LogFilter, Step, TopicFilter};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::{
    error::Error,
    rpc::BlockParam,
    stream::{Filter, Taken},
};

pub(super) struct Criteria {
    filter: Filter,
    heights: RangeInclusive<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Object<'a> {
    address: Option<AnyOf>,
    topics: Option<Vec<Option<AnyOf>>>,
    #[serde(borrow)]
    from_block: Option<&'a RawValue>,
    #[serde(borrow)]
    to_block: Option<&'a RawValue>,
    #[serde(borrow)]
    block_hash: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "hex text, or a list of it")]
enum AnyOf {
    Many(Vec<Option<Bytes>>),
    One(Bytes),
}

/// As in geth, a `null` among the alternatives allows every value.
fn values(given: Option<AnyOf>) -> Vec<bytes::Bytes> {
    match given {
        Some(AnyOf::One(value)) => vec![value.0],
        Some(AnyOf::Many(values)) => {
            values.into_iter().map(|v| Some(v?.0)).collect::<Option<_>>().unwrap_or_default()
        }
        None => Vec::new(),
    }
}

impl Criteria {
    pub(super) fn parse(json: &str) -> Result<Self, Error> {
        let invalid = |reason: &dyn std::fmt::Display| {
            Error::InvalidParams(format!("invalid filter: {reason}").into())
        };
        let object: Object = serde_json::from_str(json).map_err(|error| invalid(&error))?;
        let bound = |json: Option<&RawValue>, open| match json
            .map(|json| BlockParam::parse(json.get()))
            .transpose()?
        {
            Some((BlockParam::Number(number), _)) => Ok(number),
            Some((BlockParam::Latest, _)) | None => Ok(open),
            Some(_) => Err(invalid(&"its blocks are numbers or `latest`")),
        };
        let heights = bound(object.from_block, 0)?..=bound(object.to_block, u64::MAX)?;
        if heights.is_empty() || object.block_hash.is_some() {
            return Err(invalid(&"it needs a range of blocks, from the lower to the higher"));
        }
        let topics =
            object.topics.into_iter().flatten().map(|any| TopicFilter { any_of: values(any) });
        let filter =
            Filter::new(&LogFilter { addresses: values(object.address), topics: topics.collect() });
        Ok(Self { filter: filter.map_err(|error| invalid(&error))?, heights })
    }

    /// Each matching log of a step, as JSON.
    pub(super) fn logs(&self, Taken { step, header, logs, .. }: &Taken) -> Vec<String> {
        let logs = logs
            .iter()
            .filter(|_| self.heights.contains(&header.number))
            .flat_map(|block| &block.logs);
        let text = |log: &Log| {
            let block = Some(BlockId { number: header.number, hash: header.hash.clone() });
            let indexed = IndexedLog { block, timestamp: header.timestamp, log: Some(log.clone()) };
            let mut text = Vec::new();
            json::write_log(&mut text, &indexed, *step == Step::Undo);
            String::from_utf8(text).expect("hex and names are ASCII")
        };
        logs.filter(|log| self.filter.matches(log)).map(text).collect()
    }
}
