//! Keeps track of one upstream's head.
//!
//! A `newHeads` notification only prompts a poll. Notifications can be stale by the time they are
//! read, and some chains put a hash in them that their other methods do not know.

use std::{convert::Infallible, pin::pin, sync::Arc, time::Duration};

use alloy_primitives::Address;
use futures::{FutureExt, Stream, StreamExt};
use sapwood_chain::{BlockRef, json};
use sapwood_sdk::v1::Header;
use sapwood_upstream::{BlockQuery, Client, ErrorKind, QueryError, TransportError};
use serde_json::json;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, sleep_until, timeout},
};

use crate::{
    choice::Sighting,
    fetch::is_transient,
    pace::{Pace, TagPace},
};

/// The poll that catches a subscription which has gone silent.
const SAFETY_POLL: Duration = Duration::from_secs(5);
const IDLE_POLL: Duration = Duration::from_secs(1);
const IDLE_FALLBACK_POLL: Duration = Duration::from_secs(10);
/// A subscription that says nothing for this long is replaced.
const RESUBSCRIBE_AFTER: Duration = Duration::from_secs(120);
const LONGEST_SUBSCRIBE_PAUSE: Duration = Duration::from_secs(300);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(60);
/// A head waits no longer than this for the tag that goes with it.
const TAG_TIMEOUT: Duration = Duration::from_secs(1);
/// A head that rises by more may come from another node at the same address.
const PLAUSIBLE_RISE: u64 = 64;

/// The outcome of the last look at an upstream.
pub(crate) type Finding = Result<(Sighting, Arc<Header>), Fault>;

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error("it is on chain {found}, not on chain {expected}")]
    WrongChain { found: u64, expected: u64 },
    #[error("it has no head block")]
    NoHead,
    #[error(transparent)]
    Query(#[from] QueryError),
}

pub(crate) struct Watcher {
    pub(crate) client: Client,
    pub(crate) chain_id: u64,
    pub(crate) fallback: bool,
    pub(crate) findings: watch::Sender<Option<Finding>>,
    /// Notified with each finding.
    pub(crate) news: Arc<Notify>,
}

enum Signal {
    Subscribed,
    /// A head at this height.
    Head(u64),
    Closed,
}

impl Watcher {
    pub(crate) async fn run(self) {
        let mut failures = 0;
        loop {
            let Err(fault) = self.follow(&mut failures).await;
            let backoff = LONGEST_PAUSE.min(FIRST_PAUSE * (1 << failures.min(4)));
            let (pause, certain) = match &fault {
                Fault::Query(QueryError::Transport(TransportError::Status {
                    retry_after: Some(pause),
                    ..
                })) => (*pause.clamp(&backoff, &LONGEST_RETRY_AFTER), true),
                Fault::Query(QueryError::Transport(TransportError::Timeout))
                | Fault::WrongChain { .. } => (backoff, true),
                _ => (backoff, failures > 0),
            };
            if certain {
                self.tell(Err(fault));
            }
            failures += 1;
            sleep(pause).await;
        }
    }

