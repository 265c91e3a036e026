//! `QueryService`: typed reads of state, answered by the same stack as JSON-RPC.

mod params;
mod replies;
mod run;

use std::sync::Arc;

use alloy_primitives::U64;
use sapwood_sdk::v1::{
    BlockId, BlockSelector, CallRequest, CallResponse, CallResult, ContractCall, GetBalanceRequest,
    GetBalanceResponse, GetCodeRequest, GetCodeResponse, GetNonceRequest, GetNonceResponse,
    GetStorageRequest, GetStorageResponse, MulticallRequest, MulticallResponse,
    query_service_server::QueryService,
};
use sapwood_upstream::Reply;
use tonic::{Request, Response, Status};

use crate::{access::Caller, chains::Chains, error::Error};

pub(crate) struct Queries(pub(crate) Arc<Chains>, pub(crate) Arc<Caller>);

type Replied<T> = Result<Response<T>, Status>;

impl Queries {
    /// `arguments` are the params before the block.
    async fn read(
        &self,
        chain: &str,
        block: Option<BlockSelector>,
        method: &str,
        arguments: String,
    ) -> Result<(Option<BlockId>, Reply), Status> {
        let (block, mut replies) =
            run::at_one_block(self, chain, block, method, &[arguments]).await?;
        Ok((Some(block), replies.swap_remove(0)))
    }

    async fn calls(
        &self,
        chain: &str,
        block: Option<BlockSelector>,
        calls: &[ContractCall],
    ) -> Result<(Option<BlockId>, Vec<CallResult>), Status> {
        let most = self.0.config.load().limits.batch_items;
        if !(1..=most).contains(&calls.len()) {
            let message = format!("a request has 1 to {most} calls; this one has {}", calls.len());
            return Err(Status::invalid_argument(message));
        }
        let calls = calls.iter().map(params::call).collect::<Result<Vec<_>, Error>>()?;
        let (block, replies) = run::at_one_block(self, chain, block, "eth_call", &calls).await?;
        Ok((Some(block), replies.iter().map(replies::call).collect::<Result<_, _>>()?))
    }
}

#[tonic::async_trait]
impl QueryService for Queries {
    async fn call(&self, request: Request<CallRequest>) -> Replied<CallResponse> {
        let CallRequest { chain, block, call } = request.into_inner();
        let (block, mut results) = self.calls(&chain, block, call.as_slice()).await?;
        Ok(Response::new(CallResponse { block, result: results.pop() }))
    }

    async fn multicall(&self, request: Request<MulticallRequest>) -> Replied<MulticallResponse> {
        let MulticallRequest { chain, block, calls } = request.into_inner();
        let (block, results) = self.calls(&chain, block, &calls).await?;
        Ok(Response::new(MulticallResponse { block, results }))
    }

    async fn get_balance(
        &self,
        request: Request<GetBalanceRequest>,
    ) -> Replied<GetBalanceResponse> {
        let GetBalanceRequest { chain, block, address } = request.into_inner();
        let address = params::address("address", &address)?;
        let (block, reply) = self.read(&chain, block, "eth_getBalance", address).await?;
        Ok(Response::new(GetBalanceResponse { block, balance: replies::word(&reply)? }))
    }

    async fn get_code(&self, request: Request<GetCodeRequest>) -> Replied<GetCodeResponse> {
        let GetCodeRequest { chain, block, address } = request.into_inner();
        let address = params::address("address", &address)?;
        let (block, reply) = self.read(&chain, block, "eth_getCode", address).await?;
        Ok(Response::new(GetCodeResponse { block, code: replies::data(&reply)? }))
    }

    async fn get_storage(
        &self,
        request: Request<GetStorageRequest>,
    ) -> Replied<GetStorageResponse> {
        let GetStorageRequest { chain, block, address, slot } = request.into_inner();
        let (address, slot) =
            (params::address("address", &address)?, params::amount("slot", &slot)?);
        let place = format!(r#"{address},"{slot:#066x}""#);
        let (block, reply) = self.read(&chain, block, "eth_getStorageAt", place).await?;
        Ok(Response::new(GetStorageResponse { block, value: replies::word(&reply)? }))
    }

    async fn get_nonce(&self, request: Request<GetNonceRequest>) -> Replied<GetNonceResponse> {
        let GetNonceRequest { chain, block, address } = request.into_inner();
        let address = params::address("address", &address)?;
        let (block, reply) = self.read(&chain, block, "eth_getTransactionCount", address).await?;
        Ok(Response::new(GetNonceResponse { block, nonce: replies::result::<U64>(&reply)?.to() }))
    }
}
