//! How nodes say that a block does not exist. Clients match on geth's words, so these are used.

use crate::{
    error::Error,
    rpc::{BlockParam, Data, Route, Spec},
    stack::{Answer, Outcome},
};

pub(super) fn answer(spec: &Spec, block: BlockParam, head: u64) -> Outcome {
    let traces = spec.name.starts_with("debug_") || spec.name.starts_with("trace_");
    let text = match (block, spec.route) {
        _ if spec.leafage => return Err(Error::NotOnChain),
        (BlockParam::Finalized, _) => "finalized block not found".into(),
        (BlockParam::Safe, _) => "safe block not found".into(),
        (BlockParam::Hash { .. }, Route::Range { .. }) => "unknown block".into(),
        (_, Route::Range { .. }) => {
            let text = "block range extends beyond current head block";
            return Err(Error::InvalidParams(text.into()));
        }
        (BlockParam::Number(number), _) if spec.name == "eth_feeHistory" => {
            format!("request beyond head block: requested {number}, head {head}").into()
        }
        (BlockParam::Number(number), _) if traces => format!("block #{number} not found").into(),
        (BlockParam::Hash { hash, .. }, _) if traces => format!("block {hash} not found").into(),
        _ if spec.data != Data::State => return Ok(Answer::local("null")),
        (BlockParam::Hash { .. }, _) => "header for hash not found".into(),
        _ => "header not found".into(),
    };
    Err(Error::UnknownBlock(text))
}
