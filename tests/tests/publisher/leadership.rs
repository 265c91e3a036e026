//! Several publishers, of which one writes.

use sapwood_mesh::{EtcdConfig, Seams, SeamsConfig};
use sapwood_tests::{Etcd, Link, ScriptedNode, eventually};

use crate::rig::{Rig, seen};

/// Gives the rig's next publisher a connection of its own to etcd.
fn connect(rig: &mut Rig, url: String) {
    let etcd = Some(EtcdConfig { endpoints: vec![url], ..EtcdConfig::default() });
    let seams = Seams::open(SeamsConfig { etcd, ..SeamsConfig::default() }).unwrap();
    rig.mesh.directory = seams.directory(&rig.mesh.chain).unwrap();
}

#[tokio::test]
async fn a_standby_calls_no_upstream_and_resumes_from_the_tail_when_the_leader_stops() {
    let node = ScriptedNode::start(5).await;
    let (mut rig, spare) = (Rig::scripted(&[&node]), node.node().await);
    let (leader, mut log) = rig.open().await;
    rig.members = Rig::scripted(&[&spare]).members;
    let standby = rig.start_as("standby");
    log.extends(&node).await;
    seen(&node).await;
    assert!(standby.status().roles[0].standby && spare.calls().is_empty());

    leader.stop().await;
    log.reaches(node.fork(2, 1)).await;
    assert_eq!(standby.metric("leading"), 1);
}

#[tokio::test]
async fn an_operator_hands_the_leadership_over_with_no_gap_or_repeat() {
    let node = ScriptedNode::start(5).await;
    let mut rig = Rig::scripted(&[&node]);
    let a = rig.start_as("a");
    a.leads(true).await;
    let (b, mut log) = (rig.start_as("b"), rig.reader());
    log.next().await;
    let directory = &rig.mesh.directory;
    assert!(directory.switch_leader("nobody").await.is_err());
    for (id, next, last) in [("b", &b, &a), ("a", &a, &b), ("b", &b, &a)] {
        node.fork(1, 3);
        eventually("the hand-over", async || directory.switch_leader(id).await.ok()).await;
        next.leads(true).await;
        last.leads(false).await;
        log.reaches(node.extend(1)).await;
    }
    assert_eq!(log.chain, node.blocks_from(0));
}

#[tokio::test]
async fn a_leader_cut_off_from_etcd_is_replaced_and_can_be_chosen_again_later() {
    let (etcd, node) = tokio::join!(Etcd::start(), ScriptedNode::start(5));
    let (link, mut rig) = (Link::to(etcd.addr()).await, Rig::scripted(&[&node]));
    connect(&mut rig, link.url());
    let (a, mut log) = (rig.start_as("a"), rig.reader());
    log.next().await;

    link.blackhole();
    a.leads(false).await;
    let head = node.fork(1, 2);
    connect(&mut rig, etcd.url());
    let b = rig.start_as("b");
    log.reaches(head).await;
    b.leads(true).await;
    assert_eq!(a.metric("reorgs_total"), 0);

    link.heal().await;
    eventually("a to lead again", async || {
        rig.mesh.directory.switch_leader("a").await.ok()?;
        (!a.status().roles[0].standby).then_some(())
    })
    .await;
    log.extends(&node).await;
}

#[tokio::test]
async fn a_restart_within_the_lease_of_a_dead_run_takes_over_from_it() {
    let (etcd, node) = tokio::join!(Etcd::start(), ScriptedNode::start(5));
    let (link, mut rig) = (Link::to(etcd.addr()).await, Rig::scripted(&[&node]));
    connect(&mut rig, link.url());
    let (dead, mut log) = rig.open().await;
    link.cut().await;
    drop(dead);

    connect(&mut rig, etcd.url());
    let restarted = rig.start();
    restarted.leads(true).await;
    log.extends(&node).await;
    let registered = async || etcd.get("1337/writers/sapwood").await;
    eventually("its registration", registered).await;
}
