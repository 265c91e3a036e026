//! Guarantees 6 and 8 for the index, and its other promises that need no process.

mod rig;

use std::collections::BTreeMap;

use alloy_primitives::{Address, B256, Signed, U256, hex};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rig::{
    Block, CONTRACTS, TOKEN, TRANSFER, VIEWS, config, directly, files, logs, open, seal, view,
};
use sapwood_chain::{Violation, hash_bytes};
use sapwood_indexer::{Config, QueryError, Sealer, ViewSpec};
use sapwood_sdk::{
    events::Abi,
    v1::{BlockId, IndexedLog, ListLogsRequest, Log, LogFilter, Step, TopicFilter},
};
use serde_json::json;
use tempfile::tempdir;

type Wide = Signed<512, 8>;

fn grown(length: usize, rng: &mut ChaCha8Rng) -> Vec<Block> {
    let mut branch = Vec::new();
    for _ in 0..length {
        branch.push(Block::after(branch.last(), rng));
    }
    branch
}

fn expected_logs(branch: &[Block], wanted: impl Fn(&Log) -> bool) -> Vec<IndexedLog> {
    let logs = branch.iter().flat_map(|block| block.logs.iter().map(|log| (&block.header, log)));
    let indexed = logs.filter(|(_, log)| wanted(log)).map(|(header, log)| IndexedLog {
        block: Some(BlockId { number: header.number, hash: header.hash.clone() }),
        timestamp: header.timestamp,
        log: Some(log.clone()),
    });
    indexed.collect()
}

/// The view `net`, as a sink of the SDK's weighted events keeps it.
#[derive(Default)]
struct Sink(BTreeMap<Address, Wide>);

impl Sink {
    fn take(&mut self, step: sapwood_sdk::v1::BlockStep) {
        let events = Abi::parse([TRANSFER]).unwrap().weigh(step).events;
        for event in events.into_iter().filter(|event| event.log.address == TOKEN.as_slice()) {
            let value: U256 = event.field("value").unwrap().as_uint().unwrap().0;
            let value = Wide::from_raw(value.to()) * Wide::try_from(event.weight).unwrap();
            let party = |name| event.field(name).unwrap().as_address().unwrap();
            *self.0.entry(party("to")).or_default() += value;
            *self.0.entry(party("from")).or_default() -= value;
        }
    }

    fn rows(&self) -> Vec<(Vec<String>, String)> {
        let held = self.0.iter().filter(|(_, value)| !value.is_zero());
        held.map(|(holder, value)| (vec![hex::encode_prefixed(holder)], value.to_string()))
            .collect()
    }
}

