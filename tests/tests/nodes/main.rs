//! The executing publisher and the query nodes, against anvil.

mod cluster;
mod differential;
mod execution;
mod methods;

use alloy_primitives::hex;
use sapwood_tests::{Anvil, Rpc, Sapwood};
use serde_json::Value;

/// With no input it destroys itself, with one word it returns that slot, and with two it sets it.
const STORE: [u8; 36] =
    hex!("3615602157366020146016576020355f355500000000" "5b5f35545f5260205ff3" "00" "5b33ff");
/// Creation code that reverts with the custom error `0xdeadbeef`.
const REVERT: &str = "0x63deadbeef5f526004601cfd";

async fn anvil(fork: &str) -> Anvil {
    Anvil::start_with(&["--hardfork", fork, "--disable-default-create2-deployer"])
        .await
        .one_at_a_time()
        .await
}

/// A call's result or error, and what the gateway says served it.
async fn served(sapwood: &Sapwood, method: &str, params: &Value) -> (Result<Value, Value>, String) {
    let reply = sapwood.rpc().post(Rpc::request(1, method, params.clone()).to_string()).await;
    let by = reply.headers.get("x-sapwood-served").map(|by| by.to_str().unwrap().to_owned());
    let json = reply.json();
    (json.get("result").cloned().ok_or(json["error"].clone()), by.unwrap_or_default())
}

fn word(value: u64) -> String {
    format!("{value:064x}")
}
