//! Keeps the registry's backend records true: each one's `stateType`, and a record for each
//! configured backend that other processes could not otherwise find.

use std::collections::HashMap;

use sapwood_mesh::{ChainRecords, Change, Condition, Leadership, Result, codec, keys};
use sapwood_sdk::v1::{NodeRecord, NodeState, Pool};
use sapwood_upstream::Member;
use tokio::time::Instant;

use crate::{
    quorum::States,
    role::{Context, RETRY},
};

/// The `source` of the records that a checker made, and may remove.
const SOURCE: &str = "checker";

#[derive(Default)]
pub(crate) struct Roll {
    /// The revision that each key had when it was last written, until the watch shows the result.
    written: HashMap<String, (Option<i64>, Instant)>,
}

impl Roll {
    pub(crate) async fn write(
        &mut self,
        context: &Context,
        leadership: &Leadership,
        states: &States<'_>,
    ) -> Result<()> {
        let (directory, records) = (&context.mesh.directory, context.records.borrow().clone());
        let mut edits = restate(&records, states);
        if context.config.register_backends {
            edits.extend(register(&records, &context.members.borrow(), states));
        }
        self.written.retain(|_, (_, at)| at.elapsed() < RETRY);
        let mut writes = Vec::new();
        for (name, node) in edits {
            let (key, entry) = (directory.key(&name), records.entries.get(&name));
            let revision = entry.map(|entry| entry.revision);
            if self.written.get(&name).is_some_and(|(before, _)| *before == revision) {
                continue;
            }
            self.written.insert(name, (revision, Instant::now()));
            let conditions = vec![leadership.condition(), Condition::unchanged(&key, entry)];
            let change = match node {
                Some(node) => Change::Put(key, codec::encode(&node)?, entry.and_then(|e| e.lease)),
                None => Change::Delete(key),
            };
            // A record that changed meanwhile is looked at again when the watch shows it.
            writes.push(directory.registry.transact(conditions, vec![change]));
        }
        futures::future::try_join_all(writes).await.map(drop)
    }
}

/// By name within the chain: a record's new value, or `None` to remove it.
type Edits = HashMap<String, Option<NodeRecord>>;

fn restate(records: &ChainRecords, states: &States<'_>) -> Edits {
    let edit = |(name, node): (&String, &NodeRecord)| {
        let state = *states.get(Member::from_record(node).ok()?.endpoint.id())?;
        let changed = node.state() != state && node.pool() != Pool::Native;
        changed.then(|| (name.clone(), Some(NodeRecord { state: state.into(), ..node.clone() })))
    };
    records.nodes.iter().filter_map(edit).collect()
}

/// A URL that may hold a key is never written.
fn register(records: &ChainRecords, configured: &[Member], states: &States<'_>) -> Edits {
    let member = |node| Member::from_record(node).ok();
    let mut edits = Edits::new();
    for (name, node) in &records.nodes {
        // A checker with no backends of its own lives on those that another registered.
        let stale = member(node).is_none_or(|member| !configured.contains(&member));
        if node.source == SOURCE && stale && !configured.is_empty() {
            edits.insert(name.clone(), None);
        }
    }
    for Member { endpoint, pool } in configured {
        let mut listed = records.nodes.values().filter_map(member);
        let Some(url) = endpoint.bare_url() else { continue };
        if listed.all(|listed| listed.endpoint.id() != endpoint.id()) {
            let node = NodeRecord {
                address: endpoint.host().to_owned(),
                port: endpoint.port().into(),
                pool: (*pool).into(),
                state: (*states.get(endpoint.id()).unwrap_or(&NodeState::Lagging)).into(),
                weight: None,
                source: SOURCE.to_owned(),
                url: url.to_owned(),
            };
            edits.insert(format!("{}{}", keys::NODES, endpoint.id()), Some(node));
        }
    }
    edits
}
