//! Holds one request to its limits, and lets its caller pause or stop it.

use std::time::{Duration, Instant};

use super::CallError;

/// The gas that runs between two looks at the clock.
pub(super) const SLICE_GAS: u64 = 20_000;

/// What one request may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The gas of a call that names none, and the most that one can name.
    pub gas_cap: u64,
    /// From the request's arrival to its last instruction.
    pub time: Duration,
    /// The bytes of all open frames' memory, with the state, traces and outputs gathered so far.
    pub memory: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { gas_cap: 200_000_000, time: Duration::from_secs(5), memory: 128 << 20 }
    }
}

/// Counts one request's work.
pub struct Meter<'a> {
    pub(super) limits: Limits,
    started: Instant,
    pace: &'a mut dyn FnMut(u64, Instant) -> bool,
    gas: u64,
    next_check: u64,
    retained: usize,
}

impl<'a> Meter<'a> {
    /// A meter for a request that arrived at `started`. Every so often `pace` gets the gas executed
    /// so far and the time. It may block, and by returning false it interrupts the request.
    pub fn new(
        limits: Limits,
        started: Instant,
        pace: &'a mut dyn FnMut(u64, Instant) -> bool,
    ) -> Self {
        Self { limits, started, pace, gas: 0, next_check: SLICE_GAS, retained: 0 }
    }

    /// Counts executed gas.
    pub(super) fn spend(&mut self, gas: u64) -> Result<(), CallError> {
        self.gas = self.gas.saturating_add(gas);
        if self.gas < self.next_check {
            return Ok(());
        }
        self.next_check = self.gas.saturating_add(SLICE_GAS);
        self.foresee(0)
    }

    /// Asks whether to go on with a step that cannot be interrupted and may take `gas`.
    pub(super) fn foresee(&mut self, gas: u64) -> Result<(), CallError> {
        let now = Instant::now();
        if now.saturating_duration_since(self.started) > self.limits.time {
            return Err(CallError::Timeout(self.limits.time));
        }
        (self.pace)(self.gas.saturating_add(gas), now).then_some(()).ok_or(CallError::Interrupted)
    }

    /// Checks that `bytes` fit beside what is retained.
    pub(super) fn fit(&self, bytes: usize) -> Result<(), CallError> {
        if self.retained.saturating_add(bytes) > self.limits.memory {
            return Err(CallError::Memory(self.limits.memory));
        }
        Ok(())
    }

    /// Counts `bytes` that stay until the request ends.
    pub(super) fn retain(&mut self, bytes: usize) -> Result<(), CallError> {
        self.fit(bytes)?;
        self.retained += bytes;
        Ok(())
    }

    pub(super) fn retained(&self) -> usize {
        self.retained
    }

    pub(super) fn gas(&self) -> u64 {
        self.gas
    }
}
