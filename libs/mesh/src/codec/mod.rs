//! The one codec between Sapwood's records and the bytes that Leafage reads and writes.
//! Readers ignore members that they do not know.

mod blocks;
mod entries;
mod gateway;
mod notifications;

use std::io::Write;

use alloy_primitives::B256;
use bytes::Bytes;
use flate2::{Compression, write::GzEncoder};
pub(crate) use gateway::usage;
use sapwood_chain::parse_hash;
use sapwood_upstream::{fits_unpacked, gunzip};

use crate::{Error, Result};

/// The most that an object may hold, packed or unpacked.
pub const MAX_OBJECT_BYTES: usize = 256 << 20;

pub(crate) type Attempt<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// A record with a stored form.
pub trait Encoding: Sized {
    /// What to call it in an error.
    const NAME: &'static str;
    /// Its stored form.
    fn to_stored(&self) -> Attempt<Vec<u8>>;
    /// The record in a stored form.
    fn from_stored(bytes: &[u8]) -> Attempt<Self>;
}

/// A record's stored form.
pub fn encode<T: Encoding>(record: &T) -> Result<Bytes> {
    let refuse = |error| Error::Refused(format!("cannot encode {}: {error}", T::NAME));
    record.to_stored().map(Bytes::from).map_err(refuse)
}

/// The record in a stored form.
pub fn decode<T: Encoding>(bytes: &[u8]) -> Result<T> {
    T::from_stored(bytes).map_err(|e| Error::Decode { what: T::NAME, reason: e.to_string() })
}

/// Refuses what [`gunzip`] would refuse under the same `limit`.
pub fn gzip(plain: &[u8], limit: usize) -> Attempt<Vec<u8>> {
    fits_unpacked(plain, limit)?;
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(plain)?;
    Ok(encoder.finish()?)
}

fn optional_hash(bytes: &[u8]) -> Attempt<Option<B256>> {
    Ok((!bytes.is_empty()).then(|| parse_hash(bytes)).transpose()?)
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
