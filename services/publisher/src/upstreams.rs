//! Does the fork choice's I/O: runs a watcher for each upstream that is awake, and fetches the
//! blocks that link their heads.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use alloy_primitives::{B256, map::B256Map};
use sapwood_chain::{BlockRef, Chain};
use sapwood_mesh::ChainRecords;
use sapwood_sdk::v1::{Header, Pool};
use sapwood_upstream::{BlockQuery, Client, Member, Members, QueryError};
use tokio::{
    sync::{Notify, watch},
    task::JoinSet,
    time::{Instant, sleep},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    choice::{ForkChoice, Want},
    fetch,
    ledger::{Ledger, MAX_WINDOW},
    role::Context,
    status::Part,
    watcher::{Fault, Finding, Watcher},
};

/// How often timeouts and the list of members are looked at.
const TICK: Duration = Duration::from_millis(250);
/// How long a fetch from one upstream keeps another from being asked for the same blocks.
const SHARED_FETCH: Duration = Duration::from_secs(1);
const FETCH_PAUSE: Duration = Duration::from_millis(100);
/// A header past this many is fetched again when its block is published.
const MAX_HEADERS: usize = 2 * MAX_WINDOW as usize;

pub(crate) struct Upstreams {
    pub(crate) choice: ForkChoice,
    context: Arc<Context>,
    configured: Members,
    records: watch::Receiver<Arc<ChainRecords>>,
    members: Vec<Member>,
    awake: BTreeMap<String, Awake>,
    news: Arc<Notify>,
    fetches: JoinSet<Fetched>,
    /// The headers of unpublished blocks.
    headers: B256Map<Arc<Header>>,
}

struct Awake {
    client: Client,
    findings: watch::Receiver<Option<Finding>>,
    fetching: Option<(Want, Instant)>,
    _watcher: AbortOnDropHandle<()>,
}

struct Fetched {
    id: String,
    want: Want,
    blocks: Vec<(BlockRef, Header)>,
}

impl Upstreams {
    pub(crate) fn new(context: Arc<Context>) -> Self {
        let mut upstreams = Self {
            choice: ForkChoice::new(context.config.stall_timeout),
            configured: context.members.clone(),
            records: context.records.clone(),
            context,
            members: Vec::new(),
            awake: BTreeMap::new(),
            news: Arc::default(),
            fetches: JoinSet::new(),
            headers: B256Map::default(),
        };
        upstreams.read_members();
        upstreams
    }

    /// Waits until [`Self::sync`] may have something new.
    pub(crate) async fn changed(&mut self) {
        tokio::select! {
            () = self.news.notified() => {}
            Some(Ok(fetched)) = self.fetches.join_next() => self.accept(fetched),
            () = sleep(TICK) => {}
        }
    }

    /// Brings the fork choice up to date, and starts what it asks for. `ledger` is `None` on an
    /// empty log.
    pub(crate) fn sync(&mut self, ledger: Option<&Ledger>) {
        if matches!(self.configured.has_changed(), Ok(true))
            || matches!(self.records.has_changed(), Ok(true))
            || self.members.is_empty()
        {
            self.read_members();
        }
        while let Some(Ok(fetched)) = self.fetches.try_join_next() {
            self.accept(fetched);
        }
        let (chain, now) = (ledger.map(Ledger::chain), Instant::now());
        self.read_findings(chain, now);
        let wants = ledger.map(|ledger| self.choice.link(ledger, now));
        self.choice.muster(chain, now);
        self.run_watchers();
        for (id, want) in wants.into_iter().flatten() {
            self.fetch(id, want, now);
        }
        self.context.status.set_problems(Part::Upstreams, self.problems(chain, now));
    }

    pub(crate) fn client(&self, id: &str) -> Option<&Client> {
        self.awake.get(id).map(|awake| &awake.client)
    }

    pub(crate) fn header(&self, hash: B256) -> Option<Arc<Header>> {
        self.headers.get(&hash).cloned()
    }

    pub(crate) fn remember(&mut self, hash: B256, header: impl Into<Arc<Header>>) {
        if self.headers.len() < MAX_HEADERS {
            self.headers.insert(hash, header.into());
        }
    }

    /// Forgets the headers that `chain` has made useless.
    pub(crate) fn forget_headers(&mut self, chain: &Chain) {
        self.headers.retain(|&hash, header| {
            let published = chain.get(header.number).is_some_and(|block| block.hash == hash);
            !published && !chain.is_final(header.number)
        });
    }

