//! A call's params with the block taken out, so that the pinned block can be put in its place.

use std::{collections::BTreeMap, io::Write};

use alloy_primitives::{B256, hex};
use bytes::Bytes;
use serde_json::value::RawValue;
use smallvec::SmallVec;

use super::{BlockParam, Form, Method, Route};
use crate::error::Error;

/// The blocks that a call names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Blocks {
    Exactly(BlockParam),
    /// The head, provided that it is this block or a descendant.
    AtLeast(BlockParam),
    /// Both ends inclusive.
    Range(BlockParam, BlockParam),
}

/// What to put in a template.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Target {
    Hash(B256),
    /// Both ends inclusive; the same for a method that takes one block.
    Numbers(u64, u64),
}

/// Params with a gap. Everything else is the text that the client sent.
#[derive(Clone, Debug)]
pub(crate) struct Template {
    text: Bytes,
    gap: Option<usize>,
}

/// The elements of positional params.
pub(crate) fn positional(params: &[u8]) -> Result<SmallVec<[&RawValue; 4]>, Error> {
    serde_json::from_slice(params)
        .map_err(|_| Error::InvalidParams("params must be an array".into()))
}

fn missing(position: usize) -> Error {
    Error::InvalidParams(format!("missing value for required argument {position}").into())
}

impl Template {
    /// Params that are sent as they are.
    pub(crate) fn verbatim(params: Bytes) -> Self {
        Self { text: params, gap: None }
    }

