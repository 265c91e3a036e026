//! Writes and reads single Parquet columns.

use std::{io::Write, sync::Arc};

use anyhow::{Context, Result, ensure};
use bytes::{Buf, Bytes, buf::Reader};
use parquet::{
    basic::{Compression, ZstdLevel},
    column::reader::ColumnReaderImpl,
    data_type::{ByteArray, DataType},
    errors::ParquetError,
    file::{
        metadata::RowGroupMetaData,
        properties::{WriterProperties, WriterPropertiesBuilder},
        reader::{ChunkReader, Length},
        serialized_reader::SerializedPageReader,
        writer::SerializedRowGroupWriter,
    },
};

pub(crate) fn properties() -> WriterPropertiesBuilder {
    WriterProperties::builder()
        .set_created_by("sapwood".to_owned())
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
}

/// Writes the group's next column.
pub(crate) fn write<T: DataType>(
    group: &mut SerializedRowGroupWriter<'_, impl Write + Send>,
    cells: impl Iterator<Item = Option<T::T>>,
) -> Result<()> {
    let mut column = group.next_column()?.context("more columns than the schema has")?;
    let room = cells.size_hint().0;
    let (mut values, mut levels) = (Vec::with_capacity(room), Vec::with_capacity(room));
    for cell in cells {
        levels.push(i16::from(cell.is_some()));
        values.extend(cell);
    }
    let writer = column.typed::<T>();
    let optional = writer.get_descriptor().max_def_level() > 0;
    writer.write_batch(&values, optional.then_some(&levels), None)?;
    Ok(column.close()?)
}

/// The same for bytes, which share one allocation.
pub(crate) fn write_bytes<'a, T: DataType<T: From<ByteArray>>>(
    group: &mut SerializedRowGroupWriter<'_, impl Write + Send>,
    cells: impl Iterator<Item = Option<&'a [u8]>> + Clone,
) -> Result<()> {
    let mut all = Vec::with_capacity(cells.clone().flatten().map(<[u8]>::len).sum());
    cells.clone().flatten().for_each(|cell| all.extend_from_slice(cell));
    let mut all = Bytes::from(all);
    write::<T>(group, cells.map(|cell| Some(ByteArray::from(all.split_to(cell?.len())).into())))
}

/// The part of a file that begins at `offset`.
pub(super) struct Window {
    pub(super) offset: u64,
    pub(super) bytes: Bytes,
}

impl Window {
    fn from(&self, start: u64, at_least: usize) -> Result<Bytes, ParquetError> {
        let skip = start.checked_sub(self.offset).map(|skip| skip as usize);
        let skip = skip.filter(|skip| skip + at_least <= self.bytes.len());
        let outside = || ParquetError::EOF("a column lies outside its row group".into());
        Ok(self.bytes.slice(skip.ok_or_else(outside)?..))
    }
}

impl Length for Window {
    fn len(&self) -> u64 {
        self.offset + self.bytes.len() as u64
    }
}

impl ChunkReader for Window {
    type T = Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(self.from(start, 0)?.reader())
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        Ok(self.from(start, length)?.slice(..length))
    }
}

/// Every cell of one column of a group that `window` holds.
pub(super) fn read<T: DataType>(
    window: &Arc<Window>,
    group: &RowGroupMetaData,
    column: usize,
) -> Result<Vec<Option<T::T>>> {
    let (chunk, count) = (group.column(column), group.num_rows() as usize);
    let pages = SerializedPageReader::new(window.clone(), chunk, count, None)?;
    let mut reader = ColumnReaderImpl::<T>::new(chunk.column_descr_ptr(), Box::new(pages));
    let (mut values, mut levels) = (Vec::with_capacity(count), Vec::new());
    let (read, ..) = reader.read_records(count, Some(&mut levels), None, &mut values)?;
    ensure!(read == count, "a column has {read} of {count} rows");
    // A required column has no levels.
    levels.resize(count, 1);
    let mut values = values.into_iter();
    Ok(levels.into_iter().map(|level| if level == 0 { None } else { values.next() }).collect())
}
