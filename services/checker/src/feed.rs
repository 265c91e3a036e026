//! Keeps the attached gateways in step.
//! Invariant: a gateway that believes it is in step has seen every Prepare that was announced.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use sapwood_chain::{BlockId, Chain, FINAL_BLOCKS_KEPT};
use sapwood_sdk::v1::{AttachResponse, Pong, Prepare, Snapshot, attach_response::Message};
use tokio::{
    sync::{mpsc, watch},
    time::timeout,
};

/// A gateway that has this many messages unread is dropped.
const BACKLOG: usize = 1024;

pub(crate) struct Feed {
    pub(crate) ack_timeout: Duration,
    state: Mutex<State>,
    acknowledged: watch::Sender<()>,
}

#[derive(Default)]
struct State {
    /// `None` on a standby.
    leading: Option<Leading>,
    gateways: HashMap<u64, Gateway>,
    /// Numbers both the gateways and the Prepares.
    counter: u64,
}

/// What the leader knows.
#[derive(Clone, Default)]
pub(crate) struct Leading {
    pub(crate) published: Option<BlockId>,
    /// What stops it from confirming, other than a missing quorum.
    pub(crate) problem: Option<String>,
    /// Why the waiting block has no quorum.
    pub(crate) shortfall: Option<String>,
    announced: Option<(Chain, u64)>,
    holders: Vec<String>,
    prepared: Option<Prepare>,
}

struct Gateway {
    name: String,
    outbox: mpsc::Sender<AttachResponse>,
    acknowledged: u64,
}

impl Gateway {
    /// False when it has stopped reading.
    fn send(&self, message: Message) -> bool {
        let sent = self.outbox.try_send(AttachResponse { message: Some(message) });
        !matches!(sent, Err(mpsc::error::TrySendError::Full(_)))
    }
}

impl Leading {
    fn snapshot(&self) -> Message {
        let Some((chain, epoch)) = &self.announced else {
            return Message::Snapshot(Snapshot::default());
        };
        let floor = chain.finalized().map_or(0, |b| b.number.saturating_sub(FINAL_BLOCKS_KEPT));
        Message::Snapshot(Snapshot {
            blocks: chain.since(floor).map(|block| (*block).into()).collect(),
            finalized: chain.finalized().map(Into::into),
            holders: self.holders.clone(),
            epoch: *epoch,
        })
    }
}

impl State {
    fn broadcast(&mut self, message: &Message) {
        self.gateways.retain(|_, gateway| gateway.send(message.clone()));
    }
}

impl Feed {
    pub(crate) fn new(ack_timeout: Duration) -> Self {
        Self { ack_timeout, state: Mutex::default(), acknowledged: watch::Sender::default() }
    }

    /// Either way, it ends every gateway's call.
    pub(crate) fn set_leading(&self, leading: bool) {
        let mut state = self.state.lock();
        state.leading = leading.then(Leading::default);
        state.gateways.clear();
    }

    /// `None` on a standby.
    pub(crate) fn leading<T>(&self, visit: impl FnOnce(&mut Leading) -> T) -> Option<T> {
        self.state.lock().leading.as_mut().map(visit)
    }

    pub(crate) fn gateways(&self) -> usize {
        self.state.lock().gateways.len()
    }

    /// Replaces the announced chain.
    pub(crate) fn reset(&self, chain: &Chain, epoch: u64, holders: Vec<String>) {
        let mut state = self.state.lock();
        let Some(leading) = &mut state.leading else { return };
        (leading.announced, leading.holders) = (Some((chain.clone(), epoch)), holders);
        leading.prepared = None;
        let snapshot = leading.snapshot();
        state.broadcast(&snapshot);
    }

    /// Returns once every gateway has acknowledged the change, or has been dropped for being late.
    pub(crate) async fn prepare(&self, mut prepare: Prepare) {
        let mut acknowledged = self.acknowledged.subscribe();
        let sequence = {
            let mut state = self.state.lock();
            state.counter += 1;
            prepare.sequence = state.counter;
            state.broadcast(&Message::Prepare(prepare.clone()));
            state.leading.as_mut().map(|leading| leading.prepared.insert(prepare));
            state.counter
        };
        // One that attaches from now on is sent the Prepare before any Pong.
        let late = |id: &u64, gateway: &Gateway| *id < sequence && gateway.acknowledged < sequence;
        let all = acknowledged
            .wait_for(|()| !self.state.lock().gateways.iter().any(|(id, g)| late(id, g)));
        if timeout(self.ack_timeout, all).await.is_err() {
            for (_, gateway) in self.state.lock().gateways.extract_if(|id, g| late(id, g)) {
                tracing::warn!("gateway {:?} did not acknowledge a block in time", gateway.name);
            }
        }
    }

    /// Announces the last Prepare, which leads to `chain`.
    pub(crate) fn announce(&self, chain: &Chain, epoch: u64) {
        let mut state = self.state.lock();
        let Some(leading) = &mut state.leading else { return };
        let Some(Prepare { sequence, holders, .. }) = leading.prepared.take() else { return };
        (leading.announced, leading.holders) = (Some((chain.clone(), epoch)), holders);
        state.broadcast(&Message::Announce(sequence));
    }

    /// A new gateway's number and messages; `None` on a standby.
    pub(crate) fn attach(&self, name: String) -> Option<(u64, mpsc::Receiver<AttachResponse>)> {
        let mut state = self.state.lock();
        let leading = state.leading.as_ref()?;
        let (outbox, messages) = mpsc::channel(BACKLOG);
        let gateway = Gateway { name, outbox, acknowledged: 0 };
        gateway.send(leading.snapshot());
        leading.prepared.clone().map(|prepare| gateway.send(Message::Prepare(prepare)));
        state.counter += 1;
        let id = state.counter;
        state.gateways.insert(id, gateway);
        Some((id, messages))
    }

    pub(crate) fn detach(&self, id: u64) {
        self.state.lock().gateways.remove(&id);
        self.acknowledged.send_replace(());
    }

    pub(crate) fn acknowledge(&self, id: u64, sequence: u64) {
        if let Some(gateway) = self.state.lock().gateways.get_mut(&id) {
            gateway.acknowledged = sequence;
        }
        self.acknowledged.send_replace(());
    }

    pub(crate) fn ping(&self, id: u64, ping: u64) {
        let state = self.state.lock();
        if let Some((leading, gateway)) = state.leading.as_ref().zip(state.gateways.get(&id)) {
            gateway.send(Message::Pong(Pong {
                ping,
                ack_timeout_ms: self.ack_timeout.as_millis().try_into().unwrap_or(u32::MAX),
                published: leading.published.map(Into::into),
                problems: leading.problem.iter().cloned().collect(),
            }));
        }
    }
}
