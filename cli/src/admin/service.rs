//! AdminService.

use std::sync::Arc;

use sapwood_chain::{ChainKeyError, select_chain};
use sapwood_mesh::Error;
use sapwood_sdk::v1::{admin_service_server::AdminService, *};
use tonic::{Request, Response, Status};

use super::{
    guard::{self, Intent},
    routing::Routing,
};
use crate::run::Process;

pub(super) struct Admin(pub(super) Arc<Process>);

type Replied<T> = Result<Response<T>, Status>;

impl Admin {
    /// The request's message, if its caller may make it.
    fn allow<T>(&self, request: Request<T>, intent: Intent) -> Result<T, Status> {
        let ports = &self.0.settings.ports;
        let (token, on_loopback) =
            (ports.admin_token.as_ref(), ports.admin_listen.ip().is_loopback());
        guard::permit(token, on_loopback, intent, request.metadata().as_ref())?;
        Ok(request.into_inner())
    }

    /// A gateway that finds its chains in etcd can be given the first node of a new one.
    fn routing(&self, chain: &str, may_be_new: bool) -> Result<Routing, Status> {
        let (process, chains) = (&self.0, self.0.chains());
        let key = match select_chain(chain, chains.iter().map(|key| (key, key))) {
            Ok(key) => key.clone(),
            Err(ChainKeyError::Unknown(key))
                if may_be_new && !process.settings.seams.etcd.is_empty() =>
            {
                key
            }
            Err(error @ ChainKeyError::Unknown(_)) => {
                return Err(Status::not_found(error.to_string()));
            }
            Err(error) => return Err(Status::invalid_argument(error.to_string())),
        };
        Ok(Routing {
            directory: process.seams.directory(&key).map_err(failed)?,
            local: process.gateway.as_ref().and_then(|gateway| gateway.local(&key)),
            backends: process.status(&key).backends,
        })
    }
}

pub(super) fn failed(error: Error) -> Status {
    match error {
        Error::Refused(reason) => Status::failed_precondition(reason),
        error => Status::unavailable(error.to_string()),
    }
}

#[tonic::async_trait]
impl AdminService for Admin {
    async fn get_status(&self, request: Request<GetStatusRequest>) -> Replied<GetStatusResponse> {
        self.allow(request, Intent::Read)?;
        Ok(GetStatusResponse { chains: self.0.statuses(), problems: self.0.problems() }.into())
    }

    async fn recover(&self, request: Request<RecoverRequest>) -> Replied<RecoverResponse> {
        let directory = self.routing(&self.allow(request, Intent::Change)?.chain, false)?.directory;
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
    ) -> Replied<SwitchLeaderResponse> {
        let SwitchLeaderRequest { chain, publisher } = self.allow(request, Intent::Change)?;
        let directory = self.routing(&chain, false)?.directory;
        let previous = directory.switch_leader(&publisher).await.map_err(failed)?;
        tracing::info!(chain = %directory.chain, "an operator made {publisher:?} the leader");
        Ok(SwitchLeaderResponse { previous: previous.unwrap_or_default() }.into())
    }

    async fn reload(&self, request: Request<ReloadRequest>) -> Replied<ReloadResponse> {
        self.allow(request, Intent::Change)?;
        self.0
            .reload()
            .map(Into::into)
            .map_err(|error| Status::invalid_argument(format!("{error:#}")))
    }

    async fn get_routing(
        &self,
        request: Request<GetRoutingRequest>,
    ) -> Replied<GetRoutingResponse> {
        Ok(self.routing(&self.allow(request, Intent::Read)?.chain, false)?.get().await?.into())
    }

    async fn choose_node(
        &self,
        request: Request<ChooseNodeRequest>,
    ) -> Replied<ChooseNodeResponse> {
        let request = self.allow(request, Intent::Read)?;
        let (routing, pool) = (
            self.routing(&request.chain, false)?,
            Some(request.pool()).filter(|pool| *pool != Pool::Unspecified),
        );
        let key = self
            .0
            .gateway
            .as_ref()
            .and_then(|gateway| gateway.choose(&routing.directory.chain, pool));
        let node =
            routing.get().await?.nodes.into_iter().find(|node| Some(&node.key) == key.as_ref());
        Ok(ChooseNodeResponse { node }.into())
    }

    async fn add_node(&self, request: Request<AddNodeRequest>) -> Replied<AddNodeResponse> {
        let AddNodeRequest { chain, key, node, local } = self.allow(request, Intent::Change)?;
        let node =
            self.routing(&chain, true)?.add_node(key, node.unwrap_or_default(), local).await?;
        Ok(AddNodeResponse { node: Some(node) }.into())
    }

    async fn update_node(
        &self,
        request: Request<UpdateNodeRequest>,
    ) -> Replied<UpdateNodeResponse> {
        let UpdateNodeRequest { chain, key, address, port } =
            self.allow(request, Intent::Change)?;
        if address.is_none() && port.is_none() {
            return Err(Status::invalid_argument("give an address, a port or both"));
        }
        let moved = |old: NodeRecord| {
            Some(NodeRecord {
                address: address.clone().unwrap_or(old.address.clone()),
                port: port.unwrap_or(old.port),
                ..old
            })
        };
        Ok(UpdateNodeResponse {
            node: Some(self.routing(&chain, false)?.change_node(&key, false, moved).await?),
        }
        .into())
    }

    async fn delete_node(
        &self,
        request: Request<DeleteNodeRequest>,
    ) -> Replied<DeleteNodeResponse> {
        let DeleteNodeRequest { chain, key, local } = self.allow(request, Intent::Change)?;
        self.routing(&chain, false)?.change_node(&key, local, |_| None).await?;
        Ok(DeleteNodeResponse {}.into())
    }

    async fn set_weight(&self, request: Request<SetWeightRequest>) -> Replied<SetWeightResponse> {
        let SetWeightRequest { chain, key, weight } = self.allow(request, Intent::Change)?;
        self.routing(&chain, false)?.set_weight(&key, weight).await?;
        Ok(SetWeightResponse {}.into())
    }

    async fn edit_method_route(
        &self,
        request: Request<EditMethodRouteRequest>,
    ) -> Replied<EditMethodRouteResponse> {
        let EditMethodRouteRequest { chain, method, edit } = self.allow(request, Intent::Change)?;
        let edit =
            edit.ok_or_else(|| Status::invalid_argument("give one of add, remove and clear"))?;
        Ok(EditMethodRouteResponse {
            route: Some(self.routing(&chain, false)?.edit_route(&method, edit).await?),
        }
        .into())
    }

    async fn add_mirror(&self, request: Request<AddMirrorRequest>) -> Replied<AddMirrorResponse> {
        let AddMirrorRequest { chain, mirror, local } = self.allow(request, Intent::Change)?;
        self.routing(&chain, false)?.add_mirror(&mirror.unwrap_or_default(), local).await?;
        Ok(AddMirrorResponse {}.into())
    }

    async fn delete_mirror(
        &self,
        request: Request<DeleteMirrorRequest>,
    ) -> Replied<DeleteMirrorResponse> {
        let DeleteMirrorRequest { chain, mirror, local } = self.allow(request, Intent::Change)?;
        self.routing(&chain, false)?.delete_mirror(mirror.as_ref(), local).await?;
        Ok(DeleteMirrorResponse {}.into())
    }
}
