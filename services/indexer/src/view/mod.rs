//! Views: sums and counts of events, by key.
//! Invariant: a row changes a view only through [`View::weigh`], so weight -1 undoes weight 1.

mod field;
mod spec;

use std::cmp::Ordering;

use alloy_primitives::{Address, B256};
use field::Field;
pub(crate) use field::{Kind, Sum};
use serde::Serialize;
use smallvec::SmallVec;
pub use spec::ViewSpec;
use twox_hash::XxHash3_64;

use crate::row::Row;

/// A view's id, and then one word for each of its keys.
pub(crate) type Key = SmallVec<[u8; 72]>;

/// A checked definition. A stored view is kept for as long as its definition stays the same.
#[derive(Clone, Debug, Serialize)]
pub struct View {
    pub(crate) name: String,
    #[serde(skip)]
    pub(crate) id: u64,
    #[serde(skip)]
    pub(crate) chain: Option<u64>,
    /// Sorted.
    pub(crate) contracts: Vec<Address>,
    /// `None` is the first deployment among the contracts.
    pub(crate) from: Option<u64>,
    /// Whether its values must equal the contract's `balanceOf`.
    pub(crate) is_balances: bool,
    pub(crate) keys: Vec<(String, Kind)>,
    terms: Vec<Term>,
}

/// What one kind of event adds.
#[derive(Clone, Debug, Serialize)]
struct Term {
    topic: B256,
    topics: usize,
    words: usize,
    conditions: Vec<Condition>,
    key: Vec<Field>,
    /// `None` counts.
    sum: Option<Field>,
    subtract: bool,
}

#[derive(Clone, Debug, Serialize)]
struct Condition {
    field: Field,
    /// Whether a smaller, an equal and a greater value pass.
    passes: [bool; 3],
    value: B256,
}

impl Condition {
    fn holds(&self, row: &Row<'_>) -> bool {
        let [less, equal, greater] = self.passes;
        match self.field.kind.compare(self.field.read(row), self.value) {
            Ordering::Less => less,
            Ordering::Equal => equal,
            Ordering::Greater => greater,
        }
    }
}

impl Term {
    /// ERC-20 and ERC-721 transfers share a topic, and differ in their layout.
    fn applies(&self, row: &Row<'_>) -> bool {
        row.topics.len() == self.topics
            && row.topics[0] == self.topic.0
            && row.data.len() / 32 >= self.words
            && self.conditions.iter().all(|condition| condition.holds(row))
    }
}

/// Whether a row is being added or taken back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Weight {
    Add,
    Retract,
}

impl View {
    fn identified(mut self) -> serde_json::Result<Self> {
        self.id = XxHash3_64::oneshot(&serde_json::to_vec(&self)?);
        Ok(self)
    }

    pub(crate) fn prefix(&self) -> Key {
        Key::from_slice(&self.id.to_be_bytes())
    }

    /// Topic 0 of each event that it reads.
    pub(crate) fn topics(&self) -> Vec<B256> {
        let mut topics: Vec<_> = self.terms.iter().map(|term| term.topic).collect();
        topics.sort_unstable();
        topics.dedup();
        topics
    }

    /// Whether `row` is of one of its contracts.
    pub(crate) fn reads(&self, row: &Row<'_>) -> bool {
        self.contracts.binary_search(row.address.into()).is_ok()
    }

    /// Hands `change` each key that `row` affects, and the amount to add to it.
    pub(crate) fn weigh(&self, row: &Row<'_>, weight: Weight, mut change: impl FnMut(Key, Sum)) {
        if !self.reads(row) {
            return;
        }
        for term in self.terms.iter().filter(|term| term.applies(row)) {
            let mut key = self.prefix();
            term.key.iter().for_each(|field| key.extend_from_slice(field.read(row).as_slice()));
            let amount = term.sum.map_or(Sum::ONE, |field| field.kind.amount(field.read(row)));
            change(key, if term.subtract == (weight == Weight::Add) { -amount } else { amount });
        }
    }
}
