//! The methods that read only headers.

use alloy_eips::{BlockId as BlockParam, eip1559::BaseFeeParams};
use alloy_primitives::{B256, U64};
use sapwood_chain::json;
use serde_json::json;

use super::{
    Outcome, error,
    request::{Params, Selector},
};
use crate::{Kind, role::Context};

pub(super) const METHODS: [&str; 8] = [
    "eth_blockNumber",
    "eth_baseFee",
    "eth_getBlockByNumber",
    "eth_getBlockByHash",
    "getLatestBlock",
    "getBlockByHeight",
    "getBlockById",
    "blockIsValid",
];

pub(super) fn answer(context: &Context, method: &str, params: &[u8]) -> Outcome {
    let (params, view) = (Params::split(params)?, context.serving_view()?);
    let block = match method {
        "eth_blockNumber" | "getLatestBlock" => BlockParam::latest(),
        "eth_baseFee" => params.optional(0)?.unwrap_or_default(),
        "eth_getBlockByNumber" => BlockParam::Number(params.required(0)?),
        "getBlockByHeight" => BlockParam::number(params.required::<U64>(0)?.to()),
        _ => BlockParam::hash(params.required::<B256>(0)?),
    };
    let at = match context.find(&view, Selector { block, or_later: false }) {
        // Only a node that has every block can say that this one is not among them.
        Err(lack)
            if method == "blockIsValid"
                && context.config.kind == Kind::Archive
                && lack.code == -39007 =>
        {
            return Ok("false".into());
        }
        found => found?,
    };
    let (header, text) = (at.block.context.header(), &at.block.json);
    let result = match method {
        "eth_blockNumber" => json!(U64::from(header.number)),
        "eth_baseFee" => json!(header.next_block_base_fee(BaseFeeParams::ethereum()).unwrap_or(0)),
        "blockIsValid" => json!(at.is_canonical),
        "eth_getBlockByNumber" | "eth_getBlockByHash" => {
            return Ok(text.replacen('{', r#"{"transactions":[],"uncles":[],"#, 1).into());
        }
        _ => json::leafage_block(&json::header(text.as_bytes()).map_err(|e| error(-39005, e))?),
    };
    Ok(result.to_string().into())
}
