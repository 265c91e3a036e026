//! What operators have said of one backend in the registry.

use sapwood_mesh::ChainRecords;
use sapwood_sdk::v1::MethodRoute;
use sapwood_upstream::Member;

const FULL_WEIGHT: u32 = 100;

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Steering {
    /// What weights and routes call it.
    pub(crate) key: String,
    /// Zero takes it out of use.
    pub(crate) weight: u32,
    /// The methods that it must not be sent.
    pub(crate) barred: Vec<String>,
}

impl Steering {
    pub(crate) fn of(id: &str, records: &ChainRecords) -> Self {
        let is_own =
            |node| Member::from_record(node).is_ok_and(|member| member.endpoint.id() == id);
        let record = records.nodes.iter().find(|(_, node)| is_own(node));
        let key =
            record.and_then(|(name, _)| name.split_once('/')).map_or(id, |(_, key)| key).to_owned();
        // Leafage writes a node's own weight as zero when it was given none.
        let own = record.and_then(|(_, node)| node.weight).filter(|weight| *weight > 0);
        let weight = records.routing.weights.get(&key).copied().or(own).unwrap_or(FULL_WEIGHT);
        let bars = |route: &MethodRoute| match route.include.is_empty() {
            true => route.exclude.contains(&key),
            false => !route.include.contains(&key),
        };
        let routes = records.routing.method_routes.iter();
        let barred =
            routes.filter(|(_, route)| bars(route)).map(|(method, _)| method.clone()).collect();
        Self { key, weight, barred }
    }
}
