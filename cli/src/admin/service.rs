//! AdminService.

use std::sync::Arc;

use sapwood_chain::{ChainKeyError, select_chain};
use sapwood_mesh::{Directory, Error};
use sapwood_sdk::v1::{
    GetStatusRequest, GetStatusResponse, RecoverRequest, RecoverResponse, SwitchLeaderRequest,
    SwitchLeaderResponse, admin_service_server::AdminService,
};
use tonic::{Request, Response, Status};

use super::guard;
use crate::run::Process;

pub(super) struct Admin(pub(super) Arc<Process>);

impl Admin {
    /// The registry of the chain that a request may change.
    fn to_change<T>(&self, request: &Request<T>, chain: &str) -> Result<Directory, Status> {
        let ports = &self.0.settings.ports;
        if ports.admin_token.is_none() && !ports.admin_listen.ip().is_loopback() {
            return Err(Status::permission_denied(
                "this admin port is not on loopback, so it takes changes only when it is started \
                 with --admin-token",
            ));
        }
        guard::require(ports.admin_token.as_ref(), "--admin-token", request.metadata().as_ref())?;
        let chains = self.0.chains();
        let key =
            select_chain(chain, chains.iter().map(|key| (key, key))).map_err(
                |error| match error {
                    ChainKeyError::Unknown(_) => Status::not_found(error.to_string()),
                    _ => Status::invalid_argument(error.to_string()),
                },
            )?;
        self.0.seams.directory(key).map_err(failed)
    }
}

fn failed(error: Error) -> Status {
    match error {
        Error::Refused(reason) => Status::failed_precondition(reason),
        error => Status::unavailable(error.to_string()),
    }
}

#[tonic::async_trait]
impl AdminService for Admin {
    async fn get_status(
        &self,
        _: Request<GetStatusRequest>,
    ) -> Result<Response<GetStatusResponse>, Status> {
        Ok(GetStatusResponse { chains: self.0.statuses(), problems: self.0.problems() }.into())
    }

    async fn recover(
        &self,
        request: Request<RecoverRequest>,
    ) -> Result<Response<RecoverResponse>, Status> {
        let directory = self.to_change(&request, &request.get_ref().chain)?;
        let chain = &directory.chain;
        let Some(halt) = directory.recover().await.map_err(failed)? else {
            return Err(Status::failed_precondition(format!("chain {chain} is not halted")));
        };
        tracing::warn!(%chain, "an operator lifted the halt");
        Ok(RecoverResponse { halt: Some(halt) }.into())
    }

    async fn switch_leader(
        &self,
        request: Request<SwitchLeaderRequest>,
    ) -> Result<Response<SwitchLeaderResponse>, Status> {
        let SwitchLeaderRequest { chain, publisher } = request.get_ref();
        let directory = self.to_change(&request, chain)?;
        let previous = directory.switch_leader(publisher).await.map_err(failed)?;
        tracing::info!(chain = %directory.chain, "an operator made {publisher:?} the leader");
        Ok(SwitchLeaderResponse { previous: previous.unwrap_or_default() }.into())
    }
}
