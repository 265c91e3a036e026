//! Every way in which a client can name a block.

use alloy_primitives::B256;
use sapwood_chain::json::parse_quantity;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::envelope::Text;
use crate::error::Error;

/// A block as a client named it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BlockParam {
    Latest,
    Pending,
    Safe,
    Finalized,
    Number(u64),
    Hash { hash: B256, require_canonical: bool },
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Object<'a> {
    #[serde(borrow)]
    block_number: Option<&'a RawValue>,
    block_hash: Option<B256>,
    require_canonical: Option<bool>,
    #[serde(borrow, rename = "block_id")]
    block_id: Option<&'a RawValue>,
    #[serde(rename = "type")]
    relation: Option<Relation>,
}

#[derive(Deserialize, PartialEq)]
enum Relation {
    Equals,
    Contains,
}

impl BlockParam {
    /// Reads a tag, number, hash, EIP-1898 object or Leafage context. The flag is set for Leafage's
    /// `Contains`: any block from that one on.
    pub(crate) fn parse(json: &str) -> Result<(Self, bool), Error> {
        Self::read(json).ok_or(Error::InvalidParams(
            "invalid block: expected a tag, a 0x number, a 32-byte hash, or an object with one of \
             blockNumber, blockHash and block_id"
                .into(),
        ))
    }

    fn read(json: &str) -> Option<(Self, bool)> {
        if !json.starts_with('{') {
            return Some((Self::scalar(json)?, false));
        }
        let object: Object = serde_json::from_str(json).ok()?;
        match (object.block_number, object.block_hash, object.block_id) {
            (Some(number), None, None) => {
                let number = Self::scalar(number.get())?;
                (!matches!(number, Self::Hash { .. })).then_some((number, false))
            }
            (None, Some(hash), None) => {
                let require_canonical = object.require_canonical == Some(true);
                Some((Self::Hash { hash, require_canonical }, false))
            }
            (None, None, Some(id)) => {
                Some((Self::read(id.get())?.0, object.relation? == Relation::Contains))
            }
            _ => None,
        }
    }

    fn scalar(json: &str) -> Option<Self> {
        if json == "null" {
            return Some(Self::Latest);
        }
        if !json.starts_with('"') {
            return json.parse().ok().map(Self::Number);
        }
        let Text(text) = serde_json::from_str(json).ok()?;
        Some(match &*text {
            "latest" => Self::Latest,
            "pending" => Self::Pending,
            "safe" => Self::Safe,
            "finalized" => Self::Finalized,
            "earliest" => Self::Number(0),
            hash if hash.len() == 66 => {
                Self::Hash { hash: hash.parse().ok()?, require_canonical: false }
            }
            number => Self::Number(parse_quantity(number)?),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::{BlockParam::*, *};

    #[test]
    fn every_form_is_read_and_a_hash_is_never_a_number() {
        let hash = B256::with_last_byte(7);
        let by_hash = |require_canonical| Hash { hash, require_canonical };
        for (json, expected) in [
            ("null".to_owned(), (Latest, false)),
            (r#""0x0""#.to_owned(), (Number(0), false)),
            (r#"{"blockNumber":"safe"}"#.to_owned(), (Safe, false)),
            (format!(r#""{hash}""#), (by_hash(false), false)),
            (
                format!(r#"{{"blockHash":"{hash}","requireCanonical":true}}"#),
                (by_hash(true), false),
            ),
            (r#"{"block_id":"0x7","type":"Contains"}"#.to_owned(), (Number(7), true)),
            (
                r#"{"block_id":{"blockNumber":"0x7"},"type":"Equals"}"#.to_owned(),
                (Number(7), false),
            ),
        ] {
            assert_eq!(BlockParam::parse(&json).unwrap(), expected, "{json}");
        }
    }

    #[test]
    fn anything_else_is_invalid_params() {
        let both = format!(r#"{{"blockNumber":"0x1","blockHash":"{}"}}"#, B256::ZERO);
        let too_high = r#""0x10000000000000000""#;
        for json in
            ["{}", "[]", "-1", r#""7""#, r#""0x""#, r#"{"block_id":"0x7"}"#, too_high, &both]
        {
            assert_eq!(BlockParam::parse(json).unwrap_err().code(), -32602, "{json}");
        }
    }
}
