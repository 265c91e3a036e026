//! Reads a node's JSON-RPC replies as typed results.

use alloy_primitives::{U256, hex};
use bytes::Bytes;
use sapwood_sdk::v1::{CallFailure, CallResult, Revert, call_result::Outcome, revert::Cause};
use sapwood_upstream::{ErrorKind, Reply, RpcError};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tonic::{Code, Status};

use crate::error::Error;

const ERROR_STRING: [u8; 4] = hex!("08c379a0");
const PANIC: [u8; 4] = hex!("4e487b71");

pub(super) fn result<T: DeserializeOwned>(reply: &Reply) -> Result<T, Status> {
    match reply {
        Reply::Result(json) => serde_json::from_slice(json).map_err(|_| Error::malformed().into()),
        Reply::Error(error) => Err(refusal(error)),
    }
}

pub(super) fn data(reply: &Reply) -> Result<Bytes, Status> {
    Ok(result::<alloy_primitives::Bytes>(reply)?.0)
}

pub(super) fn word(reply: &Reply) -> Result<Bytes, Status> {
    Ok(result::<U256>(reply)?.to_be_bytes_vec().into())
}

pub(super) fn call(reply: &Reply) -> Result<CallResult, Status> {
    let outcome = match reply {
        Reply::Error(error) if matches!(error.kind(), ErrorKind::Revert | ErrorKind::Other) => {
            revert(error).map(Outcome::Revert).unwrap_or_else(|| {
                Outcome::Failure(CallFailure { code: error.code, message: error.message.clone() })
            })
        }
        reply => Outcome::Output(data(reply)?),
    };
    Ok(CallResult { outcome: Some(outcome) })
}

fn refusal(error: &RpcError) -> Status {
    let code = match error.kind() {
        ErrorKind::Pruned | ErrorKind::PrunedOrUnknown => Code::OutOfRange,
        ErrorKind::UnknownBlock => Code::NotFound,
        ErrorKind::NeedsNative | ErrorKind::NoMethod => Code::Unimplemented,
        ErrorKind::Throttled => Code::ResourceExhausted,
        ErrorKind::Revert | ErrorKind::Other => Code::Unknown,
    };
    Status::new(code, &error.message)
}

/// `None` for any other way of failing, for which some nodes use the same code.
fn revert(error: &RpcError) -> Option<Revert> {
    let object: Value = serde_json::from_slice(&error.json).ok()?;
    let detail = object["data"].as_str().or(object["data"]["data"].as_str()).unwrap_or_default();
    let says_so = |text: &str| text.to_ascii_lowercase().contains("revert");
    let data =
        detail.rsplit(' ').next().and_then(|last| hex::decode(last.strip_prefix("0x")?).ok());
    let reverted = says_so(&error.message) || says_so(detail) || error.code == 3 && data.is_some();
    let data = data.unwrap_or_default();
    reverted.then(|| Revert { cause: cause(&data), data: data.into() })
}

fn cause(data: &[u8]) -> Option<Cause> {
    let (selector, body) = data.split_first_chunk()?;
    let word = |at: usize| Some(U256::from_be_slice(body.get(at..)?.get(..32)?));
    match *selector {
        PANIC => word(0)?.try_into().ok().map(Cause::PanicCode),
        ERROR_STRING => {
            let at: usize = word(0)?.try_into().ok()?;
            let length: usize = word(at)?.try_into().ok()?;
            let text = body.get(at + 32..)?.get(..length)?;
            Some(Cause::Reason(str::from_utf8(text).ok()?.to_owned()))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn outcome(code: i64, message: &str, data: Value) -> Result<Outcome, Code> {
        let json = json!({ "code": code, "message": message, "data": data }).to_string().into();
        let reply = Reply::Error(Box::new(RpcError { code, message: message.into(), json }));
        call(&reply).map(|result| result.outcome.unwrap()).map_err(|status| status.code())
    }

    #[test]
    fn a_revert_is_told_from_a_failure_in_each_clients_form() {
        let revert =
            |data: &'static [u8]| Ok(Outcome::Revert(Revert { data: data.into(), cause: None }));
        assert_eq!(outcome(3, "execution reverted", json!("0xabcd")), revert(&[0xab, 0xcd]));
        assert_eq!(outcome(-32000, "execution reverted", Value::Null), revert(&[]));
        assert_eq!(outcome(-32015, "VM execution error.", json!("Reverted 0xab")), revert(&[0xab]));
        assert_eq!(outcome(-32603, "Reverted: 0xab", json!({ "data": "0xab" })), revert(&[0xab]));
        for (code, message) in [(-32015, "VM execution error."), (-32000, "out of gas")] {
            let failure = Outcome::Failure(CallFailure { code, message: message.into() });
            assert_eq!(outcome(code, message, json!("Out of gas")), Ok(failure));
        }
        assert_eq!(outcome(-32000, "missing trie node", Value::Null), Err(Code::OutOfRange));
    }

    #[test]
    fn a_cause_is_read_only_from_whole_data() {
        let word = |number: u64| U256::from(number).to_be_bytes_vec();
        let error = [&ERROR_STRING[..], &word(32), &word(2), b"no"].concat();
        assert_eq!(cause(&error), Some(Cause::Reason("no".into())));
        assert!((0..error.len()).all(|length| cause(&error[..length]).is_none()));
        assert_eq!(cause(&[&ERROR_STRING[..], &word(u64::MAX)].concat()), None);
        assert_eq!(cause(&[&PANIC[..], &word(0x11)].concat()), Some(Cause::PanicCode(0x11)));
    }
}
