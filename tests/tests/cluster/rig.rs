//! The servers, and roles that use them.

use std::io::Read;

use rdkafka::{
    ClientConfig, Message, Offset, TopicPartitionList,
    consumer::{Consumer, StreamConsumer},
};
use sapwood_chain::{B256, BlockRef};
use sapwood_tests::{Etcd, Kafka, Launch, S3, Sapwood, eventually, within};
use serde_json::Value;

pub(crate) struct Servers {
    pub(crate) etcd: Etcd,
    pub(crate) kafka: Kafka,
    pub(crate) s3: S3,
}

impl Servers {
    pub(crate) async fn start() -> Self {
        let (etcd, kafka, s3) = tokio::join!(Etcd::start(), Kafka::start(), S3::start());
        Self { etcd, kafka, s3 }
    }

    pub(crate) fn role(&self, role: &str) -> Launch {
        let launch = Sapwood::role(role).flag("--etcd", self.etcd.url());
        launch.flag("--kafka", self.kafka.brokers()).flag("--s3", self.s3.url()).envs(self.s3.env())
    }

    pub(crate) async fn gateway(&self) -> Sapwood {
        Sapwood::role("gateway").flag("--etcd", self.etcd.url()).start().await
    }
}

/// The index of the process that leads, once exactly one does.
pub(crate) async fn leader(processes: &[Sapwood]) -> usize {
    eventually("one leader", async || {
        let mut leaders = Vec::new();
        for (index, process) in processes.iter().enumerate() {
            if process.status().await.roles.first().is_some_and(|role| !role.standby) {
                leaders.push(index);
            }
        }
        (leaders.len() == 1).then(|| leaders[0])
    })
    .await
}

pub(crate) fn gunzip_json(packed: &[u8]) -> Value {
    let mut text = String::new();
    flate2::read::GzDecoder::new(packed).read_to_string(&mut text).expect("gzip");
    serde_json::from_str(&text).expect("JSON")
}

/// A reader of a confirmed topic that uses none of Sapwood's code, and panics at a gap or a repeat.
pub(crate) struct Topic {
    consumer: StreamConsumer,
    /// The heights and hashes that its records add up to.
    pub(crate) chain: Vec<(u64, B256)>,
}

impl Topic {
    pub(crate) fn open(kafka: &Kafka, name: &str) -> Self {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", kafka.brokers()).set("group.id", "reader");
        config.set("enable.auto.commit", "false").set("topic.metadata.refresh.interval.ms", "500");
        let consumer: StreamConsumer = config.create().expect("a consumer");
        let mut partitions = TopicPartitionList::new();
        partitions.add_partition_offset(name, 0, Offset::Beginning).expect("a partition");
        consumer.assign(&partitions).expect("an assignment");
        Self { consumer, chain: Vec::new() }
    }

    pub(crate) async fn reach(&mut self, head: BlockRef) {
        within("the topic to reach the head", async {
            while self.chain.last() != Some(&(head.number, head.hash)) {
                let Ok(message) = self.consumer.recv().await else { continue };
                let record = gunzip_json(message.payload().expect("a value"));
                let hash = serde_json::from_value(record["block_id"].clone()).expect("a hash");
                let block = (record["block_height"].as_u64().expect("a height"), hash);
                if record["is_fork"] == true {
                    assert_eq!(self.chain.pop(), Some(block), "a drop of another than the tip");
                } else {
                    assert!(self.chain.last().is_none_or(|tip| tip.0 + 1 == block.0), "{record}");
                    self.chain.push(block);
                }
            }
        })
        .await;
    }

    #[track_caller]
    pub(crate) fn assert_equals(&self, canonical: &[BlockRef]) {
        let wanted = canonical.iter().map(|block| (block.number, block.hash));
        assert_eq!(self.chain, wanted.skip_while(|b| b.0 < self.chain[0].0).collect::<Vec<_>>());
    }
}
