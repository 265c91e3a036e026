//! Copies a node's state through the object store, so that a State node need not start at genesis.
//! Each part is named by its checksum, and the manifest is written last.

use std::sync::Arc;

use alloy_primitives::{B256, keccak256};
use prost::Message;
use sapwood_chain::{BlockId, BlockRef, Chain, ChainKey, hash_bytes, json};
use sapwood_evm::StateDiff;
use sapwood_mesh::{Error, Objects, Result, blocking};
use sapwood_sdk::v1::SnapshotManifest;
use tokio::runtime::Handle;

use crate::{
    Config, Kind,
    state::{Changes, Disk},
};

const FORMAT: u32 = 1;
const MANIFEST: &str = "latest";
/// About 35 MB.
const PART_ENTRIES: usize = 500_000;

fn refuse(reason: impl ToString) -> Error {
    Error::Refused(reason.to_string())
}

/// Stores the state of the last final block in a stopped node's store, and returns that block.
pub async fn export(config: &Config, objects: Objects) -> Result<BlockId> {
    let disk = Disk::open(&config.data_dir, &objects.chain, config.kind == Kind::Archive)?;
    let runtime = Handle::current();
    blocking(move || {
        let txn = disk.snapshot()?;
        let (lowest, tip) =
            disk.reach(&txn)?.ok_or_else(|| refuse("this node's store is empty"))?;
        let number =
            disk.watermark(&txn)?.finalized.map_or(lowest, |b| b.number.clamp(lowest, tip));
        let mut manifest = SnapshotManifest {
            format_version: FORMAT,
            chain: objects.chain.to_string(),
            ..Default::default()
        };
        let mut block = None;
        for number in number.saturating_sub(256)..=number {
            let Some((hash, json)) = disk.header(&txn, number)? else { continue };
            manifest.headers.push(json::header(json.as_bytes()).map_err(refuse)?);
            block = Some(BlockId { number, hash });
        }
        disk.export(&txn, (number, PART_ENTRIES), |part| {
            let rlp = part.to_rlp();
            let digest = keccak256(&rlp);
            manifest.parts.push(hash_bytes(digest));
            runtime.block_on(objects.put_snapshot(&digest.to_string(), rlp.into()))
        })?;
        let mut body = manifest.encode_to_vec();
        body.extend(keccak256(&body));
        runtime.block_on(objects.put_snapshot(MANIFEST, body.into()))?;
        block.ok_or_else(|| refuse("this node's store lacks a header"))
    })
    .await
}

/// Fills an empty State node's store from the latest snapshot, and returns its block. The store
/// counts as empty until the last part has been checked and written.
pub async fn import(config: &Config, objects: Objects) -> Result<BlockId> {
    if config.kind == Kind::Archive {
        return Err(refuse("a snapshot has no history, so an Archive node starts from genesis"));
    }
    let stored =
        objects.snapshot(MANIFEST).await?.ok_or_else(|| refuse("no snapshot is stored"))?;
    let (SnapshotManifest { headers, parts, .. }, chain) = read_manifest(&stored, &objects.chain)?;
    let block = *chain.tip();
    let disk = Arc::new(Disk::open(&config.data_dir, &objects.chain, false)?);
    let runtime = Handle::current();
    blocking(move || {
        if disk.reach(&*disk.snapshot()?)?.is_some() {
            return Err(refuse("this node's store is not empty"));
        }
        for (index, digest) in parts.iter().enumerate() {
            let name = B256::try_from(&digest[..]).map_err(refuse)?;
            let rlp = runtime.block_on(objects.snapshot(&name.to_string()))?;
            let rlp = rlp.filter(|rlp| keccak256(rlp) == name);
            let rlp = rlp.ok_or_else(|| {
                refuse(format!("the snapshot's part {name} is lost or fails its checksum"))
            })?;
            let changes = Changes::new(StateDiff::from_rlp(&rlp).map_err(refuse)?);
            disk.seed(block.number, &changes, index == 0)?;
        }
        disk.found(chain.iter().map(BlockRef::id).zip(headers.iter().map(|header| &*header.json)))?;
        Ok(block.id())
    })
    .await
}

/// The manifest, and the chain that its headers make.
fn read_manifest(stored: &[u8], of: &ChainKey) -> Result<(SnapshotManifest, Chain)> {
    let body = stored.split_last_chunk().filter(|(body, digest)| keccak256(body) == **digest);
    let body = body.ok_or_else(|| refuse("the snapshot's manifest fails its checksum"))?.0;
    let manifest = SnapshotManifest::decode(body).map_err(refuse)?;
    let SnapshotManifest { format_version, chain, headers, .. } = &manifest;
    if *format_version > FORMAT || *chain != of.to_string() {
        return Err(refuse(format!(
            "the snapshot has format {format_version} and is of chain {chain:?}; this build reads \
             up to format {FORMAT}, for chain {of}"
        )));
    }
    let links = headers.iter().map(BlockRef::try_from).collect::<Result<Vec<_>, _>>();
    let chain = Chain::from_blocks(&links.map_err(refuse)?).map_err(refuse)?;
    Ok((manifest, chain.ok_or_else(|| refuse("it has no block"))?))
}

/// For the fuzz target: gives `body` its checksum, and reads it as a manifest of the demo chain.
#[doc(hidden)]
pub fn fuzz_manifest(body: &[u8]) -> bool {
    let read = read_manifest(&[body, &keccak256(body)[..]].concat(), &ChainKey::new(8663));
    read.inspect(|(manifest, chain)| assert_eq!(chain.iter().count(), manifest.headers.len()))
        .is_ok()
}
