//! Finds a chain's rules, and judges whether an upstream can be executed from unasked.

use std::sync::Arc;

use alloy_genesis::Genesis;
use sapwood_evm::{Rules, RulesError};
use sapwood_upstream::{BlockQuery, Client, QueryError};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Fault, replay};

/// Their users change state outside any block, which no diff would show.
const DEVELOPMENT_NODES: [&str; 3] = ["anvil", "hardhat", "ganache"];

/// `None` when the node lacks the method.
async fn optional<T: DeserializeOwned>(
    client: &Client,
    method: &str,
) -> Result<Option<T>, QueryError> {
    match client.query(method, json!([])).await {
        Err(error) if crate::fetch::is_transient(&error) => Err(error),
        answer => Ok(answer.ok()),
    }
}

/// From the genesis file, else built in, else as stored earlier or as the upstream tells them.
/// Forks that the upstream knows of and they do not are added, or marked as unknown.
pub(super) async fn find(
    client: &Client,
    chain_id: u64,
    genesis: Option<&Genesis>,
    stored: Option<Rules>,
) -> Result<Rules, Fault> {
    let unusable = |error: RulesError| Fault::Unavailable(error.to_string());
    let anvil: Option<Value> = optional(client, "anvil_nodeInfo").await?;
    if let Some(fork) = anvil.as_ref().and_then(|info| info["hardFork"].as_str()) {
        return Rules::from_fork(chain_id, fork).map_err(unusable);
    }
    let given = genesis.map(|genesis| Rules::from_genesis(&genesis.config)).transpose();
    let known = given.map_err(unusable)?.or_else(|| Rules::builtin(chain_id)).or(stored);
    let rules = match (known, optional(client, "eth_config").await?) {
        (Some(mut rules), config) => {
            config.inspect(|config| rules.learn(config));
            rules
        }
        (None, Some(config)) => Rules::from_eth_config(&config).map_err(unusable)?,
        (None, None) => {
            let reason = "the chain's rules are not known; pass its genesis file as --genesis";
            return Err(Fault::Unavailable(reason.into()));
        }
    };
    rules.for_chain(chain_id).map_err(unusable)
}

/// Whether executing from this upstream is free of charge and gives the chain's own results; if
/// not, why not.
pub async fn suitability(
    client: &Client,
    chain_id: u64,
    genesis: Option<&Genesis>,
) -> Result<(), String> {
    if !client.endpoint().is_private().await {
        return Err("it is not on a private network, so its calls may cost money".into());
    }
    let text = |error: QueryError| error.to_string();
    let version: Option<String> = optional(client, "web3_clientVersion").await.map_err(text)?;
    let version = version.unwrap_or_default().to_lowercase();
    if DEVELOPMENT_NODES.iter().any(|name| version.contains(name)) {
        return Err("it is a development node, whose state can be changed outside blocks".into());
    }
    let rules = find(client, chain_id, genesis, None).await.map_err(|fault| fault.to_string())?;
    let head = client.block(BlockQuery::Latest).await.map_err(text)?.ok_or("it has no head")?;
    if head.number == 0 {
        return Err("it has no block to try prestateTracer on yet".into());
    }
    client.prestate(head.hash).await.map_err(|_| "it does not offer prestateTracer")?;
    let trial = replay::run(client, Arc::new(rules), head.id(), genesis).await;
    trial.map(drop).map_err(|fault| format!("a trial execution of its head failed: {fault}"))
}
