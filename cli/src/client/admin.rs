//! `sapwood admin`, and the way to a process's AdminService.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, anyhow};
use clap::{Args, Subcommand};
use sapwood_chain::Violation;
use sapwood_sdk::{
    Connection, Remote,
    v1::{admin_service_client::AdminServiceClient, edit_method_route_request::Edit, *},
};
use tonic::{Code, Response, Status};

use crate::{
    output::{self, printable},
    settings::{Secret, access},
};

const TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Args)]
pub(crate) struct AdminPort {
    /// The process's admin port
    #[arg(
        long,
        visible_alias = "url",
        value_name = "URL",
        default_value = "http://127.0.0.1:8664"
    )]
    admin_url: String,
    /// The token that it was given
    #[arg(long, value_name = "TOKEN")]
    admin_token: Option<Secret>,
    /// Certificates to trust, in place of the system's
    #[arg(long, value_name = "FILE")]
    tls_ca: Option<PathBuf>,
}

impl AdminPort {
    /// Makes one call, which is also handed the chain in the URL's path.
    pub(super) async fn call<T>(
        &self,
        call: impl AsyncFnOnce(AdminServiceClient<Connection>, String) -> Result<Response<T>, Status>,
    ) -> Result<T> {
        let access = access(self.admin_token.as_ref(), self.tls_ca.as_deref())?;
        let remote = Remote::new(&self.admin_url, &access)?;
        let calling = call(AdminServiceClient::new(remote.connect()), remote.chain().to_owned());
        let reply = tokio::time::timeout(TIMEOUT, calling).await.ok();
        let reply = reply.with_context(|| format!("{remote} did not answer in {TIMEOUT:?}"))?;
        reply.map(Response::into_inner).map_err(|status| match status.code() {
            Code::Unimplemented => anyhow!("{remote} is not an admin port; see --admin-listen"),
            _ => anyhow!(remote.explain(&status)),
        })
    }
}

#[derive(Args)]
pub(crate) struct Target {
    /// The chain, when the process has several: its id, or ID-VERSION
    #[arg(long)]
    chain: Option<String>,
    #[command(flatten)]
    port: AdminPort,
}

#[derive(Subcommand)]
pub(crate) enum AdminCommand {
    /// Lifts a halt: the chain accepts the upstreams' branch, even below the finalized block
    Recover(Target),
    /// Makes another running publisher the leader
    SwitchLeader {
        /// The id of the publisher that should lead, as its `sapwood status` shows it
        publisher: String,
        #[command(flatten)]
        target: Target,
    },
    /// Reads the process's settings again, as SIGHUP does
    Reload(AdminPort),
    /// Lists a chain's nodes with their weights, its method routes, and its mirrors
    Routing(Target),
    /// Registers a State node, or an Archive node
    AddNode {
        #[arg(value_name = "HOST:PORT", value_parser = place)]
        place: (String, u32),
        /// It keeps all state
        #[arg(long)]
        archive: bool,
        /// What weights and routes call it [default: HOST_PORT]
        #[arg(long)]
        key: Option<String>,
        /// Its share of the calls, from 0 to 100
        #[arg(long)]
        weight: Option<u32>,
        #[command(flatten)]
        scope: Scope,
    },
    /// Removes a node that add-node registered
    DeleteNode {
        key: String,
        #[command(flatten)]
        scope: Scope,
    },
    /// Sets a node's share of the calls, from 0 to 100; without a weight, restores it
    SetWeight {
        key: String,
        weight: Option<u32>,
        #[command(flatten)]
        target: Target,
    },
    /// Sends a method only to some nodes, or keeps it from some; with neither, removes its route
    Route {
        method: String,
        /// A node that may answer it; repeatable
        #[arg(long, value_name = "KEY")]
        include: Vec<String>,
        /// A node that may not; repeatable
        #[arg(long, value_name = "KEY")]
        exclude: Vec<String>,
        #[command(flatten)]
        target: Target,
    },
    /// Has gateways that run with --mirror copy reads to a node
    AddMirror {
        #[arg(value_name = "HOST:PORT", value_parser = place)]
        place: (String, u32),
        /// The most calls a second
        #[arg(long)]
        rate: Option<u32>,
        #[command(flatten)]
        scope: Scope,
    },
    /// Removes a mirror
    DeleteMirror {
        #[arg(value_name = "HOST:PORT", value_parser = place)]
        place: (String, u32),
        #[command(flatten)]
        scope: Scope,
    },
}

#[derive(Args)]
pub(crate) struct Scope {
    /// In that gateway's memory alone, and not in the registry
    #[arg(long)]
    local: bool,
    #[command(flatten)]
    target: Target,
}

fn place(text: &str) -> Result<(String, u32), &'static str> {
    let (host, port) = text.rsplit_once(':').ok_or("expected HOST:PORT")?;
    Ok((host.trim_matches(['[', ']']).to_owned(), port.parse().map_err(|_| "expected HOST:PORT")?))
}

