//! `CheckerService`, and the lookups that it shares with JSON-RPC.

use sapwood_chain::{B256, hash_bytes, parse_hash};
use sapwood_mesh::Error;
use sapwood_sdk::v1::{self, ConfirmedBlock, checker_service_server::CheckerService};
use tonic::{Code, Request, Response, Status};

use super::Checkers;
use crate::{role::Context, store::Stored};

pub(super) enum Wanted {
    Latest,
    Height(u64),
    Hash(B256),
}

fn failed(error: Error) -> Status {
    Status::unavailable(error.to_string())
}

pub(super) fn hash(bytes: &[u8]) -> Result<B256, Status> {
    parse_hash(bytes).map_err(|error| Status::invalid_argument(error.to_string()))
}

impl Context {
    pub(super) fn stored_block(&self, wanted: Wanted) -> Result<Stored, Status> {
        let found = self.blocks.view().and_then(|view| match wanted {
            Wanted::Latest => view.latest(),
            Wanted::Height(number) => view.at(number),
            Wanted::Hash(hash) => view.find(hash),
        });
        found.map_err(failed)?.ok_or_else(|| Status::not_found("block not found"))
    }

    pub(super) async fn look_up(&self, wanted: Wanted) -> Result<ConfirmedBlock, Status> {
        let Stored { block, is_fork, mut validation_hash } = self.stored_block(wanted)?;
        if validation_hash.is_none() {
            let validation = self.mesh.objects.validation(block.id()).await.map_err(failed)?;
            validation_hash = validation.map(|validation| validation.validation_hash);
        }
        let (number, hash) = (block.number, hash_bytes(block.hash));
        Ok(ConfirmedBlock { number, hash, validation_hash, is_fork })
    }

    pub(super) fn is_valid(&self, hash: B256) -> Result<bool, Status> {
        match self.stored_block(Wanted::Hash(hash)) {
            Err(status) if status.code() == Code::NotFound => Ok(false),
            found => Ok(!found?.is_fork),
        }
    }
}

#[tonic::async_trait]
impl CheckerService for Checkers {
    async fn get_latest_block(
        &self,
        request: Request<v1::GetLatestBlockRequest>,
    ) -> Result<Response<v1::GetLatestBlockResponse>, Status> {
        let block = self.select(&request.get_ref().chain)?.look_up(Wanted::Latest).await?;
        Ok(Response::new(v1::GetLatestBlockResponse { block: Some(block) }))
    }

    async fn get_block_by_height(
        &self,
        request: Request<v1::GetBlockByHeightRequest>,
    ) -> Result<Response<v1::GetBlockByHeightResponse>, Status> {
        let request = request.get_ref();
        let block = self.select(&request.chain)?.look_up(Wanted::Height(request.number)).await?;
        Ok(Response::new(v1::GetBlockByHeightResponse { block: Some(block) }))
    }

    async fn get_block_by_id(
        &self,
        request: Request<v1::GetBlockByIdRequest>,
    ) -> Result<Response<v1::GetBlockByIdResponse>, Status> {
        let request = request.get_ref();
        let block =
            self.select(&request.chain)?.look_up(Wanted::Hash(hash(&request.hash)?)).await?;
        Ok(Response::new(v1::GetBlockByIdResponse { block: Some(block) }))
    }

    async fn block_is_valid(
        &self,
        request: Request<v1::BlockIsValidRequest>,
    ) -> Result<Response<v1::BlockIsValidResponse>, Status> {
        let request = request.get_ref();
        let valid = self.select(&request.chain)?.is_valid(hash(&request.hash)?)?;
        Ok(Response::new(v1::BlockIsValidResponse { valid }))
    }
}
