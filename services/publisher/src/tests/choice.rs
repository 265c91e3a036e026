//! Which branch is published, and what is called final, when upstreams disagree.

use sapwood_chain::Violation;

use super::{STALL, Sim};
use crate::ledger::MAX_WINDOW;

const AB: &[&str] = &["a", "b"];
const ABC: &[&str] = &["a", "b", "c"];

#[test]
fn of_two_upstreams_the_first_to_reorg_is_followed_and_the_other_does_not_undo_it() {
    let mut sim = Sim::at(10, AB);
    let new = sim.branch(2, 1);
    sim.show(&["b"], new);
    assert_eq!(sim.tip(), new);
    sim.wait(STALL * 2);
    assert_eq!(sim.tip(), new);
}

#[test]
fn one_upstream_in_three_cannot_reorg_the_chain() {
    let mut sim = Sim::at(10, ABC);
    let (old, new) = (sim.tip(), sim.branch(1, 2));
    sim.show(&["a"], new);
    assert_eq!(sim.tip(), old);
    sim.show(&["c"], new);
    assert_eq!(sim.tip(), new);
}

#[test]
fn a_stray_is_not_followed_while_the_others_reorg_one_after_the_other() {
    for depth in 2..=3 {
        let mut sim = Sim::at(10, ABC);
        let (old, stray, new) = (sim.tip(), sim.branch(2, 9), sim.branch(depth, 3));
        sim.show(&["a"], stray);
        sim.show(&["b"], new);
        assert_eq!(sim.tip(), old);
        sim.show(&["c"], new);
        assert_eq!(sim.tip(), new);
    }
}

#[test]
fn of_two_upstreams_on_two_forks_one_is_followed() {
    let mut sim = Sim::at(10, AB);
    let (deep, shallow) = (sim.branch(3, 4), sim.branch(2, 4));
    sim.put(&["a"], deep);
    sim.put(&["b"], shallow);
    sim.restart(0);
    assert!([deep, shallow].contains(&sim.tip()));
}

#[test]
fn upstreams_at_the_tip_lose_their_say_only_to_a_fork_that_goes_on_growing() {
    let mut sim = Sim::at(10, ABC);
    let (old, new) = (sim.tip(), sim.branch(1, 5));
    sim.show(&["a"], new);
    sim.wait(STALL * 100);
    assert_eq!(sim.tip(), old);
    let longer = sim.build_on(new, 1);
    sim.show(&["a"], longer);
    assert_eq!(sim.tip(), longer);
}

#[test]
fn a_lagging_upstream_that_replays_an_old_branch_is_not_followed() {
    let mut sim = Sim::at(10, AB);
    let (old, new) = (sim.branch(0, 2), sim.branch(0, 4));
    sim.show(&["a"], old);
    sim.show(&["a"], new);
    sim.show(&["b"], old);
    assert_eq!(sim.tip(), new);
    sim.kill("a");
    assert_eq!(sim.tip(), new, "a short outage changes nothing");
}

#[test]
fn a_query_node_that_echoes_the_log_does_not_delay_a_reorg_after_a_restart() {
    let mut sim = Sim::at(10, &["a", "echo"]);
    let (old, new) = (sim.tip(), sim.branch(2, 2));
    sim.put(&["a"], new);
    sim.put(&["echo"], old);
    sim.restart(0);
    assert_eq!(sim.tip(), new);
}

#[test]
fn a_fallback_is_awake_only_while_no_other_upstream_serves() {
    let mut sim = Sim::at(10, &["a", "fallback"]);
    assert!(!sim.choice.is_awake("fallback"));
    let head = sim.branch(0, 1);
    sim.put(&["fallback"], head);
    sim.kill("a");
    assert_eq!(sim.tip(), head);
    sim.show(&["a"], head);
    assert!(!sim.choice.is_awake("fallback"));
}

#[test]
fn a_long_gap_is_published_in_records_of_bounded_size() {
    let sim = Sim::at(1000, &["a"]);
    assert_eq!(sim.tip().number, 1000);
    assert!(sim.records.iter().all(|record| record.new_blocks.len() <= 64));
    assert_eq!(sim.finalized().number, 1000 - 64);
}

#[test]
fn one_upstream_cannot_finalize_ahead_of_the_others() {
    let mut sim = Sim::at(10, ABC);
    for (id, height) in [("a", 9), ("b", 5), ("c", 3)] {
        sim.tag(id, sim.folded[height]);
    }
    let head = sim.branch(0, 1);
    sim.show(ABC, head);
    assert_eq!(sim.finalized(), sim.folded[5].id());
}

#[test]
fn a_tag_on_another_branch_finalizes_nothing() {
    let mut sim = Sim::at(10, &["a"]);
    let (stray, head) = (sim.branch(5, 2), sim.branch(0, 100));
    sim.tag("a", stray);
    sim.show(&["a"], head);
    assert_eq!(sim.finalized().number, 0);
}

#[test]
fn a_tag_that_never_leaves_genesis_does_not_keep_every_block_for_ever() {
    let mut sim = Sim::at(0, &["a"]);
    sim.tag("a", sim.tip());
    let head = sim.branch(0, MAX_WINDOW + 10);
    sim.show(&["a"], head);
    assert_eq!(sim.finalized().number, 10);
}

#[test]
fn a_lone_upstream_below_finality_never_halts_the_chain() {
    let mut sim = Sim::at(100, AB);
    let (stray, head) = (sim.branch(80, 90), sim.branch(0, 1));
    sim.show(&["a"], stray);
    sim.show(&["b"], head);
    sim.kill("b");
    sim.wait(STALL * 2);
    assert_eq!((sim.halt, sim.tip(), sim.choice.strays().count()), (None, head, 1));
}

#[test]
fn a_majority_below_finality_halts_the_chain_until_a_new_epoch() {
    let mut sim = Sim::at(100, ABC);
    let (old, finalized, conflicting) = (sim.tip(), sim.finalized(), sim.branch(65, 1));
    let new = sim.build_on(conflicting, 3);
    sim.show(&["a"], new);
    assert_eq!(sim.halt, None);
    sim.show(&["b"], new);
    assert_eq!(sim.halt, Some(Violation { finalized, conflicting: conflicting.id() }));
    sim.restart(0);
    assert_eq!((sim.halt.is_some(), sim.tip()), (true, old));
    sim.restart(1);
    assert_eq!((sim.halt, sim.tip()), (None, new));
}

#[test]
fn a_recovery_that_was_not_needed_keeps_the_watermark() {
    let mut sim = Sim::at(100, &["a"]);
    let (finalized, head) = (sim.finalized(), sim.branch(0, 1));
    sim.depth = Some(90);
    sim.restart(1);
    sim.show(&["a"], head);
    assert_eq!((sim.tip(), sim.finalized()), (head, finalized));
}
