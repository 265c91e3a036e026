//! Reads a topic's committed records. Transaction markers and aborted records take up offsets and
//! are never delivered, so nothing here waits for a particular offset.

use std::{
    fmt::Display,
    ops::Range,
    time::{Duration, Instant},
};

use bytes::Bytes;
use rdkafka::{
    Message, Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer},
    error::{KafkaError, RDKafkaErrorCode},
};
use tokio::sync::mpsc;

use super::{
    context::{Context, TIMEOUT},
    topic::Topic,
};
use crate::{Error, Record, Result, Tail};

const POLL: Duration = Duration::from_millis(100);
/// After this long without a record, a follower makes sure that the broker is still there.
const IDLE: Duration = Duration::from_secs(2);
const SETTLE_PAUSE: Duration = Duration::from_millis(2);

pub(super) struct Reader<'a> {
    topic: &'a Topic,
    consumer: BaseConsumer<Context>,
}

enum Polled {
    Record(Record),
    End,
    Nothing,
}

impl<'a> Reader<'a> {
    /// The end of the partition shows only when a fetch comes back empty, so fetches are short.
    pub(super) fn for_tail(topic: &'a Topic) -> Result<Self> {
        Self::connect(topic, "5")
    }

    /// The broker answers a waiting fetch as soon as a record commits.
    pub(super) fn for_following(topic: &'a Topic) -> Result<Self> {
        Self::connect(topic, "500")
    }

    fn connect(topic: &'a Topic, fetch_wait_ms: &str) -> Result<Self> {
        let consumer = topic.cluster.client(&[
            // librdkafka wants one. The group is never joined, and nothing is committed to it.
            ("group.id", "sapwood"),
            ("enable.auto.commit", "false"),
            ("enable.partition.eof", "true"),
            ("isolation.level", "read_committed"),
            ("auto.offset.reset", "error"),
            ("check.crcs", "true"),
            ("fetch.wait.max.ms", fetch_wait_ms),
            ("fetch.error.backoff.ms", "50"),
            ("fetch.queue.backoff.ms", "10"),
            ("queued.max.messages.kbytes", "4096"),
        ])?;
        let reader = Self { topic, consumer };
        topic.prepare(reader.consumer.client(), || reader.glance())?;
        Ok(reader)
    }

    /// The last `count` records. A commit returns before its marker is written, so this first
    /// waits for the partition to settle up to `appended`.
    pub(super) fn tail(&self, count: usize, appended: u64) -> Result<Tail> {
        let started = Instant::now();
        let (mut oldest, mut next) = self.bounds()?;
        while next < appended {
            if started.elapsed() > TIMEOUT {
                return Err(self.explain("the last append has not become readable"));
            }
            std::thread::sleep(SETTLE_PAUSE);
            (oldest, next) = self.bounds()?;
        }
        // A record that is a transaction of its own takes two offsets.
        let (mut end, mut span) = (next, (count as u64).saturating_mul(2));
        let mut records = Vec::new();
        while records.len() < count && end > oldest {
            let start = end.saturating_sub(span).max(oldest);
            records.splice(..0, self.range(start..end)?);
            (end, span) = (start, span.saturating_mul(8));
        }
        records.drain(..records.len().saturating_sub(count));
        Ok(Tail { records, next })
    }

    /// Sends every record from `offset` on, until nobody listens.
    pub(super) fn follow(&self, mut offset: u64, records: mpsc::Sender<Record>) -> Result<()> {
        self.check_holds(offset)?;
        self.assign(offset)?;
        let mut heard = Instant::now();
        while !records.is_closed() {
            if let Polled::Record(record) = self.poll(offset)? {
                offset = record.offset + 1;
                let _ = records.blocking_send(record);
                heard = Instant::now();
            } else if heard.elapsed() > IDLE {
                self.check_holds(offset)?;
                heard = Instant::now();
            }
        }
        Ok(())
    }

    fn range(&self, offsets: Range<u64>) -> Result<Vec<Record>> {
        self.assign(offsets.start)?;
        let (mut records, mut next, mut heard) = (Vec::new(), offsets.start, Instant::now());
        while next < offsets.end {
            match self.poll(next)? {
                Polled::Record(record) => {
                    (next, heard) = (record.offset + 1, Instant::now());
                    records.extend(offsets.contains(&record.offset).then_some(record));
                }
                Polled::End => break,
                Polled::Nothing if heard.elapsed() < TIMEOUT => {}
                Polled::Nothing => return Err(self.explain("a fetch timed out")),
            }
        }
        Ok(records)
    }

    fn assign(&self, offset: u64) -> Result<()> {
        let mut partition = TopicPartitionList::new();
        (partition.add_partition_offset(&self.topic.name, 0, Offset::Offset(offset as i64)))
            .and_then(|()| self.consumer.assign(&partition))
            .map_err(|error| self.explain(error))
    }

    /// `offset` is where the reader stands, for the error when the topic no longer holds it.
    fn poll(&self, offset: u64) -> Result<Polled> {
        use RDKafkaErrorCode::*;
        match self.consumer.poll(POLL) {
            None => Ok(Polled::Nothing),
            Some(Ok(message)) => Ok(Polled::Record(Record {
                offset: message.offset() as u64,
                value: Bytes::copy_from_slice(message.payload().unwrap_or_default()),
            })),
            Some(Err(KafkaError::PartitionEOF(_))) => Ok(Polled::End),
            Some(Err(KafkaError::MessageConsumption(AutoOffsetReset | OffsetOutOfRange))) => {
                Err(self.expired(offset, self.bounds()?.0))
            }
            // One lost connection is no outage, and the group is not used.
            Some(Err(KafkaError::MessageConsumption(
                BrokerTransportFailure
                | AllBrokersDown
                | Resolve
                | OperationTimedOut
                | GroupAuthorizationFailed,
            ))) => Ok(Polled::Nothing),
            Some(Err(error)) => Err(self.explain(error)),
        }
    }

    /// An offset past the end is left for the fetch to find: it may lie in an open transaction.
    fn check_holds(&self, offset: u64) -> Result<()> {
        let (oldest, _) = self.bounds()?;
        if offset < oldest || i64::try_from(offset).is_err() {
            return Err(self.expired(offset, oldest));
        }
        Ok(())
    }

    fn bounds(&self) -> Result<(u64, u64)> {
        self.topic.bounds(self.consumer.client()).map_err(|error| self.explain(error))
    }

    fn expired(&self, offset: u64, oldest: u64) -> Error {
        Error::Expired { log: self.topic.name.clone(), offset, oldest }
    }

    /// Serves one report. It may drop a record, so it is not for a reader that goes on reading.
    fn glance(&self) {
        self.consumer.poll(Duration::ZERO);
    }

    fn explain(&self, error: impl Display) -> Error {
        self.consumer.context().catch_up(|| self.glance());
        self.consumer.context().explain(error)
    }
}
