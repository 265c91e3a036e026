//! Sealed segments and their manifests in the object store.
//! Invariant: no byte of a segment is decoded before it has matched its checksum.

pub(crate) mod columns;
mod format;

use std::{collections::HashMap, ops::Range, sync::Arc};

use alloy_primitives::{B64, B256};
use anyhow::{Context, Result};
use bytes::Bytes;
use columns::Window;
pub(crate) use format::Summary;
use futures::TryStreamExt;
use object_store::{ObjectStore, ObjectStoreExt, path::Path};
use sapwood_chain::{BlockId, ChainKey};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use crate::{
    View,
    config::Scope,
    cut::Cut,
    fault,
    row::{Row, Rows},
};

/// Of segments and manifests alike.
pub(crate) const FORMAT: u32 = 1;

/// Describes one segment, which has every log of the blocks `from..=last`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Manifest {
    format: u32,
    pub(crate) from: u64,
    /// The block of its first row.
    first: BlockId,
    pub(crate) last: BlockId,
    rows: usize,
    pub(crate) rows_sha256: B256,
    /// Each row group and then the footer: together, the whole file.
    parts: Vec<Part>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Part {
    bytes: Range<u64>,
    xxh3: B64,
}

impl Part {
    fn of(file: &[u8], bytes: Range<u64>) -> Option<Self> {
        Some(Self { xxh3: checksum(file.get(bytes.start as usize..bytes.end as usize)?), bytes })
    }
}

fn checksum(bytes: &[u8]) -> B64 {
    XxHash3_64::oneshot(bytes).into()
}

impl Manifest {
    pub(crate) fn read(json: &[u8]) -> Result<Self> {
        let manifest: Self = serde_json::from_slice(json).context("a manifest is unreadable")?;
        let (name, format) = (manifest.name(), manifest.format);
        anyhow::ensure!(
            format <= FORMAT,
            "a newer Sapwood wrote segment {name}, in format {format}"
        );
        Ok(manifest)
    }

    pub(crate) fn name(&self) -> String {
        format!("{:012}-{:012}-{:x}", self.from, self.last.number, self.rows_sha256)
    }

    fn describes(&self, file: &[u8]) -> bool {
        let intact = |part: &Part| Part::of(file, part.bytes.clone()).as_ref() == Some(part);
        self.parts.iter().all(intact) && self.size() == file.len() as u64
    }

    fn size(&self) -> u64 {
        self.parts.last().map_or(0, |footer| footer.bytes.end)
    }
}

/// A segment that is not stored yet.
pub(crate) struct Built {
    pub(crate) manifest: Manifest,
    pub(crate) groups: Vec<Summary>,
    /// Those of its rows that views may need.
    pub(crate) viewed: Rows,
    file: Bytes,
}

impl Built {
    /// `last_hash` is that of the cut's last block.
    pub(crate) fn new(cut: Cut, last_hash: B256, views: &[View]) -> Result<Self> {
        let Cut { from, last, rows } = cut;
        let first = rows.iter().next().context("a segment has no rows")?.block_id();
        let (count, rows_sha256) = (rows.len(), rows.digest());
        let viewed = rows.iter().filter(|row| views.iter().any(|view| view.reads(row))).collect();
        let format::Encoded { file, mut ends, groups } = format::encode(rows)?;
        ends.push(file.len() as u64);
        let starts = std::iter::once(&0).chain(&ends);
        let parts = starts.zip(&ends).filter_map(|(start, end)| Part::of(&file, *start..*end));
        let manifest = Manifest {
            format: FORMAT,
            from,
            first,
            last: BlockId { number: last, hash: last_hash },
            rows: count,
            rows_sha256,
            parts: parts.collect(),
        };
        Ok(Self { manifest, groups, viewed, file })
    }
}

/// Why a row group was not read.
pub(crate) enum ReadError {
    /// The file is missing, or is not what was sealed.
    Damaged,
    Failed(anyhow::Error),
}

/// One index's folder in the object store.
#[derive(Clone)]
pub(crate) struct Segments {
    store: Arc<dyn ObjectStore>,
    pub(crate) folder: String,
}

impl Segments {
    pub(crate) fn new(store: Arc<dyn ObjectStore>, chain: &ChainKey, scope: &Scope) -> Self {
        Self { store, folder: format!("index/{chain}/{}", scope.name()) }
    }

