//! The objects seam: what is stored for each block, under Leafage's keys.

use std::sync::Arc;

use alloy_primitives::B256;
use bytes::Bytes;
use object_store::{ObjectStore, ObjectStoreExt, path::Path};
use sapwood_chain::ChainKey;
use sapwood_sdk::v1::{BlockLogs, Header};

use crate::{Error, Result, codec};

/// One chain's objects.
#[derive(Clone)]
pub struct Objects {
    /// Leafage's inner bucket: headers, logs and state diffs.
    pub inner: Arc<dyn ObjectStore>,
    /// Leafage's outer bucket: block files and validations. It may be the same store.
    pub outer: Arc<dyn ObjectStore>,
    /// The chain.
    pub chain: ChainKey,
}

impl Objects {
    /// Stores a block's header and logs.
    pub async fn put_block(&self, hash: B256, header: &Header, logs: &BlockLogs) -> Result<()> {
        let put = |kind, value: Bytes| async move {
            self.inner.put(&self.path(hash, kind), value.into()).await.map_err(unavailable)
        };
        tokio::try_join!(put("block", codec::encode(header)?), put("logs", codec::encode(logs)?))?;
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

    async fn get<T: codec::Encoding>(&self, hash: B256, kind: &str) -> Result<Option<T>> {
        match async { self.inner.get(&self.path(hash, kind)).await?.bytes().await }.await {
            Ok(bytes) => codec::decode(&bytes).map(Some),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(unavailable(error)),
        }
    }

    fn path(&self, hash: B256, kind: &str) -> Path {
        format!("{}/{hash}/{kind}", self.chain.joined('/')).into()
    }
}

fn unavailable(error: object_store::Error) -> Error {
    Error::Unavailable { service: "the object store", reason: error.to_string() }
}
