//! The faults. They strike alone or in pairs, and the cluster must be whole again before the next.

use std::time::Duration;

use http::Response;
use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use sapwood_sdk::v1::Health;
use sapwood_tests::{Answer, Process};
use tokio::time::{Instant, sleep};

use crate::{
    block_time,
    cluster::{Cluster, FINALITY, Role, Way},
    executed::Executed,
    history::{Period, Recorder},
};

/// The longest that a gateway may take to say that it has lost confirmation.
pub(crate) const NOTICE: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Part {
    Role(Role),
    QueryNode,
    Etcd,
    Kafka,
    S3,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Vice {
    Dies,
    Lags,
    Hangs,
    Truncates,
    Forks,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    Kill(Part),
    Stop(Part),
    FullDisk(Part),
    Partition(Way),
    Slow(Way),
    Backend(Vice),
    DeepReorg,
    /// On the second chain.
    ReorgBelowFinality,
}

/// With this signal ignored, which children inherit, a write past the size limit fails as it does
/// on a full disk.
pub(crate) fn survive_full_disks() {
    #[expect(unsafe_code, reason = "the standard library cannot ignore a signal")]
    // SAFETY: no handler is installed.
    unsafe {
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN)
    };
}

fn limit_files(process: &Process, bytes: Option<u64>) {
    let limit = Rlimit { current: bytes, maximum: None };
    prlimit(Pid::from_raw(process.pid() as i32), Resource::Fsize, limit).unwrap();
}

/// Faults that strike together.
pub(crate) type Blow = Vec<Fault>;

impl Fault {
    pub(crate) fn all() -> Vec<Blow> {
        use {Role::*, Vice::*, Way::*};
        let roles = [Gateway, Publisher, Checker, Indexer].map(Part::Role);
        let parts = [roles, [Part::QueryNode, Part::Etcd, Part::Kafka, Part::S3]].concat();
        let ways = [
            GatewaysToEtcd,
            PublishersToEtcd,
            CheckersToEtcd,
            PublishersToKafka,
            CheckersToKafka,
            GatewaysToCheckers,
            ToS3,
            ToBackend,
        ];
        let mut all = vec![Self::DeepReorg, Self::ReorgBelowFinality];
        all.extend(parts.into_iter().flat_map(|part| [Self::Kill(part), Self::Stop(part)]));
        all.extend(ways.into_iter().flat_map(|way| [Self::Partition(way), Self::Slow(way)]));
        all.extend([Part::Role(Checker), Part::Role(Indexer), Part::QueryNode].map(Self::FullDisk));
        all.extend([Dies, Lags, Hangs, Truncates, Forks].map(Self::Backend));
        let pairs = [
            [Self::Kill(Part::Etcd), Self::Backend(Dies)],
            [Self::Kill(Part::Role(Publisher)), Self::Kill(Part::Role(Checker))],
            [Self::Kill(Part::Role(Checker)), Self::Stop(Part::S3)],
            [Self::Stop(Part::Kafka), Self::DeepReorg],
            [Self::Partition(CheckersToKafka), Self::Backend(Forks)],
            [Self::Partition(GatewaysToCheckers), Self::Backend(Hangs)],
        ];
        all.into_iter().map(|fault| vec![fault]).chain(pairs.map(Vec::from)).collect()
    }

    /// One of each kind.
    pub(crate) fn few() -> Vec<Blow> {
        let few = [
            Self::Kill(Part::Role(Role::Gateway)),
            Self::Stop(Part::Kafka),
            Self::FullDisk(Part::Role(Role::Indexer)),
            Self::Partition(Way::CheckersToEtcd),
            Self::Backend(Vice::Dies),
            Self::Backend(Vice::Forks),
            Self::DeepReorg,
            Self::ReorgBelowFinality,
        ];
        few.map(|fault| vec![fault]).into()
    }

    /// Whether it takes away something that every confirmation needs.
    pub(crate) fn stops_confirmation(self) -> bool {
        use {Part::*, Way::*};
        matches!(
            self,
            Self::Kill(Etcd | Kafka | S3)
                | Self::Stop(Etcd | Kafka | S3)
                | Self::Partition(PublishersToEtcd | CheckersToEtcd | GatewaysToCheckers | ToS3)
                | Self::Partition(PublishersToKafka | CheckersToKafka)
        )
    }

    /// Readies the cluster, and picks which of its kind is struck.
    async fn aim(self, cluster: &mut Cluster, rng: &mut ChaCha8Rng) -> usize {
        match self {
            Self::Kill(Part::Role(role)) if cluster.leader(role).await == 0 => {
                cluster.hand_over(role).await;
                cluster.settle().await;
                1
            }
            Self::Stop(Part::Role(role)) | Self::FullDisk(Part::Role(role)) => {
                cluster.leader(role).await
            }
            Self::Backend(_) => rng.random_range(0..3),
            _ => 1,
        }
    }