    /// Takes out the block at `position`.
    pub(crate) fn block(
        params: &[u8],
        position: usize,
        form: Form,
    ) -> Result<(Self, Blocks), Error> {
        let items = positional(params)?;
        let required = matches!(form, Form::Number(_) | Form::Hash | Form::NumberOrHash);
        if items.len() < position + usize::from(required || position == 0) {
            return Err(missing(items.len()));
        }
        let mut text = opening(&items[..position], params.len());
        let mut given = items.get(position).map(|json| json.get()).filter(|json| *json != "null");
        if form == Form::Member {
            [given] = open_object(&mut text, given.unwrap_or("{}"), ["blockNumber"])?;
            text.extend_from_slice(br#""blockNumber":"#);
        }
        let (block, at_least) = BlockParam::parse(given.unwrap_or("null"))?;
        match (form, block) {
            (Form::Hash, BlockParam::Hash { .. }) => {}
            (Form::Hash, _) => return Err(Error::InvalidParams("expected a block hash".into())),
            (Form::Number(_), BlockParam::Hash { .. }) => {
                return Err(Error::InvalidParams("expected a block number or tag".into()));
            }
            _ => {}
        }
        let rest = items.get(position + 1..).unwrap_or_default();
        let template = Self::close(text, form == Form::Member, rest);
        Ok((template, if at_least { Blocks::AtLeast(block) } else { Blocks::Exactly(block) }))
    }

    /// Takes the range out of a filter.
    pub(crate) fn range(params: &[u8], takes_hash: bool) -> Result<(Self, Blocks), Error> {
        let items = positional(params)?;
        let (filter, rest) = items.split_first().ok_or_else(|| missing(0))?;
        let mut text = opening(&[], params.len());
        let names = ["fromBlock", "toBlock", "blockHash"];
        let [from, to, hash] = open_object(&mut text, filter.get(), names)?;
        let bound = |json: Option<&str>, absent| match json.map(BlockParam::parse).transpose()? {
            Some((BlockParam::Hash { .. }, _) | (_, true)) => {
                Err(Error::InvalidParams("fromBlock and toBlock take a number or a tag".into()))
            }
            parsed => Ok(parsed.map_or(absent, |(block, _)| block)),
        };
        let blocks = match hash.map(BlockParam::parse).transpose()? {
            None => {
                // Parity-style trace filters begin at genesis; log filters at the head.
                let first = if takes_hash { BlockParam::Latest } else { BlockParam::Number(0) };
                Blocks::Range(bound(from, first)?, bound(to, BlockParam::Latest)?)
            }
            Some(_) if from.is_some() || to.is_some() => {
                return Err(Error::InvalidParams(
                    "invalid argument 0: cannot specify both BlockHash and FromBlock/ToBlock, \
                     choose one or the other"
                        .into(),
                ));
            }
            Some((hash @ BlockParam::Hash { .. }, _)) if takes_hash => Blocks::Exactly(hash),
            Some(_) => return Err(Error::InvalidParams("invalid blockHash".into())),
        };
        Ok((Self::close(text, true, rest), blocks))
    }

    fn close(mut text: Vec<u8>, in_object: bool, rest: &[&RawValue]) -> Self {
        let gap = Some(text.len());
        text.extend(in_object.then_some(b'}'));
        for json in rest {
            text.push(b',');
            text.extend_from_slice(json.get().as_bytes());
        }
        text.push(b']');
        Self { text: text.into(), gap }
    }

    /// The text, and where its gap is. Two templates are the same call only if both are equal.
    pub(crate) fn parts(&self) -> (&Bytes, Option<usize>) {
        (&self.text, self.gap)
    }

    /// The method and params to send.
    pub(crate) fn fill<'a>(&self, method: &'a Method, target: Target) -> (&'a str, Bytes) {
        let mut name = method.name();
        let Some(gap) = self.gap else { return (name, self.text.clone()) };
        let (before, after): (&str, &str) = match (method.spec.route, target) {
            (Route::Range { .. }, Target::Hash(_)) => (r#""blockHash":"#, ""),
            (Route::Range { .. }, Target::Numbers(..)) => (r#""toBlock":"#, ""),
            (Route::Block(_, Form::Context), _) => (r#"{"block_id":"#, r#","type":"Equals"}"#),
            (Route::Block(_, Form::Any | Form::NumberSafest | Form::Member), Target::Hash(_)) => {
                (r#"{"blockHash":"#, "}")
            }
            (Route::Block(_, Form::Number(Some(by_hash))), Target::Hash(_)) => {
                name = by_hash;
                ("", "")
            }
            _ => ("", ""),
        };
        let mut text = Vec::with_capacity(self.text.len() + 100);
        text.extend_from_slice(&self.text[..gap]);
        text.extend_from_slice(before.as_bytes());
        // Writing to a vector cannot fail.
        let _ = match (target, method.spec.route) {
            (Target::Hash(hash), _) => {
                write!(text, r#""{}""#, hex::Buffer::<32, true>::new().format(&hash.0))
            }
            (Target::Numbers(from, to), Route::Range { .. }) => {
                write!(text, r#""{to:#x}","fromBlock":"{from:#x}""#)
            }
            (Target::Numbers(_, number), _) => write!(text, r#""{number:#x}""#),
        };
        text.extend_from_slice(after.as_bytes());
        text.extend_from_slice(&self.text[gap..]);
        (name, text.into())
    }
}

fn opening(items: &[&RawValue], capacity: usize) -> Vec<u8> {
    let mut text = Vec::with_capacity(capacity + 2);
    text.push(b'[');
    for json in items {
        text.extend_from_slice(json.get().as_bytes());
        text.push(b',');
    }
    text
}

/// Writes an object's opening and every member but those named, whose values it returns.
/// Names match in any case, as they do in geth.
fn open_object<'a, const N: usize>(
    text: &mut Vec<u8>,
    json: &'a str,
    names: [&str; N],
) -> Result<[Option<&'a str>; N], Error> {
    let malformed = |_| Error::InvalidParams("expected an object".into());
    let members: BTreeMap<String, &RawValue> = serde_json::from_str(json).map_err(malformed)?;
    let mut taken = [None; N];
    text.push(b'{');
    for (name, value) in members {
        match names.iter().position(|wanted| wanted.eq_ignore_ascii_case(&name)) {
            Some(_) if value.get() == "null" => {}
            Some(index) => taken[index] = Some(value.get()),
            None if !name.is_ascii() => {
                return Err(Error::InvalidParams(format!("unknown member {name:?}").into()));
            }
            None => {
                serde_json::to_writer(&mut *text, &name).map_err(malformed)?;
                text.push(b':');
                text.extend_from_slice(value.get().as_bytes());
                text.push(b',');
            }
        }
    }
    Ok(taken)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const HASH: B256 = B256::with_last_byte(7);

    fn sent(name: &str, params: Value, target: Target) -> (String, Value) {
        let (method, params) = (Method::named(name), params.to_string());
        let (template, _) = match method.spec.route {
            Route::Block(position, form) => Template::block(params.as_bytes(), position, form),
            _ => Template::range(params.as_bytes(), true),
        }
        .unwrap();
        let (name, params) = template.fill(&method, target);
        (name.to_owned(), serde_json::from_slice(&params).unwrap())
    }

    #[test]
    fn the_pinned_block_replaces_the_clients_and_nothing_else_changes() {
        let by_hash = |name, params| sent(name, params, Target::Hash(HASH));
        let object = json!({ "blockHash": HASH });
        assert_eq!(by_hash("eth_call", json!([{}])).1, json!([{}, object]));
        assert_eq!(
            by_hash("eth_call", json!([{}, "latest", {"a": 1}])).1,
            json!([{}, object, {"a": 1}])
        );
        assert_eq!(
            by_hash("eth_getBlockByNumber", json!(["0x7", true])),
            ("eth_getBlockByHash".to_owned(), json!([HASH, true]))
        );
        assert_eq!(
            by_hash("getAddressNonce", json!(["0xab"])).1,
            json!(["0xab", { "block_id": HASH, "type": "Equals" }])
        );
        assert_eq!(
            by_hash("eth_callMany", json!([[], { "transactionIndex": 1 }])).1,
            json!([[], { "transactionIndex": 1, "blockNumber": object }])
        );
    }

    #[test]
    fn a_filter_cannot_keep_a_range_of_its_own_under_another_spelling() {
        let filter = json!([{ "address": "0xab", "TOBLOCK": "latest", "blockHash": null }]);
        assert_eq!(
            sent("eth_getLogs", filter, Target::Numbers(1, 16)).1,
            json!([{ "address": "0xab", "fromBlock": "0x1", "toBlock": "0x10" }])
        );
    }
}
