//! Follows confirmed blocks across broken links and restarted gateways.
//! Invariant: every call after the first step asks for what follows the last step handed over.

use std::time::Duration;

use futures::{Stream, StreamExt, stream::BoxStream};
use tonic::Status;

use crate::{
    Access, Error, Remote, SetupError,
    subscription::Subscription,
    v1::{
        BlockStep, LogFilter, SubscribeBlocksRequest, subscribe_blocks_request as request,
        subscribe_blocks_response::Event,
    },
};

const FIRST_DELAY: Duration = Duration::from_millis(100);
const LONGEST_DELAY: Duration = Duration::from_secs(5);
/// This many missed heartbeats are silence; this many paused ones send us to another gateway.
const HEARTBEATS: u32 = 3;

/// Where a follower begins.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Start {
    /// At the confirmed head, or with [`Builder::final_only`] at the finalized block.
    #[default]
    Head,
    /// At this height, inclusive.
    Height(u64),
    /// After the step that carried this cursor.
    Cursor(String),
}

/// A follower's settings.
#[derive(Clone)]
#[must_use]
pub struct Builder {
    urls: Vec<String>,
    access: Access,
    request: SubscribeBlocksRequest,
    patience: Duration,
    max_message_bytes: usize,
}

impl Builder {
    /// The chain: an id in decimal or hex, or `{id}-{version}`. Not needed when a URL's path names
    /// it, or the gateways serve only one.
    pub fn chain(mut self, chain: impl ToString) -> Self {
        self.request.chain = chain.to_string();
        self
    }

    /// Where to begin; by default at the head.
    pub fn start(mut self, start: Start) -> Self {
        self.request.start = match start {
            Start::Head => None,
            Start::Height(number) => Some(request::Start::FromNumber(number)),
            Start::Cursor(cursor) => Some(request::Start::Cursor(cursor)),
        };
        self
    }

    /// Whether to take only final steps, which are never undone.
    pub fn final_only(mut self, final_only: bool) -> Self {
        self.request.final_only = final_only;
        self
    }

    /// Makes steps carry the logs that match. The default filter matches every log.
    pub fn logs(mut self, filter: LogFilter) -> Self {
        self.request.logs = Some(filter);
        self
    }

    /// A token, and certificates to trust.
    pub fn access(mut self, access: Access) -> Self {
        self.access = access;
        self
    }

    /// How long a gateway may be silent before it has stated its heartbeat interval; 15 s by
    /// default. From then on the limit is three intervals.
    pub fn patience(mut self, patience: Duration) -> Self {
        self.patience = patience;
        self
    }

    /// The size of the largest step to accept; 1 GiB by default.
    pub fn max_message_bytes(mut self, bytes: usize) -> Self {
        self.max_message_bytes = bytes;
        self
    }

    /// Checks the settings. The follower connects when it is first asked for a step.
    pub fn build(mut self) -> Result<Follower, Error> {
        let remotes = self.urls.iter().map(|url| Remote::new(url, &self.access));
        let remotes = remotes.collect::<Result<Vec<_>, _>>()?;
        if remotes.is_empty() {
            return Err(SetupError::Url.into());
        }
        for named in remotes.iter().map(Remote::chain).filter(|chain| !chain.is_empty()) {
            if self.request.chain.is_empty() {
                self.request.chain = named.to_owned();
            } else if self.request.chain != named {
                return Err(SetupError::ChainsDiffer.into());
            }
        }
        Ok(Follower { steps: self.follow(remotes).boxed() })
    }

    /// Steps and errors, without end.
    fn follow(self, remotes: Vec<Remote>) -> impl Stream<Item = Result<BlockStep, Error>> {
        let Self { mut request, mut patience, max_message_bytes, .. } = self;
        let (mut served, mut delay) = (false, FIRST_DELAY);
        async_stream::stream! {
            for remote in remotes.iter().cycle() {
                let opening =
                    Subscription::open(remote, request.clone(), max_message_bytes, patience);
                let mut paused = 0;
                let status = match opening.await {
                    Err(status) => status,
                    Ok(mut subscription) => loop {
                        let event = match subscription.next(patience).await {
                            Ok(event) => event,
                            Err(status) => break status,
                        };
                        (served, delay) = (true, FIRST_DELAY);
                        paused = match event {
                            Event::Block(step) => {
                                request.start = Some(request::Start::Cursor(step.cursor.clone()));
                                yield Ok(step);
                                0
                            }
                            Event::Heartbeat(beat) => {
                                let interval = Duration::from_millis(beat.interval_ms.into());
                                patience = interval.max(FIRST_DELAY) * HEARTBEATS;
                                if beat.paused { paused + 1 } else { 0 }
                            }
                        };
                        if paused == HEARTBEATS {
                            if remotes.len() > 1 {
                                break Status::unavailable("confirmation is paused");
                            }
                            tracing::warn!("{remote}: confirmation is paused; waiting");
                        }
                    },
                };
                match Error::from_status(&status, served) {
                    Some(error) => yield Err(error),
                    None => tracing::warn!("{}; trying again", remote.explain(&status)),
                }
                tokio::time::sleep(delay.mul_f64(rand::random_range(0.5..1.0))).await;
                delay = LONGEST_DELAY.min(delay * 2);
            }
        }
    }
}

/// Hands over each step of one chain exactly once, in order. It reconnects and resumes by itself.
pub struct Follower {
    steps: BoxStream<'static, Result<BlockStep, Error>>,
}

impl Follower {
    /// Begins setting up a follower of these gateways, which it tries in turn.
    pub fn builder(urls: impl IntoIterator<Item = impl Into<String>>) -> Builder {
        Builder {
            urls: urls.into_iter().map(Into::into).collect(),
            access: Access::default(),
            request: SubscribeBlocksRequest::default(),
            patience: Duration::from_secs(15),
            max_message_bytes: 1 << 30,
        }
    }

    /// Waits for the next step, through any outage. After an error, another call asks again from
    /// the same place.
    ///
    /// Cancel safe: dropping the future loses no step, and no progress towards one.
    pub async fn next(&mut self) -> Result<BlockStep, Error> {
        self.steps.next().await.expect("a follower cycles through its gateways without end")
    }

    /// The steps as a stream, which ends after its first error.
    pub fn into_stream(self) -> impl Stream<Item = Result<BlockStep, Error>> + Send + Unpin {
        let steps = futures::stream::unfold(Some(self), |follower| async {
            let mut follower = follower?;
            let step = follower.next().await;
            let rest = step.is_ok().then_some(follower);
            Some((step, rest))
        });
        steps.boxed()
    }
}
