//! The name of a chain in paths, keys and topics.

use std::{fmt, str::FromStr};

/// A chain id, and in version mode the version of its pipeline. Displays as `1` or `1-abc`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ChainKey {
    /// The EIP-155 chain id.
    pub id: u64,
    /// The version, in version mode.
    pub version: Option<String>,
}

/// Why a text names no chain.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ChainKeyError {
    /// It has none of the accepted forms.
    #[error("a chain is named by its id, in decimal or 0x hex, or as ID-VERSION")]
    Malformed,
    /// It is well formed, and not served here.
    #[error("chain {0} is not served here")]
    Unknown(ChainKey),
    /// It is empty, and there is not exactly one chain.
    #[error("name a chain: {} served here", match .0 { 0 => "none is".into(), n => format!("{n} are") })]
    Ambiguous(usize),
}

impl ChainKey {
    /// A chain with no version.
    pub fn new(id: u64) -> Self {
        Self { id, version: None }
    }

    /// `1`, or `1{separator}abc` in version mode.
    pub fn joined(&self, separator: char) -> String {
        match &self.version {
            Some(version) => format!("{}{separator}{version}", self.id),
            None => self.id.to_string(),
        }
    }
}

impl fmt::Display for ChainKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.joined('-'))
    }
}

impl FromStr for ChainKey {
    type Err = ChainKeyError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (id, version) = text.split_once('-').map_or((text, None), |(id, v)| (id, Some(v)));
        let id = crate::json::parse_height(id).ok_or(ChainKeyError::Malformed)?;
        // What a Kafka topic's name allows, which also keeps a version out of other folders.
        let allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        if version.is_some_and(|v| v.trim_matches('.').is_empty() || !v.chars().all(allowed)) {
            return Err(ChainKeyError::Malformed);
        }
        Ok(Self { id, version: version.map(str::to_owned) })
    }
}

/// The entry that a client means by `text`: the one so named, else the only version of a bare id,
/// or with an empty text the only entry.
pub fn select_chain<'a, T>(
    text: &str,
    entries: impl IntoIterator<Item = (&'a ChainKey, T), IntoIter: Clone>,
) -> Result<T, ChainKeyError> {
    fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
        items.next().filter(|_| items.next().is_none())
    }
    let entries = entries.into_iter();
    let found = if text.is_empty() {
        only(entries.clone()).ok_or_else(|| ChainKeyError::Ambiguous(entries.count()))
    } else {
        let wanted: ChainKey = text.parse()?;
        let bare = wanted.version.is_none();
        (entries.clone().find(|(key, _)| **key == wanted))
            .or_else(|| only(entries.filter(|(key, _)| bare && key.id == wanted.id)))
            .ok_or(ChainKeyError::Unknown(wanted))
    };
    found.map(|(_, entry)| entry)
}
