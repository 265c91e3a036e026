//! What is known of one upstream, and how its head gets linked to the published chain.

use sapwood_chain::{BlockId, BlockRef, Chain, ForkTree};
use tokio::time::Instant;

use super::position::Position;
use crate::ledger::Ledger;

/// How far above the tip blocks are fetched, which bounds the memory of a catch-up.
const REACH: u64 = 256;

/// One successful look at an upstream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Sighting {
    pub(crate) head: BlockRef,
    /// Its `finalized` block, if it has the tag.
    pub(crate) tag: Option<BlockId>,
    /// False for a query node, which lacks `eth_getLogs`.
    pub(crate) has_logs: bool,
}

/// Blocks to fetch from an upstream, so that its head can be linked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Want {
    /// Its block at this height, to stand in for a head that is out of reach.
    Waypoint(u64),
    /// This block and its ancestors, `count` in all.
    Ancestry { block: BlockId, count: u64 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Contact {
    /// Not asked for anything.
    Resting,
    /// Asked, with no outcome yet.
    Pending,
    Up,
    Down,
}

#[derive(Clone, Debug)]
pub(super) struct Source {
    pub(super) id: String,
    pub(super) fallback: bool,
    pub(super) has_logs: bool,
    pub(super) contact: Contact,
    /// When it last answered, or else was added.
    pub(super) heard: Instant,
    /// When its head last changed, or else it was added.
    pub(super) moved: Instant,
    /// The head that it last reported.
    pub(super) latest: Option<BlockRef>,
    /// The head or waypoint that was last linked. This one votes.
    pub(super) head: Option<BlockRef>,
    pub(super) position: Position,
    /// The block being linked. Later heads wait for it, so that a fast chain cannot outrun linking.
    pub(super) sought: Option<BlockRef>,
    /// The last `finalized` block that it reported.
    pub(super) tag: Option<BlockId>,
    /// A waypoint that lay below its `finalized` block.
    pub(super) final_waypoint: Option<BlockId>,
    /// The highest published block that it has been on, until it is passed over for another.
    pub(super) agreed: Option<BlockId>,
    /// The best height among all upstreams when it last moved.
    pub(super) best_when_moved: Option<u64>,
    /// Since when others have advanced without it.
    pub(super) overtaken: Option<Instant>,
    /// It contradicts finality, and others have been seen to carry on regardless.
    pub(super) outvoted: bool,
    /// Since when it has failed to supply its head's ancestors.
    pub(super) unlinked: Option<Instant>,
    /// Since when it has failed to supply blocks to publish.
    pub(super) undelivered: Option<Instant>,
    /// When it last supplied one.
    pub(super) delivered: Option<Instant>,
}

impl Source {
    pub(super) fn new(id: String, fallback: bool, now: Instant) -> Self {
        Self {
            id,
            fallback,
            has_logs: true,
            contact: Contact::Resting,
            heard: now,
            moved: now,
            latest: None,
            head: None,
            position: Position::Unknown,
            sought: None,
            tag: None,
            final_waypoint: None,
            agreed: None,
            best_when_moved: None,
            overtaken: None,
            outvoted: false,
            unlinked: None,
            undelivered: None,
            delivered: None,
        }
    }

    pub(super) fn is_up(&self) -> bool {
        self.contact == Contact::Up
    }

    pub(super) fn height(&self) -> u64 {
        self.latest.map_or(0, |latest| latest.number)
    }

    pub(super) fn is_violating(&self) -> bool {
        matches!(self.position, Position::Violating(_))
    }

    pub(super) fn observe(&mut self, Sighting { head, tag, has_logs }: Sighting, now: Instant) {
        if self.latest != Some(head) {
            (self.moved, self.best_when_moved, self.overtaken) = (now, None, None);
        }
        if !self.is_up() {
            // What it held before says nothing about now.
            (self.head, self.sought, self.position) = (None, None, Position::Unknown);
            self.unlinked = None;
        }
        (self.contact, self.heard, self.has_logs) = (Contact::Up, now, has_logs);
        (self.latest, self.tag) = (Some(head), tag.or(self.tag));
    }

    pub(super) fn reach_for(&mut self, waypoint: BlockRef) {
        self.sought = Some(waypoint);
        if self.tag.is_some_and(|tag| tag.number >= waypoint.number) {
            self.final_waypoint = Some(waypoint.id());
        }
    }

    pub(super) fn give_up_linking(&mut self, now: Instant) {
        self.sought = None;
        self.unlinked.get_or_insert(now);
    }

    /// Works out its position again, after the published chain has moved.
    pub(super) fn relocate(&mut self, tree: &ForkTree, ledger: &Ledger) {
        if let Some(head) = self.head {
            self.settle(Position::of(head.id(), tree, ledger).unwrap_or_default(), ledger.chain());
        }
    }

    /// Links its newest head as far as `tree` allows, and says what is missing to go on.
    pub(super) fn link(&mut self, tree: &mut ForkTree, ledger: &Ledger) -> Option<Want> {
        let (latest, tip) = (self.latest.filter(|_| self.is_up())?, ledger.chain().tip().number);
        loop {
            let target = match (self.sought, self.head) {
                (Some(sought), _) => sought,
                (None, Some(head)) if head == latest => {
                    self.unlinked = None;
                    return None;
                }
                _ if latest.number.saturating_sub(tip) <= REACH => latest,
                (None, Some(head)) if head.number.saturating_sub(tip) > REACH / 2 => return None,
                _ => return Some(Want::Waypoint(tip + REACH)),
            };
            tree.insert(target);
            match Position::of(target.id(), tree, ledger) {
                Ok(position) => {
                    (self.head, self.sought, self.unlinked) = (Some(target), None, None);
                    self.settle(position, ledger.chain());
                }
                Err(block) => {
                    self.sought = Some(target);
                    let count = self.guess_missing(block.number, target.number, ledger.chain());
                    return Some(Want::Ancestry { block, count });
                }
            }
        }
    }

    /// A gap is fetched whole. The search for a common ancestor doubles its stride.
    fn guess_missing(&self, missing: u64, target: u64, chain: &Chain) -> u64 {
        let tip = chain.tip().number;
        let count = if missing > tip {
            let known = self.head.map(|head| head.number).filter(|&known| known < missing);
            missing - known.unwrap_or(tip).max(tip)
        } else {
            let floor = chain.finalized().map_or(0, |block| block.number).max(chain.root().number);
            (target.min(tip) - missing).min(missing.saturating_sub(floor))
        };
        count.clamp(1, REACH)
    }

    fn settle(&mut self, position: Position, chain: &Chain) {
        let reached = match position {
            Position::On(number) => chain.get(number),
            Position::Ahead(_) => Some(chain.tip()),
            _ => None,
        };
        let still = self.agreed.filter(|&agreed| chain.contains(agreed));
        self.agreed = still.into_iter().chain(reached.map(BlockRef::id)).max_by_key(|b| b.number);
        self.position = position;
        self.outvoted &= self.is_violating();
    }
}