    async fn strike(
        self,
        victim: usize,
        cluster: &mut Cluster,
        executed: &mut Executed<'_>,
        recorder: &Recorder,
        rng: &mut ChaCha8Rng,
    ) {
        match self {
            Self::Kill(part) => part.of(cluster, executed, victim).kill(),
            Self::Stop(part) => part.of(cluster, executed, victim).pause(),
            Self::FullDisk(part) => limit_files(part.of(cluster, executed, victim), Some(0)),
            Self::Partition(way) => cluster.links(way).for_each(|link| link.blackhole()),
            Self::Slow(way) => cluster.links(way).for_each(|l| l.delay(Duration::from_millis(100))),
            Self::Backend(vice) => vice.strike(cluster, victim).await,
            Self::DeepReorg => recorder.reorganise(rng.random_range(FINALITY / 2..FINALITY - 4)),
            Self::ReorgBelowFinality => {
                let halt = executed.violate_finality(cluster).await;
                recorder.with(|history| history.halts.push(halt));
            }
        }
    }

    async fn lift(self, victim: usize, cluster: &mut Cluster, executed: &mut Executed<'_>) {
        match self {
            Self::Kill(part) => part.of(cluster, executed, victim).restart().await,
            Self::Stop(part) => part.of(cluster, executed, victim).resume(),
            Self::FullDisk(part) => limit_files(part.of(cluster, executed, victim), None),
            Self::Partition(way) | Self::Slow(way) => {
                for link in cluster.links(way) {
                    link.heal().await;
                }
            }
            Self::Backend(_) => {
                let backend = &cluster.backends[victim];
                backend.behave();
                backend.lag(0);
                backend.restart().await;
            }
            Self::DeepReorg => {}
            Self::ReorgBelowFinality => executed.recover().await,
        }
    }
}

pub(crate) async fn deal(
    blow: &[Fault],
    cluster: &mut Cluster,
    executed: &mut Executed<'_>,
    recorder: &Recorder,
    rng: &mut ChaCha8Rng,
) {
    let (began, mut aimed) = (Instant::now(), Vec::new());
    println!("{:>7.1?} {blow:?}", began - recorder.began);
    for &fault in blow {
        aimed.push((fault, fault.aim(cluster, rng).await));
    }
    let head = cluster.source.head();
    for &(fault, victim) in &aimed {
        fault.strike(victim, cluster, executed, recorder, rng).await;
    }
    let (struck, height) = (Instant::now(), cluster.source.head().number.max(head.number));

    while blow.iter().any(|fault| fault.stops_confirmation()) && struck.elapsed() < NOTICE {
        if cluster.get(Role::Gateway, 0).status().await.health() != Health::Ok {
            break;
        }
        sleep(Duration::from_millis(100)).await;
    }
    let time = Duration::from_millis(rng.random_range(3000..6000)).max(3 * block_time());
    match blow {
        [Fault::ReorgBelowFinality] => sleep(time).await,
        _ => executed.exercise(time).await,
    }

    let lifted = Instant::now();
    for &(fault, victim) in &aimed {
        fault.lift(victim, cluster, executed).await;
    }
    cluster.settle().await;
    executed.settle(cluster).await;
    let period = |&fault| Period { fault, began, struck, height, lifted, ended: Instant::now() };
    recorder.with(|history| history.periods.extend(blow.iter().map(period)));
    cluster.backends.iter().for_each(|backend| backend.clear_calls());
    sleep(Duration::from_secs(1)).await;
}

impl Part {
    fn of<'a>(
        self,
        cluster: &'a mut Cluster,
        executed: &'a mut Executed<'_>,
        index: usize,
    ) -> &'a mut Process {
        match self {
            Self::Role(role) => cluster.get_mut(role, index),
            Self::QueryNode => &mut executed.nodes[index],
            Self::Etcd => &mut cluster.etcd,
            Self::Kafka => &mut cluster.kafka,
            Self::S3 => &mut cluster.s3,
        }
    }
}

impl Vice {
    async fn strike(self, cluster: &Cluster, index: usize) {
        let (backend, head) = (&cluster.backends[index], cluster.source.head());
        match self {
            Self::Dies => backend.stop().await,
            Self::Lags => backend.stay_at(head),
            Self::Hangs => backend.on("*", |_| Answer::normal().until(std::future::pending())),
            Self::Truncates => backend.on("*", |_| {
                Answer::http(Response::new(r#"{"jsonrpc":"2.0","id":1,"result":"0x00"#))
            }),
            // Its branch is the longer one for a while.
            Self::Forks => backend.stay_at(backend.side_branch(backend.block(head.number - 2), 9)),
        }
    }
}
