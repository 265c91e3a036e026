//! Quick reads that travel to a node together.

use sapwood_tests::{Answer, Rpc, Sapwood, ScriptedNode, eventually, within};
use serde_json::{Value, json};

use crate::{call, single};

/// Sends 40 new calls at once, checks their answers, and says whether some shared a request.
async fn burst(node: &ScriptedNode, sapwood: &Sapwood, first: u64) -> bool {
    let call = |serial| json!({ "to": call(0)["to"], "data": format!("0x70a08231{serial:016x}") });
    let batch: Vec<_> = (first..first + 40)
        .map(|serial| Rpc::request(serial, "eth_call", json!([call(serial)])))
        .collect();
    for reply in sapwood.rpc().post(json!(batch).to_string()).await.json().as_array().unwrap() {
        assert_eq!(reply["result"], call(reply["id"].as_u64().unwrap())["data"]);
    }
    node.calls_to("eth_call").iter().any(|call| call.id != 1)
}

#[tokio::test]
async fn each_bundled_call_gets_its_own_answer_even_beside_one_that_hangs() {
    let (node, sapwood) = single(&[]).await;
    let stuck = format!("0x70a08231{:016x}", u64::MAX);
    node.on("eth_call", move |call| match &call.params[0]["data"] {
        Value::String(data) if *data == stuck => Answer::normal().until(std::future::pending()),
        data => Answer::result(data.clone()),
    });
    let mut serial = 0;
    let call =
        |serial: u64| json!([{ "to": call(0)["to"], "data": format!("0x70a08231{serial:016x}") }]);
    eventually("a bundle", async || {
        for _ in 0..10 {
            serial += 100;
            sapwood.rpc().call("eth_call", call(serial)).await;
        }
        burst(&node, &sapwood, serial + 1).await.then_some(())
    })
    .await;
    let mut socket = sapwood_tests::Socket::open(&sapwood.url()).await;
    for id in [1, 2, 3, u64::MAX, 4, 5, 6] {
        socket.send(Rpc::request(id, "eth_call", call(id))).await;
    }
    for _ in 0..6 {
        let reply: Value = within("a quick call", socket.receive()).await.unwrap().parse().unwrap();
        assert_eq!(reply["result"], call(reply["id"].as_u64().unwrap())[0]["data"]);
    }
}
