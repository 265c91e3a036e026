//! Mirrors a range of etcd's keys: reads it, follows its changes, and starts over after any break.

use std::{convert::Infallible, sync::Arc, time::Duration};

use etcd_client::{Client, EventType, GetOptions, KeyValue, WatchOptions, WatchStream};
use tokio::sync::watch;

use super::{
    connection::{Connection, Session, TIMEOUT, describe},
    entry,
};
use crate::{Entries, Result, registration::RETRY};

/// A silent member is noticed within the sum of these two.
const HEARTBEAT_EVERY: Duration = Duration::from_millis(500);
const HEARTBEAT_TIMEOUT: Duration = Duration::from_millis(1500);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const MAX_REPLY_BYTES: usize = 256 << 20;

struct Mirror {
    connection: Arc<Connection>,
    /// The length of the prefix that callers do not see.
    hidden: usize,
    start: Vec<u8>,
    /// Just past the last key.
    end: Vec<u8>,
    entries: watch::Sender<Arc<Entries>>,
}

/// Mirrors the keys under `hidden` + `prefix` until the last receiver goes.
pub(super) fn spawn(
    connection: Arc<Connection>,
    hidden: &str,
    prefix: &str,
) -> watch::Receiver<Arc<Entries>> {
    let (first, last) = if prefix.is_empty() { ("0", "9") } else { (prefix, prefix) };
    let (start, mut end) =
        (format!("{hidden}{first}").into(), Vec::from(format!("{hidden}{last}")));
    // No byte of UTF-8 is 0xff.
    *end.last_mut().expect("it is not empty") += 1;
    let (entries, receiver) = watch::channel(Arc::default());
    let mirror = Mirror { connection, hidden: hidden.len(), start, end, entries };
    tokio::spawn(async move {
        tokio::select! {
            () = mirror.entries.closed() => {}
            never = mirror.run() => match never {},
        }
    });
    receiver
}

impl Mirror {
    async fn run(&self) -> Infallible {
        let mut pause = RETRY;
        loop {
            if self.until_compacted(&self.connection.session()).await.is_ok() {
                continue;
            }
            // The keys stay as last seen: a gateway goes on using them.
            if self.entries.send_if_modified(|entries| {
                entries.connected && std::mem::take(&mut Arc::make_mut(entries).connected)
            }) {
                pause = RETRY / 4;
            }
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    async fn until_compacted(&self, session: &Arc<Session>) -> Result<()> {
        let (start, end) = (&self.start[..], &self.end[..]);
        let open = async |client: Client| {
            let mut reads = client.kv_client().max_decoding_message_size(MAX_REPLY_BYTES);
            let listed = reads.get(start, Some(GetOptions::new().with_range(end))).await?;
            let next = listed.header().map_or(0, |header| header.revision() + 1);
            let options = WatchOptions::new().with_range(end).with_start_revision(next);
            let mut watches = client.watch_client().max_decoding_message_size(MAX_REPLY_BYTES);
            Ok((listed, watches.watch(start, Some(options)).await?))
        };
        let (listed, changes) = self.connection.call_on(session, TIMEOUT, open).await?;
        let keys = listed.kvs().iter().map(|pair| (self.key(pair), entry(pair))).collect();
        self.entries.send_replace(Arc::new(Entries { connected: true, keys }));
        tokio::select! {
            ended = self.follow(changes) => {
                ended.map_err(|reason| self.connection.abandon(session, &reason))
            }
            _ = session.silent.run_until_cancelled(self.heartbeats(session)) => {
                Err(self.connection.abandon(session, "it fell silent"))
            }
        }
    }

    async fn follow(&self, mut changes: WatchStream) -> Result<(), String> {
        loop {
            let reply = changes.message().await.map_err(describe)?.ok_or("it ended a watch")?;
            if reply.compact_revision() > 0 {
                return Ok(());
            } else if reply.canceled() {
                return Err(format!("it ended a watch: {}", reply.cancel_reason()));
            }
            self.entries.send_if_modified(|entries| {
                for event in reply.events() {
                    let (Some(pair), keys) = (event.kv(), &mut Arc::make_mut(entries).keys) else {
                        continue;
                    };
                    match event.event_type() {
                        EventType::Put => keys.insert(self.key(pair), entry(pair)),
                        EventType::Delete => keys.remove(&self.key(pair)),
                    };
                }
                !reply.events().is_empty()
            });
        }
    }

    /// An idle watch looks like a dead one. A read over the same connection tells them apart, and
    /// also shows that the member still has a quorum. One watch at a time does this for all.
    async fn heartbeats(&self, session: &Arc<Session>) {
        let _turn = session.heartbeat.lock().await;
        loop {
            tokio::time::sleep(HEARTBEAT_EVERY).await;
            let read = async |mut client: Client| client.get(&self.start[..], None).await;
            let answer = self.connection.call_on(session, HEARTBEAT_TIMEOUT, read).await;
            if answer.is_err() {
                return session.silent.cancel();
            }
        }
    }

    fn key(&self, pair: &KeyValue) -> String {
        String::from_utf8_lossy(&pair.key()[self.hidden..]).into_owned()
    }
}