    fn file_path(&self, manifest: &Manifest) -> Path {
        format!("{}/segments/{}.parquet", self.folder, manifest.name()).into()
    }

    fn manifest_path(&self, manifest: &Manifest) -> Path {
        format!("{}/manifests/{}.json", self.folder, manifest.name()).into()
    }

    /// Makes the segment durable, and then its manifest.
    pub(crate) async fn put(&self, Built { manifest, file, .. }: &Built) -> Result<()> {
        fault::pass("seal-encoded").await;
        self.store.put(&self.file_path(manifest), file.clone().into()).await?;
        fault::pass("seal-segment").await;
        self.store.put(&self.manifest_path(manifest), serde_json::to_vec(manifest)?.into()).await?;
        fault::pass("seal-manifest").await;
        Ok(())
    }

    pub(crate) async fn delete(&self, manifest: &Manifest) -> Result<()> {
        for path in [self.manifest_path(manifest), self.file_path(manifest)] {
            match self.store.delete(&path).await {
                Ok(()) | Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    /// The wanted rows of one row group.
    pub(crate) async fn read(
        &self,
        manifest: &Manifest,
        group: usize,
        wanted: impl Fn(&Row<'_>) -> bool + Send + 'static,
    ) -> Result<Rows, ReadError> {
        let (Some(part), Some(footer)) = (manifest.parts.get(group), manifest.parts.last()) else {
            return Err(ReadError::Damaged);
        };
        let (bytes, footer) =
            tokio::try_join!(self.part(manifest, part), self.part(manifest, footer))?;
        let window = Window { offset: part.bytes.start, bytes };
        let decoded =
            crate::workers::run(move || format::decode(&footer, group, window, wanted)).await;
        decoded.unwrap_or_else(|error| Err(error.into())).map_err(ReadError::Failed)
    }

    async fn part(&self, manifest: &Manifest, part: &Part) -> Result<Bytes, ReadError> {
        let path = self.file_path(manifest);
        match self.store.get_range(&path, part.bytes.clone()).await {
            Ok(bytes) if checksum(&bytes) == part.xxh3 => Ok(bytes),
            Ok(_) | Err(object_store::Error::NotFound { .. }) => Err(ReadError::Damaged),
            // A range past the end of a file that was cut short fails as an outage does.
            Err(error) => match self.store.head(&path).await {
                Ok(found) if found.size != manifest.size() => Err(ReadError::Damaged),
                _ => Err(ReadError::Failed(error.into())),
            },
        }
    }

    /// Tells from one listing whether a segment's file is there, with the right size.
    pub(crate) async fn survey(&self) -> Result<impl Fn(&Manifest) -> bool + use<>> {
        let (this, prefix) = (self.clone(), format!("{}/segments", self.folder).into());
        let files = self.store.list(Some(&prefix)).map_ok(|file| (file.location, file.size));
        let sizes: HashMap<_, _> = files.try_collect().await?;
        Ok(move |manifest: &Manifest| {
            sizes.get(&this.file_path(manifest)) == Some(&manifest.size())
        })
    }

    /// The stored manifest, if the stored file is intact by it. An indexer of another release that
    /// shares the bucket may have written the same rows as other bytes.
    pub(crate) async fn intact_copy(&self, ours: &Manifest) -> Option<Manifest> {
        let get = async |path| self.store.get(&path).await.ok()?.bytes().await.ok();
        let theirs: Manifest =
            serde_json::from_slice(&get(self.manifest_path(ours)).await?).ok()?;
        let file = get(self.file_path(ours)).await?;
        let same = Manifest { parts: theirs.parts.clone(), ..ours.clone() } == theirs;
        (same && theirs.parts.len() == ours.parts.len() && theirs.describes(&file))
            .then_some(theirs)
    }
}

/// For the fuzz target: reads `input` as a manifest, and holds it against itself as the file.
pub fn fuzz_manifest(input: &[u8]) -> bool {
    let check = |manifest: &Manifest| {
        assert!(!manifest.describes(input) || manifest.size() == input.len() as u64);
        assert!(!manifest.name().contains('/'));
    };
    Manifest::read(input).inspect(check).is_ok()
}
