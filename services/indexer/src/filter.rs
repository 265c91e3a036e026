//! Selects rows as `eth_getLogs` does, and rules out groups of rows by a Bloom filter of their
//! addresses and topics.

use alloy_primitives::Address;
use bytes::Bytes;
use sapwood_sdk::v1::LogFilter;
use twox_hash::XxHash3_64;

use crate::{
    QueryError,
    row::{MAX_TOPICS, Row},
};

const MAX_VALUES: usize = 50_000;
/// All bits of one value are in one block, so a probe reads one cache line.
const BLOCK_BYTES: usize = 64;
/// With seven bits set for each, about one probe in a thousand is a false hit.
const VALUES_PER_BLOCK: usize = 32;
const BITS_PER_VALUE: u32 = 7;

/// Each list is sorted, and an empty one allows every value.
pub(crate) struct Filter {
    pub(crate) addresses: Vec<Address>,
    topics: Vec<Vec<[u8; 32]>>,
    /// For each list that is not empty, the hashes of its values.
    probes: Vec<Vec<u64>>,
}

fn sorted<T: Ord + for<'a> TryFrom<&'a [u8]>>(values: &[Bytes]) -> Result<Vec<T>, QueryError> {
    let sized = values.iter().map(|value| T::try_from(value).ok()).collect::<Option<Vec<_>>>();
    let mut sized =
        sized.ok_or_else(|| QueryError::invalid("an address is 20 bytes, and a topic 32"))?;
    sized.sort_unstable();
    Ok(sized)
}

fn allows<T: Ord>(values: &[T], value: &T) -> bool {
    values.is_empty() || values.binary_search(value).is_ok()
}

impl Filter {
    pub(crate) fn new(LogFilter { addresses, topics }: &LogFilter) -> Result<Self, QueryError> {
        let lists = || std::iter::once(addresses).chain(topics.iter().map(|topic| &topic.any_of));
        if topics.len() > MAX_TOPICS || lists().map(Vec::len).sum::<usize>() > MAX_VALUES {
            return Err(QueryError::invalid(format!(
                "a filter has at most {MAX_TOPICS} topic positions and {MAX_VALUES} values"
            )));
        }
        let probes = lists().enumerate().filter(|(_, values)| !values.is_empty());
        Ok(Self {
            addresses: sorted(addresses)?,
            topics: topics.iter().map(|topic| sorted(&topic.any_of)).collect::<Result<_, _>>()?,
            probes: probes.map(|(at, list)| list.iter().map(|v| hash(at, v)).collect()).collect(),
        })
    }

    /// As in geth, a log must have a topic at each of the filter's positions, even an open one.
    pub(crate) fn matches(&self, row: &Row<'_>) -> bool {
        allows(&self.addresses, row.address.into())
            && self.topics.len() <= row.topics.len()
            && self.topics.iter().zip(row.topics).all(|(wanted, topic)| allows(wanted, topic))
    }

    /// False only if no row that went into `bloom` matches.
    pub(crate) fn may_match(&self, bloom: &[u8]) -> bool {
        let holds = |hash: &u64| bits(*hash, bloom.len()).all(|(at, bit)| bloom[at] & bit != 0);
        self.probes.iter().all(|any_of| any_of.iter().any(holds))
    }
}

/// The Bloom filter of these rows, sized for the number of distinct values.
pub(crate) fn bloom(rows: &[Row<'_>]) -> Vec<u8> {
    let mut hashes = foldhash::HashSet::default();
    hashes.reserve(rows.len() * 2);
    for row in rows {
        hashes.insert(hash(0, row.address));
        hashes.extend(row.topics.iter().enumerate().map(|(at, topic)| hash(at + 1, topic)));
    }
    let mut bloom = vec![0; (hashes.len() / VALUES_PER_BLOCK + 1) * BLOCK_BYTES];
    for hash in hashes {
        bits(hash, bloom.len()).for_each(|(at, bit)| bloom[at] |= bit);
    }
    bloom
}

/// The address is column 0, and the topics follow.
fn hash(column: usize, value: &[u8]) -> u64 {
    XxHash3_64::oneshot_with_seed(column as u64, value)
}

/// The byte and the mask of each bit of a value, in a filter of `length` bytes.
fn bits(hash: u64, length: usize) -> impl Iterator<Item = (usize, u8)> {
    let block = (((hash >> 32) * (length / BLOCK_BYTES) as u64) >> 32) as usize * BLOCK_BYTES;
    let mixed = hash.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (0..BITS_PER_VALUE).map(move |round| {
        let bit = (mixed >> (round * 9)) as usize % (BLOCK_BYTES * 8);
        (block + bit / 8, 1 << (bit % 8))
    })
}
