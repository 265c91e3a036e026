//! Appends to a topic as its only writer.
//!
//! Normally each append is a transaction under the topic's one `transactional.id`, so the broker
//! refuses an earlier writer. Leafage's Kafka client takes a transaction's marker for a record, so
//! beside Leafage there are no transactions, and a writer stops when it finds that another has
//! appended. That check comes before the send, not with it: an append that has passed it can still
//! land after a successor's.

use std::{
    sync::{
        atomic::{AtomicU64, Ordering},
        mpsc::{Receiver, RecvTimeoutError},
    },
    time::{Duration, Instant},
};

use bytes::Bytes;
use rdkafka::{
    error::{KafkaError, KafkaResult, RDKafkaErrorCode},
    producer::{BaseProducer, BaseRecord, Producer},
};
use tokio::sync::oneshot;

use super::{
    context::{Context, TIMEOUT, unavailable},
    topic::Topic,
};
use crate::{Error, Result};

/// The key that Leafage requires of every record.
const KEY: &str = "NewBlock";
/// A poll always takes its whole time.
const POLL: Duration = Duration::from_millis(1);
/// For this long after a send, its report is looked for more often than a poll can wait.
const KEEN: Duration = Duration::from_millis(10);
const GLANCE: Duration = Duration::from_micros(50);
const IDLE_POLL_EVERY: Duration = Duration::from_secs(1);

pub(super) struct Append {
    pub(super) values: Vec<Bytes>,
    pub(super) reply: oneshot::Sender<Result<()>>,
}

pub(super) struct Writer<'a> {
    topic: &'a Topic,
    producer: BaseProducer<Context>,
    /// Without transactions, where the topic ends unless someone else has appended.
    end: u64,
}

impl<'a> Writer<'a> {
    /// Fences every earlier writer, unless the caller has `given_up` by then.
    pub(super) fn take(topic: &'a Topic, given_up: impl Fn() -> bool) -> Result<Self> {
        let (id, timeout) = (format!("sapwood-{}", topic.name), TIMEOUT.as_millis().to_string());
        let mut settings = vec![
            ("acks", "all"),
            ("enable.idempotence", "true"),
            ("linger.ms", "0"),
            ("message.timeout.ms", &timeout),
        ];
        if topic.cluster.transactional {
            settings.extend([("transactional.id", &*id), ("transaction.timeout.ms", &timeout)]);
        }
        let mut writer = Self { topic, producer: topic.cluster.client(&settings)?, end: 0 };
        topic.prepare(writer.producer.client(), || writer.producer.poll(Duration::ZERO))?;
        if given_up() {
            return Err(unavailable("nobody waits for this writer"));
        }
        let taken = match topic.cluster.transactional {
            true => writer.producer.init_transactions(TIMEOUT),
            false => topic.bounds(writer.producer.client()).map(|(_, end)| writer.end = end),
        };
        taken.map_err(|error| writer.explain(error))?;
        Ok(writer)
    }

    /// Appends until the handle is dropped, and moves `appended` past each record.
    pub(super) fn serve(mut self, appends: &Receiver<Append>, appended: &AtomicU64) {
        let failure = loop {
            match appends.recv_timeout(IDLE_POLL_EVERY) {
                Ok(Append { values, reply }) => {
                    let outcome = self.append(&values).map(|end| {
                        appended.fetch_max(end, Ordering::Relaxed);
                    });
                    let _ = reply.send(outcome.clone());
                    if let Err(error) = outcome {
                        break error;
                    }
                }
                Err(RecvTimeoutError::Timeout) => self.producer.poll(POLL),
                Err(RecvTimeoutError::Disconnected) => return,
            }
        };
        // What landed is unknown, so nothing may follow it from this writer.
        drop(self);
        for Append { reply, .. } in appends {
            let _ = reply.send(Err(failure.clone()));
        }
    }

    /// Returns the offset just past the last record, or 0 when there is none.
    fn append(&mut self, values: &[Bytes]) -> Result<u64> {
        if values.is_empty() {
            return Ok(0);
        }
        if self.topic.cluster.transactional {
            return self.commit(values).map_err(|error| self.explain(error));
        }
        let bounds = self.topic.bounds(self.producer.client());
        if bounds.map_err(|error| self.explain(error))?.1 != self.end {
            return Err(self.fenced());
        }
        let expected = self.end + values.len() as u64;
        self.end = self.send(values).map_err(|error| self.explain(error))?;
        if self.end > expected {
            let name = &self.topic.name;
            tracing::error!("two writers appended to {name} at once, below offset {}", self.end);
            return Err(self.fenced());
        }
        // The broker need not say where a record is that it had already, from an earlier try.
        self.end = expected;
        Ok(self.end)
    }

    fn commit(&self, values: &[Bytes]) -> KafkaResult<u64> {
        self.producer.begin_transaction()?;
        let end = self.send(values)?;
        self.producer.commit_transaction(TIMEOUT)?;
        Ok(end)
    }

    fn send(&self, values: &[Bytes]) -> KafkaResult<u64> {
        for value in values {
            let record = BaseRecord::to(&self.topic.name).partition(0).key(KEY).payload(&value[..]);
            self.producer.send(record).map_err(|(error, _)| error)?;
        }
        let (deliveries, started) = (&self.producer.context().deliveries, Instant::now());
        while deliveries.lock().len() < values.len() {
            if started.elapsed() > TIMEOUT || self.producer.client().fatal_error().is_some() {
                return Err(KafkaError::MessageProduction(RDKafkaErrorCode::MessageTimedOut));
            }
            std::thread::sleep(if started.elapsed() < KEEN { GLANCE } else { POLL });
            self.producer.poll(Duration::ZERO);
        }
        deliveries.lock().drain(..).try_fold(0, |end: u64, offset| Ok(end.max(offset? + 1)))
    }

    fn fenced(&self) -> Error {
        Error::Fenced { log: self.topic.name.clone() }
    }

    fn explain(&self, error: KafkaError) -> Error {
        use RDKafkaErrorCode::*;
        self.producer.context().catch_up(|| self.producer.poll(Duration::ZERO));
        let fatal = self.producer.client().fatal_error().map(|(code, _)| code);
        match fatal.or(error.rdkafka_error_code()) {
            Some(Fenced | ProducerFenced | InvalidProducerEpoch) => self.fenced(),
            Some(MessageSizeTooLarge) => {
                Error::Refused(format!("a record is too large for the topic {}", self.topic.name))
            }
            _ => self.producer.context().explain(error),
        }
    }
}
