//! Asks each configured backend for its chain id, and hands it to that chain when it answers.

use std::{collections::BTreeMap, convert::Infallible, time::Duration};

use anyhow::{Result, ensure};
use futures::{StreamExt, stream::FuturesUnordered};
use sapwood_sdk::v1::Pool;
use sapwood_upstream::{Client, Member, Options};
use tokio::time::{Instant, sleep, timeout_at};

use super::Process;

/// How long the first chains wait for slow backends, so that they start with their whole quorum.
const GATHER: Duration = Duration::from_secs(2);
const OVERLAP: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const SLOWEST_RETRY: Duration = Duration::from_secs(2);
/// A provider may bill a call that fails.
const SLOWEST_METERED_RETRY: Duration = Duration::from_secs(30);

struct Attempt {
    member: Member,
    pause: Duration,
    chain: Result<u64, String>,
}

impl Attempt {
    fn next_pause(&self) -> Duration {
        let metered = self.member.pool == Pool::Fallback;
        let slowest = if metered { SLOWEST_METERED_RETRY } else { SLOWEST_RETRY };
        (self.pause * 2).clamp(FIRST_RETRY, slowest)
    }
}

async fn ask(pause: Duration, member: Member) -> Attempt {
    sleep(pause).await;
    let client = Client::new(member.endpoint.clone(), Options::default());
    let chain = client.chain_id().await;
    let chain = chain.map_err(|error| member.endpoint.scrub(&error.to_string()).into_owned());
    Attempt { member, pause, chain }
}

/// Keeps the chains' backends as the settings name them, with the `demo` chain's beside those.
pub(super) async fn keep(process: &Process, demo: Option<Member>) -> Result<Infallible> {
    let (mut changes, mut named) = (process.wanted.subscribe(), Vec::new());
    loop {
        let wanted: Vec<_> = changes.borrow_and_update().iter().chain(&demo).cloned().collect();
        let joined = process.joined();
        named.extend(joined.iter().cloned());
        let gone: Vec<_> = named.drain(..).filter(|member| !wanted.contains(member)).collect();
        // Those that replace them get a moment to join first. One that only changes its pool cannot wait.
        let stays =
            |member: &&Member| wanted.iter().any(|new| new.endpoint.id() == member.endpoint.id());
        gone.iter().filter(stays).for_each(|member| process.remove(member));
        let leave = async {
            sleep(if gone.is_empty() { Duration::ZERO } else { OVERLAP }).await;
            gone.iter().filter(|member| !stays(member)).for_each(|member| process.remove(member));
        };
        let new = wanted.iter().filter(|member| !joined.contains(member)).cloned().collect();
        let settle = async {
            if let (Err(error), ()) = tokio::join!(join(process, new), leave) {
                ensure!(!process.chains().is_empty() && process.reloaded.lock().is_some(), error);
                tracing::error!("{error:#}");
            }
            std::future::pending().await
        };
        tokio::select! {
            outcome = settle => return outcome,
            _ = changes.changed() => {}
        }
        named = [wanted, gone].concat();
    }
}

/// Ends once every backend has joined. Fails when a chain cannot start, unless that is found
/// while others are being served.
async fn join(process: &Process, members: Vec<Member>) -> Result<()> {
    for member in &members {
        process.set_problem(member.endpoint.id(), Some(silent(member, "no answer yet")));
    }
    let mut asking: FuturesUnordered<_> =
        members.into_iter().map(|member| ask(Duration::ZERO, member)).collect();
    let (deadline, mut first) = (Instant::now() + GATHER, Vec::new());
    while let Ok(Some(attempt)) = timeout_at(deadline, asking.next()).await {
        first.push(attempt);
    }
    let named = &process.settings.backends.chain_id;
    let mut chains: BTreeMap<_, _> = named.iter().map(|id| (*id, Vec::new())).collect();
    for attempt in first {
        match accept(process, &attempt) {
            Some(id) => chains.entry(id).or_default().push(attempt.member),
            None => asking.push(ask(attempt.next_pause(), attempt.member)),
        }
    }
    for (id, members) in chains {
        process.add(id, members).await?;
    }
    while let Some(attempt) = asking.next().await {
        let Some(id) = accept(process, &attempt) else {
            asking.push(ask(attempt.next_pause(), attempt.member));
            continue;
        };
        match process.add(id, vec![attempt.member]).await {
            Err(error) if process.chains().is_empty() => return Err(error),
            Err(error) => {
                tracing::error!("{error:#}");
                process.set_problem(&id.to_string(), Some(format!("{error:#}")));
            }
            Ok(()) => {}
        }
    }
    Ok(())
}

fn silent(member: &Member, why: &str) -> String {
    format!("backend {} has not told its chain id ({why}); it joins when it does", member.endpoint)
}

/// The chain that the backend joins. If there is none, status says why.
fn accept(process: &Process, Attempt { member, chain, .. }: &Attempt) -> Option<u64> {
    let (named, backend) = (&process.settings.backends.chain_id, member.endpoint.id());
    let problem = match chain {
        Ok(id) if named.is_empty() || named.contains(id) => {
            tracing::info!("backend {backend} is on chain {id}");
            process.set_problem(backend, None);
            return Some(*id);
        }
        Ok(id) => format!("backend {backend} is refused: it is on chain {id}, not a --chain-id"),
        Err(error) => silent(member, error),
    };
    if process.set_problem(backend, Some(problem.clone())) {
        tracing::warn!("{problem}");
    }
    None
}
