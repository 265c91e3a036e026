//! Objects as files in `DIR/{chain}/objects/`.

use std::{path::Path, sync::Arc};

use object_store::{ObjectStore, local::LocalFileSystem};
use sapwood_chain::ChainKey;

use crate::{Objects, Result, error::unusable, folder::Folder};

const FORMAT: u32 = 1;

/// Opens the chain's objects. Files are replaced atomically, so the folder does not stay locked.
pub(crate) fn open(dir: &Path, chain: &ChainKey) -> Result<Objects> {
    let folder = Folder::claim(dir, chain, "objects", FORMAT)?;
    // Two folders, because `{chain}/{hash}` is an outer object and a prefix of inner ones.
    let bucket = |name| -> Result<Arc<dyn ObjectStore>> {
        let path = folder.path().join(name);
        let created = std::fs::create_dir_all(&path).and_then(|()| folder.sync());
        created.map_err(|error| unusable(&path, error))?;
        let files = LocalFileSystem::new_with_prefix(&path).map_err(|e| unusable(&path, e))?;
        Ok(Arc::new(files.with_fsync(true).with_automatic_cleanup(true)))
    };
    let (inner, outer) = (bucket("inner")?, bucket("outer")?);
    Ok(Objects { inner, outer, chain: chain.clone(), needs_pruning: true })
}
