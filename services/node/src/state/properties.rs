//! Guarantee 6 on values: after any reorgs, every block that a node holds reads as it would have had
//! its branch been followed directly.

use std::sync::Arc;

use alloy_consensus::{Header, constants::KECCAK_EMPTY};
use alloy_primitives::{Address, B256, U256, keccak256, map::B256Map};
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use revm::Database;
use sapwood_chain::{BlockRef, ChainKey, PlainAccount, StateKey, StateValue};
use sapwood_evm::{
    AccountDiff, MemoryState, Rules, SlotDiff, StateDiff, StorageDiff, hash_address, hash_slot,
};
use tempfile::TempDir;

use super::{Block, Disk, Layer, Reader, Results, Tree, Wanted, Watermark};
use crate::Kind;

const WINDOW: u64 = 3;
const DEEPEST: usize = 6;

/// An account, whether it is deleted first, its new balance if it exists after, and a slot's value.
type Write = (u8, bool, Option<u8>, Option<(u8, u8)>);

#[derive(Clone, Debug)]
enum Move {
    /// Drops so many blocks, and adds these.
    Branch(usize, Vec<Vec<Write>>),
    /// Returns to the branch that was dropped last.
    Back,
}

fn moves() -> impl Strategy<Value = Vec<Move>> {
    let write = (
        0..3u8,
        prop::bool::weighted(0.15),
        prop::option::weighted(0.8, 1..200u8),
        prop::option::of((0..3u8, 0..3u8)),
    );
    let depth = prop_oneof![5 => Just(0), 1 => 1..=DEEPEST];
    let branch = (depth, vec(vec(write, 0..3), 1..6))
        .prop_map(|(depth, blocks)| Move::Branch(depth, blocks));
    vec(prop_oneof![9 => branch, 1 => Just(Move::Back)], 200)
}

fn diff(writes: &[Write], before: &MemoryState) -> StateDiff {
    let mut diff = StateDiff::default();
    let distinct: std::collections::BTreeMap<_, _> =
        writes.iter().map(|write| (write.0, write)).collect();
    for &&(account, deleted, balance, slot) in distinct.values() {
        let address = Address::with_last_byte(account);
        let address_hash = hash_address(address);
        diff.deleted.extend(deleted.then_some(address_hash));
        diff.accounts.extend(balance.map(|balance| AccountDiff {
            address_hash,
            balance: U256::from(balance),
            nonce: 0,
            code_hash: KECCAK_EMPTY,
        }));
        let exists = balance.is_some() || !deleted && before.account(address).is_some();
        diff.storage.extend(slot.filter(|_| exists).map(|(slot, value)| StorageDiff {
            address_hash,
            slots: vec![SlotDiff {
                slot_hash: hash_slot(U256::from(slot)),
                value: U256::from(value),
            }],
        }));
    }
    diff
}

fn block(number: u64, parent_hash: B256, serial: usize) -> Arc<Block> {
    let beneficiary = Address::with_last_byte((serial / 3 % 5) as u8);
    let header = Header { number, parent_hash, beneficiary, ..Header::default() };
    let mut json = serde_json::to_value(header).unwrap();
    json["hash"] = keccak256(serial.to_be_bytes()).to_string().into();
    Block::new(json.to_string(), Arc::new(Rules::from_fork(1, "Berlin").unwrap())).unwrap()
}

fn keys() -> impl Iterator<Item = StateKey> {
    (0..3).map(Address::with_last_byte).flat_map(|address| {
        (0..3)
            .map(move |slot| StateKey::Slot(address, U256::from(slot)))
            .chain([StateKey::Account(address)])
    })
}

fn truth(state: &MemoryState, key: StateKey) -> StateValue {
    match key {
        StateKey::Slot(address, slot) => StateValue::Word(state.slot(address, slot)),
        StateKey::Account(address) => plain(state.account(address).map(|account| account.balance)),
        StateKey::BlockHash(_) => unreachable!(),
    }
}

