//! The objects seam: what is stored for each block, under Leafage's keys.

pub mod executed;

use std::{sync::Arc, time::Duration};

use alloy_primitives::B256;
use bytes::Bytes;
use object_store::{ObjectStore, ObjectStoreExt, path::Path};
use sapwood_chain::ChainKey;
use sapwood_sdk::v1::{BlockLogs, Header};

use crate::{Error, Result, codec, error::with_causes};

const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// One chain's objects.
#[derive(Clone)]
pub struct Objects {
    /// Leafage's inner bucket: headers, logs and state diffs.
    pub inner: Arc<dyn ObjectStore>,
    /// Leafage's outer bucket: block files and validations. It may be the same store.
    pub outer: Arc<dyn ObjectStore>,
    /// The chain.
    pub chain: ChainKey,
    /// Whether the publisher must delete old blocks. True for a folder; a bucket is left to its
    /// owner's lifecycle rules.
    pub needs_pruning: bool,
}

impl Objects {
    /// Stores a block's header and logs.
    pub async fn put_block(&self, hash: B256, header: &Header, logs: &BlockLogs) -> Result<()> {
        tokio::try_join!(self.put_header(hash, header), self.put(hash, "logs", logs))?;
        Ok(())
    }

    /// Stores the header of a block whose logs cannot be had.
    pub async fn put_header(&self, hash: B256, header: &Header) -> Result<()> {
        self.put(hash, "block", header).await
    }

    /// The hashes under which anything is stored in the inner bucket, in no order.
    pub async fn stored_blocks(&self) -> Result<Vec<B256>> {
        let prefix = Path::from(self.chain.joined('/'));
        let listing = self.inner.list_with_delimiter(Some(&prefix)).await.map_err(unavailable)?;
        Ok(listing.common_prefixes.iter().filter_map(|p| p.filename()?.parse().ok()).collect())
    }

    /// Removes a block's header and logs, if they are stored.
    pub async fn delete_block(&self, hash: B256) -> Result<()> {
        for kind in ["logs", "block"] {
            match self.inner.delete(&self.path(hash, kind)).await {
                Err(error) if !is_missing(&error) => return Err(unavailable(error)),
                _ => {}
            }
        }
        Ok(())
    }

    /// A block's header, if it is stored.
    pub async fn header(&self, hash: B256) -> Result<Option<Header>> {
        self.get(hash, "block").await
    }

    /// A block's logs, if they are stored. Leafage's writer stores none.
    pub async fn logs(&self, hash: B256) -> Result<Option<BlockLogs>> {
        self.get(hash, "logs").await
    }

    async fn put<T: codec::Encoding>(&self, hash: B256, kind: &str, record: &T) -> Result<()> {
        let value = codec::encode(record)?;
        self.inner.put(&self.path(hash, kind), value.into()).await.map(drop).map_err(unavailable)
    }

    async fn get<T: codec::Encoding>(&self, hash: B256, kind: &str) -> Result<Option<T>> {
        let path = self.path(hash, kind);
        let found = read(&*self.inner, &path, T::NAME).await;
        let decoded = found.and_then(|found| found.map(|bytes| codec::decode(&bytes)).transpose());
        // Most callers go on without it, by asking a backend.
        if let Err(error @ Error::Decode { .. }) = &decoded {
            tracing::warn!("the object {path} is refused: {error}");
        }
        decoded
    }

    fn path(&self, hash: B256, kind: &str) -> Path {
        format!("{}/{hash}/{kind}", self.chain.joined('/')).into()
    }
}

/// The bytes of an object that holds `what`, if it exists.
pub(crate) async fn read(
    store: &dyn ObjectStore,
    path: &Path,
    what: &'static str,
) -> Result<Option<Bytes>> {
    match store.get(path).await {
        Ok(found) if found.meta.size > codec::MAX_OBJECT_BYTES as u64 => {
            let reason = format!("{path} is larger than {} MiB", codec::MAX_OBJECT_BYTES >> 20);
            Err(Error::Decode { what, reason })
        }
        Ok(found) => found.bytes().await.map(Some).map_err(unavailable),
        Err(error) if is_missing(&error) => Ok(None),
        Err(error) => Err(unavailable(error)),
    }
}

/// Repeats `read` with a short backoff until it finds its object or `patience` runs out, since an
/// object may arrive after its notification: `await_object(patience, || objects.header(hash))`.
pub async fn await_object<T, F: Future<Output = Result<Option<T>>>>(
    patience: Duration,
    mut read: impl FnMut() -> F,
) -> Result<Option<T>> {
    let started = tokio::time::Instant::now();
    let mut pause = FIRST_PAUSE;
    loop {
        let found = read().await?;
        let left = patience.saturating_sub(started.elapsed());
        if found.is_some() || left.is_zero() {
            return Ok(found);
        }
        tokio::time::sleep(pause.min(left)).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

/// A missing bucket is a 404 too, and must not pass for a missing object.
fn is_missing(error: &object_store::Error) -> bool {
    matches!(error, object_store::Error::NotFound { .. })
        && !error.to_string().contains("<Code>NoSuchBucket</Code>")
}

/// Keeps only the code of S3's reply, whose other members can repeat the request's credentials.
pub(crate) fn unavailable(error: object_store::Error) -> Error {
    let text = with_causes(&error.to_string(), std::error::Error::source(&error));
    let code = text.split_once("<Code>").and_then(|(_, rest)| rest.split('<').next());
    let reason = format!("{}{}", text.split('<').next().unwrap_or_default(), code.unwrap_or(""));
    Error::Unavailable { service: "the object store", reason }
}
