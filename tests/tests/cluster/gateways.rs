//! Guarantee 3 across gateways, and discovery.

use std::time::Duration;

use sapwood_chain::BlockRef;
use sapwood_sdk::v1::Health;
use sapwood_tests::{
    Anvil, Emitter, Etcd, Link, Rpc, Sapwood, ScriptedChain, ScriptedNode, eventually,
    eventually_eq, quantity,
};
use serde_json::json;

#[tokio::test]
async fn read_your_writes_from_one_gateway_to_another_whose_links_are_slow() {
    let (etcd, anvil) = tokio::join!(Etcd::start(), Anvil::start());
    let emitter = Emitter::deploy(&anvil).await;
    // The near gateway shares the checker's process, so only the far one dials what is advertised.
    let up = Sapwood::up().flag("--etcd", etcd.url()).flag("--upstream", anvil.url());
    let feed = Link::to(up.admin_addr()).await;
    let near = up.flag("--advertise", feed.url()).flag("--ack-timeout-ms", "5000").start().await;
    let registry = Link::to(etcd.addr()).await;
    let far = Sapwood::role("gateway").flag("--etcd", registry.url()).start().await;
    feed.delay(Duration::from_millis(150));
    registry.delay(Duration::from_millis(300));
    eventually_eq("the far gateway", Health::Ok, async || far.status().await.health()).await;

    for value in 1..=6 {
        let raw = anvil.sign(emitter.write(value)).await;
        let hash = near.rpc().call("eth_sendRawTransaction", json!([raw])).await;
        anvil.mine(1).await;
        let receipt = eventually("a receipt", async || {
            let receipt = near.rpc().call("eth_getTransactionReceipt", json!([hash])).await;
            Some(receipt).filter(|receipt| !receipt.is_null())
        });
        let expected = Emitter::reading(value, quantity(&receipt.await["blockNumber"]));
        assert_eq!(far.rpc().call("eth_call", json!([emitter.read()])).await, expected);
    }

    feed.blackhole();
    let head = anvil.mine(1).await;
    near.rpc().reaches(head).await;
    far.rpc().reaches(head).await;
    assert_eq!(far.status().await.health(), Health::Degraded);
}

/// `sapwood up`, and a gateway that reaches its checker over a link. Both are given `flag`.
async fn near_and_far(etcd: &Etcd, node: &ScriptedNode, flag: &str) -> (Sapwood, Link, Sapwood) {
    let flags = [format!("--etcd={}", etcd.url()), flag.to_owned()];
    let up = Sapwood::up().args(&flags).flag("--upstream", node.url());
    let feed = Link::to(up.admin_addr()).await;
    let near = up.flag("--advertise", feed.url()).flag("--ack-timeout-ms", "2500").start().await;
    let far = Sapwood::role("gateway").args(&flags).start().await;
    eventually_eq("the far gateway", Health::Ok, async || far.status().await.health()).await;
    (near, feed, far)
}

/// A new block, whose Prepare stays in the link until that is healed.
async fn prepare_unheard(node: &ScriptedNode, near: &Sapwood, feed: &Link) -> BlockRef {
    feed.blackhole();
    let block = node.extend(1);
    let served = async || node.source_of(&near.rpc().call("eth_call", json!([{}])).await);
    eventually_eq("the block to be prepared", block, served).await;
    block
}

#[tokio::test]
async fn a_late_confirmation_of_a_dropped_block_does_not_halt_the_chain() {
    let (etcd, node) = tokio::join!(Etcd::start(), ScriptedNode::start(20));
    let (near, feed, far) = near_and_far(&etcd, &node, "--finality-depth=4").await;
    let dropped = prepare_unheard(&node, &near, &feed).await;
    node.fork(1, 20);
    eventually("finality to pass it", async || {
        far.status().await.finalized.filter(|block| block.number > dropped.number)
    })
    .await;
    feed.heal().await;
    eventually_eq("the far gateway", Health::Ok, async || far.status().await.health()).await;
    far.rpc().reaches(node.extend(1)).await;
}

