//! A log in a Kafka topic of one partition. librdkafka blocks, also when a client is dropped, so
//! every client lives on a thread of its own.

mod cluster;
mod context;
mod reader;
mod topic;
pub(crate) mod usage;
mod writer;

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
    mpsc,
};

use async_trait::async_trait;
use bytes::Bytes;
pub(crate) use cluster::Cluster;
use context::unavailable;
use futures::{StreamExt, stream::BoxStream};
use reader::Reader;
use tokio::sync::oneshot;
use tokio_stream::wrappers::ReceiverStream;
use topic::Topic;
use writer::{Append, Writer};

use crate::{Log, LogWriter, Record, Result, Tail};

/// How many records a reader's thread may be ahead of its stream.
const READ_AHEAD: usize = 256;

pub(crate) struct KafkaLog {
    topic: Arc<Topic>,
    /// Just past the last record that this process's writer appended.
    appended: Arc<AtomicU64>,
}

struct WriterHandle(mpsc::Sender<Append>);

impl KafkaLog {
    pub(crate) fn new(cluster: Cluster, name: String) -> Result<Self> {
        Ok(Self { topic: Arc::new(Topic::new(cluster, name)?), appended: Arc::default() })
    }

    /// The work reports through channels, and a thread that cannot start drops its end of them.
    fn on_thread(&self, work: impl FnOnce(&Topic) + Send + 'static) {
        let (topic, runtime) = (self.topic.clone(), tokio::runtime::Handle::current());
        let started = std::thread::Builder::new().name("kafka".into()).spawn(move || {
            let _runtime = runtime.enter();
            work(&topic);
        });
        if let Err(error) = started {
            tracing::error!("cannot start a thread for Kafka: {error}");
        }
    }
}

async fn answer<T>(from: oneshot::Receiver<Result<T>>) -> Result<T> {
    from.await.map_err(|_| unavailable("the client's thread has ended"))?
}

#[async_trait]
impl Log for KafkaLog {
    fn name(&self) -> &str {
        &self.topic.name
    }

    async fn writer(&self) -> Result<Box<dyn LogWriter>> {
        let ((reply, taken), (handle, appends)) = (oneshot::channel(), mpsc::channel());
        let appended = self.appended.clone();
        self.on_thread(move |topic| match Writer::take(topic, || reply.is_closed()) {
            Ok(writer) => {
                appended.store(0, Ordering::Relaxed);
                let _ = reply.send(Ok(()));
                writer.serve(&appends, &appended);
            }
            Err(error) => drop(reply.send(Err(error))),
        });
        answer(taken).await?;
        Ok(Box::new(WriterHandle(handle)))
    }

    async fn tail(&self, count: usize) -> Result<Tail> {
        let ((reply, tail), appended) = (oneshot::channel(), self.appended.load(Ordering::Relaxed));
        self.on_thread(move |topic| match Reader::for_tail(topic) {
            Ok(reader) => drop(reply.send(reader.tail(count, appended))),
            Err(error) => drop(reply.send(Err(error))),
        });
        answer(tail).await
    }

    fn read(&self, offset: u64) -> BoxStream<'static, Result<Record>> {
        let (sender, records) = tokio::sync::mpsc::channel(READ_AHEAD);
        let (reply, ended) = oneshot::channel();
        self.on_thread(move |topic| match Reader::for_following(topic) {
            Ok(reader) => drop(reply.send(reader.follow(offset, sender))),
            Err(error) => drop(reply.send(Err(error))),
        });
        let error = futures::stream::once(answer(ended)).filter_map(async |end| end.err().map(Err));
        ReceiverStream::new(records).map(Ok).chain(error).boxed()
    }
}

#[async_trait]
impl LogWriter for WriterHandle {
    async fn append(&mut self, values: Vec<Bytes>) -> Result<()> {
        let (reply, appended) = oneshot::channel();
        let _ = self.0.send(Append { values, reply });
        answer(appended).await
    }
}
