//! `sapwood doctor`: what a node supports, and how Sapwood would use it.

use std::{
    path::PathBuf,
    time::{Instant, UNIX_EPOCH},
};

use anyhow::{Context, Result, anyhow};
use clap::Args;
use sapwood_gateway::Abilities;
use sapwood_publisher::suitability;
use sapwood_upstream::{BlockQuery, Client, Endpoint, Options};
use serde_json::json;

use crate::{
    output::{self, printable},
    settings::read_genesis,
};

#[derive(Args)]
pub(crate) struct Doctor {
    /// The node, as --upstream would name it
    #[arg(value_name = "URL")]
    node: String,
    /// The chain's genesis file, if Sapwood would be given one
    #[arg(long, value_name = "FILE")]
    genesis: Option<PathBuf>,
}

impl Doctor {
    pub(crate) async fn run(self) -> Result<()> {
        let endpoint: Endpoint = self.node.trim().parse().context("that is no node's URL")?;
        let genesis = self.genesis.as_deref().map(read_genesis).transpose()?;
        let client = Client::new(endpoint.clone(), Options::default());
        let failed = |error: &dyn ToString| {
            anyhow!("{endpoint} cannot be used: {}", endpoint.scrub(&error.to_string()))
        };
        let say = |name: &str, text: &str| {
            output::line(format!("{name:13} {}", printable(&endpoint.scrub(text))))
        };

        let chain = client.chain_id().await.map_err(|error| failed(&error))?;
        let asked = Instant::now();
        let head = client.block(BlockQuery::Latest).await.map_err(|error| failed(&error))?;
        let (head, took) = (head.ok_or_else(|| failed(&"it has no head"))?, asked.elapsed());
        let version = client.query::<String>("web3_clientVersion", json!([])).await;
        let version = endpoint.scrub(version.as_deref().unwrap_or("unnamed"));
        say("node", &format!("{endpoint}, {version:.100}"))?;
        say("chain", &format!("{chain}, which clients would reach at /{chain}"))?;
        let age = UNIX_EPOCH.elapsed()?.as_secs().saturating_sub(head.timestamp);
        say("head", &format!("block {}, {age} s old, read in {took:.0?}", head.number))?;

        let abilities = Abilities::of(&client, &head).await.map_err(|error| failed(&error))?;
        let methods = match abilities.is_query_node {
            true => "a query node's; blocks, logs and transactions need an ordinary node beside it",
            false => "an ordinary node's; it can be sent any call that is allowed",
        };
        say("methods", methods)?;
        let pinning = match abilities.takes_hashes {
            true => "takes hashes; calls are pinned by hash",
            false => "takes only numbers; its branch is checked after each call",
        };
        say("pinning", pinning)?;
        for (name, oldest) in
            ["state", "blocks", "logs", "transactions"].iter().zip(abilities.oldest)
        {
            let reach = match oldest {
                0 => "from genesis".to_owned(),
                _ if oldest > head.number => "none; another backend is needed for them".to_owned(),
                _ => format!("from block {oldest}; older calls need another backend"),
            };
            say(name, &reach)?;
        }
        let finality = match client.block(BlockQuery::Finalized).await.map_err(|e| failed(&e))? {
            Some(block) => format!("its `finalized` tag, now at block {}", block.number),
            None => "no `finalized` tag; blocks are final at a depth".to_owned(),
        };
        say("finality", &finality)?;
        let heads = match client.subscribe("newHeads").await {
            Ok(_) => "pushed over WebSocket",
            Err(_) => "polled, since this URL takes no subscription",
        };
        say("new heads", heads)?;
        let execution = match suitability(&client, chain, genesis.as_ref()).await {
            Ok(()) => "on: Sapwood would run its blocks, and answer calls itself".to_owned(),
            Err(why) => format!("off, so the node answers every call: {why}"),
        };
        say("execution", &execution)
    }
}