#[tokio::test]
async fn a_late_confirmation_of_a_dropped_block_does_not_bring_it_back() {
    let (etcd, node) = tokio::join!(Etcd::start(), ScriptedNode::start(20));
    let (near, feed, far) = near_and_far(&etcd, &node, "--block-wait-ms=6000").await;
    let dropped = prepare_unheard(&node, &near, &feed).await;
    far.rpc().reaches(node.fork(1, 3)).await;
    feed.heal().await;
    for _ in 0..100 {
        let answer = far.rpc().call("eth_call", json!([{}, "0x15"])).await;
        assert_eq!(node.source_of(&answer), node.block(dropped.number));
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

#[tokio::test]
async fn chains_are_found_through_a_lost_connection_and_a_compaction() {
    let etcd = Etcd::start().await;
    let registry = Link::to(etcd.addr()).await;
    let gateway = Sapwood::role("gateway").flag("--etcd", registry.url()).spawn().await;
    let mut nodes = Vec::new();
    for id in [1, 2] {
        let node = ScriptedChain::new(id, 10).node().await;
        let record = json!({ "stateType": 1, "address": "127.0.0.1", "port": node.addr().port(), "nodeType": 2 });
        etcd.put(&format!("{id}/nodes/n"), &record.to_string()).await;
        etcd.put(&format!("{id}/lastBlockNumber"), r#"{"latestBlockNumber":"0xa"}"#).await;
        etcd.compact().await;
        registry.heal().await;
        Rpc::new(format!("{}/{id}", gateway.url())).reaches(node.head()).await;
        registry.cut().await;
        nodes.push(node);
    }
    assert_eq!(gateway.chains().await.len(), 2);
}

#[tokio::test]
async fn roles_talk_over_tls_and_a_gateway_without_the_token_cannot_attach() {
    let (servers, anvil, certs) = (
        crate::rig::Servers::start().await,
        Anvil::start().await,
        sapwood_tests::Certs::generate(),
    );
    let secure = |role| {
        let launch =
            servers.role(role).flag("--upstream", anvil.url()).flag("--cluster-token", "shared");
        launch
            .flag("--tls-cert", &certs.cert)
            .flag("--tls-key", &certs.key)
            .flag("--tls-ca", &certs.ca)
    };
    let _publisher = secure("publisher").flag("--execute", "on").start().await;
    let _checker = secure("checker").start().await;
    let _node = secure("node").start().await;
    let gateway = |token| {
        Sapwood::role("gateway")
            .flag("--etcd", servers.etcd.url())
            .flag("--cluster-token", token)
            .flag("--tls-ca", &certs.ca)
    };
    let (member, stranger) = tokio::join!(gateway("shared").start(), gateway("another").start());
    let head = anvil.mine(2).await;
    // Without its gRPC stream the node is one backend of two, and answers only now and then.
    let mut in_a_row = 0;
    sapwood_tests::eventually("a confirmed block, and answers from the node", async || {
        let request = sapwood_tests::Rpc::request(
            1,
            "eth_getBalance",
            json!([alloy_primitives::Address::from(rand::random::<[u8; 20]>())]),
        );
        let by_node =
            member.rpc().post(request.to_string()).await.headers.get("x-sapwood-served")?
                == "state";
        in_a_row = if by_node { in_a_row + 1 } else { 0 };
        (in_a_row >= 30 && member.status().await.confirmed? == head.id().into()).then_some(())
    })
    .await;
    stranger.rpc().reaches(head).await;
    assert_eq!(stranger.status().await.confirmed, None);
}

#[tokio::test]
async fn every_role_names_a_registry_record_that_it_cannot_decode() {
    let servers = crate::rig::Servers::start().await;
    let node = sapwood_tests::ScriptedNode::start(10).await;
    let keys = ["1337/writers/garbled", "1337/nodes/garbled"];
    for key in keys {
        servers.etcd.put(key, "{").await;
    }
    let names_them = async |role: &Sapwood| {
        let named = |text: String| keys.map(|key| text.contains(&format!("registry key {key:?}")));
        let found = async || [role.status().await.problems.concat(), role.log()].map(named);
        eventually_eq("the status and the log", [[true; 2]; 2], found).await;
    };
    // It has no backend, and so no head.
    let gateway = Sapwood::role("gateway").flag("--etcd", servers.etcd.url()).spawn().await;
    names_them(&gateway).await;
    for role in ["checker", "publisher"] {
        names_them(&servers.role(role).flag("--upstream", node.url()).start().await).await;
    }
    let writers = gateway.admin().get("/1337/writers").await.unwrap().json();
    let mut listed = writers["writers"].as_array().unwrap().iter();
    assert!(listed.any(|writer| writer["node_id"] == "garbled"), "{writers}");
}
