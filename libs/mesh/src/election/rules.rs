//! Decides when a candidate may take a leader key. Pure.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use sapwood_sdk::v1::WriterRecord;

use crate::{Condition, Entry, LeaseId, codec};

/// How long a writer that is named and not registered has to register.
const REGISTER_WITHIN: Duration = Duration::from_secs(1);
/// How long a writer that is named, and is known to lease the key, has to do so.
const ACCEPT_WITHIN: Duration = Duration::from_secs(3);

/// What a candidate stands for.
#[derive(Clone, Debug)]
pub(super) struct Seat {
    pub(super) key: String,
    /// The key's value while this candidate leads.
    pub(super) value: Bytes,
    /// Where candidates register, each under the value that it would put.
    pub(super) roll: Option<String>,
    /// What must hold to take the seat, and to keep it.
    pub(super) requires: Option<Condition>,
}

/// Leave to take the key once `conditions` have held for `after`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Opening {
    pub(super) conditions: Vec<Condition>,
    pub(super) after: Duration,
}

impl Seat {
    /// The opening in `keys`, for a candidate that is registered under `own_lease`.
    ///
    /// A key with a lease is never taken, even when it names this candidate: its holder is alive,
    /// or the key is about to go. One without a lease is an operator's choice or Leafage's own.
    pub(super) fn opening(
        &self,
        keys: &BTreeMap<String, Entry>,
        own_lease: Option<LeaseId>,
    ) -> Option<Opening> {
        let held = keys.get(&self.key);
        if held.is_some_and(|held| held.lease.is_some()) || !self.is_allowed(keys) {
            return None;
        }
        let mut conditions = vec![Condition::unchanged(&self.key, held)];
        conditions.extend(self.requires.clone());
        let (Some(held), Some(roll)) = (held, &self.roll) else {
            return Some(Opening { conditions, after: Duration::ZERO });
        };
        let named = format!("{roll}{}", String::from_utf8_lossy(&held.value));
        let registered = keys.get(&named);
        let after = match registered.filter(|entry| entry.lease.is_some()) {
            None => REGISTER_WITHIN,
            Some(entry) if entry.lease == own_lease => Duration::ZERO,
            Some(entry) if leases_the_key(entry) => ACCEPT_WITHIN,
            // A live Leafage writer, which leads without a lease.
            Some(_) => return None,
        };
        conditions.push(Condition::unchanged(&named, registered));
        Some(Opening { conditions, after })
    }

    pub(super) fn is_allowed(&self, keys: &BTreeMap<String, Entry>) -> bool {
        self.requires.as_ref().is_none_or(|condition| condition.holds(keys))
    }
}

fn leases_the_key(registration: &Entry) -> bool {
    codec::decode::<WriterRecord>(&registration.value).is_ok_and(|writer| writer.leases_leader_key)
}
