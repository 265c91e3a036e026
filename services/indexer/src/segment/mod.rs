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
        // A newer format may have changed any other member.
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let Versioned { format } =
            serde_json::from_slice(json).context("a manifest is unreadable")?;
        anyhow::ensure!(format <= FORMAT, "a newer Sapwood wrote a manifest, in format {format}");
        serde_json::from_slice(json).context("a manifest is unreadable")
    }

    pub(crate) fn name(&self) -> String {
        format!("{:012}-{:012}-{:x}", self.from, self.last.number, self.rows_sha256)
    }

    fn describes(&self, file: &[u8]) -> bool {
        let intact = |part: &Part| Part::of(file, part.bytes.clone()).as_ref() == Some(part);
        let follow = |end, part: &Part| (part.bytes.start == end).then_some(part.bytes.end);
        self.parts.iter().try_fold(0, follow) == Some(file.len() as u64)
            && self.parts.iter().all(intact)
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
        let path = self.manifest_path(ours);
        let theirs = Manifest::read(&get(path.clone()).await?);
        let theirs =
            theirs.inspect_err(|error| tracing::warn!("{path} is refused: {error:#}")).ok()?;
        let file = get(self.file_path(ours)).await?;
        let same = Manifest { parts: theirs.parts.clone(), ..ours.clone() } == theirs;
        (same && theirs.parts.len() == ours.parts.len() && theirs.describes(&file))
            .then_some(theirs)
    }
}

/// For the fuzz target: reads `input` as a manifest, and holds it against an unrelated file.
pub fn fuzz_manifest(input: &[u8]) -> bool {
    let check = |manifest: &Manifest| {
        assert!(!manifest.describes(input));
        assert!(!manifest.name().contains('/'));
        let written = serde_json::to_vec(manifest).expect("a manifest is JSON");
        assert_eq!(Manifest::read(&written).ok().as_ref(), Some(manifest));
    };
    Manifest::read(input).inspect(check).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_manifest_is_refused_as_such_whatever_else_it_holds() {
        let json = format!(r#"{{"format":{},"from":"renamed"}}"#, FORMAT + 1);
        let refusal = Manifest::read(json.as_bytes()).unwrap_err().to_string();
        assert!(refusal.contains("a newer Sapwood"), "{refusal}");
    }

    #[test]
    fn a_manifest_describes_a_file_only_if_its_parts_cover_every_byte() {
        let (file, id) = (b"0123456789", BlockId { number: 1, hash: B256::ZERO });
        let describes = |ranges: &[(u64, u64)]| {
            let parts = ranges.iter().map(|range| Part::of(file, range.0..range.1).unwrap());
            let (parts, rows_sha256) = (parts.collect(), B256::ZERO);
            Manifest { format: FORMAT, from: 1, first: id, last: id, rows: 1, rows_sha256, parts }
                .describes(file)
        };
        assert!(describes(&[(0, 4), (4, 10)]));
        for ranges in [&[(0, 4)][..], &[(4, 10)], &[(0, 3), (4, 10)], &[]] {
            assert!(!describes(ranges), "{ranges:?}");
        }
    }
}
