//! Reads and changes a chain's nodes, weights, method routes and mirrors.

use std::collections::BTreeSet;

use bytes::Bytes;
use sapwood_gateway::LocalEntries;
use sapwood_mesh::{ChainRecords, Change, Condition, Directory, codec, keys};
use sapwood_sdk::v1::{
    BackendStatus, GetRoutingResponse, MethodRoute, MirrorRecord, NodeRecord, Pool, RoutedNode,
    RoutingRecord, edit_method_route_request::Edit,
};
use sapwood_upstream::Member;
use tonic::Status;

use super::service::failed;

const FULL_WEIGHT: u32 = 100;
const MANUAL: &str = "manual";
const LOCAL: &str = "local";

/// One chain, as an operator changes it.
pub(super) struct Routing {
    pub(super) directory: Directory,
    /// Absent where this process has no gateway for the chain.
    pub(super) local: Option<LocalEntries>,
    pub(super) backends: Vec<BackendStatus>,
}

fn word(what: &str, text: &str) -> Result<String, Status> {
    crate::settings::name(text)
        .map_err(|expected| Status::invalid_argument(format!("{what}: {expected}")))
}

fn reachable(address: &str, port: u32) -> Result<(), Status> {
    let node = NodeRecord { address: word("the address", address)?, port, ..NodeRecord::default() };
    let valid = port > 0 && Member::from_record(&node).is_ok();
    valid
        .then_some(())
        .ok_or_else(|| Status::invalid_argument("expected a host, and a port from 1 to 65535"))
}

fn weighed(weight: Option<u32>) -> Result<(), Status> {
    (weight <= Some(FULL_WEIGHT))
        .then_some(())
        .ok_or_else(|| Status::invalid_argument("a weight is from 0 to 100"))
}

fn no_node(key: &str) -> Status {
    Status::not_found(format!("there is no node {key:?}"))
}

impl Routing {
    async fn records(&self) -> Result<ChainRecords, Status> {
        let Directory { registry, chain } = &self.directory;
        let entries = registry.list(&chain.id.to_string()).await.map_err(failed)?;
        // A watch that is shared may be a moment behind a change that was just made.
        let mut records = ChainRecords::of(chain, &entries);
        if let Some(entry) =
            registry.get(&self.directory.key(keys::GATEWAY)).await.map_err(failed)?
        {
            records.read(keys::GATEWAY, &entry.value).map_err(failed)?;
        }
        for (name, value) in self.local.iter().flat_map(|local| local.borrow().clone()) {
            records.read(&name, &value).map_err(failed)?;
        }
        Ok(records)
    }

    pub(super) async fn get(&self) -> Result<GetRoutingResponse, Status> {
        let ChainRecords { nodes, routing, mirrors, publisher, publishers, entries, .. } =
            self.records().await?;
        let id = |node: &NodeRecord| Some(Member::from_record(node).ok()?.endpoint.id().to_owned());
        let registered: BTreeSet<_> = nodes.values().filter_map(id).collect();
        let configured =
            self.backends.iter().filter(|backend| !registered.contains(&backend.id)).map(
                |backend| {
                    let mut parts = backend.id.split('_');
                    let (address, port) = (
                        parts.next().unwrap_or_default().into(),
                        parts.next().and_then(|port| port.parse().ok()),
                    );
                    let (pool, state, source) = (backend.pool, backend.state, "configured".into());
                    (
                        backend.id.clone(),
                        NodeRecord {
                            address,
                            port: port.unwrap_or(0),
                            pool,
                            state,
                            source,
                            ..NodeRecord::default()
                        },
                    )
                },
            );
        let named = nodes
            .into_iter()
            .filter_map(|(name, node)| Some((name.split_once('/')?.1.to_owned(), node)));
        let routed = |(key, node): (String, NodeRecord)| {
            let weight = routing.weights.get(&key).copied().or(node.weight.filter(|own| *own > 0));
            RoutedNode {
                key,
                node: Some(NodeRecord {
                    url: String::new(),
                    weight: weight.or(Some(FULL_WEIGHT)),
                    ..node
                }),
            }
        };
        // The chain's status names a record that cannot be read.
        let writer = |id: String| {
            let entry = entries.get(&format!("{}{id}", keys::WRITERS));
            (id, entry.and_then(|entry| codec::decode(&entry.value).ok()).unwrap_or_default())
        };
        Ok(GetRoutingResponse {
            nodes: named.chain(configured).map(routed).collect(),
            mirrors: mirrors.into_values().collect(),
            writers: publishers.into_iter().map(writer).collect(),
            leader: publisher.unwrap_or_default(),
            routing: Some(routing),
        })
    }

