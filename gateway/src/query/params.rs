//! Checks the fields of a request, and writes them as JSON-RPC params.

use alloy_primitives::{U256, hex};
use sapwood_sdk::v1::{BlockSelector, BlockTag, ContractCall, block_selector::Block};

use crate::error::Error;

fn wrong_length(field: &str, expected: &str, bytes: &[u8]) -> Error {
    Error::InvalidParams(
        format!("`{field}` is {expected} bytes; this one has {}", bytes.len()).into(),
    )
}

fn fixed(field: &str, length: usize, bytes: &[u8]) -> Result<String, Error> {
    if bytes.len() != length {
        return Err(wrong_length(field, &length.to_string(), bytes));
    }
    Ok(format!(r#""0x{}""#, hex::encode(bytes)))
}

pub(super) fn address(field: &str, bytes: &[u8]) -> Result<String, Error> {
    fixed(field, 20, bytes)
}

pub(super) fn amount(field: &str, bytes: &[u8]) -> Result<U256, Error> {
    let amount = U256::try_from_be_slice(bytes).filter(|_| bytes.len() <= 32);
    amount.ok_or_else(|| wrong_length(field, "at most 32", bytes))
}

pub(super) fn block(selector: Option<BlockSelector>) -> Result<String, Error> {
    let BlockSelector { block, or_later } = selector.unwrap_or_default();
    let block = match block.unwrap_or(Block::Tag(0)) {
        Block::Number(number) => format!(r#""{number:#x}""#),
        Block::Hash(hash) => fixed("hash", 32, &hash)?,
        Block::Tag(tag) => match BlockTag::try_from(tag) {
            Ok(BlockTag::Unspecified | BlockTag::Latest) => r#""latest""#.to_owned(),
            Ok(BlockTag::Safe) => r#""safe""#.to_owned(),
            Ok(BlockTag::Finalized) => r#""finalized""#.to_owned(),
            Err(_) => return Err(Error::InvalidParams(format!("{tag} is not a block tag").into())),
        },
    };
    Ok(if or_later { format!(r#"{{"block_id":{block},"type":"Contains"}}"#) } else { block })
}

pub(super) fn call(call: &ContractCall) -> Result<String, Error> {
    let ContractCall { from, to, input, value, gas, gas_price } = call;
    // Every node reads `data`; older ones ignore `input`.
    let mut json = format!(r#"{{"data":"0x{}""#, hex::encode(input));
    for (name, bytes) in [("from", from), ("to", to)] {
        if !bytes.is_empty() {
            json += &format!(r#","{name}":{}"#, address(name, bytes)?);
        }
    }
    let (value, price) = (amount("value", value)?, amount("gas_price", gas_price)?);
    for (name, amount) in [("value", value), ("gas", U256::from(*gas)), ("gasPrice", price)] {
        if !amount.is_zero() {
            json += &format!(r#","{name}":"{amount:#x}""#);
        }
    }
    Ok(json + "}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_fields_that_are_set_are_sent() {
        assert_eq!(call(&ContractCall::default()).unwrap(), r#"{"data":"0x"}"#);
        let (to, value) = (vec![0xaa; 20].into(), vec![0, 1, 0].into());
        let json = call(&ContractCall { to, value, gas: 10, ..Default::default() }).unwrap();
        let to = "aa".repeat(20);
        assert_eq!(json, format!(r#"{{"data":"0x","to":"0x{to}","value":"0x100","gas":"0xa"}}"#));
    }

    #[test]
    fn a_field_of_the_wrong_size_is_named() {
        let error = call(&ContractCall { from: vec![1; 19].into(), ..Default::default() });
        assert_eq!(error.unwrap_err().to_string(), "`from` is 20 bytes; this one has 19");
        assert!(amount("slot", &[0; 33]).is_err());
        for bad in [Block::Hash(vec![1; 31].into()), Block::Tag(9)] {
            assert!(block(Some(BlockSelector { block: Some(bad), or_later: false })).is_err());
        }
    }
}
