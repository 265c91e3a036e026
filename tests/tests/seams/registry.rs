//! What every registry promises.

use std::sync::Arc;

use sapwood_chain::{B256, BlockId, Violation};
use sapwood_mesh::{
    Change, Condition, Entries, Error, LEASE_TTL, Mesh, Registration, Registry, keys,
};
use sapwood_tests::eventually_eq;
use tokio::sync::watch;

use crate::{Side, cases};

pub(crate) async fn conforms(side: &Side) {
    cases!(side;
        a_transaction_is_all_or_nothing,
        a_malformed_transaction_is_refused,
        a_watch_shows_its_prefix_and_every_change,
        a_lease_holds_its_keys_until_it_ends,
        a_registration_is_put_back_and_withdrawn,
        a_halt_is_lifted_once_and_not_repeated_from_the_old_epoch,
    );
}

fn put(key: &str, value: &'static str) -> Change {
    Change::Put(key.into(), value.into(), None)
}

pub(crate) async fn set(registry: &dyn Registry, key: &str, value: &'static str) {
    assert!(registry.transact(vec![], vec![put(key, value)]).await.unwrap());
}

pub(crate) async fn value(registry: &dyn Registry, key: &str) -> Option<String> {
    let entry = registry.get(key).await.unwrap()?;
    Some(String::from_utf8(entry.value.into()).unwrap())
}

/// Waits until a connected watch shows exactly these keys and values.
pub(crate) async fn shows(watch: &watch::Receiver<Arc<Entries>>, expected: &[(&str, &str)]) {
    let expected = expected.iter().map(|&(key, value)| (key.into(), value.to_owned().into()));
    eventually_eq("a watch", (true, expected.collect::<Vec<_>>()), async || {
        let entries = watch.borrow();
        let pairs = entries.keys.iter().map(|(key, entry)| (key.clone(), entry.value.clone()));
        (entries.connected, pairs.collect())
    })
    .await;
}

async fn a_transaction_is_all_or_nothing(mesh: Mesh) {
    let registry = &*mesh.directory.registry;
    let [a, b] = ["a", "b"].map(|name| mesh.directory.key(name));
    let holds = async |condition| registry.transact(vec![condition], vec![]).await.unwrap();
    assert!(holds(Condition::Absent(a.clone())).await);
    assert!(!holds(Condition::Value(a.clone(), "".into())).await);

    set(registry, &a, "1").await;
    let first = registry.get(&a).await.unwrap().unwrap();
    assert!(holds(Condition::Value(a.clone(), "1".into())).await);
    assert!(holds(Condition::Revision(a.clone(), first.revision)).await);
    set(registry, &a, "1").await;
    assert!(!holds(Condition::Revision(a.clone(), first.revision)).await);

    let changes = vec![Change::Delete(a.clone()), put(&b, "2")];
    let one_fails = vec![Condition::Absent(b.clone()), Condition::Absent(a.clone())];
    assert!(!registry.transact(one_fails, changes.clone()).await.unwrap());
    assert_eq!((value(registry, &a).await, value(registry, &b).await), (Some("1".into()), None));
    assert!(registry.transact(vec![Condition::Absent(b.clone())], changes).await.unwrap());
    assert_eq!((value(registry, &a).await, value(registry, &b).await), (None, Some("2".into())));
}

async fn a_malformed_transaction_is_refused(mesh: Mesh) {
    let (registry, key) = (&*mesh.directory.registry, mesh.directory.key("a"));
    let many = |count| (0..count).map(|n| put(&format!("{key}{n}"), "1")).collect();
    for changes in [vec![put(&key, "1"), put(&key, "2")], many(129)] {
        let outcome = registry.transact(vec![], changes).await;
        assert!(matches!(outcome, Err(Error::Refused(_))), "{outcome:?}");
    }
    assert!(registry.transact(vec![], many(128)).await.unwrap());
}