    /// Replaces a key's value by what `change` makes of it, with no other change in between.
    async fn edit<T>(
        &self,
        name: &str,
        local: bool,
        change: impl Fn(Option<Bytes>) -> Result<(Option<Bytes>, T), Status>,
    ) -> Result<T, Status> {
        if local {
            let mut outcome = Err(Status::not_found("this process has no gateway for that chain"));
            self.local.iter().for_each(|entries| {
                entries.send_modify(|entries| {
                    outcome = change(entries.get(name).cloned()).map(|(value, made)| {
                        entries.remove(name);
                        entries.extend(value.map(|value| (name.to_owned(), value)));
                        made
                    });
                });
            });
            return outcome;
        }
        let (registry, key) = (&self.directory.registry, self.directory.key(name));
        for _ in 0..16 {
            let entry = registry.get(&key).await.map_err(failed)?;
            let unchanged = Condition::unchanged(&key, entry.as_ref());
            let (value, made) = change(entry.map(|entry| entry.value))?;
            let change = value
                .map_or(Change::Delete(key.clone()), |value| Change::Put(key.clone(), value, None));
            if registry.transact(vec![unchanged], vec![change]).await.map_err(failed)? {
                return Ok(made);
            }
        }
        Err(Status::aborted("others keep changing it; try again"))
    }

    async fn steer<T>(
        &self,
        change: impl Fn(&mut RoutingRecord) -> Result<T, Status>,
    ) -> Result<T, Status> {
        self.edit(keys::GATEWAY, false, |stored| {
            let mut record: RoutingRecord = stored
                .map(|json| codec::decode(&json))
                .transpose()
                .map_err(failed)?
                .unwrap_or_default();
            let made = change(&mut record)?;
            record.weights.retain(|_, weight| *weight != FULL_WEIGHT);
            record.method_routes.retain(|_, route| *route != MethodRoute::default());
            Ok((Some(codec::encode(&record).map_err(failed)?), made))
        })
        .await
    }

    async fn require(&self, wanted: impl IntoIterator<Item = &String>) -> Result<(), Status> {
        let nodes = self.get().await?.nodes;
        wanted
            .into_iter()
            .find(|key| nodes.iter().all(|node| node.key != **key))
            .map_or(Ok(()), |key| Err(no_node(key)))
    }

    pub(super) async fn add_node(
        &self,
        key: String,
        mut node: NodeRecord,
        local: bool,
    ) -> Result<RoutedNode, Status> {
        reachable(&node.address, node.port).and(weighed(node.weight))?;
        if ![Pool::State, Pool::Archive].contains(&node.pool()) || !node.url.is_empty() {
            return Err(Status::invalid_argument(
                "expected a State or Archive node, by address and port",
            ));
        }
        let key = if key.is_empty() {
            format!("{}_{}", node.address, node.port)
        } else {
            word("the key", &key)?
        };
        (node.source, node.weight) =
            (if local { LOCAL } else { MANUAL }.into(), node.weight.or(Some(FULL_WEIGHT)));
        let (value, taken) = (codec::encode(&node).map_err(failed)?, || {
            Status::already_exists(format!("there is a node {key:?} already"))
        });
        self.edit(&format!("{}{key}", keys::NODES), local, |old| {
            old.map_or(Ok((Some(value.clone()), ())), |_| Err(taken()))
        })
        .await?;
        if let Some(weight) = node.weight.filter(|weight| *weight != FULL_WEIGHT && !local) {
            self.steer(|record| Ok(record.weights.insert(key.clone(), weight))).await?;
        }
        Ok(RoutedNode { key, node: Some(node) })
    }

