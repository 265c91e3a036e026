//! Decides when to ask an upstream again for its head and its finalized block. Pure.

use std::{collections::VecDeque, time::Duration};

use sapwood_chain::BlockId;
use tokio::time::Instant;

const FASTEST: Duration = Duration::from_millis(50);
/// The longest that a steady chain goes unpolled, in case it changes its habits.
const LONGEST_REST: Duration = Duration::from_secs(10);
const SAMPLES: usize = 4;

/// The most blocks between two looks at a tag that does not move.
const TAG_STRIDE: u64 = 8;
const TAG_AGE: Duration = Duration::from_secs(2);
/// How often a node without the tag is asked whether it has gained one.
const NO_TAG_AGE: Duration = Duration::from_secs(60);

/// Times the polls for a head by how its last few arrived.
pub(crate) struct Pace {
    slowest: Duration,
    /// The time that each recent head took, per block.
    samples: VecDeque<Duration>,
    moved: Instant,
}

impl Pace {
    /// A pace that falls to one poll every `slowest` on an idle chain.
    pub(crate) fn new(slowest: Duration, now: Instant) -> Self {
        Self { slowest, samples: VecDeque::new(), moved: now }
    }

    /// The head changed, and rose by `blocks`.
    pub(crate) fn moved(&mut self, blocks: u64, now: Instant) {
        if self.samples.len() == SAMPLES {
            self.samples.pop_front();
        }
        self.samples
            .push_back((now - self.moved) / u32::try_from(blocks).unwrap_or(u32::MAX).max(1));
        self.moved = now;
    }

    /// How long to wait before the next poll.
    pub(crate) fn delay(&self, now: Instant) -> Duration {
        let silence = now - self.moved;
        let shortest = self.samples.iter().min().copied().unwrap_or_default();
        let steady = self.samples.len() == SAMPLES
            && self.samples.iter().all(|&sample| sample <= shortest * 4 / 3);
        // A steady chain is left alone until its next block is nearly due, then watched closely.
        let (rest, step) = match steady {
            true => ((shortest * 5 / 6).saturating_sub(silence).min(LONGEST_REST), shortest / 12),
            false => (Duration::ZERO, shortest / 4),
        };
        let overdue = silence.saturating_sub(shortest);
        step.max(overdue / 4).clamp(FASTEST, self.slowest).max(rest)
    }
}

/// Asks for the `finalized` tag with every head while it moves, and less often while it does not.
#[derive(Default)]
pub(crate) struct TagPace {
    /// The head's height, and the time, when it was last asked for.
    asked: Option<(u64, Instant)>,
    stride: u64,
    pub(crate) tag: Option<BlockId>,
}

impl TagPace {
    /// Whether to ask, now that the head has moved to this height.
    pub(crate) fn is_due(&self, head: u64, now: Instant) -> bool {
        self.asked.is_none_or(|(height, when)| match self.tag {
            Some(_) => head.abs_diff(height) >= self.stride || now - when >= TAG_AGE,
            None => now - when >= NO_TAG_AGE,
        })
    }

    pub(crate) fn has_answer(&self) -> bool {
        self.asked.is_some()
    }

    /// A node that has shown a tag keeps it through a failure to.
    pub(crate) fn answered(&mut self, tag: Option<BlockId>, head: u64, now: Instant) {
        let tag = tag.or(self.tag);
        self.stride = if tag == self.tag { (self.stride * 2).min(TAG_STRIDE) } else { 1 };
        (self.tag, self.asked) = (tag, Some((head, now)));
    }
}
