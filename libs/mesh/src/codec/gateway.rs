//! The records that gateways read and write: plain JSON.

use std::collections::BTreeMap;

use sapwood_sdk::v1;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Attempt, Encoding, is_default};

#[derive(Serialize, Deserialize)]
struct Routing {
    #[serde(skip_serializing_if = "is_default")]
    weights: Option<Vec<Weight>>,
    #[serde(skip_serializing_if = "is_default")]
    method_routes: Option<BTreeMap<String, Route>>,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Weight {
    node_key: String,
    #[serde(default)]
    weight: u32,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Route {
    include_node_keys: Option<BTreeMap<String, bool>>,
    exclude_node_keys: Option<BTreeMap<String, bool>>,
}

impl Encoding for v1::RoutingRecord {
    const NAME: &'static str = "weights and method routes";

    fn to_stored(&self) -> Attempt<Vec<u8>> {
        let set = |keys: &[String]| Some(keys.iter().map(|key| (key.clone(), true)).collect());
        let weights =
            self.weights.iter().map(|(key, &weight)| Weight { node_key: key.clone(), weight });
        let routes = self.method_routes.iter().map(|(method, route)| {
            let (include_node_keys, exclude_node_keys) = (set(&route.include), set(&route.exclude));
            (method.clone(), Route { include_node_keys, exclude_node_keys })
        });
        Ok(serde_json::to_vec(&Routing {
            weights: (!self.weights.is_empty()).then(|| weights.collect()),
            method_routes: (!self.method_routes.is_empty()).then(|| routes.collect()),
        })?)
    }

    fn from_stored(bytes: &[u8]) -> Attempt<Self> {
        let Routing { weights, method_routes } = serde_json::from_slice(bytes)?;
        let keys = |set: Option<BTreeMap<String, bool>>| {
            set.into_iter().flatten().filter_map(|(key, on)| on.then_some(key)).collect()
        };
        let route = |(method, route): (String, Route)| {
            let (include, exclude) = (keys(route.include_node_keys), keys(route.exclude_node_keys));
            (method, v1::MethodRoute { include, exclude })
        };
        Ok(Self {
            weights: weights.into_iter().flatten().map(|w| (w.node_key, w.weight)).collect(),
            method_routes: method_routes.into_iter().flatten().map(route).collect(),
        })
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Mirror {
    address: String,
    port: u16,
    #[serde(skip_serializing_if = "Option::is_none")]
    rate_limit: Option<u32>,
}

impl Encoding for v1::MirrorRecord {
    const NAME: &'static str = "a mirror";

    fn to_stored(&self) -> Attempt<Vec<u8>> {
        let Self { address, port, rate_limit } = self.clone();
        Ok(serde_json::to_vec(&Mirror { address, port: port.try_into()?, rate_limit })?)
    }

    fn from_stored(bytes: &[u8]) -> Attempt<Self> {
        let Mirror { address, port, rate_limit } = serde_json::from_slice(bytes)?;
        Ok(Self { address, port: port.into(), rate_limit })
    }
}

#[derive(Serialize, Deserialize)]
struct Filter {
    cursor: String,
    criteria: String,
    polled_at: u64,
}

impl Encoding for v1::FilterRecord {
    const NAME: &'static str = "a filter";

    fn to_stored(&self) -> Attempt<Vec<u8>> {
        let Self { cursor, criteria, polled_at } = self.clone();
        Ok(serde_json::to_vec(&Filter { cursor, criteria, polled_at })?)
    }

    fn from_stored(bytes: &[u8]) -> Attempt<Self> {
        let Filter { cursor, criteria, polled_at } = serde_json::from_slice(bytes)?;
        Ok(Self { cursor, criteria, polled_at })
    }
}

/// A usage record as nodex-proxy writes it.
pub(crate) fn usage(record: &v1::UsageRecord) -> String {
    let message = json!({
        "id": record.id, "client_id": record.client_id, "service": "leafage",
        "resource_type": "read", "usage": record.usage_ms, "timestamp": record.timestamp_ms,
    });
    message.to_string()
}