async fn converges(seed: u64) -> usize {
    let (rng, dir, direct_dir) =
        (&mut ChaCha8Rng::seed_from_u64(seed), tempdir().unwrap(), tempdir().unwrap());
    let kept = if rng.random() { &CONTRACTS[..] } else { &CONTRACTS[1..] };
    let settings = Config {
        segment_rows: rng.random_range(1..30),
        segment_blocks: rng.random_range(1..30),
        contracts: if kept.len() == CONTRACTS.len() { Vec::new() } else { kept.to_vec() },
        ..config(dir.path(), VIEWS.len())
    };
    let _neighbour = directly(&settings, 2, &grown(20, rng), 15).await;
    let untouched = files(&dir.path().join("2"));

    let mut index = open(&settings, 1).await;
    let (mut sealer, mut sink) = (Sealer::new(&index).unwrap(), Sink::default());
    let (mut branch, mut finals) = (Vec::<Block>::new(), 0);
    for _ in 0..20 {
        let mut steps = Vec::new();
        for _ in 0..rng.random_range(0..=branch.len() - finals) * rng.random_range(0..2) {
            steps.push(branch.pop().unwrap().step(Step::Undo));
        }
        for _ in 0..rng.random_range(usize::from(branch.is_empty())..8) {
            branch.push(Block::after(branch.last(), rng));
            steps.push(branch[branch.len() - 1].step(Step::New));
        }
        steps.iter().for_each(|step| sink.take(step.clone()));
        for _ in 0..rng.random_range(0..=branch.len() - finals) {
            steps.push(branch[finals].step(Step::Final));
            finals += 1;
        }
        for batch in steps.chunks(rng.random_range(1..12)) {
            index.apply(batch.to_vec()).await.unwrap();
        }
        match rng.random_range(0..5) {
            0 | 1 => seal(&mut sealer, &branch).await,
            2 => {
                drop((index, sealer));
                index = open(&settings, 1).await;
                sealer = Sealer::new(&index).unwrap();
            }
            _ => {}
        }
        assert_eq!(view(&index, "net", false).await, sink.rows(), "seed {seed}");
        assert!(files(&dir.path().join("2")) == untouched, "seed {seed}");
    }
    seal(&mut sealer, &branch).await;

    let direct_settings = Config { data_dir: direct_dir.path().into(), ..settings };
    let direct = directly(&direct_settings, 1, &branch, finals).await;
    assert_eq!(index.describe().unwrap(), direct.describe().unwrap(), "seed {seed}");
    let sealed = files(&dir.path().join("1/objects"));
    assert!(sealed == files(&direct_dir.path().join("1/objects")), "seed {seed}");
    for name in VIEWS {
        let mut rows = view(&direct, name, false).await;
        assert_eq!(view(&index, name, false).await, rows, "seed {seed}");
        rows.sort_by_key(|(_, value)| -value.parse::<Wide>().unwrap());
        assert_eq!(view(&index, name, true).await, rows, "seed {seed}");
    }
    let addresses: Vec<_> = kept.iter().map(|address| address.to_vec().into()).collect();
    let all = LogFilter { addresses: addresses.clone(), topics: Vec::new() };
    let expected = expected_logs(&branch, |log| addresses.contains(&log.address));
    assert_eq!(logs(&index, all.clone(), rng.random_range(5..50)).await, expected, "seed {seed}");
    assert_eq!(logs(&direct, all.clone(), 0).await, expected, "seed {seed}");
    let sender = hash_bytes(rig::holder(rng));
    let topics = vec![TopicFilter::default(), TopicFilter { any_of: vec![sender.clone()] }];
    let expected = expected_logs(&branch, |log| {
        addresses.contains(&log.address) && log.topics.get(1) == Some(&sender)
    });
    assert_eq!(logs(&index, LogFilter { topics, ..all }, 3).await, expected, "seed {seed}");
    sealed.len()
}

#[tokio::test]
async fn any_reorgs_give_the_winning_branch_and_leave_another_chain_byte_identical() {
    let mut sealed = 0;
    for seed in 0..24 {
        sealed += converges(seed).await;
    }
    assert!(sealed > 100, "only {sealed} files were sealed");
}

#[tokio::test]
async fn a_reorg_below_the_finalized_block_is_a_violation_and_writes_nothing() {
    let (rng, dir) = (&mut ChaCha8Rng::seed_from_u64(1), tempdir().unwrap());
    let branch = grown(10, rng);
    let settings = Config { segment_rows: 2, ..config(dir.path(), VIEWS.len()) };
    let index = directly(&settings, 1, &branch, 8).await;
    let before = files(dir.path());
    let undos = |lowest: usize| branch[lowest..].iter().rev().map(|block| block.step(Step::Undo));
    let stranger = Block::after(Some(&Block::after(Some(&branch[6]), rng)), rng).step(Step::New);
    for steps in [undos(7).collect(), undos(8).chain([stranger]).collect()] {
        let violation: Violation = index.apply(steps).await.unwrap_err().downcast().unwrap();
        assert_eq!(hash_bytes(violation.finalized.hash), branch[7].header.hash);
        assert!(files(dir.path()) == before);
    }
}

