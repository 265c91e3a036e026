//! One upstream subscription to `newPendingTransactions`, shared by all of a chain's clients.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{Stream, StreamExt, future::ready};
use parking_lot::Mutex;
use tokio::{sync::broadcast, time::sleep};
use tokio_stream::wrappers::BroadcastStream;

use crate::{error::Error, state::ChainState};

/// A client that falls further behind misses hashes, as it would on a node.
const BACKLOG: usize = 16_384;
const TOPIC: &str = "newPendingTransactions";

/// The upstream subscription lasts for as long as a client listens.
#[derive(Default)]
pub(crate) struct Pending(Mutex<Option<broadcast::WeakSender<Bytes>>>);

pub(super) async fn hashes(
    chain: &Arc<ChainState>,
) -> Result<impl Stream<Item = Bytes> + use<>, Error> {
    let running = || chain.pending.0.lock().as_ref()?.upgrade().map(|sender| sender.subscribe());
    let receiver = match running() {
        Some(receiver) => receiver,
        None => {
            let reason = "no backend offers it over WebSocket";
            let first = open(chain, true)
                .await
                .ok_or(Error::Unsupported { method: TOPIC.into(), reason })?;
            let mut slot = chain.pending.0.lock();
            slot.as_ref().and_then(broadcast::WeakSender::upgrade).map_or_else(
                || {
                    let (sender, receiver) = broadcast::channel(BACKLOG);
                    *slot = Some(sender.downgrade());
                    tokio::spawn(relay(chain.clone(), first, sender));
                    receiver
                },
                |sender| sender.subscribe(),
            )
        }
    };
    Ok(BroadcastStream::new(receiver).filter_map(|hash| ready(hash.ok())))
}

/// A subscription, and whether its backend is metered.
type Source = (sapwood_upstream::Subscription, bool);

async fn open(chain: &ChainState, may_pay: bool) -> Option<Source> {
    // A provider bills each notification, so it is used only when there is nothing else.
    let mut backends = chain.backends.load().to_vec();
    backends.retain(|backend| may_pay || !backend.is_metered());
    backends.sort_by_key(|backend| backend.is_metered());
    for backend in backends.iter().filter(|backend| backend.status().is_up()) {
        if let Ok(subscription) = backend.client.subscribe(TOPIC).await {
            return Some((subscription, backend.is_metered()));
        }
    }
    None
}

async fn relay(chain: Arc<ChainState>, first: Source, sender: broadcast::Sender<Bytes>) {
    let relaying = async {
        let mut upstream = Some(first);
        loop {
            let Some((mut subscription, metered)) = upstream else {
                sleep(Duration::from_millis(250)).await;
                upstream = open(&chain, true).await;
                continue;
            };
            let passing_on = async {
                while let Some(hash) = subscription.next().await {
                    let _ = sender.send(hash);
                }
            };
            let free = async {
                loop {
                    sleep(Duration::from_secs(5)).await;
                    if let Some(source) = open(&chain, false).await {
                        return source;
                    }
                }
            };
            upstream = tokio::select! {
                () = passing_on => None,
                source = free, if metered => Some(source),
            };
        }
    };
    let mut relaying = std::pin::pin!(relaying);
    loop {
        tokio::select! {
            () = &mut relaying => {}
            () = chain.stop.cancelled() => return,
            () = sender.closed() => {
                // A client may have joined since.
                if chain.pending.0.lock().take_if(|_| sender.receiver_count() == 0).is_some() {
                    return;
                }
            }
        }
    }
}
