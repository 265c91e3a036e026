//! The gateway's JSON-RPC over HTTP, through the real binary. Anvil and etcd are real; scripted
//! nodes stand in where a test must see which backend was asked, or needs one to misbehave.

mod access;
mod backends;
mod bundles;
mod cache;
mod envelope;
mod failover;
mod filters;
mod limits;
mod metered;
mod operating;
mod overload;
mod pools;
mod proxy;
mod routing;
mod sockets;
mod transport;
mod writes;

use alloy_primitives::Address;
use sapwood_sdk::v1::NodeState;
use sapwood_tests::{Rpc, Sapwood, ScriptedNode, eventually_eq};
use serde_json::{Value, json};

/// Keeps a slow test machine from causing calls that a test would count.
const NO_HEDGE: [&str; 2] = ["--hedge-after-ms=600000", "--max-bundle=1"];

/// `sapwood up` in front of nodes, each under its flag, once it knows what each of them holds.
async fn up(nodes: &[(&str, &ScriptedNode)], flags: &[&str]) -> Sapwood {
    let launch = nodes.iter().fold(Sapwood::up(), |up, (flag, node)| up.flag(flag, node.url()));
    let sapwood = launch.args(flags).start().await;
    let own = nodes.iter().filter(|(flag, _)| !["--fallback", "--send-to"].contains(flag));
    probed(&sapwood, own.count()).await;
    sapwood
}

/// One node at height 10, and a gateway in front of it.
async fn single(flags: &[&str]) -> (ScriptedNode, Sapwood) {
    let node = ScriptedNode::start(10).await;
    let sapwood = up(&[("--upstream", &node)], flags).await;
    (node, sapwood)
}

/// Two nodes at height 100, and a gateway that asks the first before the second.
async fn state_and_archive(flags: &[&str]) -> (ScriptedNode, ScriptedNode, Sapwood) {
    let state = ScriptedNode::start(100).await;
    let archive = state.node().await;
    let sapwood = up(&[("--state", &state), ("--archive", &archive)], flags).await;
    (state, archive, sapwood)
}

/// Waits until this many backends are at the head, with a known depth.
async fn probed(sapwood: &Sapwood, count: usize) {
    eventually_eq("the backends to be probed", count, async || {
        let backends = sapwood.status().await.backends.into_iter();
        backends.filter(|b| b.state() == NodeState::CaughtUp && b.oldest_state.is_some()).count()
    })
    .await;
}

/// A call object that no other `serial` shares a cache entry with.
fn call(serial: u64) -> Value {
    json!({ "to": Address::repeat_byte(1), "data": format!("{serial:#010x}") })
}

fn hex(number: u64) -> String {
    format!("{number:#x}")
}

/// A call's whole reply, and what the gateway says served it.
async fn served(rpc: &Rpc, method: &str, params: Value) -> (Value, String) {
    let reply = rpc.post(Rpc::request(1, method, params).to_string()).await;
    let by = reply.headers.get("x-sapwood-served").and_then(|by| by.to_str().ok());
    (reply.json(), by.unwrap_or_default().to_owned())
}

#[track_caller]
fn assert_error(error: &Value, code: i64, text: &str) {
    let says = error["message"].as_str().is_some_and(|message| message.contains(text));
    assert!(error["code"] == code && says, "expected {code} with {text:?}, got {error}");
}
