//! Passes `CheckerService` calls on to the chain's leading checker.

use std::{sync::Arc, time::Duration};

use sapwood_sdk::v1::{
    self, checker_service_client::CheckerServiceClient, checker_service_server::CheckerService,
};
use tokio::time::timeout;
use tonic::{Request, Response, Status};

use crate::{chains::Chains, error::Error, head::feed::Channel};

const TIME_LIMIT: Duration = Duration::from_secs(5);

pub(super) struct CheckerRelay(pub(super) Arc<Chains>);

impl CheckerRelay {
    /// A client for the chain's checker. It spells out the chain, which the checker may share.
    fn checker(&self, chain: &mut String) -> Result<CheckerServiceClient<Channel>, Status> {
        let state = self.0.select(chain).map_err(Error::from)?;
        *chain = state.key.to_string();
        let transport = state.checker.load_full();
        let transport = transport.ok_or_else(|| Status::unavailable("no checker is attached"))?;
        Ok(CheckerServiceClient::new(Channel::clone(&transport)))
    }
}

macro_rules! relay {
    ($($method:ident($request:ident) -> $response:ident;)*) => {
        #[tonic::async_trait]
        impl CheckerService for CheckerRelay {$(
            async fn $method(
                &self,
                request: Request<v1::$request>,
            ) -> Result<Response<v1::$response>, Status> {
                let mut request = request.into_inner();
                let mut checker = self.checker(&mut request.chain)?;
                let reply = timeout(TIME_LIMIT, checker.$method(request)).await;
                let reply = reply.map_err(|_| Status::unavailable("the checker is not answering"))?;
                Ok(Response::new(reply?.into_inner()))
            }
        )*}
    };
}

relay! {
    get_latest_block(GetLatestBlockRequest) -> GetLatestBlockResponse;
    get_block_by_height(GetBlockByHeightRequest) -> GetBlockByHeightResponse;
    get_block_by_id(GetBlockByIdRequest) -> GetBlockByIdResponse;
    block_is_valid(BlockIsValidRequest) -> BlockIsValidResponse;
}
