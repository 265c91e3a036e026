//! JSON-RPC over WebSocket, and subscriptions.

use sapwood_tests::{Anvil, Emitter, Link, Rpc, Sapwood, Socket, eventually};
use serde_json::{Value, json};

use crate::{assert_error, call, single, state_and_archive};

#[tokio::test]
async fn a_socket_has_the_envelope_rules_of_http() {
    let (node, sapwood) = single(&["--max-body-mb", "1"]).await;
    let mut socket = Socket::open(&sapwood.url()).await;
    socket.send(r#"{"jsonrpc":"2.0","method":"net_version"}"#).await;
    for body in [
        r#"{"jsonrpc":"2.0","id":18446744073709551616,"method":"eth_chainId"}"#,
        r#"[{"jsonrpc":"2.0","id":null,"method":"eth_blockNumber"}]"#,
        r#"[{"jsonrpc":"2.0","method":"net_version"},{"jsonrpc":"2.0","id":"","method":"admin_peers"}]"#,
        "[]",
        "{",
    ] {
        socket.send(body).await;
        assert_eq!(socket.receive().await.unwrap(), sapwood.rpc().post(body).await.text());
    }
    assert_eq!(socket.call("eth_call", json!([call(1)])).await["result"], json!(node.head().hash));
    assert_error(
        &socket.call("eth_subscribe", json!(["syncing"])).await["error"],
        -32602,
        "newHeads",
    );
    assert_error(
        &socket.call("eth_subscribe", json!(["logs", { "address": "0x12" }])).await["error"],
        -32602,
        "20 bytes",
    );
    socket.send(" ".repeat((1 << 20) + 1)).await;
    assert_eq!(socket.receive().await.unwrap_err().0, 1009);
    assert_eq!(Socket::try_open(&format!("{}/5", sapwood.url()), &[]).await.err(), Some(404));
}

#[tokio::test]
async fn new_heads_has_every_block_through_a_jump_a_reorg_and_the_loss_of_a_backend() {
    let (state, archive, sapwood) = state_and_archive(&[]).await;
    let mut socket = Socket::open(&sapwood.url()).await;
    // In a batch too, the id comes before any notification.
    socket.send(json!([Rpc::request(7, "eth_subscribe", json!(["newHeads"]))])).await;
    let id = socket.receive().await.unwrap().parse::<Value>().unwrap()[0]["result"].take();
    let mut expect = async |first| {
        for block in archive.blocks_from(first) {
            assert_eq!(socket.notification(&id).await["hash"], json!(block.hash));
            assert_eq!(
                socket.call("eth_call", json!([call(0), block.hash])).await["result"],
                json!(block.hash)
            );
        }
    };
    archive.extend(5);
    expect(101).await;
    archive.fork(2, 3);
    expect(104).await;
    state.stop().await;
    archive.extend(3);
    expect(107).await;
    for was_open in [true, false] {
        assert_eq!(socket.call("eth_unsubscribe", json!([id])).await["result"], was_open);
    }
    sapwood.rpc().reaches(archive.extend(1)).await;
    socket.send(Rpc::request(2, "eth_chainId", json!([]))).await;
    assert!(socket.receive().await.unwrap().contains(r#""id":2"#));
}

#[tokio::test]
async fn logs_equal_the_nodes_and_come_again_as_removed_when_their_block_is_dropped() {
    let anvil = Anvil::start().await;
    let (emitter, other) = (Emitter::deploy(&anvil).await, Emitter::deploy(&anvil).await);
    let sapwood = Sapwood::up().flag("--upstream", anvil.url()).start().await;
    let mut socket = Socket::open(&sapwood.url()).await;
    let filter = json!({ "address": emitter.read()["to"], "topics": [] });
    let id = socket.call("eth_subscribe", json!(["logs", filter])).await["result"].take();
    other.emit(&anvil, 1).await;
    let block = emitter.emit(&anvil, 2).await;
    let mut log =
        anvil.rpc().call("eth_getLogs", json!([{ "blockHash": block.hash }])).await[0].take();
    assert_eq!(socket.notification(&id).await, log);
    anvil.rewind(1).await;
    let block = emitter.emit(&anvil, 3).await;
    log["removed"] = true.into();
    assert_eq!(socket.notification(&id).await, log);
    assert_eq!(socket.notification(&id).await["blockHash"], json!(block.hash));
}

#[tokio::test]
async fn pending_transactions_reach_every_subscriber_and_outlast_a_broken_link() {
    let anvil = Anvil::start().await;
    let link = Link::to(anvil.addr()).await;
    let sapwood = Sapwood::up().flag("--upstream", link.url()).start().await;
    let mut sockets = Vec::new();
    for _ in 0..3 {
        let mut socket = Socket::open(&sapwood.url()).await;
        sockets.push((
            socket.call("eth_subscribe", json!(["newPendingTransactions"])).await["result"].take(),
            socket,
        ));
    }
    let hash = anvil.send(json!({ "to": Anvil::ACCOUNT })).await;
    for (id, socket) in &mut sockets {
        assert_eq!(socket.notification(id).await, json!(hash));
    }
    link.cut().await;
    link.heal().await;
    let (id, socket) = &mut sockets[0];
    let sending = eventually("a notification", async || {
        anvil.send(json!({ "to": Anvil::ACCOUNT })).await;
        None::<Value>
    });
    let heard = tokio::select! { hash = socket.notification(id) => hash, never = sending => never };
    assert!(anvil.rpc().call("eth_getTransactionByHash", json!([heard])).await.is_object());
}
