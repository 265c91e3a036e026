//! What polling costs, and how late it sees a block.

use std::time::Duration;

use tokio::time::Instant;

use crate::pace::Pace;

const SLOWEST: Duration = Duration::from_secs(1);

#[test]
fn a_steady_chain_costs_a_few_polls_a_block_and_is_seen_promptly() {
    for millis in [250, 1000, 2000, 12_000] {
        let (start, block_time) = (Instant::now(), Duration::from_millis(millis));
        let (mut pace, mut now, mut head, mut polls) = (Pace::new(SLOWEST, start), start, 0, 0);
        while head < 220 {
            now += pace.delay(now);
            let found = ((now - start).as_millis() / block_time.as_millis()) as u32;
            polls += u32::from(head >= 20);
            if found > head {
                let late = now - start - block_time * found;
                assert!(head < 20 || late <= block_time / 3, "{late:?} late at {millis} ms");
                pace.moved((found - head).into(), now);
                head = found;
            }
        }
        assert!(polls <= 200 * 5, "{polls} polls for 200 blocks at {millis} ms");
    }
}

#[test]
fn a_chain_that_stops_is_polled_at_the_slowest_pace() {
    let start = Instant::now();
    assert_eq!(Pace::new(SLOWEST, start).delay(start + SLOWEST * 5), SLOWEST);
}
