//! Reads the confirmed stream and checks each step against those before it.

use sapwood_chain::BlockRef;
use sapwood_sdk::v1::{
    BlockStep, Log, Step, SubscribeBlocksRequest, block_service_client::BlockServiceClient,
    subscribe_blocks_request::Start, subscribe_blocks_response::Event,
};
use tonic::{Status, Streaming};

use crate::within;

/// The chain that a series of steps adds up to. It panics at a gap, a repeat or a step out of order.
#[derive(Clone, Debug, Default)]
pub struct Fold {
    blocks: Vec<(BlockRef, Vec<Log>)>,
    /// How many of `blocks` are final.
    finals: usize,
    /// The first block ever pushed. Nothing lower may come.
    base: Option<BlockRef>,
}

impl Fold {
    /// Adds a block, which must be the child of the tip.
    pub fn push(&mut self, block: BlockRef, logs: Vec<Log>) {
        match self.tip() {
            Some(tip) => {
                assert_eq!(block.parent(), Some(tip.id()), "{block} does not follow {tip}")
            }
            None => {
                let first = self.base.get_or_insert(block);
                assert_eq!(block.number, first.number, "the stream began at {first}");
            }
        }
        self.blocks.push((block, logs));
    }

    /// Removes a block, which must be the tip and not final, and returns its logs.
    pub fn undo(&mut self, block: BlockRef) -> Vec<Log> {
        assert_eq!(Some(block), self.tip(), "the undone block is not the tip");
        assert!(self.blocks.len() > self.finals, "{block} was undone after it was final");
        self.blocks.pop().expect("the tip").1
    }

    /// Marks a block final, which must be the lowest that is not.
    pub fn finalize(&mut self, block: BlockRef) {
        let next = self.blocks.get(self.finals).map(|(block, _)| *block);
        assert_eq!(Some(block), next, "the final block is not the lowest open one");
        self.finals += 1;
    }

    /// Applies a step of a stream that was asked for with or without `final_only`.
    pub fn apply(&mut self, step: &BlockStep, final_only: bool) {
        let block = Subscriber::block(step);
        match (step.step(), final_only) {
            (Step::New, false) => self.push(block, step.logs.clone()),
            (Step::Undo, false) => assert_eq!(self.undo(block), step.logs, "logs of {block}"),
            (Step::Final, false) => self.finalize(block),
            (Step::Final, true) => {
                self.push(block, step.logs.clone());
                self.finalize(block);
            }
            (other, _) => panic!("unexpected {other:?} step for {block}"),
        }
    }

    /// The highest block.
    pub fn tip(&self) -> Option<BlockRef> {
        self.blocks.last().map(|(block, _)| *block)
    }

    /// The highest final block.
    pub fn finalized(&self) -> Option<BlockRef> {
        self.blocks[..self.finals].last().map(|(block, _)| *block)
    }

    /// The blocks, lowest first.
    pub fn blocks(&self) -> Vec<BlockRef> {
        self.blocks.iter().map(|(block, _)| *block).collect()
    }

    /// The logs of those blocks, in order.
    pub fn logs(&self) -> Vec<Log> {
        self.blocks.iter().flat_map(|(_, logs)| logs.clone()).collect()
    }
}

/// A `SubscribeBlocks` call whose steps go through a [`Fold`]. It never reconnects by itself.
#[derive(Debug)]
pub struct Subscriber {
    /// What the steps so far add up to.
    pub fold: Fold,
    request: SubscribeBlocksRequest,
    events: Streaming<sapwood_sdk::v1::SubscribeBlocksResponse>,
}

impl Subscriber {
    /// Subscribes at the gateway with this URL.
    pub async fn open(url: &str, request: SubscribeBlocksRequest) -> Result<Self, Status> {
        let opening = async {
            let client = BlockServiceClient::connect(url.to_owned()).await;
            let mut client = client.map_err(|error| Status::unavailable(error.to_string()))?;
            client.subscribe_blocks(request.clone()).await
        };
        let events = within("a stream to open", opening).await?.into_inner();
        Ok(Self { fold: Fold::default(), request, events })
    }

    /// Subscribes to every step from this height on.
    pub async fn from_number(url: &str, number: u64) -> Self {
        let start = Some(Start::FromNumber(number));
        let request = SubscribeBlocksRequest { start, ..Default::default() };
        Self::open(url, request).await.expect("a stream")
    }

    /// Subscribes again, at any gateway, from the last cursor, and keeps the fold.
    pub async fn resume(&mut self, url: &str) -> Result<(), Status> {
        self.events = Self::open(url, self.request.clone()).await?.events;
        Ok(())
    }

    /// The next step or heartbeat. A stream that ends counts as unavailable.
    pub async fn event(&mut self) -> Result<Event, Status> {
        let message = within("a stream event", self.events.message()).await?;
        let message = message.ok_or_else(|| Status::unavailable("the stream ended"))?;
        let event = message.event.expect("an event");
        if let Event::Block(step) = &event {
            self.fold.apply(step, self.request.final_only);
            self.request.start = Some(Start::Cursor(step.cursor.clone()));
        }
        Ok(event)
    }

    /// The next step.
    pub async fn step(&mut self) -> Result<BlockStep, Status> {
        within(&format!("a step after {:?}", self.fold.tip()), async {
            loop {
                if let Event::Block(step) = self.event().await? {
                    return Ok(step);
                }
            }
        })
        .await
    }

    /// Reads until `done` holds, and returns the steps read.
    pub async fn read_until(&mut self, done: impl Fn(&Fold) -> bool) -> Vec<BlockStep> {
        let mut steps = Vec::new();
        while !done(&self.fold) {
            steps.push(self.step().await.expect("the stream goes on"));
        }
        steps
    }

    /// Reads until this block is the tip, and returns the steps read.
    pub async fn reach(&mut self, tip: BlockRef) -> Vec<BlockStep> {
        self.read_until(|fold| fold.tip() == Some(tip)).await
    }

    /// The block that a step is about.
    pub fn block(step: &BlockStep) -> BlockRef {
        step.header.as_ref().expect("a header").try_into().expect("a well-formed header")
    }
}
