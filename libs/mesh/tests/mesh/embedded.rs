//! What the data directory promises. What both sides of a seam promise is in the conformance suite.

use std::{collections::BTreeMap, fs, num::NonZeroU64, path::Path};

use bytes::Bytes;
use futures::StreamExt;
use sapwood_chain::ChainKey;
use sapwood_mesh::{Change, Election, Error, LEASE_TTL, Seams, SeamsConfig, Store, Table, Topics};

const ONE: ChainKey = ChainKey { id: 1, version: None };
const TWO: ChainKey = ChainKey { id: 2, version: None };

fn files(dir: &Path) -> BTreeMap<String, Vec<u8>> {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.display().to_string(), fs::read(path).unwrap())).collect()
}

/// The reason that the folder is refused, having checked that it is named and left as it was.
fn refusal(dir: &Path, chain: &ChainKey, role: &str, format: u32) -> String {
    let folder = dir.join(chain.to_string()).join(role);
    let before = files(&folder);
    let Err(Error::Refused(reason)) = Store::open(dir, chain, role, format) else {
        panic!("the folder was not refused");
    };
    assert!(reason.contains(folder.to_str().unwrap()), "{reason}");
    assert_eq!(files(&folder), before);
    reason
}

#[tokio::test]
async fn a_store_keeps_whole_writes_only() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open_large(dir.path(), &ONE, "node", 1).unwrap();
    let table: Table = store.table("t").unwrap();
    store.write(move |txn| Ok::<_, Error>(table.put(txn, b"kept", b"1")?)).await.unwrap();
    let failed = store.write(move |txn| {
        table.put(txn, b"half", b"2")?;
        Err::<(), _>(Error::Refused("no".into()))
    });
    failed.await.unwrap_err();
    drop(store);

    let store = Store::open(dir.path(), &ONE, "node", 1).unwrap();
    let table: Table = store.table("t").unwrap();
    let view = store.snapshot().unwrap();
    assert_eq!(table.get(&view, b"kept").unwrap(), Some(&b"1"[..]));
    assert_eq!(table.len(&view).unwrap(), 1);
}

#[test]
fn newer_or_foreign_data_is_refused_by_name_and_left_untouched() {
    let dir = tempfile::tempdir().unwrap();
    let dir = dir.path();
    drop(Store::open(dir, &ONE, "checker", 2).unwrap());
    assert!(refusal(dir, &ONE, "checker", 1).contains("a newer Sapwood wrote it in format 2"));
    fs::rename(dir.join("1"), dir.join("2")).unwrap();
    assert!(refusal(dir, &TWO, "checker", 2).contains("of chain 1, not of chain 2"));
    fs::rename(dir.join("2"), dir.join("1")).unwrap();
    fs::rename(dir.join("1/checker"), dir.join("1/node")).unwrap();
    assert!(refusal(dir, &ONE, "node", 2).contains("checker data, not node data"));
    fs::remove_file(dir.join("1/node/stamp.json")).unwrap();
    assert!(refusal(dir, &ONE, "node", 2).contains("is not empty"));
}

#[test]
fn a_folder_that_is_open_is_refused_until_it_closes() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(dir.path(), &ONE, "checker", 1).unwrap();
    assert!(refusal(dir.path(), &ONE, "checker", 1).contains("another process has it open"));
    drop(store);
    Store::open(dir.path(), &ONE, "checker", 1).unwrap();
}

