//! The embedded store of one chain and role: LMDB in `DIR/{chain}/{role}/`.

use std::{io, path::Path, sync::Arc};

use heed::{CommitOrAbort, Env, EnvOpenOptions, RwTxn, WithoutTls, types::Bytes};
use sapwood_chain::ChainKey;

use crate::{
    Error, Result,
    error::{blocking, unusable},
    folder::Folder,
};

/// A map takes address space only. A process has 128 TiB of it for the stores of all its chains.
const MAP_BYTES: u64 = 256 << 30;
const LARGE_MAP_BYTES: u64 = 8 << 40;
const SMALLEST_MAP_BYTES: u64 = 1 << 30;
const MAX_TABLES: u32 = 64;
const MAX_READERS: u32 = 4096;

/// A table, with heed's codecs for its keys and values.
pub type Table<K = Bytes, V = Bytes> = heed::Database<'static, K, V>;

/// A consistent view of a store. It may move between threads, and holds back the reuse of pages
/// for as long as it lives.
pub type Snapshot = heed::RoTxn<'static, WithoutTls>;

/// A transactional key-value store. A write is on disk when it returns. Clones share the store,
/// which closes with the last of them.
#[derive(Clone)]
pub struct Store(Arc<Open>);

struct Open {
    // Declared first, so that it closes before the folder is unlocked.
    env: Env<WithoutTls>,
    folder: Folder,
}

impl Store {
    /// Opens or creates `dir/{chain}/{role}/`, with room for at least 256 GiB. A folder of another
    /// chain, role or `format`, or one that another process has open, is refused and left as it is.
    pub fn open(dir: &Path, chain: &ChainKey, role: &str, format: u32) -> Result<Self> {
        Self::map(Folder::claim(dir, chain, role, format)?, MAP_BYTES)
    }

    /// Like [`Store::open`], with room for at least 8 TiB: for a chain's state.
    pub fn open_large(dir: &Path, chain: &ChainKey, role: &str, format: u32) -> Result<Self> {
        Self::map(Folder::claim(dir, chain, role, format)?, LARGE_MAP_BYTES)
    }

    fn map(folder: Folder, room: u64) -> Result<Self> {
        let used = folder.path().join("data.mdb").metadata().map_or(0, |file| file.len());
        let mut size = room.max(used.next_power_of_two() * 2);
        let env = loop {
            let mut options = EnvOpenOptions::new().read_txn_without_tls();
            options.max_dbs(MAX_TABLES).max_readers(MAX_READERS).map_size(size as usize);
            #[expect(unsafe_code, reason = "LMDB maps its file")]
            // SAFETY: the folder's lock keeps every other Sapwood away from the mapped file.
            match unsafe { options.open(folder.path()) } {
                Ok(env) => break env,
                // Some kernels, and `ulimit -v`, give less address space.
                Err(heed::Error::Io(error))
                    if error.kind() == io::ErrorKind::OutOfMemory && size > SMALLEST_MAP_BYTES =>
                {
                    size /= 2;
                }
                Err(error) => return Err(unusable(folder.path(), error)),
            }
        };
        if size < room {
            let (path, gib) = (folder.path().display(), size >> 30);
            tracing::warn!("address space is short, so {path} can grow to {gib} GiB only");
        }
        folder.sync().map_err(|error| unusable(folder.path(), error))?;
        Ok(Self(Arc::new(Open { env, folder })))
    }

    /// Its folder.
    pub fn path(&self) -> &Path {
        self.0.folder.path()
    }

    /// The table called `name`, created if it is missing. Call it once, outside any write.
    pub fn table<K: 'static, V: 'static>(&self, name: &str) -> Result<Table<K, V>> {
        let env = &self.0.env;
        let created = env.create_databases_and_commit(env.write_txn()?, |tables, txn| {
            tables.create_database(txn, Some(name)).map(CommitOrAbort::<_, ()>::Commit)
        })?;
        Ok(created.unwrap_commit())
    }

    /// The store as it is now.
    pub fn snapshot(&self) -> Result<Snapshot> {
        Ok(self.0.env.clone().static_read_txn()?)
    }

    /// Makes all of `change`, or on an error none of it. It waits for the disk: on an async thread
    /// use [`Store::write`].
    pub fn write_blocking<T, E: From<Error>>(
        &self,
        change: impl FnOnce(&mut RwTxn<'_>) -> Result<T, E>,
    ) -> Result<T, E> {
        let mut txn = self.0.env.write_txn().map_err(Error::from)?;
        let outcome = change(&mut txn)?;
        txn.commit().map_err(Error::from)?;
        Ok(outcome)
    }

    /// [`Store::write_blocking`] on a thread of its own. Dropping the future does not stop it.
    pub async fn write<T: Send + 'static, E: From<Error> + Send + 'static>(
        &self,
        change: impl FnOnce(&mut RwTxn<'_>) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E> {
        let store = self.clone();
        blocking(move || store.write_blocking(change)).await
    }
}

impl From<heed::Error> for Error {
    fn from(error: heed::Error) -> Self {
        Self::Unavailable { service: "the embedded store", reason: error.to_string() }
    }
}
