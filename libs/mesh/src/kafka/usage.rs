//! The usage topic. Billing reads it, and Sapwood never does.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rdkafka::producer::{FutureProducer, FutureRecord};
use sapwood_sdk::v1::UsageRecord;

use super::{Cluster, context::Context};
use crate::{KafkaConfig, Result, codec};

/// Where the time spent on each client is reported.
pub struct UsageTopic {
    producer: FutureProducer<Context>,
    name: String,
}

impl UsageTopic {
    /// It does not wait for the brokers.
    pub fn open(config: &KafkaConfig, name: String) -> Result<Self> {
        let settings = [
            ("acks", "all"),
            ("allow.auto.create.topics", "true"),
            ("enable.idempotence", "true"),
            ("message.timeout.ms", "5000"),
            ("partitioner", "fnv1a"),
        ];
        Ok(Self {
            producer: Cluster::new(config, &config.brokers, false)?.client(&settings)?,
            name,
        })
    }

    /// Sends one client's record, and says whether it arrived.
    pub async fn send(&self, client_id: String, spent: Duration) -> bool {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let record = UsageRecord {
            id: uuid::Uuid::new_v4().to_string(),
            client_id,
            usage_ms: (spent.as_millis() as u64).max(1),
            timestamp_ms: now.as_millis() as u64,
        };
        let value = codec::usage(&record);
        let message = FutureRecord::to(&self.name).key(&record.client_id).payload(&value);
        self.producer.send(message, Duration::ZERO).await.is_ok()
    }
}
