//! What every object store promises.

use std::time::Duration;

use object_store::{ObjectStoreExt, path::Path};
use sapwood_chain::{B256, json};
use sapwood_mesh::{Error, Mesh, await_object};
use sapwood_sdk::v1::{BlockLogs, Header, Log};
use sapwood_tests::PATIENCE;
use serde_json::json;

use crate::{Side, cases};

pub(crate) const HASH: B256 = B256::repeat_byte(7);

pub(crate) async fn conforms(side: &Side) {
    cases!(side;
        a_block_is_stored_replaced_and_deleted,
        an_object_that_arrives_late_is_awaited,
        a_damaged_object_is_an_error_and_not_a_miss,
    );
    let (one, other) = (side.fresh().objects, side.fresh().objects);
    one.put_header(HASH, &header()).await.unwrap();
    assert_eq!(other.header(HASH).await.unwrap(), None);
}

pub(crate) fn header() -> Header {
    let json =
        json!({ "number": "0x7", "hash": HASH, "parentHash": B256::ZERO, "timestamp": "0x1" });
    json::header(json.to_string().as_bytes()).unwrap()
}

async fn a_block_is_stored_replaced_and_deleted(Mesh { objects, .. }: Mesh) {
    let stored = async || (objects.header(HASH).await.unwrap(), objects.logs(HASH).await.unwrap());
    assert_eq!(stored().await, (None, None));
    objects.put_header(HASH, &header()).await.unwrap();
    assert_eq!(stored().await, (Some(header()), None));
    let logs = BlockLogs { logs: vec![Log { data: "data".into(), ..Log::default() }] };
    objects.put_block(HASH, &header(), &logs).await.unwrap();
    assert_eq!(stored().await, (Some(header()), Some(logs)));
    assert_eq!(objects.stored_blocks().await.unwrap(), [HASH]);
    for _ in 0..2 {
        objects.delete_block(HASH).await.unwrap();
        assert_eq!(stored().await, (None, None));
    }
}

async fn an_object_that_arrives_late_is_awaited(Mesh { objects, .. }: Mesh) {
    let brief = Duration::from_millis(50);
    assert_eq!(await_object(brief, || objects.header(HASH)).await.unwrap(), None);
    let upload_after_a_miss = async || {
        let found = objects.header(HASH).await;
        objects.put_header(HASH, &header()).await.and(found)
    };
    assert_eq!(await_object(PATIENCE, upload_after_a_miss).await.unwrap(), Some(header()));
}

async fn a_damaged_object_is_an_error_and_not_a_miss(Mesh { objects, chain, .. }: Mesh) {
    let leafages_key = Path::from(format!("{chain}/{HASH}/block"));
    objects.inner.put(&leafages_key, "not gzip".into()).await.unwrap();
    assert!(matches!(objects.header(HASH).await, Err(Error::Decode { .. })));
}