    fn read_members(&mut self) {
        let records = self.records.borrow_and_update().clone();
        self.members = Member::merge(&self.configured.borrow_and_update(), records.nodes.values());
        let members = self.members.iter().map(|m| (m.endpoint.id(), m.pool == Pool::Fallback));
        self.choice.set_members(members, Instant::now());
    }

    fn read_findings(&mut self, chain: Option<&Chain>, now: Instant) {
        let fresh: Vec<_> = (self.awake.iter_mut())
            .filter(|(_, awake)| matches!(awake.findings.has_changed(), Ok(true)))
            .filter_map(|(id, awake)| {
                Some((id.clone(), awake.findings.borrow_and_update().clone()?))
            })
            .collect();
        for (id, finding) in fresh {
            let Ok((sighting, header)) = finding else {
                self.choice.lose(&id);
                continue;
            };
            self.choice.observe(&id, sighting, now);
            if chain.is_none_or(|chain| !chain.contains(sighting.head.id())) {
                self.remember(sighting.head.hash, header);
            }
        }
    }

    fn run_watchers(&mut self) {
        self.awake.retain(|id, _| self.choice.is_awake(id));
        for Member { endpoint, pool } in &self.members {
            if self.awake.contains_key(endpoint.id()) || !self.choice.is_awake(endpoint.id()) {
                continue;
            }
            let client = Client::new(endpoint.clone(), self.context.config.upstream);
            let (sender, findings) = watch::channel(None);
            let watcher = Watcher {
                client: client.clone(),
                chain_id: self.context.mesh.chain.id,
                fallback: *pool == Pool::Fallback,
                findings: sender,
                news: self.news.clone(),
            };
            let _watcher = AbortOnDropHandle::new(tokio::spawn(watcher.run()));
            let awake = Awake { client, findings, fetching: None, _watcher };
            self.awake.insert(endpoint.id().to_owned(), awake);
        }
    }

    fn fetch(&mut self, id: String, want: Want, now: Instant) {
        let shared = matches!(want, Want::Ancestry { .. })
            && (self.awake.values().filter_map(|awake| awake.fetching))
                .any(|(other, since)| other == want && now - since < SHARED_FETCH);
        let idle = self.awake.get_mut(&id).filter(|awake| awake.fetching.is_none());
        let Some(awake) = idle.filter(|_| !shared) else { return };
        awake.fetching = Some((want, now));
        let client = awake.client.clone();
        self.fetches.spawn(async move {
            let blocks = meet(&client, want).await.unwrap_or_else(|error| {
                tracing::debug!("upstream {id} did not supply {want:?}: {error}");
                Vec::new()
            });
            if blocks.is_empty() {
                sleep(FETCH_PAUSE).await;
            }
            Fetched { id, want, blocks }
        });
    }

    fn accept(&mut self, Fetched { id, want, blocks }: Fetched) {
        let Some(awake) = self.awake.get_mut(&id) else { return };
        awake.fetching = None;
        let refs: Vec<_> = blocks.iter().map(|(block, _)| *block).collect();
        self.choice.supply(&id, want, &refs, Instant::now());
        for (block, header) in blocks {
            self.remember(block.hash, header);
        }
    }

    /// An upstream that is merely down is a problem only while no other can serve.
    fn problems(&self, chain: Option<&Chain>, now: Instant) -> Vec<String> {
        let served = self.choice.is_served(chain, now);
        let mut problems = Vec::new();
        if !served {
            problems.push(match chain {
                _ if self.members.is_empty() => "the publisher has no upstream".into(),
                Some(chain) => format!("no upstream can supply the block after {}", chain.tip()),
                None => "no upstream can supply a first block".into(),
            });
        }
        // Query nodes that echo the published log must not hide the loss of its source.
        let covered = served && (self.choice.is_waiting() || self.choice.hears_full_node());
        for (id, awake) in &self.awake {
            if let Some(Err(fault)) = &*awake.findings.borrow()
                && (!covered || matches!(fault, Fault::WrongChain { .. }))
            {
                problems.push(format!("upstream {id} is not followed: {fault}"));
            }
        }
        let strays = self.choice.strays();
        problems.extend(strays.map(|(id, why)| format!("upstream {id} is not followed: {why}")));
        problems
    }
}

async fn meet(client: &Client, want: Want) -> Result<Vec<(BlockRef, Header)>, QueryError> {
    match want {
        Want::Waypoint(number) => {
            Ok(Vec::from_iter(client.header(BlockQuery::Number(number)).await?))
        }
        Want::Ancestry { block, count } => fetch::ancestry(client, block, count).await,
    }
}
