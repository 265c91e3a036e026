//! Watches one backend: whether it is up, which chain and branch it is on, and how deep it is.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use sapwood_chain::{BlockId, BlockRef, ChainKey};
use sapwood_sdk::v1::{NodeStatus, Pool};
use sapwood_upstream::{BlockQuery, QueryError, TransportError};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout},
};

use super::{
    Backend, Depth, Health, Status,
    depth::{Capabilities, Keeps, Probe},
    identify,
};
use crate::{
    rpc::{Data, NodeKind},
    state::ChainState,
};

const IN_STEP: Duration = Duration::from_secs(2);
const EAGER: Duration = Duration::from_millis(200);
const QUICKEST: Duration = Duration::from_millis(10);
const SLOWEST_RETRY: Duration = Duration::from_secs(1);
const DEPTH_EVERY: Duration = Duration::from_secs(600);

/// Runs for as long as the backend is one of the chain's.
pub(crate) async fn run(state: Arc<ChainState>, backend: Arc<Backend>) {
    let monitor = Monitor { state, backend };
    tokio::join!(monitor.watch_head(), monitor.watch_depth(), monitor.watch_node());
}

/// A relay need not answer reads, so only its chain id is checked, if it tells it.
pub(crate) async fn run_relay(state: Arc<ChainState>, relay: Arc<Backend>) {
    loop {
        let health = match relay.client.chain_id().await {
            Ok(id) if id != state.key.id => Health::WrongChain(id),
            Err(QueryError::Transport(error)) if error.was_not_sent() => {
                Health::Down(error.to_string())
            }
            _ => Health::Up,
        };
        state.update(&relay, |status| {
            (status.health, status.kind) = (health, Some(NodeKind::Ordinary))
        });
        relay.wake.notified().await;
    }
}

struct Monitor {
    state: Arc<ChainState>,
    backend: Arc<Backend>,
}

impl Monitor {
    async fn watch_head(&self) {
        let Self { state, backend } = self;
        let mut retry = QUICKEST;
        if backend.pool() == Pool::Fallback {
            backend.wake.notified().await;
        }
        loop {
            if let Some(until) = backend.status().paused_until {
                sleep_until(until).await;
            }
            let (started, outcome) = (Instant::now(), self.check().await);
            match &outcome {
                Ok(()) => backend.polled.send_modify(|began| *began = Some(started)),
                Err(error) => state.failed_probe(backend, error),
            }
            if state.config.load().reporting.jrpcx {
                state.metrics.jrpcx().health_check(
                    &state.key,
                    backend.id(),
                    &outcome,
                    started.elapsed(),
                );
            }
            let (status, view) = (backend.status.load_full(), state.view.load_full());
            let in_step = status.is_up()
                && view.is_some_and(|view| status.holds(view.chain.tip().number, &view));
            retry = if in_step { QUICKEST } else { (retry * 2).min(SLOWEST_RETRY) };
            let pause = match (in_step, state.is_eager()) {
                _ if backend.pool() == Pool::Fallback => Duration::MAX,
                (true, false) => IN_STEP,
                (true, true) => EAGER,
                (false, eager) => retry.min(if eager { EAGER } else { SLOWEST_RETRY }),
            };
            sleep(QUICKEST).await;
            if timeout(pause, backend.wake.notified()).await.is_ok() && status.is_up() {
                retry = QUICKEST;
            }
        }
    }

    async fn check(&self) -> Result<(), QueryError> {
        let Self { state, backend } = self;
        let before = backend.status.load_full();
        if let Some(node) = self.node_status().and_then(|status| status.borrow().clone()) {
            return self.take_word_of(node, &before).await;
        }
        if before.kind == Some(NodeKind::Sapwood) && before.is_up() {
            return Err(TransportError::Broken("its status stream ended".into()).into());
        }
        if !before.is_up() || before.held.is_none() {
            let id = backend.client.chain_id().await?;
            if id != state.key.id {
                state.update(backend, |status| {
                    (status.health, status.latest, status.held) =
                        (Health::WrongChain(id), None, None);
                });
                return Ok(());
            }
        }
        let asked = Instant::now();
        let latest = backend.client.block(BlockQuery::Latest).await?;
        let latest = latest.ok_or_else(|| QueryError::Unexpected("it has no head".into()))?;
        backend.observe_latency(asked.elapsed());
        let (kind, takes_hashes) = match before.kind {
            Some(kind) if before.is_up() => (kind, before.takes_hashes),
            _ => tokio::try_join!(
                identify::kind(&backend.client),
                identify::takes_hashes(&backend.client, &latest)
            )?,
        };
        self.found_at(latest, &before, |status| {
            (status.kind, status.takes_hashes) = (Some(kind), takes_hashes);
        })
        .await
    }

