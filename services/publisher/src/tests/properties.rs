//! Random histories. [`Sim`] checks every record on the way.

use std::time::Duration;

use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use sapwood_chain::BlockRef;
use sapwood_demo::Generator;

use super::{GENESIS, STALL, Sim};

const IDS: [&str; 3] = ["a", "b", "c"];

fn seeded(cases: u32) -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(1);
    ProptestConfig { cases, rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

/// What befalls one upstream, or the publisher, after the chain has moved.
#[derive(Clone, Copy, Debug)]
enum Event {
    /// It moves to the head of this many moves ago, unless it is past that.
    Follows(usize, usize),
    Dies(usize),
    Restart,
    Pause(u64),
}

fn events() -> impl Strategy<Value = Vec<Event>> {
    let event = prop_oneof![
        12 => (0..3usize, 0..3usize).prop_map(|(upstream, lag)| Event::Follows(upstream, lag)),
        1 => (0..3usize).prop_map(Event::Dies),
        1 => Just(Event::Restart),
        2 => (0..15u64).prop_map(Event::Pause),
    ];
    vec(event, 0..4)
}

proptest! {
    #![proptest_config(seeded(6))]

    #[test]
    fn every_move_of_the_demo_chain_is_published_at_once(seed: u64) {
        let mut demo = Generator::new(seed);
        let mut sim = Sim::new(&["a"], demo.head().reference());
        for _ in 0..40 {
            let (step, records) = (demo.step(), sim.records.len());
            sim.world.extend(step.added.iter().copied());
            sim.tag("a", step.finalized);
            sim.show(&["a"], demo.head().reference());
            prop_assert_eq!(sim.records.len(), records + 1);
            prop_assert_eq!(&BlockRef::parse_all(&sim.records[records].new_blocks)?, &step.added);
            prop_assert_eq!(sim.finalized(), step.finalized.id());
        }
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn upstreams_that_lag_and_die_never_halt_the_chain_or_keep_it_from_converging(
        count in 1..=3usize,
        rising_tips: bool,
        moves in vec((prop_oneof![3 => Just(0), 1 => 1..5u64], 1..4u64, events()), 1..40),
    ) {
        let ids = &IDS[..count];
        let mut sim = Sim::new(ids, GENESIS);
        sim.rising_tips = rising_tips;
        // Each head that the chain has had, with its finalized block.
        let (mut history, mut reached) = (vec![(GENESIS, GENESIS)], [0; 3]);
        for (depth, length, events) in moves {
            let (head, finalized) = history[history.len() - 1];
            let below = |sim: &Sim, head: BlockRef, depth: u64| {
                let depth = depth.min(head.number - finalized.number);
                *sim.world.ancestry(head.id()).nth(depth as usize).unwrap()
            };
            let head = sim.build_on(below(&sim, head, depth), length);
            history.push((head, below(&sim, head, 6)));
            for event in events {
                match event {
                    Event::Follows(upstream, lag) => {
                        let (id, at) = (ids[upstream % count], &mut reached[upstream % count]);
                        *at = (history.len() - 1).saturating_sub(lag).max(*at);
                        sim.put(&[id], history[*at].0);
                        sim.tag(id, history[*at].1);
                        sim.wait(Duration::from_millis(1));
                    }
                    Event::Dies(upstream) => sim.kill(ids[upstream % count]),
                    Event::Restart => sim.restart(0),
                    Event::Pause(seconds) => sim.wait(Duration::from_secs(seconds)),
                }
                prop_assert_eq!(sim.halt, None);
            }
        }
        let (head, _) = history[history.len() - 1];
        let head = sim.build_on(head, sim.tip().number.saturating_sub(head.number) + 1);
        sim.show(ids, head);
        prop_assert_eq!((sim.halt, sim.tip()), (None, head));
    }

    #[test]
    fn upstreams_that_stand_still_never_make_the_chain_flap(
        heads in vec((0..3usize, 0..4usize, 0..5u64), 1..8),
    ) {
        let mut sim = Sim::at(40, &IDS);
        for (upstream, depth, length) in heads {
            let head = sim.branch(depth, length);
            sim.show(&[IDS[upstream]], head);
        }
        sim.wait(STALL);
        sim.wait(STALL);
        let records = sim.records.len();
        for _ in 0..5 {
            sim.wait(STALL);
        }
        prop_assert_eq!(sim.records.len(), records);
    }
}