impl Target {
    /// Makes one call about the chain.
    async fn call<T>(
        self,
        call: impl AsyncFnOnce(
            &mut AdminServiceClient<Connection>,
            String,
        ) -> Result<Response<T>, Status>,
    ) -> Result<T> {
        self.port
            .call(async |mut admin, in_url| call(&mut admin, self.chain.unwrap_or(in_url)).await)
            .await
    }
}

fn print_routing(
    GetRoutingResponse { nodes, routing, mirrors, .. }: GetRoutingResponse,
) -> Result<()> {
    let nodes = nodes.into_iter().map(|RoutedNode { key, node }| {
        let node = node.unwrap_or_default();
        format!(
            "node {key}: {}:{}, {:?}, weight {}",
            node.address,
            node.port,
            node.pool(),
            node.weight()
        )
    });
    let routes = routing.unwrap_or_default().method_routes.into_iter();
    let routes = routes.map(|(method, route)| {
        format!("route {method}: include {:?}, exclude {:?}", route.include, route.exclude)
    });
    let mirrors =
        mirrors.into_iter().map(|mirror| format!("mirror {}:{}", mirror.address, mirror.port));
    nodes.chain(routes).chain(mirrors).try_for_each(|line| output::line(printable(&line)))
}

impl AdminCommand {
    pub(crate) async fn run(self) -> Result<()> {
        match self {
            Self::Reload(port) => {
                let reply =
                    port.call(async |mut admin, _| admin.reload(ReloadRequest {}).await).await?;
                output::line(format!(
                    "reloaded; changed: [{}]; need a restart: [{}]",
                    reply.applied.join(", "),
                    reply.need_restart.join(", ")
                ))
            }
            Self::Routing(target) => print_routing(
                target
                    .call(async |admin, chain| admin.get_routing(GetRoutingRequest { chain }).await)
                    .await?,
            ),
            Self::AddNode {
                place: (address, port),
                archive,
                key,
                weight,
                scope: Scope { local, target },
            } => {
                let (pool, state) = (
                    if archive { Pool::Archive } else { Pool::State }.into(),
                    NodeState::Lagging.into(),
                );
                let (node, key) = (
                    Some(NodeRecord { address, port, pool, state, weight, ..Default::default() }),
                    key.unwrap_or_default(),
                );
                let added = target
                    .call(async |admin, chain| {
                        admin.add_node(AddNodeRequest { chain, key, node, local }).await
                    })
                    .await?;
                output::line(printable(&format!("added {}", added.node.unwrap_or_default().key)))
            }
            Self::DeleteNode { key, scope: Scope { local, target } } => target
                .call(async |admin, chain| {
                    admin.delete_node(DeleteNodeRequest { chain, key, local }).await
                })
                .await
                .map(drop),
            Self::SetWeight { key, weight, target } => target
                .call(async |admin, chain| {
                    admin.set_weight(SetWeightRequest { chain, key, weight }).await
                })
                .await
                .map(drop),
            Self::Route { method, include, exclude, target } => {
                let route = Some(MethodRoute { include, exclude })
                    .filter(|route| *route != MethodRoute::default());
                let edit = Some(route.map_or(Edit::Clear(true), Edit::Add));
                target
                    .call(async |admin, chain| {
                        admin
                            .edit_method_route(EditMethodRouteRequest { chain, method, edit })
                            .await
                    })
                    .await
                    .map(drop)
            }
            Self::AddMirror {
                place: (address, port),
                rate: rate_limit,
                scope: Scope { local, target },
            } => {
                let mirror = Some(MirrorRecord { address, port, rate_limit });
                target
                    .call(async |admin, chain| {
                        admin.add_mirror(AddMirrorRequest { chain, mirror, local }).await
                    })
                    .await
                    .map(drop)
            }
            Self::DeleteMirror { place: (address, port), scope: Scope { local, target } } => {
                let mirror = Some(MirrorRecord { address, port, rate_limit: None });
                target
                    .call(async |admin, chain| {
                        admin.delete_mirror(DeleteMirrorRequest { chain, mirror, local }).await
                    })
                    .await
                    .map(drop)
            }
            Self::Recover(target) => {
                let reply =
                    target.call(async |admin, chain| admin.recover(RecoverRequest { chain }).await);
                let halt = reply.await?.halt.unwrap_or_default();
                let cause = Violation::try_from(&halt).map(|violation| format!(": {violation}"));
                output::line(format!("lifted the halt{}", cause.unwrap_or_default()))
            }
            Self::SwitchLeader { publisher, target } => {
                let reply = target.call(async |admin, chain| {
                    admin
                        .switch_leader(SwitchLeaderRequest { chain, publisher: publisher.clone() })
                        .await
                });
                let previous = reply.await?.previous;
                let previous = if previous.is_empty() { "nobody" } else { &previous };
                output::line(printable(&format!("{publisher} takes over from {previous}")))
            }
        }
    }
}