fn plain(balance: Option<U256>) -> StateValue {
    StateValue::Account(balance.map(|balance| PlainAccount { balance, ..PlainAccount::default() }))
}

/// Checks one block, and returns what was cold there with its true value.
fn check(
    tree: &Tree,
    block: &BlockRef,
    state: &MemoryState,
) -> Option<Vec<(StateKey, StateValue)>> {
    let view = tree.view.load_full().unwrap();
    let at = view.at(Wanted::Hash(block.hash)).unwrap()?;
    let mut reader = Reader::new(&at, false);
    let cold = keys().filter(|key| {
        let read = match *key {
            StateKey::Slot(address, slot) => reader.storage(address, slot).map(StateValue::Word),
            StateKey::Account(address) => {
                reader.basic(address).map(|a| plain(a.map(|a| a.balance)))
            }
            StateKey::BlockHash(_) => unreachable!(),
        };
        read.map(|read| assert_eq!(read, truth(state, *key), "{key:?} at {block}")).is_err()
    });
    Some(cold.map(|key| (key, truth(state, key))).collect())
}

/// Compares each result that stands with a fresh one, for calls that each read two keys. Gives how
/// many stood.
fn check_reuse(tree: &Tree, results: &Results, block: &BlockRef) -> usize {
    let view = tree.view.load_full().unwrap();
    let Some(at) = view.at(Wanted::Hash(block.hash)).unwrap() else { return 0 };
    let stands = |(account, slot): &(u8, u8)| {
        let (mut reader, address) = (Reader::new(&at, false), Address::with_last_byte(*account));
        let reads = (
            reader.basic(Address::with_last_byte(*slot)),
            reader.storage(address, U256::from(*slot)),
        );
        let (Ok(info), Ok(word)) = reads else { return false };
        // Touching the miner costs less gas, which a call can see.
        let warm = at.block.context.header().beneficiary == Address::with_last_byte(*slot);
        let fresh = format!("{:?} {word} {warm}", info.map(|info| info.balance)).into_bytes();
        let reused = results
            .get(&[*account, *slot], &at)
            .inspect(|reused| assert_eq!(*reused, fresh, "at {block}"));
        if reused.is_none() {
            results.keep(&[*account, *slot], &at, reader.reads, fresh);
        }
        reused.is_some()
    };
    (0..3).flat_map(|account| (0..3).map(move |slot| (account, slot))).filter(stands).count()
}

