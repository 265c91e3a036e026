//! The link to the leading checker: acknowledges its changes, and knows when it is out of step.

use std::{sync::Arc, time::Duration};

use sapwood_chain::{BlockId, BlockRef, Chain, PlanError};
use sapwood_sdk::v1::{
    AttachRequest, Pong, attach_request as request, attach_response::Message,
    feed_service_client::FeedServiceClient,
};
use tokio::{
    sync::mpsc,
    time::{Instant, MissedTickBehavior, interval, sleep, timeout},
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, body::Body};
use tower::{BoxError, ServiceExt, util::BoxCloneSyncService};

use super::voters::most_contradict;
use crate::{Dialer, state::ChainState};

const PING_EVERY: Duration = Duration::from_millis(250);
/// A checker that says nothing for this long is attached to again.
const SILENCE: Duration = Duration::from_secs(5);
const MAX_MESSAGE_BYTES: usize = 512 << 20;

/// The way to the checker that the gateway is attached to.
pub(crate) type Channel = BoxCloneSyncService<http::Request<Body>, http::Response<Body>, Status>;

/// What is known of the checker while attached to it.
#[derive(Clone, Debug)]
pub(crate) struct Link {
    /// The checker waits for this gateway until then, so no block is announced without it.
    in_step_until: Instant,
    pub(crate) published: Option<BlockId>,
    pub(crate) problems: Vec<String>,
    /// When a Prepare that is still not announced arrived.
    pub(crate) prepared_at: Option<Instant>,
}

impl Link {
    pub(crate) fn is_in_step(&self) -> bool {
        self.in_step_until > Instant::now()
    }
}

/// Stays attached to whichever checker the registry names.
pub(crate) async fn run(state: Arc<ChainState>, dialer: Dialer) {
    let mut records = state.records.clone();
    let mut pause = Duration::ZERO;
    loop {
        let Ok(checker) =
            records.wait_for(|r| r.checker.is_some()).await.map(|r| r.checker.clone())
        else {
            return;
        };
        let address = checker.as_ref().map(|checker| checker.address.as_str()).unwrap_or_default();
        let started = Instant::now();
        tokio::select! {
            Err(error) = async { sleep(pause).await; attach(&state, &dialer, address).await } => {
                tracing::debug!(chain = %state.key, "detached from the checker: {error}");
                let again = (pause * 2).clamp(Duration::from_millis(10), PING_EVERY);
                pause = if started.elapsed() > SILENCE { Duration::ZERO } else { again };
            }
            _ = records.wait_for(|records| records.checker != checker) => pause = Duration::ZERO,
        }
        *state.link.lock() = None;
        state.checker.store(None);
        state.track(&[], |tracker| tracker.release());
    }
}

async fn attach(state: &ChainState, dialer: &Dialer, address: &str) -> Result<(), BoxError> {
    let transport = Channel::new(dialer(address)?.map_err(Status::from_error));
    let (sender, outgoing) = mpsc::channel(64);
    let send = |message| sender.try_send(AttachRequest { message: Some(message) });
    let hello =
        request::Hello { chain: state.key.to_string(), gateway: state.config.load().id.clone() };
    send(request::Message::Hello(hello))?;
    let mut client = feed_client(transport.clone());
    let mut incoming =
        timeout(SILENCE, client.attach(ReceiverStream::new(outgoing))).await??.into_inner();
    state.checker.store(Some(Arc::new(transport)));

    let (origin, mut heard) = (Instant::now(), Instant::now());
    let mut pings = interval(PING_EVERY);
    pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let message = tokio::select! {
            biased;
            message = incoming.message() => message?.ok_or("the checker closed the feed")?.message,
            now = pings.tick() => {
                if now > heard + SILENCE {
                    return Err("the checker is silent".into());
                }
                send(request::Message::Ping(origin.elapsed().as_micros() as u64))?;
                continue;
            }
        };
        heard = Instant::now();
        match message {
            Some(Message::Pong(pong)) => on_pong(state, origin, pong)?,
            Some(message) => {
                if let Some(sequence) = on_change(state, message)? {
                    send(request::Message::Acknowledge(sequence))?;
                }
            }
            None => {}
        }
    }
}

pub(crate) fn feed_client(transport: Channel) -> FeedServiceClient<Channel> {
    FeedServiceClient::new(transport).max_decoding_message_size(MAX_MESSAGE_BYTES)
}

fn on_pong(state: &ChainState, origin: Instant, pong: Pong) -> Result<(), BoxError> {
    let sent = origin + Duration::from_micros(pong.ping).min(origin.elapsed());
    let mut link = state.link.lock();
    *link = Some(Link {
        in_step_until: sent + Duration::from_millis(pong.ack_timeout_ms.into()),
        published: BlockId::parse_optional(&pong.published)?,
        problems: pong.problems,
        prepared_at: link.as_ref().and_then(|link| link.prepared_at),
    });
    Ok(())
}

/// Returns the sequence to acknowledge, if there is one.
fn on_change(state: &ChainState, message: Message) -> Result<Option<u64>, BoxError> {
    let (outcome, acknowledge) = match message {
        Message::Snapshot(snapshot) => {
            let Some(mut chain) = Chain::from_blocks(&BlockRef::parse_all(&snapshot.blocks)?)?
            else {
                return Ok(None);
            };
            BlockId::parse_optional(&snapshot.finalized)?.map(|block| chain.finalize(block));
            let held = holdings(&snapshot.holders, chain.tip());
            let outcome = state.track(&held, |tracker| {
                // A checker whose terms keep failing repeats its snapshot, which is no news.
                let known = tracker.confirmed().is_some_and(|old| old.chain.tip() == chain.tip());
                if !known && tracker.is_rival(chain.iter()) {
                    state.pulse.doubt();
                }
                tracker.snapshot(chain, snapshot.epoch)
            });
            (outcome.map_err(PlanError::from), None)
        }
        Message::Prepare(prepare) => {
            let blocks = BlockRef::parse_all(&prepare.blocks)?;
            let finalized = BlockId::parse_optional(&prepare.finalized)?;
            let held = holdings(&prepare.holders, blocks.last().ok_or("an empty Prepare")?);
            let in_step = state.link.lock().as_ref().is_some_and(Link::is_in_step);
            let outcome = state.track(&held, |tracker| {
                if !in_step && tracker.is_rival(&blocks) {
                    state.pulse.doubt();
                }
                tracker.prepare(prepare.sequence, &blocks, finalized)
            });
            (outcome, Some(prepare.sequence))
        }
        Message::Announce(sequence) => {
            state.track(&[], |tracker| tracker.announce(sequence));
            (Ok(()), None)
        }
        Message::Pong(_) => return Ok(None),
    };
    // A late message can name a block that was dropped before this gateway's finality passed it.
    if let Err(PlanError::Violation(violation)) = outcome
        && most_contradict(state, violation.finalized.number)
    {
        state.halt_for(violation);
    }
    outcome?;
    if let Some(link) = &mut *state.link.lock() {
        link.prepared_at = acknowledge.map(|_| link.prepared_at.unwrap_or_else(Instant::now));
    }
    Ok(acknowledge)
}

fn holdings<'a>(holders: &'a [String], tip: &BlockRef) -> Vec<(&'a str, BlockId)> {
    holders.iter().map(|id| (id.as_str(), tip.id())).collect()
}
