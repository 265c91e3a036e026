//! nodex-proxy's admin routes, as calls of AdminService with its inputs and outputs.

use std::collections::BTreeMap;

use http::{Response, StatusCode, request::Parts};
use http_body_util::{BodyExt, Limited};
use sapwood_sdk::v1::{admin_service_server::AdminService, edit_method_route_request::Edit, *};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tonic::{Code, Request, Status, body::Body, metadata::MetadataMap};

use super::{reply, service::Admin};

const MAX_BODY: usize = 1 << 20;

/// Every member that one of the routes takes in its body.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Input {
    ip: Option<String>,
    address: String,
    port: Option<u32>,
    node_type: i32,
    state: i32,
    weight: Option<u32>,
    node_key: String,
    method: String,
    include_node_keys: Option<Vec<String>>,
    exclude_node_keys: Option<Vec<String>>,
    #[serde(rename = "rateLimit")]
    rate_limit: Option<u32>,
    new_leader: String,
}

struct Call<'a> {
    admin: Admin,
    head: &'a Parts,
}

/// `None` for a path that is not one of them.
pub(super) async fn answer(admin: Admin, head: &Parts, body: Body) -> Option<Response<Body>> {
    let body = Limited::new(body, MAX_BODY).collect().await.ok()?.to_bytes();
    let (status, json) = match (Call { admin, head }).route(&body).await {
        Ok(json) if json.get("mirror").is_some() => (StatusCode::CREATED, json),
        Ok(json) => (StatusCode::OK, json),
        Err(status) => {
            let code = match status.code() {
                Code::Unimplemented => return None,
                Code::InvalidArgument | Code::AlreadyExists | Code::FailedPrecondition => {
                    StatusCode::BAD_REQUEST
                }
                Code::NotFound => StatusCode::NOT_FOUND,
                Code::Unauthenticated => StatusCode::UNAUTHORIZED,
                Code::PermissionDenied => StatusCode::FORBIDDEN,
                _ => StatusCode::INTERNAL_SERVER_ERROR,
            };
            (code, json!({ "error": status.message() }))
        }
    };
    Some(reply(status, "application/json", json.to_string()))
}

fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T, Status> {
    serde_json::from_slice(json).map_err(|error| Status::invalid_argument(error.to_string()))
}

fn mirror(MirrorRecord { address, port, rate_limit }: &MirrorRecord) -> Value {
    let mut json =
        json!({ "address": address, "port": port, "url": format!("http://{address}:{port}") });
    rate_limit.inspect(|rate| json["rateLimit"] = json!(rate));
    json
}

fn route(route: &MethodRoute) -> Value {
    let set =
        |keys: &[String]| json!(keys.iter().map(|key| (key, true)).collect::<BTreeMap<_, _>>());
    json!({ "include_node_keys": set(&route.include), "exclude_node_keys": set(&route.exclude) })
}

fn node(RoutedNode { key, node }: &RoutedNode) -> Value {
    let node = node.clone().unwrap_or_default();
    let source = match (node.pool(), node.source.as_str()) {
        (Pool::Native, _) => "native",
        (_, "") => "official",
        (_, source) => source,
    };
    json!({
        "key": key, "node": key, "nodeKey": key, "weight": node.weight, "ip": node.address, "port": node.port,
        "state": node.state, "source": source, "nodeType": if node.pool() == Pool::Archive { 2 } else { 1 },
    })
}

