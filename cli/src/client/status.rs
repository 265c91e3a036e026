//! `sapwood status`: what a process knows, for people or as JSON.

use std::collections::BTreeMap;

use alloy_primitives::hex;
use anyhow::Result;
use clap::Args;
use sapwood_sdk::v1::{BlockId, ChainStatus, GetStatusRequest};
use serde_json::{Value, json};

use super::admin::AdminPort;
use crate::{
    admin::{
        blocks,
        words::{self, health, pool, state},
    },
    output::{self, printable},
};

#[derive(Args)]
pub(crate) struct Status {
    /// Prints one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    port: AdminPort,
}

impl Status {
    pub(crate) async fn run(self) -> Result<()> {
        let status =
            self.port.call(async |mut admin, _| admin.get_status(GetStatusRequest {}).await);
        let status = status.await?;
        if self.json {
            let chains: Vec<_> = status.chains.iter().map(chain_json).collect();
            return output::line(
                json!({"chains": chains, "problems": status.problems}).to_string(),
            );
        }
        let mut lines: Vec<_> = status.chains.iter().flat_map(chain_lines).collect();
        if lines.is_empty() {
            lines.push("no chain yet".to_owned());
        }
        lines.extend(status.problems.iter().map(|problem| format!("problem: {problem}")));
        lines.iter().try_for_each(|line| output::line(printable(line)))
    }
}

fn chain_lines(chain: &ChainStatus) -> Vec<String> {
    let mut rows: Vec<_> = chain.problems.iter().map(|text| ("problem", text.clone())).collect();
    rows.extend(words::remedies(chain).into_iter().map(|remedy| ("to do", remedy.to_owned())));
    for task in &chain.progress {
        rows.push(("progress", format!("{}: {} of {}", task.task, task.done, task.total)));
    }
    rows.extend(blocks(chain).into_iter().filter_map(|(name, block)| {
        let BlockId { number, hash } = block.as_ref()?;
        Some((name, format!("{number} {}", hex::encode_prefixed(hash))))
    }));
    rows.extend(tree(chain));
    rows.extend(words::hit_rate(chain).map(|rate| ("cache hits", rate)));
    rows.extend(chain.roles.iter().map(|role| {
        (role.role.as_str(), format!("{}{}", role.id, if role.standby { " (standby)" } else { "" }))
    }));
    rows.extend(chain.backends.iter().map(|backend| {
        let facts = [
            Some(pool(backend)),
            Some(state(backend).replace('_', " ")),
            backend.head.as_ref().map(|head| format!("at {}", head.number)),
            backend.oldest_state.map(|oldest| format!("state from {oldest}")),
            words::lag(chain, backend).map(|lag| format!("lag {lag}")),
            Some(backend.latency_ms).filter(|ms| *ms > 0.0).map(|ms| format!("{ms:.1} ms")),
            words::share(chain, backend).map(|share| format!("{share} of calls")),
            Some(backend.problem.clone()).filter(|problem| !problem.is_empty()),
        ];
        let facts: Vec<_> = facts.into_iter().flatten().collect();
        ("backend", format!("{}: {}", backend.id, facts.join(", ")))
    }));
    let rows = rows.into_iter().map(|(name, text)| format!("  {name:10} {text}"));
    std::iter::once(format!("chain {}: {}", chain.chain, health(chain))).chain(rows).collect()
}

/// The page's tree, a line for each row. A block is the last three digits of its height.
fn tree(chain: &ChainStatus) -> Vec<(&'static str, String)> {
    let placed = words::rows(chain);
    let first = placed.last().map_or(0, |(block, _)| block.number);
    let mut lines = BTreeMap::<u64, String>::new();
    for (block, row) in placed.iter().rev() {
        let joint = match placed.iter().find(|(parent, _)| parent.hash == block.parent_hash) {
            Some((_, parents_row)) if parents_row == row => "--",
            Some(_) => "\\-",
            None => "  ",
        };
        let line = lines.entry(*row).or_default();
        let column = 5 * (block.number - first) as usize;
        *line = format!("{line:column$}{joint}{:03}", block.number % 1000);
    }
    // The first column has no joints.
    let named = |(row, line): (u64, String)| {
        (if row == 0 { "blocks" } else { "dropped" }, line[2..].to_owned())
    };
    lines.into_iter().map(named).collect()
}

fn block_json(block: &Option<BlockId>) -> Value {
    let json = |id: &BlockId| json!({"number": id.number, "hash": hex::encode_prefixed(&id.hash)});
    block.as_ref().map(json).into()
}

fn chain_json(chain: &ChainStatus) -> Value {
    let roles = (chain.roles.iter())
        .map(|role| json!({"role": role.role, "id": role.id, "standby": role.standby}));
    let backends = chain.backends.iter().map(|backend| {
        json!({
            "id": backend.id,
            "pool": pool(backend),
            "state": state(backend),
            "head": block_json(&backend.head),
            "oldest_state": backend.oldest_state,
            "latency_ms": backend.latency_ms,
            "problem": backend.problem,
        })
    });
    let halt = chain.halt.as_ref().map(|halt| {
        json!({
            "finalized": block_json(&halt.finalized),
            "conflicting": block_json(&halt.conflicting),
            "role": halt.role,
            "time": halt.time,
        })
    });
    let mut json = json!({
        "chain": chain.chain,
        "health": health(chain),
        "problems": chain.problems,
        "halt": halt,
        "roles": Value::from_iter(roles),
        "backends": Value::from_iter(backends),
    });
    for (name, block) in blocks(chain) {
        json[name] = block_json(block);
    }
    json
}
