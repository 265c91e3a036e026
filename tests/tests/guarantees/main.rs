//! The guarantees, each by its name, through `sapwood up`. Those that need several processes are
//! with the cluster's tests, and convergence is with each store that converges.

mod exactly_once;
mod finality;
mod following;
mod isolation;
mod queries;
mod quorum;

use sapwood_chain::BlockRef;
use sapwood_sdk::v1::NodeState;
use sapwood_tests::{Sapwood, ScriptedNode, eventually_eq};

/// `sapwood up` once every node is a member that holds the confirmed head.
async fn up(nodes: &[(&str, &ScriptedNode)], flags: &[&str]) -> Sapwood {
    let launch = nodes.iter().fold(Sapwood::up(), |up, (flag, node)| up.flag(flag, node.url()));
    let sapwood = launch.args(flags).start().await;
    confirms(&sapwood, nodes[0].1.head()).await;
    eventually_eq("every backend", nodes.len(), async || {
        sapwood.status().await.backends.iter().filter(|b| b.state() == NodeState::CaughtUp).count()
    })
    .await;
    sapwood
}

async fn confirms(sapwood: &Sapwood, block: BlockRef) {
    let confirmed = async || sapwood.status().await.confirmed;
    eventually_eq("confirmation", Some(block.id().into()), confirmed).await;
}