async fn a_watch_shows_its_prefix_and_every_change(mesh: Mesh) {
    let registry = &*mesh.directory.registry;
    let [a, b, outside] = ["nodes/a", "nodes/b", "nodes0"].map(|name| mesh.directory.key(name));
    set(registry, &a, "1").await;
    let (nodes, all) = (registry.watch(&mesh.directory.key(keys::NODES)), registry.watch(""));
    shows(&nodes, &[(&a, "1")]).await;
    set(registry, &outside, "x").await;
    set(registry, &b, "2").await;
    set(registry, &a, "3").await;
    shows(&nodes, &[(&a, "3"), (&b, "2")]).await;
    assert_eq!(registry.get(&a).await.unwrap().as_ref(), nodes.borrow().clone().keys.get(&a));
    registry.transact(vec![], vec![Change::Delete(a)]).await.unwrap();
    shows(&nodes, &[(&b, "2")]).await;
    all.clone().wait_for(|all| all.keys.contains_key(&outside)).await.unwrap();
}

async fn a_lease_holds_its_keys_until_it_ends(mesh: Mesh) {
    let registry = &*mesh.directory.registry;
    let [a, b] = ["a", "b"].map(|name| mesh.directory.key(name));
    let under = |key: &str, lease| vec![Change::Put(key.into(), "1".into(), Some(lease))];
    let revoked = registry.lease(LEASE_TTL).await.unwrap();
    let dropped = registry.lease(LEASE_TTL).await.unwrap();
    registry.transact(vec![], under(&a, revoked.id())).await.unwrap();
    registry.transact(vec![], under(&b, dropped.id())).await.unwrap();
    tokio::time::timeout(LEASE_TTL * 2, revoked.lost()).await.expect_err("it is renewed");
    assert_eq!(registry.get(&a).await.unwrap().unwrap().lease, Some(revoked.id()));

    revoked.revoke().await;
    revoked.lost().await;
    assert_eq!(value(registry, &a).await, None);
    registry.transact(vec![], under(&a, revoked.id())).await.unwrap_err();
    drop(dropped);
    shows(&registry.watch(&mesh.directory.key("")), &[]).await;
}

async fn a_registration_is_put_back_and_withdrawn(mesh: Mesh) {
    let (registry, key) = (&mesh.directory.registry, mesh.directory.key("nodes/a"));
    let is = async |expected: &str| {
        eventually_eq("the key", Some(expected.into()), async || value(&**registry, &key).await)
            .await;
    };
    let first = Registration::keep(registry.clone(), key.clone(), "first".into());
    is("first").await;
    registry.transact(vec![], vec![Change::Delete(key.clone())]).await.unwrap();
    is("first").await;

    let restarted = Registration::keep(registry.clone(), key.clone(), "second".into());
    first.withdraw().await;
    is("second").await;
    restarted.withdraw().await;
    assert_eq!(value(&**registry, &key).await, None);
}

async fn a_halt_is_lifted_once_and_not_repeated_from_the_old_epoch(mesh: Mesh) {
    let (directory, mut records) = (&mesh.directory, mesh.directory.watch());
    let block = |byte| BlockId { number: 5, hash: B256::repeat_byte(byte) };
    let violation = Violation { finalized: block(1), conflicting: block(2) };
    directory.halt(violation, "publisher", 0).await.unwrap();
    directory.halt(violation, "checker", 0).await.unwrap();
    let reason = records.wait_for(|r| r.halt.is_some()).await.unwrap().halt_reason().unwrap();
    assert!([1, 2].iter().all(|&byte| reason.contains(&block(byte).hash.to_string())), "{reason}");

    assert_eq!(directory.recover().await.unwrap().unwrap().role, "publisher");
    directory.halt(violation, "checker", 0).await.unwrap();
    assert_eq!(directory.recover().await.unwrap(), None);
    records.wait_for(|records| records.halt.is_none() && records.epoch == 1).await.unwrap();
}
