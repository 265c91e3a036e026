//! Decides whether a chain's blocks are executed, and says why.

use sapwood_publisher::{Executing, Source, suitability};
use sapwood_sdk::v1::Pool;
use sapwood_upstream::{Client, Member, Options};

use super::Process;
use crate::settings::Execute;

pub(super) async fn choose(process: &Process, id: u64, members: &[Member]) -> Option<Executing> {
    let (given, genesis) = (&process.settings.execution, process.genesis_of(id));
    let verdict = match given.mode() {
        Execute::Off => return None,
        Execute::On => Ok("as the settings ask".to_owned()),
        Execute::Auto => {
            let mut verdict = Err("no upstream that is not metered answers".to_owned());
            for Member { endpoint, .. } in members.iter().filter(|m| m.pool != Pool::Fallback) {
                let client = Client::new(endpoint.clone(), Options::default());
                verdict = match suitability(&client, id, genesis.as_deref()).await {
                    Ok(()) => Ok(format!("since {endpoint} is private and agrees with a trial")),
                    Err(why) => Err(format!("{endpoint} does not suit: {}", endpoint.scrub(&why))),
                };
                if verdict.is_ok() {
                    break;
                }
            }
            verdict
        }
    };
    match &verdict {
        Ok(why) => tracing::info!("executing chain {id}, {why}"),
        Err(why) => {
            tracing::info!("not executing chain {id}, so its backends answer every query: {why}")
        }
    }
    let source =
        given.write_node.as_ref().map_or(Source::Replay, |url| Source::WriteNode(url.0.clone()));
    verdict.ok().map(|_| Executing { source, genesis })
}
