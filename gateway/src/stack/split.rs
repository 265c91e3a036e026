//! Fetches in pieces a range of logs that a backend refuses, or may have cut short.

use memchr::memmem;
use sapwood_upstream::{ErrorKind, Reply, TransportError};

use super::{Answer, Detour, Next, Outcome, Pin, Query, Span, detour, onward};
use crate::error::Error;

const MOST_PIECES: u64 = 2000;
/// Where providers are known to stop without an error.
const SILENT_CAPS: [usize; 2] = [1000, 10_000];
/// How nodes and providers say that a range or its result is too large.
const TOO_MUCH: [&str; 10] = [
    "range",
    "more than",
    "too many",
    "too large",
    "too big",
    "exceed",
    "limited to",
    "max results",
    "timeout",
    "timed out",
];

pub(super) fn split<S: Next<Query>>(query: Query, next: S) -> Detour<S::Future> {
    match query.pin {
        Pin::Blocks(span) if span.first < span.last && query.method.spec.name == "eth_getLogs" => {
            detour(in_pieces(query, span, next))
        }
        _ => onward(query, next),
    }
}

fn is_too_much(outcome: &Outcome) -> bool {
    match outcome.as_ref().map(|answer| &answer.reply) {
        Ok(Reply::Result(json)) => {
            SILENT_CAPS.contains(&memmem::find_iter(json, br#""logIndex""#).count())
        }
        Ok(Reply::Error(error)) => {
            let text = error.message.to_ascii_lowercase();
            error.kind() == ErrorKind::Other && TOO_MUCH.iter().any(|words| text.contains(words))
        }
        Err(error) => matches!(error, Error::Backend(TransportError::Status { status: 413, .. })),
    }
}

async fn in_pieces(query: Query, whole: Span, next: impl Next<Query>) -> Outcome {
    let limit = query.chain().config.load().limits.reply_bytes;
    let (mut first, mut length, mut merged) =
        (whole.first, whole.last - whole.first + 1, Vec::new());
    let mut taken_in_a_row = 0;
    for _ in 0..MOST_PIECES {
        let last = whole.last.min(first.saturating_add(length - 1));
        // The anchor stays, so every piece is checked against the same branch.
        let piece = Span { first, last, hash: whole.hash.filter(|_| last == whole.last), ..whole };
        let outcome = next.run(Query { pin: Pin::Blocks(piece), ..query.clone() }).await;
        if first < last && is_too_much(&outcome) {
            (length, taken_in_a_row) = ((last - first).div_ceil(2), 0);
            continue;
        }
        let answer = outcome?;
        let Some(json) = answer.result().filter(|_| piece != whole) else { return Ok(answer) };
        let logs = json.strip_prefix(b"[").and_then(|json| json.strip_suffix(b"]"));
        let logs = logs.ok_or_else(Error::malformed)?.trim_ascii();
        if merged.len() + logs.len() > limit {
            return Err(TransportError::TooLarge(limit).into());
        }
        merged.extend((merged.len() > 1 && !logs.is_empty()).then_some(b','));
        merged.extend(merged.is_empty().then_some(b'['));
        merged.extend_from_slice(logs);
        if last == whole.last {
            merged.push(b']');
            return Ok(Answer { reply: Reply::Result(merged.into()), ..answer });
        }
        // One dense stretch must not make small pieces of all the rest.
        (first, taken_in_a_row) = (last + 1, taken_in_a_row + 1);
        length = length.saturating_mul(if taken_in_a_row % 8 == 0 { 2 } else { 1 });
    }
    let to = first.saturating_sub(1);
    Err(Error::OverLimit(format!(
        "the backends need over {MOST_PIECES} calls for this block range; end it at block {to}"
    )))
}