    /// `change` gives the node's new record, or `None` to remove it.
    pub(super) async fn change_node(
        &self,
        key: &str,
        local: bool,
        change: impl Fn(NodeRecord) -> Option<NodeRecord>,
    ) -> Result<RoutedNode, Status> {
        let name = format!("{}{}", keys::NODES, word("the key", key)?);
        let node = self.edit(&name, local, |old| {
            let old: NodeRecord =
                codec::decode(&old.ok_or_else(|| no_node(key))?).map_err(failed)?;
            if ![MANUAL, LOCAL].contains(&old.source.as_str()) {
                return Err(Status::invalid_argument(
                    "that node registered itself; set its weight to 0 instead",
                ));
            }
            let new = change(old);
            new.iter().try_for_each(|node| reachable(&node.address, node.port))?;
            Ok((new.as_ref().map(codec::encode).transpose().map_err(failed)?, new))
        });
        let node = node.await?;
        if node.is_none() && !local {
            self.steer(|record| {
                record.weights.remove(key);
                let lists = record
                    .method_routes
                    .values_mut()
                    .flat_map(|route| [&mut route.include, &mut route.exclude]);
                lists.for_each(|list| list.retain(|listed| listed != key));
                Ok(())
            })
            .await?;
        }
        Ok(RoutedNode { key: key.to_owned(), node })
    }

    pub(super) async fn set_weight(&self, key: &String, weight: Option<u32>) -> Result<(), Status> {
        weighed(weight)?;
        self.require(weight.and(Some(key))).await?;
        self.steer(|record| Ok(record.weights.insert(key.clone(), weight.unwrap_or(FULL_WEIGHT))))
            .await
            .map(drop)
    }

    pub(super) async fn edit_route(&self, method: &str, edit: Edit) -> Result<MethodRoute, Status> {
        let method = word("the method", method)?;
        match &edit {
            Edit::Add(route) | Edit::Remove(route) if *route == MethodRoute::default() => {
                return Err(Status::invalid_argument("name a node to include or exclude"));
            }
            Edit::Add(route) => self.require(route.include.iter().chain(&route.exclude)).await?,
            _ => {}
        }
        self.steer(|record| {
            if !matches!(edit, Edit::Add(_)) && !record.method_routes.contains_key(&method) {
                return Err(Status::not_found(format!("{method} has no route")));
            }
            let route = record.method_routes.entry(method.clone()).or_default();
            let apply = |had: &[String], list: fn(&MethodRoute) -> &Vec<String>| match &edit {
                Edit::Add(more) => had
                    .iter()
                    .chain(list(more))
                    .cloned()
                    .collect::<BTreeSet<_>>()
                    .into_iter()
                    .collect(),
                Edit::Remove(less) => {
                    had.iter().filter(|key| !list(less).contains(key)).cloned().collect()
                }
                Edit::Clear(_) => Vec::new(),
            };
            *route = MethodRoute {
                include: apply(&route.include, |r| &r.include),
                exclude: apply(&route.exclude, |r| &r.exclude),
            };
            Ok(route.clone())
        })
        .await
    }

    pub(super) async fn add_mirror(
        &self,
        mirror: &MirrorRecord,
        local: bool,
    ) -> Result<(), Status> {
        reachable(&mirror.address, mirror.port)?;
        let value = codec::encode(mirror).map_err(failed)?;
        self.edit(&mirror_name(mirror), local, |_| Ok((Some(value.clone()), ()))).await
    }

    /// With no mirror named, it removes all.
    pub(super) async fn delete_mirror(
        &self,
        mirror: Option<&MirrorRecord>,
        local: bool,
    ) -> Result<(), Status> {
        let names = match mirror {
            Some(mirror) => vec![mirror_name(mirror)],
            None => self.records().await?.mirrors.into_keys().collect(),
        };
        for name in names {
            let missing = || Status::not_found("there is no such mirror");
            self.edit(&name, local, |old| {
                if old.is_none() && mirror.is_some() { Err(missing()) } else { Ok((None, ())) }
            })
            .await?;
        }
        Ok(())
    }
}

fn mirror_name(mirror: &MirrorRecord) -> String {
    format!("{}{}:{}", keys::MIRRORS, mirror.address, mirror.port)
}
