//! Rows as a Parquet file, in groups that can be checked and read one at a time.

use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use parquet::{
    basic::Encoding,
    data_type::{
        ByteArrayType, FixedLenByteArray, FixedLenByteArrayType as Fixed, Int32Type, Int64Type,
    },
    file::{
        metadata::{KeyValue, ParquetMetaDataReader},
        properties::{EnabledStatistics, WriterProperties},
        writer::SerializedFileWriter,
    },
    schema::parser::parse_message_type,
};

use super::columns::{self, Window, read, write, write_bytes};
use crate::{
    filter,
    row::{GROUP_ROWS, Groups, MAX_TOPICS, Position, Row, Rows},
};

const SCHEMA: &str = "message log {
    required int64 block_number (INTEGER(64, false));
    required int32 log_index (INTEGER(32, false));
    required fixed_len_byte_array(20) address;
    optional fixed_len_byte_array(32) topic0;
    optional fixed_len_byte_array(32) topic1;
    optional fixed_len_byte_array(32) topic2;
    optional fixed_len_byte_array(32) topic3;
    required binary data;
    required fixed_len_byte_array(32) block_hash;
    optional int64 block_timestamp (INTEGER(64, false));
    required fixed_len_byte_array(32) transaction_hash;
    required int32 transaction_index (INTEGER(32, false));
}";

/// What a query needs to know of a row group without reading it.
pub(crate) struct Summary {
    pub(crate) first_block: u64,
    pub(crate) last: Position,
    pub(crate) bloom: Vec<u8>,
}

pub(super) struct Encoded {
    pub(super) file: Bytes,
    /// Where each row group ends, its Bloom filters included.
    pub(super) ends: Vec<u64>,
    pub(super) groups: Vec<Summary>,
}

fn properties() -> WriterProperties {
    let format = KeyValue::new("sapwood.format".to_owned(), super::FORMAT.to_string());
    let mut builder = columns::properties()
        .set_key_value_metadata(Some(vec![format]))
        .set_dictionary_enabled(false)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true);
    for name in ["block_number", "log_index", "block_timestamp", "transaction_index"] {
        builder = builder.set_column_encoding(name.into(), Encoding::DELTA_BINARY_PACKED);
    }
    for name in ["address", "topic0", "topic1", "topic2", "topic3"] {
        builder = builder
            .set_column_bloom_filter_enabled(name.into(), true)
            .set_column_bloom_filter_max_ndv(name.into(), GROUP_ROWS as u64);
    }
    for name in ["data", "block_hash", "transaction_hash"] {
        builder = builder.set_column_statistics_enabled(name.into(), EnabledStatistics::None);
    }
    builder.build()
}

pub(super) fn encode(rows: Groups) -> Result<Encoded> {
    let (schema, out) =
        (Arc::new(parse_message_type(SCHEMA)?), Vec::with_capacity(rows.size() * 5 / 8));
    let mut file = SerializedFileWriter::new(out, schema, Arc::new(properties()))?;
    let (mut ends, mut groups) = (Vec::new(), Vec::new());
    for packed in rows.0 {
        let mut chunk = Vec::with_capacity(packed.len());
        chunk.extend(packed.iter());
        let (Some(first), Some(last)) = (chunk.first(), chunk.last()) else { continue };
        let (rows, mut group) = (|| chunk.iter(), file.next_row_group()?);
        let to = &mut group;
        write::<Int64Type>(to, rows().map(|row| Some(row.block as i64)))?;
        write::<Int32Type>(to, rows().map(|row| Some(row.log_index as i32)))?;
        write_bytes::<Fixed>(to, rows().map(|row| Some(&row.address[..])))?;
        for at in 0..MAX_TOPICS {
            write_bytes::<Fixed>(to, rows().map(|row| Some(&row.topics.get(at)?[..])))?;
        }
        write_bytes::<ByteArrayType>(to, rows().map(|row| Some(row.data)))?;
        write_bytes::<Fixed>(to, rows().map(|row| Some(&row.block_hash[..])))?;
        write::<Int64Type>(to, rows().map(|row| Some(row.timestamp as i64).filter(|t| *t != 0)))?;
        write_bytes::<Fixed>(to, rows().map(|row| Some(&row.transaction_hash[..])))?;
        write::<Int32Type>(to, rows().map(|row| Some(row.transaction_index as i32)))?;
        group.close()?;
        ends.push(file.bytes_written() as u64);
        let bloom = filter::bloom(&chunk);
        groups.push(Summary { first_block: first.block, last: last.position(), bloom });
    }
    Ok(Encoded { file: file.into_inner()?.into(), ends, groups })
}

fn sized<const N: usize>(cell: &Option<FixedLenByteArray>) -> Option<&[u8; N]> {
    cell.as_ref()?.data().try_into().ok()
}

/// The wanted rows of group `number`, which is in `window`. `footer` is the end of the file.
pub(super) fn decode(
    footer: &Bytes,
    number: usize,
    window: Window,
    wanted: impl Fn(&Row<'_>) -> bool,
) -> Result<Rows> {
    let metadata = ParquetMetaDataReader::new().parse_and_finish(footer)?;
    let group = metadata.row_groups().get(number).context("a row group is missing")?;
    let window = &Arc::new(window);
    let long = |column| read::<Int64Type>(window, group, column);
    let short = |column| read::<Int32Type>(window, group, column);
    let fixed = |column| read::<Fixed>(window, group, column);
    let (blocks, log_indexes, addresses) = (long(0)?, short(1)?, fixed(2)?);
    let topic_columns = [fixed(3)?, fixed(4)?, fixed(5)?, fixed(6)?];
    let data = read::<ByteArrayType>(window, group, 7)?;
    let (block_hashes, timestamps) = (fixed(8)?, long(9)?);
    let (transaction_hashes, transaction_indexes) = (fixed(10)?, short(11)?);

    let (mut rows, mut topics) = (Rows::default(), Vec::with_capacity(MAX_TOPICS));
    let mut take = |at: usize| {
        topics.clear();
        topics.extend(topic_columns.iter().map_while(|column| sized::<32>(&column[at])));
        let row = Row {
            timestamp: timestamps[at].unwrap_or(0) as u64,
            block: blocks[at]? as u64,
            log_index: log_indexes[at]? as u32,
            transaction_index: transaction_indexes[at]? as u32,
            block_hash: sized(&block_hashes[at])?,
            transaction_hash: sized(&transaction_hashes[at])?,
            address: sized(&addresses[at])?,
            topics: &topics,
            data: data[at].as_ref()?.data(),
        };
        rows.extend(Some(row).filter(&wanted));
        Some(())
    };
    (0..blocks.len()).try_for_each(&mut take).context("a row lacks a value")?;
    Ok(rows)
}
