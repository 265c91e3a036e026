//! The store, and the singleton topic's alignment with it.

use sapwood_chain::{BlockRef, ChainKey};
use sapwood_sdk::v1::ConfirmedRecord;
use tempfile::TempDir;

use super::{branch, confirmed, main_block};
use crate::{singleton::Shared, store::Blocks};

async fn store(retain: u64, records: Vec<ConfirmedRecord>) -> (Blocks, TempDir) {
    let dir = TempDir::new().unwrap();
    let blocks = Blocks::open(dir.path(), &ChainKey::new(1), retain).unwrap();
    blocks.apply(records, false).await.unwrap();
    (blocks, dir)
}

fn chain(blocks: &Blocks) -> Vec<BlockRef> {
    blocks.view().unwrap().chain(1000).unwrap().unwrap().iter().copied().collect()
}

#[tokio::test]
async fn leafages_records_fold_despite_repeats_and_missing_parents() {
    let (old, new) = (branch(0, 0, 1, 5), branch(1, 3, 4, 6));
    let drops = confirmed(&[old[4], old[3]], true);
    let mut records = [
        confirmed(&old, false),
        drops.clone(),
        confirmed(&new[..1], false),
        drops,
        confirmed(&new, false),
    ]
    .concat();
    records.iter_mut().for_each(|record| record.block.as_mut().unwrap().parent_hash.clear());
    let (blocks, _dir) = store(1000, records).await;
    assert_eq!(chain(&blocks)[1..], [&old[1..3], &new].concat());
    assert!(blocks.view().unwrap().find(old[4].hash).unwrap().unwrap().is_fork);
}

#[tokio::test]
async fn after_a_gap_only_final_blocks_stay_canonical_and_old_ones_are_pruned() {
    let mut records = confirmed(&branch(0, 0, 1, 10), false);
    records[9].finalized = Some(main_block(6).id().into());
    let (blocks, _dir) = store(2, records).await;
    blocks.apply(confirmed(&branch(1, 8, 20, 21), false), true).await.unwrap();
    let view = blocks.view().unwrap();
    let held: Vec<_> = (0..30).filter(|number| view.at(*number).unwrap().is_some()).collect();
    assert_eq!(held, [4, 5, 6, 20, 21]);
    assert_eq!(view.find(main_block(3).hash).unwrap(), None);
}

#[tokio::test]
async fn alignment_drops_highest_first_with_real_timestamps_and_waits_for_a_topic_that_is_ahead() {
    let ours = branch(0, 0, 1, 8);
    let (blocks, _dir) = store(1000, confirmed(&ours, false)).await;
    let align = |theirs: &[BlockRef]| {
        let mut shared = Shared::default();
        confirmed(theirs, false).iter().for_each(|record| shared.fold(record));
        shared.align(&blocks.view().unwrap(), 1).unwrap()
    };
    assert_eq!(align(&[]), confirmed(&ours[7..], false));
    assert_eq!(align(&ours[..6]), confirmed(&ours[6..], false));
    assert_eq!((align(&ours), align(&branch(0, 0, 1, 9))), (vec![], vec![]));
    let theirs = branch(1, 5, 1, 7);
    let expected = [confirmed(&[theirs[6], theirs[5]], true), confirmed(&ours[5..], false)];
    assert_eq!(align(&theirs), expected.concat());
}

#[tokio::test]
async fn another_chains_record_is_refused_by_name() {
    let dir = tempfile::tempdir().unwrap();
    let blocks = Blocks::open(dir.path(), &ChainKey::new(1), 10).unwrap();
    let foreign = sapwood_sdk::v1::ConfirmedRecord { chain_id: 5, ..Default::default() };
    let refusal = blocks.apply(vec![foreign], false).await.unwrap_err();
    assert!(refusal.to_string().contains("chain 1 has a record of chain 5"), "{refusal}");
}
