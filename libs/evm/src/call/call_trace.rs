//! Writes frames as geth's `callTracer` does.

use alloy_primitives::{Address, B256, Bytes, U64, U256};
use serde::{Deserialize, Serialize};

use super::{
    frames::{Entry, Frame},
    outcome::{opcode_name, revert_reason},
};

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Options {
    only_top_call: bool,
    with_log: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Call<'a> {
    from: Address,
    gas: U64,
    gas_used: U64,
    #[serde(skip_serializing_if = "Option::is_none")]
    to: Option<Address>,
    input: &'a Bytes,
    #[serde(skip_serializing_if = "Option::is_none")]
    output: Option<&'a Bytes>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    revert_reason: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    logs: Vec<Log<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<U256>,
    r#type: String,
}

#[derive(Serialize)]
struct Log<'a> {
    address: Address,
    topics: &'a [B256],
    data: &'a Bytes,
    index: U64,
    /// The calls that the frame made before it.
    position: U64,
}

impl<'a> Call<'a> {
    fn of(frame: &'a Frame, options: Options) -> Self {
        let (mut logs, mut calls) = (Vec::new(), 0);
        for entry in frame.entries.iter().filter(|_| options.with_log && !frame.undone) {
            match entry {
                Entry::Frame(_) => calls += usize::from(!options.only_top_call),
                Entry::Log(index, log) => logs.push(Log {
                    address: log.address,
                    topics: log.topics(),
                    data: &log.data.data,
                    index: U64::from(*index),
                    position: U64::from(calls),
                }),
            }
        }
        let reason = frame.error.as_ref().and_then(|_| revert_reason(&frame.output));
        Self {
            from: frame.from,
            gas: U64::from(frame.gas),
            gas_used: U64::from(frame.gas_used),
            to: frame.to,
            input: &frame.input,
            output: Some(&frame.output).filter(|output| !output.is_empty()),
            error: frame.error.as_deref(),
            revert_reason: reason.filter(|reason| !reason.is_empty()),
            logs,
            value: frame.value,
            r#type: opcode_name(frame.opcode),
        }
    }
}

/// The nested JSON, written without recursion.
pub(super) fn write(frames: &[Frame], options: Options) -> serde_json::Result<Vec<u8>> {
    let mut json = Vec::new();
    // The frames whose `calls` are still open, outermost first.
    let mut open = Vec::new();
    for (index, frame) in frames.iter().enumerate() {
        while open.last().copied() != frame.parent {
            open.pop();
            json.extend_from_slice(b"]}");
        }
        if json.last() == Some(&b'}') {
            json.push(b',');
        }
        serde_json::to_writer(&mut json, &Call::of(frame, options))?;
        if options.only_top_call {
            break;
        }
        if frame.children().next().is_some() {
            json.pop();
            json.extend_from_slice(br#","calls":["#);
            open.push(index);
        }
    }
    json.extend(b"]}".repeat(open.len()));
    Ok(json)
}
