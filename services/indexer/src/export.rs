//! Decoded tables: one Parquet file for each event, with a column for each of its parameters.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    path::{Path, PathBuf},
    sync::Arc,
};

use alloy_primitives::hex;
use anyhow::{Context, Result};
use parquet::{
    basic::{ConvertedType, Repetition, Type as Physical},
    data_type::{BoolType, ByteArrayType, Int64Type},
    file::writer::SerializedFileWriter,
    schema::types::Type,
};
use sapwood_sdk::{
    events::{Abi, DynSolType, DynSolValue, Parameter, Signature},
    v1::{IndexedLog, Log},
};
use serde_json::Value;

use crate::segment::columns::{properties, write, write_bytes};

const GROUP_ROWS: usize = 65_536;

/// The columns that come before an event's own.
const PLACE: [(&str, Column); 5] = [
    ("block_number", Column::Unsigned),
    ("log_index", Column::Unsigned),
    ("block_timestamp", Column::Unsigned),
    ("transaction_hash", Column::Text),
    ("contract", Column::Text),
];

#[derive(Clone, Copy)]
enum Column {
    Bool,
    Signed,
    Unsigned,
    /// Also wider numbers, since Parquet's readers stop at 38 digits.
    Text,
}

impl Column {
    fn of(parameter: &Parameter) -> Self {
        match parameter.kind {
            DynSolType::Bool => Self::Bool,
            DynSolType::Int(..=64) => Self::Signed,
            DynSolType::Uint(..=64) => Self::Unsigned,
            _ => Self::Text,
        }
    }

    fn field(self, name: &str) -> Result<Arc<Type>> {
        let (physical, meaning) = match self {
            Self::Bool => (Physical::BOOLEAN, ConvertedType::NONE),
            Self::Signed => (Physical::INT64, ConvertedType::NONE),
            Self::Unsigned => (Physical::INT64, ConvertedType::UINT_64),
            Self::Text => (Physical::BYTE_ARRAY, ConvertedType::UTF8),
        };
        let field = Type::primitive_type_builder(name, physical).with_converted_type(meaning);
        Ok(Arc::new(field.with_repetition(Repetition::OPTIONAL).build()?))
    }
}

fn json(value: &DynSolValue) -> Value {
    match value {
        DynSolValue::Bool(value) => (*value).into(),
        DynSolValue::Int(value, _) => value.to_string().into(),
        DynSolValue::Uint(value, _) => value.to_string().into(),
        DynSolValue::String(text) => text.as_str().into(),
        DynSolValue::Array(items) | DynSolValue::FixedArray(items) | DynSolValue::Tuple(items) => {
            items.iter().map(json).collect()
        }
        bytes => hex::encode_prefixed(bytes.abi_encode_packed()).into(),
    }
}

fn text(value: &DynSolValue) -> String {
    match json(value) {
        Value::String(text) => text,
        other => other.to_string(),
    }
}

/// `name`, with underscores added until it is not taken. SQL ignores case, and so do some disks.
fn distinct(name: &str, taken: &mut BTreeSet<String>) -> String {
    let mut name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    while !taken.insert(name.to_lowercase()) {
        name.push('_');
    }
    name
}

struct Table {
    event: Signature,
    path: PathBuf,
    writer: SerializedFileWriter<File>,
    /// The cells that are not written yet.
    columns: Vec<(Column, Vec<Option<String>>)>,
    rows: u64,
}

fn draft(path: &Path) -> PathBuf {
    path.with_extension("partial")
}

impl Table {
    fn create(event: &Signature, path: PathBuf) -> Result<Self> {
        let own =
            event.parameters.iter().map(|parameter| (&*parameter.name, Column::of(parameter)));
        let (named, mut taken): (Vec<_>, _) =
            (PLACE.into_iter().chain(own).collect(), BTreeSet::new());
        let fields = named.iter().map(|(name, column)| column.field(&distinct(name, &mut taken)));
        let schema = Type::group_type_builder("event").with_fields(fields.collect::<Result<_>>()?);
        let file = File::create(draft(&path));
        let file = file.with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Self {
            writer: SerializedFileWriter::new(
                file,
                schema.build()?.into(),
                properties().build().into(),
            )?,
            columns: named.into_iter().map(|(_, column)| (column, Vec::new())).collect(),
            event: event.clone(),
            path,
            rows: 0,
        })
    }

    fn push(&mut self, indexed: &IndexedLog, log: &Log, values: &[DynSolValue]) -> Result<()> {
        let place = [
            indexed.block.as_ref().map(|block| block.number.to_string()),
            Some(log.log_index.to_string()),
            (indexed.timestamp != 0).then(|| indexed.timestamp.to_string()),
            Some(hex::encode_prefixed(&log.transaction_hash)),
            Some(hex::encode_prefixed(&log.address)),
        ];
        let cells = place.into_iter().chain(values.iter().map(|value| Some(text(value))));
        self.columns.iter_mut().zip(cells).for_each(|((_, column), cell)| column.push(cell));
        self.rows += 1;
        if self.columns[0].1.len() == GROUP_ROWS { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        if self.columns[0].1.is_empty() {
            return Ok(());
        }
        let mut group = self.writer.next_row_group()?;
        for (column, cells) in &mut self.columns {
            let (to, texts) = (&mut group, cells.iter().map(Option::as_deref));
            match column {
                Column::Bool => write::<BoolType>(to, texts.map(|text| text?.parse().ok())),
                Column::Signed => write::<Int64Type>(to, texts.map(|text| text?.parse().ok())),
                Column::Unsigned => write::<Int64Type>(
                    to,
                    texts.map(|text| Some(text?.parse::<u64>().ok()? as i64)),
                ),
                Column::Text => {
                    write_bytes::<ByteArrayType>(to, texts.map(|text| text.map(str::as_bytes)))
                }
            }?;
            cells.clear();
        }
        group.close()?;
        Ok(())
    }
}

/// Writes logs as decoded tables. No file gets its name before [`Export::finish`].
pub struct Export {
    tables: Vec<Table>,
    /// The logs so far that fit none of the events.
    pub undecoded: u64,
}

impl Export {
    /// Begins `dir/{event}.parquet` for each event of `abi`.
    pub fn create(dir: &Path, abi: &Abi) -> Result<Self> {
        fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))?;
        let mut taken = BTreeSet::new();
        let table = |event: &Signature| {
            Table::create(event, dir.join(format!("{}.parquet", distinct(&event.name, &mut taken))))
        };
        Ok(Self { tables: abi.events().iter().map(table).collect::<Result<_>>()?, undecoded: 0 })
    }

    /// Adds a log to the table of its event.
    pub fn push(&mut self, indexed: &IndexedLog) -> Result<()> {
        let log = indexed.log.as_ref().context("a reply lacks a log")?;
        for table in &mut self.tables {
            if let Some(values) = table.event.decode(log) {
                return table.push(indexed, log, &values);
            }
        }
        self.undecoded += 1;
        Ok(())
    }

    /// Completes the files, and returns each with its count of rows.
    pub fn finish(self) -> Result<Vec<(PathBuf, u64)>> {
        let finish = |mut table: Table| {
            table.flush()?;
            table.writer.close()?;
            fs::rename(draft(&table.path), &table.path)?;
            Ok((table.path, table.rows))
        };
        self.tables.into_iter().map(finish).collect()
    }
}
