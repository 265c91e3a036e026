//! What tests that use the generator rely on.

use std::collections::HashSet;

use alloy_consensus::transaction::SignerRecoverable;
use sapwood_demo::{Generator, Move, Settings, accounts, token};
use sapwood_evm::MemoryState;

#[test]
fn a_seed_decides_the_chain() {
    let head = |seed| {
        let mut chain = Generator::new(seed);
        (0..10).map(|_| chain.step()).last()
    };
    assert_eq!(head(1), head(1));
    assert_ne!(head(1), head(2));
}

#[test]
fn steps_link_up_respect_finality_and_show_every_kind_of_reorg() {
    let mut chain = Generator::new(8);
    let mut followed = vec![chain.head().reference()];
    let (mut finalized, mut seen, mut kinds) = (0, HashSet::new(), HashSet::new());
    for _ in 0..150 {
        let step = chain.step();
        for dropped in &step.dropped {
            assert_eq!(followed.pop(), Some(*dropped));
            assert!(dropped.number > finalized && chain.block(dropped.hash).is_some());
        }
        let mut returned = false;
        for added in &step.added {
            assert_eq!(added.parent(), followed.last().map(|tip| tip.id()));
            followed.push(*added);
            returned |= !seen.insert(added.hash);
        }
        if !step.dropped.is_empty() {
            kinds.insert((!returned).then(|| step.added.len().cmp(&step.dropped.len())));
        }
        assert!(step.finalized.number >= finalized && followed.contains(&step.finalized));
        finalized = step.finalized.number;
    }
    assert_eq!(kinds.len(), 4, "{kinds:?}");
    assert!(finalized > 50);

    let mut state = MemoryState::default();
    for block in &followed {
        state.apply(&chain.block(block.hash).unwrap().diff);
    }
    assert_eq!(state.root(), chain.head().header.state_root);
    let balance = |owner| state.slot(token::ADDRESS, token::balance_slot(owner).into());
    let held: Vec<_> = accounts().into_iter().map(balance).collect();
    assert_ne!(held[0], held[1]);
    assert_eq!(
        held.into_iter().sum::<alloy_primitives::U256>().to::<u128>(),
        6_000_000 * token::UNIT
    );
}

#[test]
fn a_transactions_signature_names_its_sender() {
    let mut chain = Generator::new(3);
    while chain.head().transactions.is_empty() {
        chain.step();
    }
    let transaction = &chain.head().transactions[0];
    assert_eq!(transaction.inner().recover_signer().unwrap(), transaction.signer());
}

#[test]
fn old_blocks_are_forgotten_but_genesis_is_not() {
    let mut chain = Generator::with_settings(Settings { epoch_steps: 4, ..Settings::default() });
    let first = chain.apply(Move::Extend).added[0];
    (0..60).for_each(|_| drop(chain.step()));
    assert!(chain.block(first.hash).is_none() && chain.canonical(1).is_none());
    assert!(chain.canonical(0).is_some() && chain.canonical(chain.oldest()).is_some());
    assert!(chain.head().header.number - chain.oldest() <= 32);
}
