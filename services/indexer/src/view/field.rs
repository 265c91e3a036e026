//! The one-word values of an event that views read straight from a log.

use std::cmp::Ordering;

use alloy_primitives::{Address, B256, I256, Signed, U256, hex};
use anyhow::{Context, Result, bail};
use sapwood_sdk::events::{DynSolType, Signature};
use serde::Serialize;

use crate::row::Row;

/// Stands for the address that emitted the log.
const CONTRACT: &str = "$contract";

/// Wide enough that no number of 256-bit values that a chain can hold overflows it.
pub(crate) type Sum = Signed<320, 5>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub(crate) enum Kind {
    Address,
    Bool,
    Uint,
    Int,
    Bytes(usize),
}

impl Kind {
    fn of(declared: &DynSolType) -> Option<Self> {
        match declared {
            DynSolType::Address => Some(Self::Address),
            DynSolType::Bool => Some(Self::Bool),
            DynSolType::Uint(_) => Some(Self::Uint),
            DynSolType::Int(_) => Some(Self::Int),
            DynSolType::FixedBytes(length) => Some(Self::Bytes(*length)),
            _ => None,
        }
    }

    pub(crate) fn parse(self, text: &str) -> Result<B256> {
        let declared = match self {
            Self::Address => DynSolType::Address,
            Self::Bool => DynSolType::Bool,
            Self::Uint => DynSolType::Uint(256),
            Self::Int => DynSolType::Int(256),
            Self::Bytes(length) => DynSolType::FixedBytes(length),
        };
        let word = declared.coerce_str(text).ok().and_then(|value| value.as_word());
        word.with_context(|| format!("`{text}` is not of the type {declared}"))
    }

    pub(crate) fn show(self, word: &[u8; 32]) -> String {
        match self {
            Self::Address => hex::encode_prefixed(&word[12..]),
            Self::Bool => (*word != [0; 32]).to_string(),
            Self::Uint => U256::from_be_bytes(*word).to_string(),
            Self::Int => I256::from_be_bytes(*word).to_string(),
            Self::Bytes(length) => hex::encode_prefixed(&word[..length]),
        }
    }

    pub(super) fn compare(self, left: B256, right: B256) -> Ordering {
        match self {
            Self::Int => I256::from_be_bytes(left.0).cmp(&I256::from_be_bytes(right.0)),
            _ => left.cmp(&right),
        }
    }

    pub(crate) fn amount(self, word: B256) -> Sum {
        let negative = self == Self::Int && word[0] >= 0x80;
        let mut wide = [if negative { 0xff } else { 0 }; Sum::BYTES];
        wide[Sum::BYTES - 32..].copy_from_slice(word.as_slice());
        Sum::from_be_bytes(wide)
    }
}

#[derive(Clone, Copy, Debug, Serialize)]
enum Place {
    Contract,
    Topic(usize),
    /// A word of the data.
    Word(usize),
}

#[derive(Clone, Copy, Debug, Serialize)]
pub(super) struct Field {
    place: Place,
    pub(super) kind: Kind,
}

/// The words that a value takes in the data, unless it is stored behind an offset.
fn inline_words(declared: &DynSolType) -> Option<usize> {
    match declared {
        DynSolType::Bytes | DynSolType::String | DynSolType::Array(_) => None,
        DynSolType::FixedArray(item, count) => Some(inline_words(item)?.saturating_mul(*count)),
        DynSolType::Tuple(members) => members.iter().map(inline_words).sum(),
        _ => Some(1),
    }
}

/// The topics, and the least words of data, that the first `count` parameters take.
pub(super) fn layout(event: &Signature, count: usize) -> (usize, usize) {
    event.parameters[..count].iter().fold((1, 0), |(topics, words), next| match next.indexed {
        true => (topics + 1, words),
        false => (topics, words.saturating_add(inline_words(&next.kind).unwrap_or(1))),
    })
}

impl Field {
    pub(super) fn find(event: &Signature, name: &str) -> Result<Self> {
        if name == CONTRACT {
            return Ok(Self { place: Place::Contract, kind: Kind::Address });
        }
        let Some(at) = event.parameters.iter().position(|known| known.name == name) else {
            let names: Vec<_> = event.parameters.iter().map(|known| &*known.name).collect();
            bail!("{} has no `{name}`, only {names:?} and {CONTRACT}", event.name);
        };
        let (parameter, (topic, word)) = (&event.parameters[at], layout(event, at));
        let (place, kind) = match (parameter.indexed, Kind::of(&parameter.kind)) {
            (true, kind) => (Place::Topic(topic), kind.unwrap_or(Kind::Bytes(32))),
            (false, Some(kind)) => (Place::Word(word), kind),
            (false, None) => bail!(
                "`{name}` is a {}; a view reads numbers, addresses, bools and bytes1 to bytes32",
                parameter.kind
            ),
        };
        Ok(Self { place, kind })
    }

    /// `row` must have the event's layout.
    pub(super) fn read(&self, row: &Row<'_>) -> B256 {
        let word: B256 = match self.place {
            Place::Contract => return Address::from(row.address).into_word(),
            Place::Topic(at) => row.topics[at].into(),
            Place::Word(at) => row.data.as_chunks::<32>().0[at].into(),
        };
        // Old compilers left other bits above an address.
        if self.kind == Kind::Address { Address::from_word(word).into_word() } else { word }
    }
}
