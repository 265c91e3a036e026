//! Makes sure that a topic exists and has one partition.

use std::time::{Duration, Instant};

use rdkafka::{
    admin::{AdminClient, AdminOptions, NewTopic, TopicReplication},
    client::Client,
    error::{KafkaResult, RDKafkaErrorCode},
};

use super::{
    cluster::{Cluster, MAX_RECORD_BYTES},
    context::{Context, TIMEOUT, unavailable},
};
use crate::{Error, Result};

const LONGEST_NAME: usize = 249;
/// The longest wait for an answer that the broker has in memory.
const METADATA_TIMEOUT: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_millis(20);
const REPLICAS: usize = 3;

pub(super) struct Topic {
    pub(super) cluster: Cluster,
    pub(super) name: String,
}

impl Topic {
    pub(super) fn new(cluster: Cluster, name: String) -> Result<Self> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        if !(1..=LONGEST_NAME).contains(&name.len()) || !name.chars().all(allowed) {
            let rule = "1 to 249 letters, digits, dots, underscores and hyphens";
            return Err(Error::Refused(format!("the topic name {name:?} is not {rule}")));
        }
        Ok(Self { cluster, name })
    }

    /// Creates the topic if it is missing, and waits until `client` knows its partition's leader.
    /// `poll` serves one of the client's reports.
    pub(super) fn prepare(&self, client: &Client<Context>, poll: impl Fn()) -> Result<()> {
        let (name, deadline) = (&self.name, Instant::now() + TIMEOUT);
        let mut created = false;
        while Instant::now() < deadline {
            let metadata = match client.fetch_metadata(Some(name), METADATA_TIMEOUT) {
                Ok(metadata) => metadata,
                Err(error) if client.context().catch_up(&poll) || Instant::now() >= deadline => {
                    return Err(client.context().explain(error));
                }
                // Nothing has gone wrong yet: a busy broker's handshake can take this long.
                Err(_) => {
                    std::thread::sleep(PAUSE);
                    continue;
                }
            };
            let Some(topic) = metadata.topics().first() else { break };
            match (topic.error().map(RDKafkaErrorCode::from), topic.partitions()) {
                (None, [only]) if only.leader() >= 0 => return Ok(()),
                (None, several @ [_, _, ..]) => {
                    return Err(Error::Refused(format!(
                        "the topic {name} has {} partitions; blocks keep their order only in one",
                        several.len()
                    )));
                }
                (Some(RDKafkaErrorCode::UnknownTopicOrPartition), _) if !created => {
                    self.create(metadata.brokers().len())?;
                    created = true;
                }
                (Some(denied @ RDKafkaErrorCode::TopicAuthorizationFailed), _) => {
                    return Err(unavailable(format!("cannot use the topic {name}: {denied}")));
                }
                _ => std::thread::sleep(PAUSE),
            }
        }
        Err(unavailable(format!("the topic {name} has no leader")))
    }

    fn create(&self, brokers: usize) -> Result<()> {
        // -1 leaves it to the cluster.
        let replicas = if brokers >= REPLICAS { REPLICAS as i32 } else { -1 };
        let mut topic = NewTopic::new(&self.name, 1, TopicReplication::Fixed(replicas))
            // Every record has the same key, so compaction would leave only the last.
            .set("cleanup.policy", "delete")
            // A role that starts with an empty disk has nothing else to learn its place from.
            .set("retention.ms", "-1")
            .set("retention.bytes", "-1")
            .set("max.message.bytes", MAX_RECORD_BYTES)
            .set("unclean.leader.election.enable", "false");
        if brokers >= REPLICAS {
            topic = topic.set("min.insync.replicas", "2");
        }
        let admin: AdminClient<Context> = self.cluster.client(&[])?;
        let options =
            AdminOptions::new().request_timeout(Some(TIMEOUT)).operation_timeout(Some(TIMEOUT));
        let outcomes =
            tokio::runtime::Handle::current().block_on(admin.create_topics([&topic], &options));
        let failed =
            |why: String| unavailable(format!("cannot create the topic {}: {why}", self.name));
        match outcomes.map_err(|error| failed(error.to_string()))?.pop() {
            Some(Err((_, code))) if code != RDKafkaErrorCode::TopicAlreadyExists => {
                Err(failed(code.to_string()))
            }
            _ => Ok(()),
        }
    }

    /// The lowest offset held, and the one just past the last settled record or marker.
    pub(super) fn bounds(&self, client: &Client<Context>) -> KafkaResult<(u64, u64)> {
        let (low, high) = client.fetch_watermarks(&self.name, 0, METADATA_TIMEOUT)?;
        Ok((low.max(0) as u64, high.max(0) as u64))
    }
}
