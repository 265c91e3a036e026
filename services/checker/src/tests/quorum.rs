//! Guarantee 4, case by case.

use std::time::Duration;

use sapwood_chain::{BlockRef, Chain, PlanError};
use sapwood_sdk::v1::Pool::{self, Archive, Fallback, State};
use tokio::time::Instant;

use super::{branch, main_block, published};
use crate::{
    ledger::Ledger,
    quorum::{Quorum, Sighting},
};

const TIMEOUT: Duration = Duration::from_secs(2);
const IDS: [&str; 6] = ["a", "b", "c", "d", "e", "f"];

struct Sim {
    ledger: Ledger,
    quorum: Quorum,
    now: Instant,
}

impl Sim {
    /// Backends in these pools, all at the confirmed block 10.
    fn new(pools: &[Pool]) -> Self {
        let chain = Chain::from_blocks(&branch(0, 0, 1, 10)).unwrap();
        let (ledger, quorum) = (Ledger::new(chain, 0, None), Quorum::new(0.8, TIMEOUT));
        let mut sim = Self { ledger, quorum, now: Instant::now() };
        sim.seat(pools);
        sim.hold(&IDS, main_block(10));
        sim
    }

    fn seat(&mut self, pools: &[Pool]) {
        self.quorum.seat(IDS.into_iter().zip(pools.iter().copied()));
    }

    fn publish(&mut self, blocks: &[BlockRef]) -> u64 {
        self.ledger.hear(&published(blocks, None));
        self.wait(0)
    }

    fn hold(&mut self, ids: &[&str], block: BlockRef) -> u64 {
        ids.iter().for_each(|id| self.quorum.see(id, Sighting::Holds(block.id()), self.now));
        self.wait(0)
    }

    /// The confirmed height after this many milliseconds.
    fn wait(&mut self, millis: u64) -> u64 {
        self.now += Duration::from_millis(millis);
        let target = self.ledger.target().unwrap().unwrap();
        if let Some(height) = self.quorum.decide(&target, self.now) {
            self.ledger.commit(self.ledger.step(&target, height).unwrap());
        }
        self.tip().number
    }

    fn tip(&self) -> BlockRef {
        *self.ledger.confirmed().unwrap().tip()
    }
}

#[test]
fn four_of_five_confirm_and_three_do_not() {
    let mut sim = Sim::new(&[State; 5]);
    sim.publish(&branch(0, 0, 11, 13));
    assert_eq!(sim.hold(&IDS[..3], main_block(13)), 10);
    assert_eq!(sim.hold(&["d"], main_block(12)), 12);
}

#[test]
fn after_a_hold_up_old_answers_keep_their_places_and_confirm_nothing() {
    let mut sim = Sim::new(&[State; 3]);
    sim.quorum = Quorum::new(0.8, TIMEOUT);
    sim.seat(&[State; 3]);
    sim.publish(&[main_block(11)]);
    sim.hold(&["a"], main_block(11));
    for id in ["b", "c"] {
        sim.quorum.see(id, Sighting::Holds(main_block(11).id()), sim.now);
    }
    sim.now += Duration::from_secs(3);
    sim.quorum.doubt(sim.now);
    assert_eq!(sim.wait(0), 10);
    assert_eq!(sim.hold(&["a", "b"], main_block(11)), 10);
    assert_eq!(sim.hold(&["c"], main_block(11)), 11);
}

#[test]
fn a_hold_up_costs_no_member_its_place() {
    let mut sim = Sim::new(&[State; 3]);
    sim.publish(&[main_block(11)]);
    sim.hold(&["a"], main_block(11));
    sim.quorum.see("c", Sighting::Silent, sim.now);
    sim.now += TIMEOUT * 3;
    sim.quorum.doubt(sim.now);
    assert_eq!(sim.hold(&["a"], main_block(11)), 10);
    assert_eq!(sim.hold(&["b"], main_block(11)), 10);
    assert_eq!(sim.wait(2000), 11, "one that stays silent leaves");
}

#[test]
fn a_hold_up_is_no_excuse_for_a_member_that_says_it_is_not_serving() {
    let mut sim = Sim::new(&[State; 2]);
    sim.publish(&[main_block(11)]);
    sim.quorum.doubt(sim.now);
    sim.quorum.see("b", Sighting::NotServing, sim.now);
    assert_eq!(sim.hold(&["a"], main_block(11)), 11);
}

