//! The position machine against random chains, with a consumer that checks every step.

use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};
use sapwood_chain::{B256, BlockRef, Chain, ForkTree};
use sapwood_sdk::v1::Step;

use super::position::{Next, Position};

#[derive(Clone, Debug)]
enum Event {
    /// Drops this many blocks that are not final, then adds that many.
    Move(usize, usize),
    Finalize(usize),
    /// The consumer takes at most this many steps, each from its cursor alone.
    Consume(usize),
}

struct World {
    canonical: Vec<BlockRef>,
    all: ForkTree,
    made: u64,
    /// How many blocks are final.
    finals: usize,
    /// How many blocks the gateway holds in memory.
    window: usize,
}

impl World {
    fn grow(&mut self) {
        self.made += 1;
        let block = BlockRef {
            number: self.canonical.len() as u64,
            hash: B256::left_padding_from(&self.made.to_be_bytes()),
            parent_hash: self.canonical.last().map_or(B256::ZERO, |parent| parent.hash),
            timestamp: 0,
        };
        self.all.insert(block);
        self.canonical.push(block);
    }

    fn chain(&self) -> Chain {
        let root = self.canonical.len().saturating_sub(self.window);
        let mut chain = Chain::from_blocks(&self.canonical[root..]).unwrap().unwrap();
        self.canonical[..self.finals].last().map(|block| chain.finalize(block.id()));
        chain
    }

    fn step(&self, position: Position, final_only: bool) -> Option<(Step, BlockRef)> {
        let (chain, mut older) = (self.chain(), Vec::new());
        loop {
            match position.next(&chain, &older, final_only) {
                Next::Send(step, block) => return Some((step, block)),
                Next::Stray(tip) => return Some((Step::Undo, *self.all.get(tip.hash).unwrap())),
                Next::Need(number) => older.push(self.canonical[number as usize]),
                Next::Wait => return None,
            }
            assert!(older.len() <= 2 && older.iter().all(|b| b.number < chain.root().number));
        }
    }
}

struct Consumer {
    first: usize,
    final_only: bool,
    cursor: String,
    held: Vec<BlockRef>,
    finals: usize,
}

impl Consumer {
    fn take(&mut self, world: &World) -> bool {
        let position = Position::from_cursor(&self.cursor, 1).unwrap();
        let Some((step, block)) = world.step(position, self.final_only) else { return false };
        let number = block.number as usize;
        assert_eq!(world.canonical.get(number) == Some(&block), step != Step::Undo);
        assert!(step == Step::Final || !self.final_only);
        if step == Step::New || self.final_only {
            assert_eq!(number, self.first + self.held.len());
            assert!(self.held.last().is_none_or(|parent| parent.hash == block.parent_hash));
            self.held.push(block);
        }
        if step == Step::Undo {
            assert!(self.held.len() > self.finals);
            assert_eq!(self.held.pop(), Some(block));
        }
        if step == Step::Final {
            assert!(number < world.finals);
            assert_eq!(self.held[self.finals], block);
            self.finals += 1;
        }
        self.cursor = position.after(step, &block).to_cursor(1);
        true
    }
}

fn event() -> impl Strategy<Value = Event> {
    prop_oneof![
        (1..6usize).prop_map(|added| Event::Move(0, added)),
        (1..8usize, 1..8usize).prop_map(|(dropped, added)| Event::Move(dropped, added)),
        (1..8usize).prop_map(Event::Finalize),
        (1..12usize).prop_map(Event::Consume),
    ]
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_consumer_of_any_pace_gets_each_step_once_and_ends_on_the_chain(
        events in prop::collection::vec(event(), 0..60),
        first in 0..12usize,
        window in 1..20usize,
        final_only: bool,
    ) {
        let mut world =
            World { canonical: Vec::new(), all: ForkTree::default(), made: 0, finals: 0, window };
        world.grow();
        let cursor = Position::before(first as u64).to_cursor(1);
        let mut consumer = Consumer { first, final_only, cursor, held: Vec::new(), finals: 0 };
        for event in events {
            let length = world.canonical.len();
            match event {
                Event::Move(dropped, added) => {
                    world.canonical.truncate(length.saturating_sub(dropped).max(world.finals));
                    (0..added).for_each(|_| world.grow());
                }
                Event::Finalize(more) => world.finals = length.min(world.finals + more),
                Event::Consume(steps) => drop((0..steps).all(|_| consumer.take(&world))),
            }
        }
        while consumer.take(&world) {}
        let end = if final_only { world.finals } else { world.canonical.len() };
        prop_assert_eq!(&consumer.held[..], world.canonical.get(first..end).unwrap_or_default());
        prop_assert_eq!(consumer.finals, world.finals.saturating_sub(first));
    }
}
