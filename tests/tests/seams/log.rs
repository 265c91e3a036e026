//! What every log promises.

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use sapwood_mesh::{Error, Log, Mesh, Record};

use crate::{Side, cases};

pub(crate) async fn conforms(side: &Side) {
    cases!(side;
        a_new_log_is_empty_and_a_reader_waits_on_it,
        the_tail_is_the_last_records_and_says_where_to_go_on,
        every_reader_gets_every_record_in_order,
        a_new_writer_fences_the_old_one,
        an_offset_past_the_end_is_expired,
    );
}

pub(crate) fn batch(values: &[&'static str]) -> Vec<Bytes> {
    values.iter().copied().map(Bytes::from).collect()
}

fn values(records: &[Record]) -> Vec<Bytes> {
    records.iter().map(|record| record.value.clone()).collect()
}

pub(crate) async fn last(log: &dyn Log, count: usize) -> Vec<Bytes> {
    values(&log.tail(count).await.unwrap().records)
}

async fn read(log: &dyn Log, offset: u64, count: usize) -> Vec<Record> {
    log.read(offset).take(count).try_collect().await.unwrap()
}

async fn a_new_log_is_empty_and_a_reader_waits_on_it(mesh: Mesh) {
    let log = &*mesh.published;
    let tail = log.tail(5).await.unwrap();
    assert_eq!(tail.records, []);
    let write = async {
        let mut writer = log.writer().await.unwrap();
        writer.append(Vec::new()).await.unwrap();
        writer.append(batch(&["a"])).await.unwrap();
    };
    let (records, ()) = tokio::join!(read(log, tail.next, 1), write);
    assert_eq!(values(&records), ["a"]);
    assert_eq!(mesh.confirmed.tail(5).await.unwrap().records, []);
}

async fn the_tail_is_the_last_records_and_says_where_to_go_on(mesh: Mesh) {
    let log = &*mesh.published;
    let mut writer = log.writer().await.unwrap();
    for values in [&["a"][..], &["b", "c", "d"], &["e"]] {
        writer.append(batch(values)).await.unwrap();
    }
    assert_eq!(last(log, 1).await, ["e"]);
    assert_eq!(last(log, 3).await, ["c", "d", "e"]);
    assert_eq!(last(log, usize::MAX).await, ["a", "b", "c", "d", "e"]);
    let end = log.tail(0).await.unwrap();
    assert_eq!(end.records, []);
    writer.append(batch(&["f"])).await.unwrap();
    assert_eq!(values(&read(log, end.next, 1).await), ["f"]);
}

async fn every_reader_gets_every_record_in_order(mesh: Mesh) {
    let log = &*mesh.confirmed;
    let mut written: Vec<Bytes> = (0..1000).map(|n| n.to_string().into()).collect();
    written.push(vec![0xff; 3 << 20].into());
    let mut writer = log.writer().await.unwrap();
    let write = async {
        for chunk in written.chunks(100) {
            writer.append(chunk.to_vec()).await.unwrap();
        }
    };
    let (live, ()) = tokio::join!(read(log, 0, written.len()), write);
    assert!(values(&live) == written);
    assert!(live.is_sorted_by(|a, b| a.offset < b.offset));
    assert!(read(log, 0, written.len()).await == live);
    assert_eq!(read(log, live[599].offset + 1, 2).await, live[600..602]);
}

async fn a_new_writer_fences_the_old_one(mesh: Mesh) {
    let log = &*mesh.published;
    let mut old = log.writer().await.unwrap();
    old.append(batch(&["a"])).await.unwrap();
    let mut new = log.writer().await.unwrap();
    assert_eq!(last(log, 1).await, ["a"]);
    new.append(batch(&["b"])).await.unwrap();
    for _ in 0..2 {
        let stale = old.append(batch(&["stale"])).await;
        assert!(matches!(stale, Err(Error::Fenced { .. })), "{stale:?}");
    }
    new.append(batch(&["c"])).await.unwrap();
    assert_eq!(last(log, 9).await, ["a", "b", "c"]);
}

/// The old writer is stopped before its successor has written anything.
pub(crate) async fn taking_the_writer_is_what_fences(mesh: Mesh) {
    let mut old = mesh.published.writer().await.unwrap();
    let _new = mesh.published.writer().await.unwrap();
    let stale = old.append(batch(&["stale"])).await;
    assert!(matches!(stale, Err(Error::Fenced { .. })), "{stale:?}");
    assert_eq!(mesh.published.tail(9).await.unwrap().records, []);
}

async fn an_offset_past_the_end_is_expired(mesh: Mesh) {
    mesh.published.writer().await.unwrap().append(batch(&["a"])).await.unwrap();
    for beyond in [1000, u64::MAX] {
        let items: Vec<_> = mesh.published.read(beyond).collect().await;
        assert!(matches!(items[..], [Err(Error::Expired { oldest: 0, .. })]), "{items:?}");
    }
}
