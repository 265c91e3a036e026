//! The watermark, the halt, and the way out of it.

use sapwood_chain::Violation;
use sapwood_sdk::v1::Health;
use sapwood_tests::{Anvil, ScriptedNode};

use crate::rig::Rig;

#[tokio::test]
async fn finality_follows_the_nodes_tag_and_never_falls_with_it() {
    let anvil = Anvil::start_with(&["--slots-in-an-epoch", "3"]).await;
    anvil.mine(10).await;
    let rig = Rig::anvil(anvil.url());
    let (_publisher, mut log) = rig.open().await;
    for finalized in 5..=8 {
        log.reaches(anvil.mine(1).await).await;
        assert_eq!(log.finalized, Some(anvil.rpc().block_at(finalized).await.id()));
    }
    anvil.reorg(3, 1).await;
    log.reaches(anvil.head().await).await;
    assert_eq!(log.finalized.unwrap().number, 8);
}

#[tokio::test]
async fn without_a_tag_a_fast_chain_is_final_at_the_greatest_depth() {
    let node = ScriptedNode::start(1100).await;
    let rig = Rig::scripted(&[&node]);
    let (_publisher, mut log) = rig.open().await;
    assert_eq!(log.finalized, Some(node.block(1100 - 1024).id()));
    log.extends(&node).await;
    assert_eq!(log.finalized, Some(node.block(1101 - 1024).id()));
}

#[tokio::test]
async fn a_configured_depth_outranks_the_tag() {
    let node = ScriptedNode::start(20).await;
    node.finalize(19);
    let mut rig = Rig::scripted(&[&node]);
    rig.config.finality_depth = Some(5);
    let (_publisher, mut log) = rig.open().await;
    log.extends(&node).await;
    assert_eq!(log.finalized, Some(node.block(16).id()));
}

#[tokio::test]
async fn a_reorg_below_finality_halts_the_chain_until_it_is_recovered() {
    let node = ScriptedNode::start(10).await;
    let mut rig = Rig::scripted(&[&node]);
    rig.config.finality_depth = Some(3);
    let (publisher, mut log) = rig.open().await;
    log.reaches(node.extend(10)).await;
    log.reaches(node.fork(3, 3)).await;

    let (finalized, records) = (node.block(17).id(), rig.records().await);
    node.fork(6, 8);
    let conflicting = node.block(17).id();
    let reason = publisher.reports("halted").await;
    assert!([finalized, conflicting].iter().all(|block| reason.contains(&block.hash.to_string())));
    publisher.stop().await;
    let publisher = rig.start();
    publisher.leads(true).await;
    publisher.is(Health::Halted).await;
    assert_eq!(rig.records().await, records);

    let halt = rig.mesh.directory.recover().await.unwrap().unwrap();
    assert_eq!(Violation::try_from(&halt).unwrap(), Violation { finalized, conflicting });
    log.reaches(node.head()).await;
    assert_eq!((&log.chain, log.epoch), (&node.blocks_from(7), 1));
    publisher.is(Health::Ok).await;

    node.fork(5, 5);
    publisher.is(Health::Halted).await;
}

#[tokio::test]
async fn a_reorg_below_finality_while_it_was_down_halts_the_chain() {
    let anvil = Anvil::start_with(&["--slots-in-an-epoch", "1"]).await;
    anvil.mine(6).await;
    let rig = Rig::anvil(anvil.url());
    rig.open().await.0.stop().await;
    anvil.reorg(3, 9).await;
    let publisher = rig.start();
    publisher.is(Health::Halted).await;
    assert_eq!(rig.records().await, 1);
}

#[tokio::test]
async fn another_roles_halt_stops_it() {
    let node = ScriptedNode::start(5).await;
    let rig = Rig::scripted(&[&node]);
    let (publisher, mut log) = rig.open().await;
    let conflicting = node.side_branch(node.block(0), 1).id();
    let violation = Violation { finalized: node.block(1).id(), conflicting };
    rig.mesh.directory.halt(violation, "checker", 0).await.unwrap();
    publisher.is(Health::Halted).await;
    node.extend(1);
    rig.mesh.directory.recover().await.unwrap();
    assert_eq!((log.next().await.added, log.epoch), (vec![node.head()], 1));
}
