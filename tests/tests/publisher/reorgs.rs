//! Changes of branch.

use sapwood_sdk::v1::Health;
use sapwood_tests::{Answer, Anvil, ScriptedNode};

use crate::{
    reader::Change,
    rig::{Rig, seen},
};

#[tokio::test]
async fn a_reorg_is_one_record_whether_its_tip_is_higher_level_or_lower() {
    let node = ScriptedNode::start(20).await;
    let rig = Rig::scripted(&[&node]);
    let (_publisher, mut log) = rig.open().await;
    for (depth, length) in [(2, 3), (1, 1), (3, 3), (4, 1), (12, 2)] {
        let first = node.head().number + 1 - depth;
        let dropped = node.blocks_from(first);
        node.fork(depth, length);
        assert_eq!(log.next().await, Change { dropped, added: node.blocks_from(first) });
    }
}

#[tokio::test]
async fn a_reorg_back_to_dropped_blocks_lists_them_again() {
    let anvil = Anvil::start().await;
    anvil.mine(5).await;
    let rig = Rig::anvil(anvil.url());
    let (_publisher, mut log) = rig.open().await;
    let first = anvil.reorg(2, 3).await;
    log.reaches(anvil.head().await).await;
    anvil.switch_to(&first).await;
    log.reaches(anvil.head().await).await;
    assert_eq!(log.chain, anvil.blocks_from(0).await);
}

#[tokio::test]
async fn anvils_reorgs_converge_however_they_overlap_with_publishing() {
    let anvil = Anvil::start().await;
    anvil.mine(10).await;
    let rig = Rig::anvil(anvil.ws_url());
    let (publisher, mut log) = rig.open().await;
    for round in 0..24 {
        anvil.reorg(round % 4, 1 + round % 3).await;
        if round % 4 == 3 {
            log.reaches(anvil.head().await).await;
            assert_eq!(log.chain, anvil.blocks_from(0).await);
        }
    }
    publisher.is(Health::Ok).await;
}

#[tokio::test]
async fn a_reorg_while_it_was_down_is_found_from_the_logs_tail() {
    let anvil = Anvil::start().await;
    anvil.mine(8).await;
    let rig = Rig::anvil(anvil.url());
    let (publisher, mut log) = rig.open().await;
    publisher.stop().await;
    let dropped = anvil.blocks_from(5).await;
    anvil.reorg(4, 2).await;
    let _publisher = rig.start();
    assert_eq!(log.next().await, Change { dropped, added: anvil.blocks_from(5).await });
}

#[tokio::test]
async fn an_upstream_that_falls_behind_is_no_reorg() {
    let node = ScriptedNode::start(20).await;
    let rig = Rig::scripted(&[&node]);
    let (publisher, mut log) = rig.open().await;
    node.lag(8);
    publisher.reports("no upstream can supply the block after 20").await;
    node.lag(0);
    log.extends(&node).await;
    publisher.is(Health::Ok).await;
}

#[tokio::test]
async fn a_block_that_is_replaced_while_it_is_fetched_is_never_published() {
    let node = ScriptedNode::start(5).await;
    node.forget_orphans();
    let rig = Rig::scripted(&[&node]);
    let (_publisher, mut log) = rig.open().await;
    let (doomed, winner) = (node.side_branch(node.head(), 1), node.side_branch(node.head(), 1));
    let chain = node.chain();
    node.on("eth_getLogs", move |_| {
        chain.switch_to(winner);
        Answer::normal()
    });
    node.switch_to(doomed);
    assert_eq!(log.next().await, Change { dropped: vec![], added: vec![winner] });
}

#[tokio::test]
async fn for_leafages_readers_a_reorg_is_held_until_its_tip_is_higher() {
    let node = ScriptedNode::start(10).await;
    let mut rig = Rig::scripted(&[&node]);
    rig.config.leafage_compatible = true;
    let (publisher, mut log) = rig.open().await;
    let dropped = node.blocks_from(9);
    node.fork(2, 1);
    publisher.reports("held until its tip is higher").await;
    node.extend(1);
    seen(&node).await;
    node.extend(1);
    assert_eq!(log.next().await, Change { dropped, added: node.blocks_from(9) });
    publisher.is(Health::Ok).await;
}
