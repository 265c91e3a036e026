//! `BlockService`: a subscriber's steps as gRPC messages, with heartbeats between them.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use futures::{Stream, StreamExt};
use prometheus_client::metrics::gauge::Gauge;
use sapwood_sdk::v1::{
    BlockStep, Header, Heartbeat, SubscribeBlocksRequest, SubscribeBlocksResponse,
    block_service_server::BlockService, subscribe_blocks_request::Start,
    subscribe_blocks_response::Event,
};
use tokio::time::{Instant, Sleep, sleep};
use tonic::{Request, Response, Status};

use super::{
    filter::Filter,
    position::Position,
    steps::{Kind, Steps, Taken, Wanted},
};
use crate::{
    access::{Caller, Renewal},
    chains::Chains,
    error::Error,
    state::ChainState,
};

const HEARTBEAT: Duration = Duration::from_secs(5);
/// A first step that takes longer than this is preceded by a heartbeat.
const FIRST_HEARTBEAT: Duration = Duration::from_millis(100);

pub(crate) struct Blocks(pub(crate) Arc<Chains>, pub(crate) Arc<Caller>);

#[tonic::async_trait]
impl BlockService for Blocks {
    type SubscribeBlocksStream = Subscriber;

    async fn subscribe_blocks(
        &self,
        request: Request<SubscribeBlocksRequest>,
    ) -> Result<Response<Subscriber>, Status> {
        let SubscribeBlocksRequest { chain, start, final_only, logs } = request.into_inner();
        let state = self.0.select(&chain).map_err(Error::from)?;
        let filter = logs.as_ref().map(Filter::new).transpose();
        let filter = filter.map_err(|error| Status::invalid_argument(error.to_string()))?;
        let from = match start {
            None => None,
            Some(Start::FromNumber(number)) => Some(Position::before(number)),
            Some(Start::Cursor(text)) => Some(Position::from_cursor(&text, state.key.id)?),
        };
        let subscriber = Subscriber {
            steps: Steps::new(
                state.clone(),
                Wanted {
                    from,
                    kind: if final_only { Kind::FinalOnly } else { Kind::All },
                    with_logs: filter.is_some(),
                },
            ),
            heartbeat: Box::pin(sleep(FIRST_HEARTBEAT)),
            _seat: Seat::take(&state)?,
            renewal: Renewal::new(self.0.clone(), self.1.pass.clone()),
            filter,
            state,
        };
        Ok(Response::new(subscriber))
    }
}

pub(crate) struct Subscriber {
    state: Arc<ChainState>,
    steps: Steps,
    filter: Option<Filter>,
    heartbeat: Pin<Box<Sleep>>,
    renewal: Renewal,
    _seat: Seat,
}

impl Subscriber {
    fn message(&self, Taken { step, header, logs, position }: Taken) -> BlockStep {
        let matching = self.filter.iter().zip(&logs).flat_map(|(filter, block)| {
            block.logs.iter().filter(|log| filter.matches(log)).cloned()
        });
        BlockStep {
            step: step.into(),
            header: Some(Header::clone(&header)),
            logs: matching.collect(),
            cursor: position.to_cursor(self.state.key.id),
        }
    }

    fn is_paused(&self) -> bool {
        let state = &self.state;
        self.steps.is_delayed()
            || state.checker.load().is_none() && state.records.borrow().checker.is_some()
            || state.confirmed.borrow().is_none()
            || state.following.lock().is_some()
    }
}

impl Stream for Subscriber {
    type Item = Result<SubscribeBlocksResponse, Status>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if let Err(error) = self.renewal.check() {
            return Poll::Ready(Some(Err(error.into())));
        }
        let event = match self.steps.stream.poll_next_unpin(cx) {
            Poll::Ready(Some(Ok(taken))) => Event::Block(self.message(taken)),
            Poll::Ready(Some(Err(ended))) => return Poll::Ready(Some(Err(ended.into()))),
            Poll::Ready(None) => return Poll::Ready(None),
            Poll::Pending => {
                ready!(self.heartbeat.as_mut().poll(cx));
                let interval_ms = HEARTBEAT.as_millis() as u32;
                Event::Heartbeat(Heartbeat { interval_ms, paused: self.is_paused() })
            }
        };
        self.heartbeat.as_mut().reset(Instant::now() + HEARTBEAT);
        Poll::Ready(Some(Ok(SubscribeBlocksResponse { event: Some(event) })))
    }
}

/// A place among a chain's subscribers.
pub(crate) struct Seat(Gauge);

impl Seat {
    pub(crate) fn take(state: &ChainState) -> Result<Self, Error> {
        const MOST: i64 = 65_536;
        let seat = Self(state.metrics.subscribers.clone());
        match seat.0.inc() < MOST {
            true => Ok(seat),
            false => {
                Err(Error::OverLimit(format!("this chain has its limit of {MOST} subscribers")))
            }
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.dec();
    }
}
