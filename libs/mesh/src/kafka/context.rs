//! Collects what librdkafka reports on the side: why a connection failed, and what was delivered.

use std::{
    fmt::Display,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use parking_lot::Mutex;
use rdkafka::{
    ClientContext, Message,
    config::RDKafkaLogLevel,
    consumer::ConsumerContext,
    error::{KafkaError, KafkaResult, RDKafkaErrorCode},
    producer::{DeliveryResult, ProducerContext},
};

use crate::Error;

/// The longest wait for the cluster.
pub(super) const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Context {
    /// A failed call says only that it timed out; a refused password or certificate shows here.
    trouble: Mutex<Option<String>>,
    /// How many reports have arrived.
    heard: AtomicU64,
    /// The offset of each record sent, or why it has none.
    pub(super) deliveries: Mutex<Vec<KafkaResult<u64>>>,
}

impl Context {
    /// Takes every report that waits, and says whether any told of trouble. A `poll` serves one,
    /// and does not say whether there was one.
    pub(super) fn catch_up(&self, mut poll: impl FnMut()) -> bool {
        loop {
            let before = self.heard.load(Relaxed);
            poll();
            if self.heard.load(Relaxed) == before {
                return self.trouble.lock().is_some();
            }
        }
    }

    /// `error` with its likely cause. Catch up first, so that the cause has arrived.
    pub(super) fn explain(&self, error: impl Display) -> Error {
        match self.trouble.lock().take() {
            Some(cause) => unavailable(format!("{error}, after {cause}")),
            None => unavailable(error),
        }
    }
}

pub(super) fn unavailable(reason: impl Display) -> Error {
    Error::Unavailable { service: "Kafka", reason: reason.to_string() }
}

impl ClientContext for Context {
    fn log(&self, _level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.heard.fetch_add(1, Relaxed);
        tracing::debug!("librdkafka {facility}: {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        use RDKafkaErrorCode::{AllBrokersDown, PartitionEOF};
        self.heard.fetch_add(1, Relaxed);
        if !matches!(error.rdkafka_error_code(), Some(AllBrokersDown | PartitionEOF)) {
            *self.trouble.lock() = Some(reason.to_owned());
        }
    }
}

impl ConsumerContext for Context {}

impl ProducerContext for Context {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        self.heard.fetch_add(1, Relaxed);
        self.deliveries.lock().push(match result {
            Ok(message) => Ok(message.offset().max(0) as u64),
            Err((error, _)) => Err(error.clone()),
        });
    }
}
