//! A position as the text that clients keep.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use prost::Message;
use sapwood_chain::BlockId;
use sapwood_sdk::v1::Cursor;

use super::{error::Ended, position::Position};

const FORMAT_VERSION: u32 = 1;

impl Position {
    pub(crate) fn to_cursor(self, chain_id: u64) -> String {
        let cursor = Cursor {
            chain_id,
            first: self.first,
            tip: self.tip.map(Into::into),
            last_final: self.last_final.map(Into::into),
            format_version: FORMAT_VERSION,
        };
        BASE64_URL_SAFE_NO_PAD.encode(cursor.encode_to_vec())
    }

    pub(crate) fn from_cursor(text: &str, chain_id: u64) -> Result<Self, Ended> {
        let read = || {
            let cursor = Cursor::decode(&*BASE64_URL_SAFE_NO_PAD.decode(text).ok()?).ok()?;
            let position = Self {
                first: cursor.first,
                tip: BlockId::parse_optional(&cursor.tip).ok()?,
                last_final: BlockId::parse_optional(&cursor.last_final).ok()?,
            };
            let valid = cursor.format_version == FORMAT_VERSION && position.is_consistent();
            valid.then_some((cursor.chain_id, position))
        };
        match read().ok_or(Ended::Malformed)? {
            (id, position) if id == chain_id => Ok(position),
            (other, _) => Err(Ended::WrongChain(other)),
        }
    }
}

#[cfg(test)]
mod tests {
    use sapwood_chain::B256;

    use super::*;

    fn id(number: u64) -> Option<BlockId> {
        Some(BlockId { number, hash: B256::repeat_byte(7) })
    }

    #[test]
    fn a_cursor_that_was_cut_short_is_refused() {
        let position = Position { first: 3, tip: id(9), last_final: id(5) };
        let text = position.to_cursor(1);
        assert_eq!(Position::from_cursor(&text, 1), Ok(position));
        assert_eq!(Position::from_cursor(&text, 2), Err(Ended::WrongChain(1)));
        for length in 0..text.len() {
            assert_eq!(Position::from_cursor(&text[..length], 1), Err(Ended::Malformed));
        }
    }

    #[test]
    fn an_impossible_position_is_refused() {
        for (tip, last_final) in
            [(None, id(5)), (id(2), None), (id(5), id(6)), (id(5), id(2)), (id(u64::MAX), None)]
        {
            let text = Position { first: 3, tip, last_final }.to_cursor(1);
            assert_eq!(Position::from_cursor(&text, 1), Err(Ended::Malformed));
        }
    }
}
