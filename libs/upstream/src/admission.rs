//! Keeps a flood of answers that nobody asks for twice out of a cache.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::Allowance;

/// How fast a cache may fill with answers that have been asked for only once.
const UNPROVEN_KB_A_SECOND: u32 = 2048;
const REMEMBERED: usize = 1 << 18;

/// Decides what is worth a cache's memory.
pub struct Admission {
    unproven: Allowance,
    seen: Box<[AtomicU32]>,
}

impl Default for Admission {
    fn default() -> Self {
        let seen = (0..REMEMBERED).map(|_| AtomicU32::new(0)).collect();
        Self { unproven: Allowance::default(), seen }
    }
}

impl Admission {
    /// Whether to keep an answer of this size. `digest` names its question, at whichever block.
    pub fn admits(&self, digest: u64, bytes: usize) -> bool {
        let mark = (digest >> 32) as u32 | 1;
        self.seen[digest as usize % REMEMBERED].swap(mark, Relaxed) == mark
            || self.unproven.take_many(bytes.div_ceil(1024) as u64, UNPROVEN_KB_A_SECOND).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_too_much_at_first_sight_gets_in_at_the_second() {
        let admission = Admission::default();
        assert!(admission.admits(1, 100));
        assert!(!admission.admits(2, 20 << 20));
        assert!(admission.admits(2, 20 << 20));
    }
}