    /// A Sapwood query node says what it holds, and needs no asking.
    async fn take_word_of(&self, node: NodeStatus, before: &Status) -> Result<(), QueryError> {
        let Self { state, backend } = self;
        let head = node.head.as_ref().and_then(|head| BlockRef::try_from(head).ok());
        let health = match (node.chain.parse::<ChainKey>(), head) {
            (Ok(chain), _) if chain.id != state.key.id => Health::WrongChain(chain.id),
            (Ok(_), Some(head)) if node.serving => {
                let describe = |status: &mut Status| {
                    (status.kind, status.takes_hashes) = (Some(NodeKind::Sapwood), true);
                    status.depth = Depth::of_query_node(Keeps::since(node.oldest_state));
                };
                return self.found_at(head, before, describe).await;
            }
            _ => Health::Down(format!("it is not serving: {}", node.problem)),
        };
        state.update(backend, |status| {
            (status.health, status.kind) = (health, Some(NodeKind::Sapwood))
        });
        Ok(())
    }

    /// Records that the backend is up, with this head.
    async fn found_at(
        &self,
        latest: BlockRef,
        before: &Status,
        describe: impl FnOnce(&mut Status),
    ) -> Result<(), QueryError> {
        let held = self.held(&latest).await?;
        self.state.update(&self.backend, |status| {
            if status.latest != Some(latest) {
                status.moved_at = Instant::now();
            }
            (status.health, status.latest) = (Health::Up, Some(latest));
            describe(status);
            // What the checker said meanwhile is newer than this.
            if status.held == before.held {
                status.held = held;
            }
        });
        Ok(())
    }

    fn node_status(&self) -> Option<watch::Receiver<Option<NodeStatus>>> {
        (self.backend.pool() != Pool::Fallback).then(|| self.backend.client.node_status())
    }

    async fn watch_node(&self) {
        let Some(mut status) = self.node_status() else { return };
        while status.changed().await.is_ok() {
            self.backend.poke();
        }
    }

    /// The highest block of the chain that is on the way to the backend's head.
    async fn held(&self, latest: &BlockRef) -> Result<Option<BlockId>, QueryError> {
        let Some(view) = self.state.view.load_full() else { return Ok(None) };
        let (root, tip) = (view.chain.root().number, view.chain.tip().number);
        if latest.number < root {
            // Too far behind for the view to judge: ask a backend that is in step.
            let peers = self.state.backends.load_full();
            let witness = peers.iter().find(|peer| {
                let status = peer.status();
                let keeps = status.depth.of(Data::Blocks).floor(tip) <= latest.number;
                peer.pool() != Pool::Fallback
                    && status.is_up()
                    && status.holds(root, &view)
                    && keeps
            });
            let Some(witness) = witness else { return Ok(None) };
            let canonical = witness.client.block(BlockQuery::Number(latest.number)).await;
            return Ok(Some(latest.id()).filter(|_| canonical == Ok(Some(*latest))));
        }
        let (mut block, mut step) = (*latest, 1);
        loop {
            let mut near = [block.id()].into_iter().chain(block.parent());
            let found = near.find(|id| view.chain.contains(*id));
            if found.is_some() || block.number <= root {
                return Ok(found);
            }
            let number = block.number.saturating_sub(step).clamp(root, tip);
            let Some(lower) = self.backend.client.block(BlockQuery::Number(number)).await? else {
                return Ok(None);
            };
            (block, step) = (lower, step * 4);
        }
    }

    /// Probes again after a while, after an outage, and each time a young chain doubles.
    async fn watch_depth(&self) {
        let Self { state, backend } = self;
        let mut changes = state.changes.subscribe();
        let mut probed: Option<(Instant, u64)> = None;
        loop {
            let status = backend.status.load_full();
            if let (true, Some(kind), Some(head)) = (status.is_up(), status.kind, status.latest) {
                let idle = backend.pool() == Pool::Fallback && status.moved_at.elapsed() > IN_STEP;
                let due = |(at, then): (Instant, u64)| {
                    !idle && at.elapsed() > DEPTH_EVERY || head.number > (then * 2).max(then + 32)
                };
                if kind != NodeKind::Sapwood && probed.is_none_or(due) {
                    match self.probe_depth(kind, head.number).await {
                        Ok(()) => probed = Some((Instant::now(), head.number)),
                        Err(error) => {
                            tracing::debug!(backend = backend.id(), "cannot probe depth: {error}");
                            sleep(IN_STEP).await;
                        }
                    }
                }
            } else {
                probed = None;
            }
            if changes.changed().await.is_err() {
                return;
            }
        }
    }

    async fn probe_depth(&self, kind: NodeKind, head: u64) -> Result<(), QueryError> {
        let Self { state, backend } = self;
        let probe = Probe {
            client: &backend.client,
            pool: backend.pool(),
            kind,
            head,
            state_window: state.config.load().state_window,
            reported: &Capabilities::of(&backend.client).await?,
        };
        let each = Data::ALL.map(async |data| {
            let keeps = probe.keeps(data).await?;
            state.update(backend, |status| {
                if status.kind == Some(kind) {
                    status.depth.set(data, keeps);
                }
            });
            Ok(())
        });
        join_all(each).await.into_iter().collect()
    }
}
