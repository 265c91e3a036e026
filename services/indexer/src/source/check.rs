//! Tells whether logs are the whole truth about their blocks, as far as that can be seen.

use std::ops::RangeInclusive;

use alloy_primitives::{Bloom, BloomInput};
use anyhow::{Result, ensure};
use sapwood_sdk::v1::{Header, Log};

use super::Selection;
use crate::row::{Row, Rows};

/// The header's bloom, unless its chain leaves that out or fills it with ones.
pub(super) fn bloom(header: &Header) -> Option<Bloom> {
    Bloom::try_from(&header.logs_bloom[..]).ok().filter(|bloom| *bloom != Bloom::repeat_byte(0xff))
}

/// Checks all logs of a block against its header. Some chains have system logs that the bloom
/// leaves out, so the logs may set more bits than it does.
pub(crate) fn check_block(header: &Header, logs: &[Log]) -> Result<()> {
    let (number, mut found) = (header.number, Bloom::ZERO);
    for (expected, log) in (0..).zip(logs) {
        ensure!(log.log_index == expected, "log {expected} of block {number} is missing");
        let values = std::iter::once(&log.address).chain(&log.topics);
        values.for_each(|value| found.accrue(BloomInput::Raw(value)));
    }
    let complete = bloom(header).is_none_or(|stated| found.contains(&stated));
    ensure!(complete, "the logs of block {number} lack some that its header's bloom shows");
    Ok(())
}

/// Checks a reply against what was asked for, and against itself.
pub(super) fn check_range(rows: &Rows, blocks: &RangeInclusive<u64>, of: &Selection) -> Result<()> {
    let mut before: Option<Row<'_>> = None;
    for row in rows.iter() {
        let number = row.block;
        ensure!(blocks.contains(&number), "it gave a log of block {number}, outside the range");
        let sibling = before.filter(|before| before.block == number);
        let (hash, least) =
            sibling.map_or((row.block_hash, 0), |s| (s.block_hash, s.log_index + 1));
        ensure!(row.block_hash == hash, "it gave logs of two blocks at height {number}");
        ensure!(row.log_index >= least, "it gave log {} of block {number} twice", row.log_index);
        ensure!(
            row.log_index == least || !of.is_all(),
            "it left out log {least} of block {number}"
        );
        before = Some(row);
    }
    Ok(())
}
