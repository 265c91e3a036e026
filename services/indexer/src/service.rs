//! `IndexService`, for every chain that a process indexes.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::RwLock;
use sapwood_chain::{ChainKey, ChainKeyError, select_chain};
use sapwood_sdk::v1::{
    GetIndexRequest, GetIndexResponse, ListLogsRequest, ListLogsResponse, ListViewRowsRequest,
    ListViewRowsResponse,
    index_service_server::{IndexService, IndexServiceServer},
};
use tonic::{Code, Request, Response, Status};

use crate::{Index, Indexer, QueryError};

/// A process's indexers. Clones share them.
#[derive(Clone, Default)]
pub struct Service(Arc<RwLock<BTreeMap<ChainKey, Indexer>>>);

impl Service {
    /// Serves one more chain.
    pub fn add(&self, chain: ChainKey, indexer: Indexer) {
        self.0.write().insert(chain, indexer);
    }

    /// Its indexers, by chain.
    pub fn indexers(&self) -> BTreeMap<ChainKey, Indexer> {
        self.0.read().clone()
    }

    /// The gRPC service.
    pub fn server(&self) -> IndexServiceServer<Self> {
        IndexServiceServer::new(self.clone())
    }

    fn index(&self, chain: &str) -> Result<Index, Status> {
        let indexers = self.0.read();
        match select_chain(chain, indexers.iter()) {
            Ok(indexer) => Ok(indexer.index()?.clone()),
            Err(_) if indexers.is_empty() => Err(Status::unavailable("no chain is indexed yet")),
            Err(error @ ChainKeyError::Unknown(_)) => Err(Status::not_found(error.to_string())),
            Err(error) => Err(Status::invalid_argument(error.to_string())),
        }
    }
}

impl From<QueryError> for Status {
    fn from(error: QueryError) -> Self {
        let code = match error {
            QueryError::Invalid(_) => Code::InvalidArgument,
            QueryError::UnknownView(_) => Code::NotFound,
            QueryError::NotCovered(_) => Code::OutOfRange,
            QueryError::OtherBranch(_) => Code::Aborted,
            QueryError::NotReady(_) => Code::Unavailable,
            QueryError::Refused(_) => Code::FailedPrecondition,
            // The cause names files and buckets, which are not for clients.
            QueryError::Failed(_) => {
                tracing::warn!("cannot read the index: {error}");
                return Self::unavailable("the index cannot be read; its log says why");
            }
        };
        Self::new(code, error.to_string())
    }
}

#[tonic::async_trait]
impl IndexService for Service {
    async fn get_index(
        &self,
        request: Request<GetIndexRequest>,
    ) -> Result<Response<GetIndexResponse>, Status> {
        Ok(self.index(&request.get_ref().chain)?.describe()?.into())
    }

    async fn list_logs(
        &self,
        request: Request<ListLogsRequest>,
    ) -> Result<Response<ListLogsResponse>, Status> {
        Ok(self.index(&request.get_ref().chain)?.logs(request.into_inner()).await?.into())
    }

    async fn list_view_rows(
        &self,
        request: Request<ListViewRowsRequest>,
    ) -> Result<Response<ListViewRowsResponse>, Status> {
        Ok(self.index(&request.get_ref().chain)?.view_rows(request.into_inner()).await?.into())
    }
}
