//! How many blocks to ask a node for at once.

use parking_lot::Mutex;

/// Large enough to hide a round trip, and small enough that several fit in memory.
const TARGET_BYTES: u64 = 2 << 20;
const FIRST_BLOCKS: u64 = 16;
const MOST_BLOCKS: u64 = 100_000;

pub(super) struct Window(Mutex<Sizes>);

struct Sizes {
    blocks: u64,
    /// Below the last refusal. It creeps up, since a limit on results passes with a busy stretch.
    ceiling: f64,
}

impl Window {
    pub(super) fn new() -> Self {
        Self(Mutex::new(Sizes { blocks: FIRST_BLOCKS, ceiling: MOST_BLOCKS as f64 }))
    }

    pub(super) fn blocks(&self) -> u64 {
        self.0.lock().blocks
    }

    pub(super) fn refused(&self, blocks: u64) {
        let mut sizes = self.0.lock();
        sizes.blocks = sizes.blocks.min(blocks / 2).max(1);
        sizes.ceiling = sizes.blocks as f64;
    }

    pub(super) fn served(&self, blocks: u64, bytes: usize) {
        let mut sizes = self.0.lock();
        sizes.ceiling = (sizes.ceiling * 1.02).min(MOST_BLOCKS as f64);
        let fitting = blocks * TARGET_BYTES / (bytes as u64).max(1);
        sizes.blocks = fitting.min(sizes.blocks.max(blocks * 2)).clamp(1, sizes.ceiling as u64);
    }
}