#[tokio::test]
async fn a_restart_keeps_records_and_unleased_keys_only() {
    let dir = tempfile::tempdir().unwrap();
    let put = |key: &str, lease| vec![Change::Put(key.into(), "v".into(), lease)];
    {
        let mesh = Seams::embedded(dir.path()).unwrap().mesh(&ONE).unwrap();
        mesh.published.writer().await.unwrap().append(vec!["a".into()]).await.unwrap();
        let registry = mesh.directory.registry;
        for key in ["1/halt", "1/deleted", "1/leased", "2-v/gateway"] {
            registry.transact(vec![], put(key, None)).await.unwrap();
        }
        let lease = registry.lease(LEASE_TTL).await.unwrap();
        registry.transact(vec![], put("1/leased", Some(lease.id()))).await.unwrap();
        registry.transact(vec![], vec![Change::Delete("1/deleted".into())]).await.unwrap();
    }
    let mesh = Seams::embedded(dir.path()).unwrap().mesh(&ONE).unwrap();
    let entries = mesh.directory.registry.watch("").borrow().clone();
    assert_eq!(entries.keys.keys().collect::<Vec<_>>(), ["1/halt", "2-v/gateway"]);
    mesh.published.writer().await.unwrap().append(vec!["b".into()]).await.unwrap();
    let records = mesh.published.tail(9).await.unwrap().records;
    assert_eq!(records.iter().map(|record| &record.value).collect::<Vec<_>>(), ["a", "b"]);
}

#[tokio::test]
async fn retention_bounds_a_log_and_tells_a_reader_where_it_begins() {
    let dir = tempfile::tempdir().unwrap();
    let log_retention = NonZeroU64::new(100).unwrap();
    let config = SeamsConfig { data_dir: dir.path().into(), log_retention, ..Default::default() };
    let log = Seams::open(config).unwrap().mesh(&ONE).unwrap().confirmed;
    let mut writer = log.writer().await.unwrap();
    for _ in 0..50 {
        writer.append(vec![Bytes::from(vec![7; 1000]); 100]).await.unwrap();
    }
    assert_eq!(log.tail(usize::MAX).await.unwrap().records.len(), 100);
    let first = log.read(0).next().await.unwrap();
    assert!(matches!(first, Err(Error::Expired { offset: 0, oldest: 4900, .. })), "{first:?}");
    assert!(fs::metadata(dir.path().join("1/confirmed/data.mdb")).unwrap().len() < 1 << 20);
}

#[tokio::test]
async fn work_on_one_chain_leaves_another_byte_identical() {
    let dir = tempfile::tempdir().unwrap();
    let seams = Seams::embedded(dir.path()).unwrap();
    let work = async |chain| {
        let mesh = seams.mesh(&chain).unwrap();
        let leadership = Election::publisher(&mesh, "a").unwrap().campaign().await;
        let put = Change::Put(mesh.directory.key("halt"), "{}".into(), None);
        let registry = &mesh.directory.registry;
        assert!(registry.transact(vec![leadership.condition()], vec![put]).await.unwrap());
        mesh.published.writer().await.unwrap().append(vec!["a".into()]).await.unwrap();
    };
    let first = || ["registry", "published"].map(|role| files(&dir.path().join("1").join(role)));
    work(ONE).await;
    let before = first();
    work(TWO).await;
    assert!(first() == before);
}

#[test]
fn two_logs_never_share_a_topic() {
    let dir = tempfile::tempdir().unwrap();
    let topics = Topics { published: "blocks".into(), ..Topics::default() };
    let config = SeamsConfig { data_dir: dir.path().into(), topics, ..Default::default() };
    let seams = Seams::open(config).unwrap();
    assert_eq!(seams.mesh(&ONE).unwrap().published.name(), "blocks");
    let error = seams.mesh(&TWO).err().unwrap().to_string();
    assert!(error.contains("the topic blocks cannot be both"), "{error}");
}

#[test]
fn versions_have_their_own_topics_and_share_the_singleton() {
    let dir = tempfile::tempdir().unwrap();
    let seams = Seams::embedded(dir.path()).unwrap();
    let [a, b] = ["1-a", "1-b"].map(|chain| seams.mesh(&chain.parse().unwrap()).unwrap());
    assert_eq!((a.published.name(), a.confirmed.name()), ("nodex_pipeline_1_a", "pipeline_1_a"));
    let (a, b) = (a.singleton.unwrap(), b.singleton.unwrap());
    assert_eq!(a.name(), "pipeline_1");
    assert!(std::sync::Arc::ptr_eq(&a, &b));
}