#[test]
fn the_same_height_on_another_branch_does_not_count() {
    let mut sim = Sim::new(&[State; 2]);
    let rival = branch(1, 9, 10, 10);
    sim.publish(&rival);
    sim.hold(&["a"], rival[0]);
    assert_eq!(sim.tip(), main_block(10));
    sim.hold(&["b"], rival[0]);
    assert_eq!(sim.tip(), rival[0]);
}

#[test]
fn every_pool_needs_a_holder() {
    let mut sim = Sim::new(&[State, State, State, State, Archive]);
    sim.publish(&[main_block(11)]);
    assert_eq!(sim.hold(&IDS[..4], main_block(11)), 10);
    assert_eq!(sim.hold(&["e"], main_block(11)), 11);
}

#[test]
fn no_members_confirm_nothing() {
    let mut sim = Sim::new(&[]);
    sim.publish(&[main_block(11)]);
    assert_eq!(sim.wait(60_000), 10);
}

#[test]
fn one_failure_removes_nobody_and_a_lasting_one_does() {
    let mut sim = Sim::new(&[State; 2]);
    sim.publish(&[main_block(11)]);
    sim.quorum.see("b", Sighting::Silent, sim.now);
    assert_eq!(sim.hold(&["a"], main_block(11)), 10);
    assert_eq!((sim.wait(1999), sim.wait(1)), (10, 11));
}

#[test]
fn a_node_that_is_still_syncing_stalls_nothing_and_counts_once_it_has_caught_up() {
    let mut sim = Sim::new(&[State; 3]);
    sim.seat(&[State; 4]);
    sim.hold(&["d"], main_block(2));
    sim.publish(&[main_block(11)]);
    assert_eq!(sim.hold(&IDS[..3], main_block(11)), 11);
    sim.hold(&["d"], main_block(11));
    sim.publish(&[main_block(12)]);
    assert_eq!(sim.hold(&IDS[..3], main_block(12)), 11);
}

#[test]
fn a_node_that_is_late_again_and_again_stays_out_until_it_keeps_up() {
    let mut sim = Sim::new(&[State; 2]);
    let mut was_held_up = |number, late| {
        sim.publish(&[main_block(number)]);
        let held_up = sim.hold(&["a"], main_block(number)) < number.into();
        sim.wait(late);
        assert_eq!(sim.hold(&["b"], main_block(number)), u64::from(number));
        held_up
    };
    let held_up: Vec<_> = [5000, 5000, 5000, 5000, 10, 10]
        .into_iter()
        .zip(11..)
        .map(|(l, n)| was_held_up(n, l))
        .collect();
    assert_eq!(held_up, [true, true, false, false, false, true]);
}

#[test]
fn a_restart_does_not_let_the_first_to_answer_confirm_alone() {
    let mut sim = Sim::new(&[]);
    sim.quorum = Quorum::new(0.8, TIMEOUT);
    sim.seat(&[State; 2]);
    sim.publish(&[main_block(11)]);
    assert_eq!(sim.hold(&["a"], main_block(11)), 10);
    assert_eq!((sim.hold(&["b"], main_block(10)), sim.wait(1000)), (10, 10));
}

#[test]
fn a_block_that_is_replaced_before_its_quorum_is_passed_over() {
    let mut sim = Sim::new(&[State]);
    sim.publish(&[main_block(11)]);
    let rival = branch(1, 10, 11, 12);
    sim.publish(&rival);
    sim.hold(&["a"], rival[1]);
    assert_eq!(sim.tip(), rival[1]);
}

#[test]
fn a_fallback_counts_only_when_no_other_backend_gets_there() {
    let mut sim = Sim::new(&[State, Fallback]);
    assert!(!sim.quorum.needs_fallbacks(sim.now));
    sim.publish(&[main_block(11)]);
    assert_eq!(sim.hold(&["a"], main_block(11)), 11);
    sim.publish(&[main_block(12)]);
    sim.wait(2000);
    assert!(sim.quorum.needs_fallbacks(sim.now));
    assert_eq!((sim.hold(&["b"], main_block(12)), sim.wait(4000)), (11, 12));
}

#[test]
fn depth_is_finality_for_a_publisher_that_states_none() {
    let mut sim = Sim::new(&[State]);
    sim.publish(&branch(0, 0, 11, 80));
    sim.hold(&["a"], main_block(80));
    assert_eq!(sim.ledger.confirmed().unwrap().finalized(), Some(main_block(16).id()));
    sim.ledger.hear(&published(&branch(1, 15, 16, 81), None));
    assert!(matches!(sim.ledger.target(), Err(PlanError::Violation(_))));
}