impl Call<'_> {
    fn with<T>(&self, message: T) -> Request<T> {
        Request::from_parts(
            MetadataMap::from_headers(self.head.headers.clone()),
            Default::default(),
            message,
        )
    }

    fn query(&self, name: &str) -> String {
        let mut pairs =
            url::form_urlencoded::parse(self.head.uri.query().unwrap_or_default().as_bytes());
        pairs
            .find(|(known, _)| known == name)
            .map(|(_, value)| value.into_owned())
            .unwrap_or_default()
    }

    async fn routing(&self, chain: &str) -> Result<GetRoutingResponse, Status> {
        Ok(self
            .admin
            .get_routing(self.with(GetRoutingRequest { chain: chain.into() }))
            .await?
            .into_inner())
    }

    async fn route(&self, body: &[u8]) -> Result<Value, Status> {
        let path: Vec<_> = self.head.uri.path().trim_matches('/').split('/').collect();
        match (self.head.method.as_str(), &path[..]) {
            ("GET", [name @ ("getChains" | "getAllMirrors")]) => {
                let chains = self
                    .admin
                    .get_status(self.with(GetStatusRequest {}))
                    .await?
                    .into_inner()
                    .chains;
                let chains = chains.into_iter().map(|status| status.chain);
                if *name == "getChains" {
                    return Ok(
                        json!({ "chain_ids": chains.collect::<std::collections::BTreeSet<_>>() }),
                    );
                }
                let mut all = json!({});
                for chain in chains {
                    all[&chain] = self.routing(&chain).await?.mirrors.iter().map(mirror).collect();
                }
                Ok(json!({ "mirrors": all }))
            }
            ("GET", [chain, rest @ ..]) => self.read(chain, rest).await,
            (method, [chain, rest @ ..]) => {
                self.change(method, chain.to_string(), rest, body).await
            }
            _ => Err(Status::unimplemented("")),
        }
    }

    async fn read(&self, chain: &str, path: &[&str]) -> Result<Value, Status> {
        let all = async || self.routing(chain).await;
        let steering = async || Ok::<_, Status>(all().await?.routing.unwrap_or_default());
        Ok(match path {
            ["getAllNodes"] => {
                let nodes = all().await?.nodes;
                let pool = |of: &RoutedNode| {
                    of.node
                        .as_ref()
                        .map(NodeRecord::pool)
                        .filter(|pool| matches!(pool, Pool::Archive | Pool::Native))
                };
                let list = |wanted| {
                    nodes.iter().filter(|of| pool(of) == wanted).map(node).collect::<Value>()
                };
                json!({ "archive_nodes": list(Some(Pool::Archive)), "native_nodes": list(Some(Pool::Native)), "state_nodes": list(None) })
            }
            ["debug_chooseOneNode"] => {
                let pool = if self.query("request_key") == "native" {
                    Pool::Native
                } else {
                    Pool::Unspecified
                };
                let chosen = self
                    .admin
                    .choose_node(
                        self.with(ChooseNodeRequest { chain: chain.into(), pool: pool.into() }),
                    )
                    .await?;
                chosen.into_inner().node.map_or(
                    json!({ "error": "no backends available" }),
                    |chosen| json!({ "selected_node": node(&chosen) }),
                )
            }
            ["getWeight"] if self.query("node") == "all" => {
                json!({ "weights": steering().await?.weights })
            }
            ["getWeight"] => {
                let found =
                    all().await?.nodes.into_iter().find(|node| node.key == self.query("node"));
                let found = found.ok_or_else(|| Status::not_found("there is no such node"))?;
                json!({ "weights": { found.key.clone(): node(&found)["weight"] } })
            }
            ["getAllMethodRoutes"] => {
                let routes: BTreeMap<_, _> = steering()
                    .await?
                    .method_routes
                    .into_iter()
                    .map(|(method, of)| (method, route(&of)))
                    .collect();
                json!({ "method_routes": Some(routes).filter(|routes| !routes.is_empty()) })
            }
            ["getMethodRoute", method] => {
                let found = steering().await?.method_routes.remove(*method);
                json!({ "method_route": route(&found.ok_or_else(|| Status::not_found("that method has no route"))?) })
            }
            ["getMirrors"] => {
                let mirrors: Vec<_> = all().await?.mirrors.iter().map(mirror).collect();
                json!({ "chain_id": chain, "count": mirrors.len(), "mirrors": mirrors })
            }
            ["writers"] => {
                let GetRoutingResponse { writers, leader, .. } = all().await?;
                let describe = |(id, writer): (&String, &WriterRecord)| {
                    let mut json: Value = parse(&sapwood_mesh::codec::encode(writer).ok()?).ok()?;
                    (json["node_id"], json["status"]) =
                        (json!(id), json!(if *id == leader { "leader" } else { "backup" }));
                    Some(json)
                };
                let writers: Vec<_> = writers.iter().filter_map(describe).collect();
                json!({ "writers": Some(writers).filter(|all| !all.is_empty()), "current_leader": leader })
            }
            ["writers", "leader"] => {
                let leader = Some(all().await?.leader).filter(|leader| !leader.is_empty());
                json!({ "current_leader": leader.ok_or_else(|| Status::unavailable("no publisher leads"))? })
            }
            _ => return Err(Status::unimplemented("")),
        })
    }

    async fn change(
        &self,
        verb: &str,
        chain: String,
        path: &[&str],
        body: &[u8],
    ) -> Result<Value, Status> {
        let (admin, local) = (&self.admin, path.first().is_some_and(|name| name.contains("Local")));
        let (input, done) = (|| parse::<Input>(body), json!({ "message": "done" }));
        let named_mirror = || {
            input().map(|Input { address, port, rate_limit, .. }| MirrorRecord {
                address,
                port: port.unwrap_or(0),
                rate_limit,
            })
        };
        Ok(match (verb, path) {
            ("POST", ["addNode" | "addLocalNode"]) => {
                let Input { ip, port, node_type, state, weight, node_key: key, .. } = input()?;
                let record = NodeRecord {
                    address: ip.unwrap_or_default(),
                    port: port.unwrap_or(0),
                    pool: node_type,
                    state,
                    weight,
                    ..Default::default()
                };
                let added = admin
                    .add_node(self.with(AddNodeRequest { chain, key, node: Some(record), local }))
                    .await?;
                node(&added.into_inner().node.unwrap_or_default())
            }
            ("PUT", ["updateNode", key]) => {
                let Input { ip: address, port, .. } = input()?;
                let moved = admin
                    .update_node(self.with(UpdateNodeRequest {
                        chain,
                        key: key.to_string(),
                        address,
                        port,
                    }))
                    .await?;
                node(&moved.into_inner().node.unwrap_or_default())
            }
            ("DELETE", ["deleteNode" | "deleteLocalNode", key]) => admin
                .delete_node(self.with(DeleteNodeRequest { chain, key: key.to_string(), local }))
                .await
                .map(|_| done)?,
            ("POST", ["setWeight"]) | ("DELETE", ["deleteWeight"]) => {
                let (key, weight) = (
                    self.query("node"),
                    (verb == "POST").then(|| parse(self.query("weight").as_bytes())).transpose()?,
                );
                admin
                    .set_weight(self.with(SetWeightRequest { chain, key: key.clone(), weight }))
                    .await?;
                json!({ "node": key, "weight": weight.unwrap_or(100), "message": "done" })
            }
            ("POST", [name @ ("addMethodRoute" | "removeMethodRoute")]) => {
                let Input {
                    method, include_node_keys: include, exclude_node_keys: exclude, ..
                } = input()?;
                let keys = MethodRoute {
                    include: include.unwrap_or_default(),
                    exclude: exclude.unwrap_or_default(),
                };
                let edit = Some(if *name == "addMethodRoute" {
                    Edit::Add(keys)
                } else {
                    Edit::Remove(keys)
                });
                let left = admin
                    .edit_method_route(self.with(EditMethodRouteRequest {
                        chain,
                        method: method.clone(),
                        edit,
                    }))
                    .await?;
                let MethodRoute { include, exclude } = left.into_inner().route.unwrap_or_default();
                json!({ "method": method, "include_node_keys": include, "exclude_node_keys": exclude })
            }
            ("DELETE", ["deleteMethodRoute", method]) => {
                let request = EditMethodRouteRequest {
                    chain,
                    method: method.to_string(),
                    edit: Some(Edit::Clear(true)),
                };
                admin.edit_method_route(self.with(request)).await.map(|_| done)?
            }
            ("POST", ["addMirror" | "addLocalMirror"]) => {
                admin
                    .add_mirror(self.with(AddMirrorRequest {
                        chain,
                        mirror: Some(named_mirror()?),
                        local,
                    }))
                    .await?;
                json!({ "message": "done", "mirror": mirror(&named_mirror()?) })
            }
            (
                "DELETE",
                [
                    name @ ("deleteMirror"
                    | "deleteLocalMirror"
                    | "deleteAllMirrors"
                    | "deleteAllLocalMirrors"),
                ],
            ) => {
                let mirror = (!name.contains("All")).then(named_mirror).transpose()?;
                admin
                    .delete_mirror(self.with(DeleteMirrorRequest { chain, mirror, local }))
                    .await
                    .map(|_| done)?
            }
            ("POST", ["writers", "switchLeader"]) => {
                let publisher = input()?.new_leader;
                let old = admin
                    .switch_leader(
                        self.with(SwitchLeaderRequest { chain, publisher: publisher.clone() }),
                    )
                    .await?;
                json!({ "success": true, "message": "done", "old_leader": old.into_inner().previous, "new_leader": publisher })
            }
            _ => return Err(Status::unimplemented("")),
        })
    }
}