#[tokio::test]
async fn a_segment_of_many_row_groups_gives_back_every_log() {
    let (rng, dir) = (&mut ChaCha8Rng::seed_from_u64(2), tempdir().unwrap());
    let branch = grown(5000, rng);
    let settings = Config { segment_rows: 9000, ..config(dir.path(), 0) };
    let index = directly(&settings, 1, &branch, 5000).await;
    assert!(index.describe().unwrap().sealed_below > 4000);
    assert!(logs(&index, LogFilter::default(), 3000).await == expected_logs(&branch, |_| true));
}

#[tokio::test]
async fn a_query_is_refused_off_the_branch_and_outside_the_index() {
    let (rng, dir) = (&mut ChaCha8Rng::seed_from_u64(3), tempdir().unwrap());
    let branch = grown(30, rng);
    let index = directly(&config(dir.path(), 0), 1, &branch, 5).await;
    let request = ListLogsRequest { page_size: 1, ..Default::default() };
    let page_token = index.logs(request.clone()).await.unwrap().next_page_token;
    let beyond = index.logs(ListLogsRequest { to_block: Some(30), ..request.clone() }).await;
    assert!(matches!(beyond, Err(QueryError::NotCovered(_))));
    let stranger = Some(BlockId { number: 29, hash: hash_bytes(B256::ZERO) });
    let elsewhere = index.logs(ListLogsRequest { branch: stranger, ..request.clone() }).await;
    assert!(matches!(elsewhere, Err(QueryError::OtherBranch(_))));

    let rival = Block::after(Some(&branch[28]), rng);
    index.apply(vec![branch[29].step(Step::Undo), rival.step(Step::New)]).await.unwrap();
    let stale = index.logs(ListLogsRequest { page_token, ..request }).await;
    assert!(matches!(stale, Err(QueryError::OtherBranch(_))));
}

#[tokio::test]
async fn a_new_view_joins_from_hot_rows_or_else_refuses_to_answer() {
    let (rng, dir) = (&mut ChaCha8Rng::seed_from_u64(4), tempdir().unwrap());
    let (branch, mut sink) = (grown(30, rng), Sink::default());
    branch.iter().for_each(|block| sink.take(block.step(Step::New)));
    drop(directly(&config(dir.path(), 0), 1, &branch, 0).await);
    let index = open(&config(dir.path(), 1), 1).await;
    assert_eq!(view(&index, "net", false).await, sink.rows());

    index.apply(vec![branch[9].step(Step::Final)]).await.unwrap();
    drop(index);
    let views = open(&config(dir.path(), 2), 1).await.describe().unwrap().views;
    let problems: Vec<_> = views.iter().map(|view| &*view.problem).collect();
    assert_eq!(problems, ["", "the view `owners` is still backfilling"]);
}

#[test]
fn a_mistake_in_a_view_is_named() {
    let abi = json!({ "abi": [{ "type": "event", "name": "Note", "inputs": [
        { "name": "text", "type": "string", "indexed": false },
        { "name": "by", "type": "address", "indexed": true },
    ] }] });
    for (event, expected) in [
        (json!({ "event": "Missing" }), "no event `Missing`"),
        (json!({ "event": "Note(" }), "cannot use the event"),
        (json!({ "event": "Note", "sum": "by" }), "`sum` takes a number"),
        (json!({ "event": "Note", "group_by": ["text"] }), "`text` is a string"),
        (json!({ "event": "Note", "group_by": ["who"] }), "Note has no `who`"),
        (json!({ "event": "Note", "where": ["by is me"] }), "one of == !="),
        (json!({ "event": "Note", "where": ["by == 7"] }), "not of the type address"),
    ] {
        let spec = json!([{ "name": "v", "contracts": [TOKEN], "abi": "a", "events": [event] }]);
        let specs = serde_json::from_value(spec).unwrap();
        let error = ViewSpec::compile_all(specs, |_| Ok(abi.to_string())).unwrap_err();
        assert!(format!("{error:#}").contains(expected), "{error:#}");
    }
}
