//! The fork tree and the chain, against the demo chain's reorgs and against arbitrary trees.

use proptest::{collection::vec, prelude::*, sample::Index, test_runner::RngSeed};
use sapwood_chain::{B256, BlockRef, Chain, ForkTree, Plan, PlanError, depth_for};
use sapwood_demo::Generator;

fn seeded(cases: u32) -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(1);
    ProptestConfig { cases, rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

/// The blocks of a tree with many forks, each after its parent.
fn blocks() -> impl Strategy<Value = Vec<BlockRef>> {
    vec(0..4usize, 1..40).prop_map(|reaches| {
        let hash = |index: usize| B256::repeat_byte(index as u8 + 1);
        let mut blocks =
            vec![BlockRef { number: 0, hash: hash(0), parent_hash: B256::ZERO, timestamp: 0 }];
        for reach in reaches {
            let parent = blocks[(blocks.len() - 1).saturating_sub(reach)];
            let (number, hash) = (parent.number + 1, hash(blocks.len()));
            blocks.push(BlockRef { number, hash, parent_hash: parent.hash, timestamp: number });
        }
        blocks
    })
}

/// From genesis to `tip`, worked out without the code under test.
fn path(blocks: &[BlockRef], tip: BlockRef) -> Vec<BlockRef> {
    let parent = blocks.iter().find(|block| block.hash == tip.parent_hash);
    [parent.map_or_else(Vec::new, |&parent| path(blocks, parent)), vec![tip]].concat()
}

fn chain_of(blocks: &[BlockRef]) -> Chain {
    Chain::from_blocks(blocks).unwrap().unwrap()
}

proptest! {
    #![proptest_config(seeded(6))]

    #[test]
    fn following_only_some_heads_converges_on_the_winning_branch(
        seed: u64,
        looks in vec(any::<bool>(), 40),
    ) {
        let (mut demo, mut tree) = (Generator::new(seed), ForkTree::default());
        let mut chain = Chain::new(demo.head().reference());
        let mut folded = vec![*chain.tip()];
        for look in looks {
            let step = demo.step();
            let head = demo.head().reference();
            if !look || chain.contains(head.id()) {
                continue;
            }
            let plan = loop {
                match tree.plan(&chain, head.id()) {
                    Err(PlanError::Missing(block)) => {
                        prop_assert!(tree.get(block.hash).is_none());
                        tree.insert(demo.block(block.hash).unwrap().reference());
                    }
                    plan => break plan?,
                }
            };
            prop_assert_eq!(&chain.follow(&plan.added)?, &plan);
            prop_assert_eq!(folded.split_off(folded.len() - plan.dropped.len()), plan.dropped);
            folded.extend(plan.added);
            let winning = (0..=head.number).map(|n| demo.canonical(n).unwrap().reference());
            prop_assert_eq!(&folded, &winning.collect::<Vec<_>>());

            chain.finalize(step.finalized.id());
            chain.trim(2);
            tree.prune(chain.root().number);
            prop_assert_eq!(chain.finalized(), Some(step.finalized.id()));
            prop_assert!(chain.iter().eq(&folded[chain.root().number as usize..]));
        }
    }
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn a_plan_goes_by_the_common_ancestor_and_never_crosses_the_watermark(
        blocks in blocks(),
        from: Index,
        to: Index,
        finalized: Index,
    ) {
        let (old, new) = (path(&blocks, *from.get(&blocks)), path(&blocks, *to.get(&blocks)));
        let (tip, finalized) = (new[new.len() - 1], finalized.get(&old).id());
        let (mut chain, mut tree) = (chain_of(&old), ForkTree::default());
        prop_assert!(chain.finalize(finalized));
        tree.extend(blocks.iter().rev().copied());

        let shared = old.iter().zip(&new).take_while(|(old, new)| old == new).count();
        let (before, planned) = (chain.clone(), tree.plan(&chain, tip.id()));
        prop_assert_eq!(&chain.follow(&new), &planned);
        if shared == new.len() {
            prop_assert_eq!((planned, chain), (Ok(Plan::default()), before), "a lag is no reorg");
        } else if shared as u64 <= finalized.number {
            let Err(PlanError::Violation(violation)) = planned else { panic!("{planned:?}") };
            let rival = new.get(finalized.number as usize).unwrap_or(&tip).id();
            prop_assert_eq!((violation.finalized, violation.conflicting), (finalized, rival));
            prop_assert_eq!(chain, before);
        } else {
            let plan = Plan { dropped: old[shared..].to_vec(), added: new[shared..].to_vec() };
            prop_assert_eq!(planned, Ok(plan));
            prop_assert!(chain.iter().eq(&new));
        }
    }

    #[test]
    fn the_watermark_rises_only_and_only_to_an_ancestor(
        blocks in blocks(),
        tip: Index,
        offers in vec(any::<Index>(), 10),
    ) {
        let branch = path(&blocks, *tip.get(&blocks));
        let mut chain = chain_of(&branch);
        for offer in offers.iter().map(|offer| offer.get(&blocks)) {
            let before = chain.finalized();
            let rises = branch.contains(offer) && before.is_none_or(|b| b.number < offer.number);
            prop_assert_eq!(chain.finalize(offer.id()), rises);
            prop_assert_eq!(chain.finalized(), if rises { Some(offer.id()) } else { before });
        }
    }

    #[test]
    fn a_branch_with_a_gap_is_refused_and_changes_nothing(blocks in blocks(), gap: Index) {
        let mut branch = path(&blocks, blocks[blocks.len() - 1]);
        prop_assume!(branch.len() >= 3);
        let mut chain = Chain::new(branch[0]);
        let gap = 1 + gap.index(branch.len() - 2);
        let missing = branch.remove(gap);
        prop_assert_eq!(chain.follow(&branch), Err(PlanError::Unlinked(branch[gap].id())));
        prop_assert_eq!(chain.follow(&branch[gap..]), Err(PlanError::Missing(missing.id())));
        prop_assert_eq!(chain, Chain::new(branch[0]));
    }
}

#[test]
fn the_finality_depth_grows_on_fast_chains() {
    let at = |number, timestamp| BlockRef {
        number,
        hash: B256::ZERO,
        parent_hash: B256::ZERO,
        timestamp,
    };
    let depths = [1200, 200, 100, 25, 0].map(|seconds| depth_for(&at(0, 0), &at(100, seconds)));
    assert_eq!(depths, [64, 64, 128, 512, 1024]);
}

#[test]
fn a_reader_that_keeps_recent_blocks_is_told_which_one_it_lacks() {
    let hash = |number: u64| B256::left_padding_from(&number.to_be_bytes());
    let at = |number| BlockRef {
        number,
        hash: hash(number + 1),
        parent_hash: hash(number),
        timestamp: 0,
    };
    let mut published = sapwood_chain::Published::default();
    for number in 1..=100 {
        let new_blocks = vec![at(number).into()];
        published.hear(&sapwood_sdk::v1::PublishedRecord { new_blocks, ..Default::default() }, 0);
        published.keep_recent(10);
    }
    assert_eq!(published.blocks.iter().count(), 11);
    let plan = published.blocks.plan(&Chain::new(at(0)), at(100).id());
    assert_eq!(plan, Err(PlanError::Missing(at(89).id())));
}