fn run(kind: Kind, moves: &[Move]) {
    let (dir, genesis) = (TempDir::new().unwrap(), block(0, B256::ZERO, 0));
    let disk = (kind != Kind::OnDemand)
        .then(|| Disk::open(dir.path(), &ChainKey::new(1), kind == Kind::Archive).unwrap());
    disk.iter().for_each(|disk| disk.found([(genesis.link.id(), &*genesis.json)]).unwrap());
    let tree = Tree::new(disk, WINDOW, 1 << 20);
    tree.start_at(genesis.clone());
    let mut states = B256Map::from_iter([(genesis.link.hash, MemoryState::default())]);
    let mut chain = vec![Arc::new(Layer::new(genesis, StateDiff::default()))];
    let (mut dropped, mut floor, mut late, mut warm) = (Vec::<Arc<Layer>>::new(), 0, Vec::new(), 0);
    let (results, mut reused) = (Results::new(1 << 20), 0);
    for step in moves {
        let added = match step {
            Move::Back => dropped.clone(),
            Move::Branch(depth, blocks) => {
                let mut parent = *chain[(chain.len() - 1).saturating_sub(*depth).max(floor)].link();
                let grow = |writes: &Vec<Write>| {
                    let (block, mut state) = (
                        block(parent.number + 1, parent.hash, states.len()),
                        states[&parent.hash].clone(),
                    );
                    let diff = diff(writes, &state);
                    state.apply(&diff);
                    parent = block.link;
                    states.insert(parent.hash, state);
                    Arc::new(Layer::new(block, diff))
                };
                blocks.iter().map(grow).collect()
            }
        };
        let Some(parent) = added.first().and_then(|layer| layer.link().parent()) else { continue };
        let at = parent.number as usize;
        if at < floor || chain.get(at).is_none_or(|layer| layer.link().id() != parent) {
            continue;
        }
        let replaced: Vec<_> = chain.splice(at + 1.., added.clone()).collect();
        dropped = if replaced.is_empty() { dropped } else { replaced };
        floor = floor.max(chain.len().saturating_sub(DEEPEST + 1));
        if !tree.advance(added, None).unwrap() {
            assert_eq!(kind, Kind::OnDemand);
            tree.start_at(chain[chain.len() - 1].block.clone());
        }
        tree.merge(Watermark { finalized: Some(chain[floor].link().id()), epoch: 0 }).unwrap();
        assert_eq!(tree.view.load().as_ref().unwrap().head(), chain[chain.len() - 1].link());

        reused += check_reuse(&tree, &results, chain[chain.len() - 1].link());

        // What was fetched arrives after the next move.
        late.drain(..).for_each(|(block, values)| tree.learn(block, values));
        for layer in chain.iter().rev().take(8).chain(&dropped) {
            let Some(cold) = check(&tree, layer.link(), &states[&layer.link().hash]) else {
                continue;
            };
            assert!(cold.is_empty() || kind == Kind::OnDemand);
            warm += usize::from(cold.is_empty());
            late.push((layer.link().hash, cold));
        }
    }
    assert!(reused > 50, "{reused}");
    assert!(warm > 100 && floor as u64 > super::REVERSIBLE, "{warm} {floor}");
    for layer in chain.iter().filter(|_| kind == Kind::Archive) {
        assert_eq!(check(&tree, layer.link(), &states[&layer.link().hash]), Some(Vec::new()));
    }
    if let Some(disk) = &tree.disk {
        let (txn, mut exported) = (disk.snapshot().unwrap(), MemoryState::default());
        let tip = disk.reach(&txn).unwrap().unwrap().1;
        disk.export(&txn, (tip, 2), |part| {
            exported.apply(&part);
            Ok(())
        })
        .unwrap();
        assert_eq!(exported.root(), states[&chain[tip as usize].link().hash].root());
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2,
        max_shrink_iters: 0,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn convergence_of_every_value_in_every_kind_of_node(moves in moves()) {
        [Kind::OnDemand, Kind::State, Kind::Archive].into_iter().for_each(|kind| run(kind, &moves));
    }
}

#[test]
fn memory_stays_bounded_while_finality_stalls_and_all_of_it_can_be_undone() {
    let (dir, genesis) = (TempDir::new().unwrap(), block(0, B256::ZERO, 0));
    let disk = Disk::open(dir.path(), &ChainKey::new(1), false).unwrap();
    disk.found([(genesis.link.id(), &*genesis.json)]).unwrap();
    let (tree, mut parent) = (Tree::new(Some(disk), 64, 1 << 20), genesis.link);
    tree.start_at(genesis.clone());
    let change = diff(&[(0, false, Some(1), Some((0, 1)))], &MemoryState::default());
    for _ in 0..20 {
        let grow = |_| {
            let block = block(parent.number + 1, parent.hash, parent.number as usize + 1);
            parent = block.link;
            Arc::new(Layer::new(block, change.clone()))
        };
        assert!(tree.advance((0..500).map(grow).collect(), None).unwrap());
        tree.merge(Watermark::default()).unwrap();
        assert_eq!(tree.view.load().as_ref().unwrap().layers.len(), 64);
    }
    let before = tree.view.load_full().unwrap();
    let rival = Arc::new(Layer::new(block(1, genesis.link.hash, 20_000), StateDiff::default()));
    assert!(tree.advance(vec![rival.clone()], None).unwrap());
    assert_eq!(check(&tree, rival.link(), &MemoryState::default()), Some(Vec::new()));

    // A view from before the reorg fails, and never mixes the two branches.
    let at = before.at(Wanted::Number(10_000)).unwrap().unwrap();
    assert!(Reader::new(&at, false).basic(Address::with_last_byte(9)).is_err());
}
