//! What an election promises on every registry.

use std::time::Duration;

use sapwood_chain::ChainKey;
use sapwood_mesh::{Change, Election, Error, LEASE_TTL, Mesh, keys};
use sapwood_tests::within;

use crate::{
    Side, cases,
    registry::{set, value},
};

pub(crate) async fn conforms(side: &Side) {
    cases!(side;
        one_leads_and_its_writes_stop_with_its_term,
        leadership_is_handed_to_the_publisher_named,
        a_live_leafage_writer_keeps_its_unleased_key_and_a_dead_one_does_not,
    );
    within("the singleton's lock", the_singleton_lock_follows_the_version(side)).await;
}

async fn does_not_win(election: &Election, wait: Duration) {
    assert!(tokio::time::timeout(wait, election.campaign()).await.is_err());
}

async fn one_leads_and_its_writes_stop_with_its_term(mesh: Mesh) {
    let registry = &mesh.directory.registry;
    let [a, b] = ["a", "b"].map(|id| Election::publisher(&mesh, id).unwrap());
    let first = a.campaign().await;
    does_not_win(&b, Duration::from_millis(500)).await;
    let in_term = vec![first.condition()];
    assert!(registry.transact(in_term.clone(), vec![]).await.unwrap());
    first.resign().await;
    let _second = b.campaign().await;
    assert!(!registry.transact(in_term, vec![]).await.unwrap());
}

async fn leadership_is_handed_to_the_publisher_named(mesh: Mesh) {
    let directory = &mesh.directory;
    let [a, b, c] = ["a", "b", "c"].map(|id| Election::publisher(&mesh, id).unwrap());
    let first = a.campaign().await;
    directory.watch().wait_for(|records| records.publishers.len() == 3).await.unwrap();
    assert!(matches!(directory.switch_leader("nobody").await, Err(Error::Refused(_))));
    assert_eq!(directory.switch_leader("c").await.unwrap().as_deref(), Some("a"));
    first.lost().await;
    let _next = tokio::select! {
        _ = b.campaign() => panic!("another than the one named leads"),
        leadership = c.campaign() => leadership,
    };
    let key = directory.registry.get(&directory.key(keys::LEADING_WRITER)).await.unwrap().unwrap();
    assert!(key.value == "c" && key.lease.is_some(), "{key:?}");
}

async fn a_live_leafage_writer_keeps_its_unleased_key_and_a_dead_one_does_not(mesh: Mesh) {
    let (registry, leader) = (&*mesh.directory.registry, mesh.directory.key(keys::LEADING_WRITER));
    let lease = registry.lease(LEASE_TTL * 10).await.unwrap();
    let registered = Change::Put(mesh.directory.key("writers/old"), "{}".into(), Some(lease.id()));
    registry.transact(vec![], vec![registered]).await.unwrap();
    set(registry, &leader, "old").await;
    let ours = Election::publisher(&mesh, "new").unwrap();
    does_not_win(&ours, Duration::from_secs(4)).await;
    lease.revoke().await;
    let _leadership = ours.campaign().await;
    assert_eq!(value(registry, &leader).await.as_deref(), Some("new"));
}

async fn the_singleton_lock_follows_the_version(side: &Side) {
    let bare = side.fresh().directory;
    let [a, b] = ["a", "b"].map(|version| {
        let chain = ChainKey { id: bare.chain.id, version: Some(version.into()) };
        Election::singleton(&side.seams.directory(&chain).unwrap()).unwrap()
    });
    set(&*bare.registry, &bare.key(keys::VERSION), "a").await;
    does_not_win(&b, Duration::from_millis(500)).await;
    let held = a.campaign().await;
    set(&*bare.registry, &bare.key(keys::VERSION), "b").await;
    held.lost().await;
    let _held = b.campaign().await;
    assert_eq!(value(&*bare.registry, &bare.key(keys::SINGLETON_LOCK)).await.as_deref(), Some("b"));
}