    /// Reports heads until a call fails.
    async fn follow(&self, failures: &mut u32) -> Result<Infallible, Fault> {
        self.check_chain().await?;
        let (mut head, header) = self.latest().await?;
        let mut header = Arc::new(header);
        let has_logs = self.has_logs(head).await?;
        let mut tags = TagPace::default();
        self.refresh_tag(&mut tags, head.number).await?;

        let idle = if self.fallback { IDLE_FALLBACK_POLL } else { IDLE_POLL };
        let mut pace = Pace::new(idle, Instant::now());
        let mut signals = pin!(signals(self.client.clone()));
        // Whether the subscription has announced every head so far, and the last that it did.
        let (mut trusted, mut announced) = (false, 0);
        loop {
            self.tell(Ok((Sighting { head, tag: tags.tag, has_logs }, header.clone())));
            let now = Instant::now();
            // Behind a load balancer, the poll can reach a node that the notification is ahead of.
            let quiet = trusted && announced <= head.number;
            let due = now + if quiet { SAFETY_POLL.max(idle) } else { pace.delay(now) };
            let mut signal = tokio::select! {
                signal = signals.next() => signal,
                () = sleep_until(due) => None,
            };
            let prompted = signal.is_some();
            while let Some(received) = signal {
                match received {
                    Signal::Subscribed => trusted = true,
                    Signal::Head(number) => (trusted, announced) = (true, number),
                    Signal::Closed => {
                        (trusted, announced) = (false, 0);
                        self.check_chain().await?;
                    }
                }
                signal = signals.next().now_or_never().flatten();
            }

            // An announced head has its tag fetched alongside, which saves a round trip.
            let tagging = async {
                match announced > head.number {
                    true => self.refresh_tag(&mut tags, announced).await,
                    false => Ok(()),
                }
            };
            let ((found, found_header), ()) = tokio::try_join!(self.latest(), tagging)?;
            *failures = 0;
            if found == head {
                continue;
            }
            let rise = found.number.saturating_sub(head.number);
            if found.parent() != Some(head.id()) && !(2..=PLAUSIBLE_RISE).contains(&rise) {
                self.check_chain().await?;
            }
            trusted &= prompted || !quiet;
            pace.moved(rise, Instant::now());
            (head, header) = (found, Arc::new(found_header));
            self.refresh_tag(&mut tags, head.number).await?;
        }
    }

    fn tell(&self, finding: Finding) {
        self.findings.send_replace(Some(finding));
        self.news.notify_one();
    }

    async fn check_chain(&self) -> Result<(), Fault> {
        match self.client.chain_id().await? {
            found if found == self.chain_id => Ok(()),
            found => Err(Fault::WrongChain { found, expected: self.chain_id }),
        }
    }

    async fn latest(&self) -> Result<(BlockRef, Header), Fault> {
        self.client.header(BlockQuery::Latest).await?.ok_or(Fault::NoHead)
    }

    async fn has_logs(&self, head: BlockRef) -> Result<bool, Fault> {
        let filter = json!([{ "blockHash": head.hash, "address": Address::ZERO }]);
        match self.client.query_raw("eth_getLogs", filter).await {
            Err(QueryError::Refused(error)) if error.kind() == ErrorKind::NoMethod => Ok(false),
            Err(error) if is_transient(&error) => Err(error.into()),
            _ => Ok(true),
        }
    }

    async fn refresh_tag(&self, tags: &mut TagPace, head: u64) -> Result<(), Fault> {
        if !tags.is_due(head, Instant::now()) {
            return Ok(());
        }
        let asking = self.client.block(BlockQuery::Finalized);
        let tag = match tags.has_answer() {
            true => timeout(TAG_TIMEOUT, asking).await.ok().and_then(Result::ok).flatten(),
            // The first answer tells a chain with the tag from one without, so it must be real.
            false => match asking.await {
                Err(error) if is_transient(&error) => return Err(error.into()),
                answer => answer.ok().flatten(),
            },
        };
        tags.answered(tag.map(|block| block.id()), head, Instant::now());
        Ok(())
    }
}

/// Keeps a `newHeads` subscription open where the upstream offers one. It never ends.
fn signals(client: Client) -> impl Stream<Item = Signal> {
    async_stream::stream! {
        let mut pause = LONGEST_PAUSE;
        loop {
            if let Ok(mut heads) = client.subscribe("newHeads").await {
                yield Signal::Subscribed;
                while let Ok(Some(head)) = timeout(RESUBSCRIBE_AFTER, heads.next()).await {
                    yield Signal::Head(json::block_ref(&head).map_or(0, |head| head.number));
                }
                drop(heads);
                pause = LONGEST_PAUSE;
                yield Signal::Closed;
            }
            sleep(pause).await;
            pause = LONGEST_SUBSCRIBE_PAUSE.min(pause * 4);
        }
    }
}
