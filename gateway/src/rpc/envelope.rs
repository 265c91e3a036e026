//! Reads a request or a batch. Ids and params stay the bytes that the client sent.

use std::borrow::Cow;

use bytes::Bytes;
use sapwood_upstream::present;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::value::RawValue;

use super::Method;
use crate::{Limits, error::Error};

const NULL: Bytes = Bytes::from_static(b"null");

/// A request body.
#[derive(Debug)]
pub(crate) enum Envelope {
    Single(Item),
    Batch(Vec<Item>),
}

/// One request.
#[derive(Debug)]
pub(crate) struct Item {
    /// `None` for a notification.
    pub(crate) id: Option<Bytes>,
    /// Its method and params.
    pub(crate) call: Result<(Method, Bytes), Error>,
}

impl Envelope {
    /// The id, when it is one request and has one.
    pub(crate) fn id(&self) -> Option<&Bytes> {
        match self {
            Self::Single(item) => item.id.as_ref(),
            Self::Batch(_) => None,
        }
    }
}

#[derive(Deserialize)]
struct Members<'a> {
    #[serde(borrow)]
    jsonrpc: Option<&'a RawValue>,
    #[serde(borrow, default, deserialize_with = "present")]
    id: Option<&'a RawValue>,
    #[serde(borrow)]
    method: Option<&'a RawValue>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
}

/// A JSON string, borrowed unless it has escapes.
#[derive(Deserialize)]
pub(super) struct Text<'a>(#[serde(borrow)] pub(super) Cow<'a, str>);

pub(crate) fn parse(body: &Bytes, limits: &Limits) -> Result<Envelope, Error> {
    let text = str::from_utf8(body).map_err(|_| Error::Parse("the body is not UTF-8".into()))?;
    let text = text.trim_start_matches('\u{feff}').trim_ascii_start();
    if nests_deeper_than(text.as_bytes(), limits.nesting) {
        return Err(invalid(format!("it nests deeper than the limit of {}", limits.nesting)));
    }
    let syntax = |error: serde_json::Error| Error::Parse(error.to_string());
    if !text.starts_with('[') {
        return item(text, body).map(Envelope::Single).map_err(syntax);
    }
    let items: Vec<&RawValue> = serde_json::from_str(text).map_err(syntax)?;
    match items.len() {
        0 => Err(invalid("the batch is empty")),
        count if count > limits.batch_items => Err(invalid(format!(
            "the batch has {count} items, over the limit of {}",
            limits.batch_items
        ))),
        _ => {
            let items = items.iter().map(|json| item(json.get(), body));
            items.collect::<Result<_, _>>().map(Envelope::Batch).map_err(syntax)
        }
    }
}

/// Fails only when `text` is not JSON.
fn item(text: &str, body: &Bytes) -> serde_json::Result<Item> {
    let refused = |reason| Item { id: Some(NULL), call: Err(invalid(reason)) };
    let members = text.starts_with('{').then(|| serde_json::from_str::<Members>(text).ok());
    let Some(members) = members.flatten() else {
        serde_json::from_str::<IgnoredAny>(text)?;
        return Ok(refused("it must be an object that has each member once"));
    };
    let slice = |json: &RawValue| body.slice_ref(json.get().as_bytes());
    if members.id.is_some_and(|id| id.get().starts_with(['{', '[', 't', 'f'])) {
        return Ok(refused("id must be a string, a number or null"));
    }
    let id = members.id.map(slice);
    let name = members.method.and_then(|name| serde_json::from_str::<Text>(name.get()).ok());
    let reason = match (name, members.params) {
        _ if members.jsonrpc.map(RawValue::get) != Some(r#""2.0""#) => r#"jsonrpc must be "2.0""#,
        (_, Some(params)) if !params.get().starts_with(['[', '{']) => {
            "params must be an array or an object"
        }
        (Some(Text(name)), params) if !name.is_empty() => {
            let params = params.map_or(Bytes::from_static(b"[]"), slice);
            return Ok(Item { id, call: Ok((Method::named(&name), params)) });
        }
        _ => "method must be a name",
    };
    Ok(Item { id: id.or(Some(NULL)), ..refused(reason) })
}

fn invalid(reason: impl Into<Cow<'static, str>>) -> Error {
    Error::InvalidRequest(reason.into())
}

fn nests_deeper_than(json: &[u8], limit: usize) -> bool {
    if memchr::memchr2_iter(b'[', b'{', json).nth(limit).is_none() {
        return false;
    }
    let (mut depth, mut at) = (0_usize, 0);
    while let Some(byte) = json.get(at) {
        at += 1;
        match byte {
            b'[' | b'{' if depth == limit => return true,
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            b'"' => loop {
                let rest = json.get(at..).unwrap_or_default();
                let Some(found) = memchr::memchr2(b'"', b'\\', rest) else { return false };
                at += found + 1;
                if rest[found] == b'"' {
                    break;
                }
                at += 1;
            },
            _ => {}
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Envelope, Error> {
        parse(&Bytes::copy_from_slice(text.as_bytes()), &Limits::default())
    }

    fn single(text: &str) -> Item {
        match read(text) {
            Ok(Envelope::Single(item)) => item,
            other => panic!("{text}: {other:?}"),
        }
    }

    #[test]
    fn a_null_id_is_not_a_notification() {
        assert_eq!(single(r#"{"jsonrpc":"2.0","method":"a","id":null}"#).id, Some(NULL));
        assert_eq!(single(r#"{"jsonrpc":"2.0","method":"a"}"#).id, None);
    }

    #[test]
    fn an_escaped_method_name_is_the_same_method() {
        let item = single("\u{feff} {\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"eth\\u005fcall\"}");
        assert_eq!(item.call.unwrap().0.spec.name, "eth_call");
    }

    #[test]
    fn bad_requests_are_told_from_bad_json() {
        for text in ["", "{", r#"{"id":1,"id":2"#, "[{},", "{} x"] {
            assert_eq!(read(text).unwrap_err().code(), -32700, "{text}");
        }
        for text in [
            "1",
            "{}",
            r#"{"jsonrpc":"2.0","method":1}"#,
            r#"{"jsonrpc":"2.0","method":"a","method":"b"}"#,
            r#"{"jsonrpc":"2.0","method":"a","id":[]}"#,
            r#"{"jsonrpc":"2.0","method":"a","params":"b"}"#,
        ] {
            let item = single(text);
            assert_eq!((item.id, item.call.unwrap_err().code()), (Some(NULL), -32600), "{text}");
        }
    }

    #[test]
    fn brackets_in_strings_are_not_nesting() {
        assert!(!nests_deeper_than(br#"[["\"[[[[\\"],[]]"#, 2));
        assert!(nests_deeper_than(br#"[["\\",[]]]"#, 2));
    }
}
