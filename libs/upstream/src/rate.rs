//! A limit on events a second, which allows a second's worth at once.

use std::{
    sync::{
        LazyLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

const SECOND: u64 = 1_000_000_000;
static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

/// The time until which the allowance is spent. The rate is the caller's, so it can change.
#[derive(Debug, Default)]
pub struct Allowance(AtomicU64);

impl Allowance {
    /// Takes one event, or says how long until it could.
    pub fn take(&self, per_second: u32) -> Result<(), Duration> {
        self.take_many(1, per_second)
    }

    pub(crate) fn take_many(&self, events: u64, per_second: u32) -> Result<(), Duration> {
        let (now, cost) =
            (ORIGIN.elapsed().as_nanos() as u64, events * SECOND / u64::from(per_second.max(1)));
        let spend = |until: u64| Some(until.max(now) + cost).filter(|until| *until <= now + SECOND);
        let taken = self.0.fetch_update(Relaxed, Relaxed, spend);
        taken.map(drop).map_err(|until| Duration::from_nanos(until + cost - now - SECOND))
    }

    /// Takes events that cannot be refused, and says how far that overdraws it.
    pub fn overdraw(&self, events: u64, per_second: u32) -> Duration {
        let now = ORIGIN.elapsed().as_nanos() as u64;
        let spend = |until: u64| until.max(now) + events * SECOND / u64::from(per_second.max(1));
        let (Ok(before) | Err(before)) =
            self.0.fetch_update(Relaxed, Relaxed, |until| Some(spend(until)));
        Duration::from_nanos(spend(before).saturating_sub(now + SECOND))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_one_seconds_worth() {
        let allowance = Allowance::default();
        assert_eq!((0..10).filter(|_| allowance.take(2).is_ok()).count(), 2);
        assert!(allowance.take(2).unwrap_err() <= Duration::from_millis(500));
        assert!(allowance.overdraw(20, 2) > Duration::from_secs(8));
    }
}
