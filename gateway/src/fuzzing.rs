//! The rules that the fuzz targets hold the gateway's parsers to.

use alloy_primitives::B256;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use bytes::Bytes;
use serde::de::IgnoredAny;

use crate::{
    Limits,
    error::Error,
    rpc::{
        BlockParam, Blocks, Method, Route, Target, Template,
        envelope::{self, Envelope},
    },
    stream::Position,
};

/// A body is refused as bad JSON only if it is, and is read only if it is not.
pub fn request(input: &[u8]) -> bool {
    let is_json = |json: &[u8]| {
        let text = str::from_utf8(json).map(|text| text.trim_start_matches('\u{feff}'));
        text.is_ok_and(|text| serde_json::from_str::<IgnoredAny>(text.trim_ascii_start()).is_ok())
    };
    let items = match envelope::parse(&Bytes::copy_from_slice(input), &Limits::default()) {
        Ok(Envelope::Single(item)) => vec![item],
        Ok(Envelope::Batch(items)) => items,
        Err(error) => {
            assert!(!matches!(error, Error::Parse(_)) || !is_json(input), "{error}");
            return false;
        }
    };
    assert!(is_json(input) && items.iter().flat_map(|item| &item.id).all(|id| is_json(id)));
    let calls = items.into_iter().filter_map(|item| item.call.ok());
    calls.filter(|(method, params)| pins(method, params)).count() > 0
}

/// Whatever else the params hold, those that are sent name the pinned block and no other.
fn pins(method: &Method, params: &[u8]) -> bool {
    let take_apart = |method: &Method, params: &[u8]| match method.spec.route {
        Route::Block(position, form) => Template::block(params, position, form).ok(),
        Route::Range { takes_hash } => Template::range(params, takes_hash).ok(),
        _ => None,
    };
    let Some((template, _)) = take_apart(method, params) else { return false };
    let (hash, seven) = (B256::repeat_byte(7), BlockParam::Number(7));
    let (target, pinned) = match method.spec.route {
        Route::Range { .. } => (Target::Numbers(7, 7), Blocks::Range(seven, seven)),
        Route::Block(_, crate::rpc::Form::Number(None)) => {
            (Target::Numbers(7, 7), Blocks::Exactly(seven))
        }
        _ => (
            Target::Hash(hash),
            Blocks::Exactly(BlockParam::Hash { hash, require_canonical: false }),
        ),
    };
    let (name, sent) = template.fill(method, target);
    assert_eq!(take_apart(&Method::named(name), &sent).map(|parts| parts.1), Some(pinned));
    true
}

/// A cursor that is read names the same position once it is written again. `input` is taken as
/// its text, and as the bytes within that.
pub fn cursor(input: &[u8]) -> bool {
    let texts = [String::from_utf8_lossy(input).into(), BASE64_URL_SAFE_NO_PAD.encode(input)];
    let read = texts.iter().filter_map(|text| Position::from_cursor(text, 1).ok());
    read.inspect(|at| assert_eq!(Position::from_cursor(&at.to_cursor(1), 1), Ok(*at))).count() > 0
}
