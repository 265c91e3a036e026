//! Starting from whatever the log holds, and writing to a log that fails.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use sapwood_chain::{BlockRef, Violation, hash_bytes};
use sapwood_mesh::{Change, Error, Log, LogWriter, Record, Result, Tail, codec, keys};
use sapwood_sdk::v1::{HeadRecord, Health, PublishedRecord};
use sapwood_tests::ScriptedNode;

use crate::{reader::Reader, rig::Rig};

/// A record as Leafage's writer makes it, with no finality.
fn plain(blocks: &[BlockRef]) -> Bytes {
    let new_blocks = blocks.iter().map(|&block| block.into()).collect();
    codec::encode(&PublishedRecord { new_blocks, ..PublishedRecord::default() }).unwrap()
}

/// While `failing`, its tail cannot be read, and an append lands but reports a failure.
struct Faulty<T> {
    inner: T,
    failing: Arc<AtomicBool>,
}

impl<T> Faulty<T> {
    fn check(&self) -> Result<()> {
        let error = Error::Unavailable { service: "the log", reason: "timed out".into() };
        if self.failing.load(SeqCst) { Err(error) } else { Ok(()) }
    }
}

#[async_trait]
impl Log for Faulty<Arc<dyn Log>> {
    fn name(&self) -> &str {
        self.inner.name()
    }

    async fn writer(&self) -> Result<Box<dyn LogWriter>> {
        Ok(Box::new(Faulty { inner: self.inner.writer().await?, failing: self.failing.clone() }))
    }

    async fn tail(&self, count: usize) -> Result<Tail> {
        self.check()?;
        self.inner.tail(count).await
    }

    fn read(&self, offset: u64) -> BoxStream<'static, Result<Record>> {
        self.inner.read(offset)
    }
}

#[async_trait]
impl LogWriter for Faulty<Box<dyn LogWriter>> {
    async fn append(&mut self, values: Vec<Bytes>) -> Result<()> {
        self.inner.append(values).await?;
        self.check()
    }
}

/// Gives the rig a faulty log, and returns its switch.
fn make_faulty(rig: &mut Rig, failing: bool) -> Arc<AtomicBool> {
    let (inner, failing) = (rig.mesh.published.clone(), Arc::new(AtomicBool::new(failing)));
    rig.mesh.published = Arc::new(Faulty { inner, failing: failing.clone() });
    failing
}

#[tokio::test]
async fn every_block_of_a_long_outage_is_published() {
    let node = ScriptedNode::start(5).await;
    node.finalize(2);
    let rig = Rig::scripted(&[&node]);
    let (publisher, mut log) = rig.open().await;
    publisher.stop().await;
    node.fork(2, 400);
    node.finalize(390);
    let _publisher = rig.start();
    log.reaches(node.head()).await;
    assert_eq!(log.chain, node.blocks_from(2));
    assert_eq!(log.finalized, Some(node.block(390).id()));
}

#[tokio::test]
async fn a_write_that_lands_but_reports_failure_is_not_repeated() {
    let node = ScriptedNode::start(5).await;
    let mut rig = Rig::scripted(&[&node]);
    let failing = make_faulty(&mut rig, false);
    let (publisher, mut log) = rig.open().await;
    failing.store(true, SeqCst);
    node.fork(1, 2);
    publisher.reports("cannot publish").await;
    failing.store(false, SeqCst);
    log.reaches(node.head()).await;
    log.extends(&node).await;
    publisher.is(Health::Ok).await;
}

#[tokio::test]
async fn nothing_is_published_until_the_tail_has_been_read() {
    let node = ScriptedNode::start(5).await;
    let mut rig = Rig::scripted(&[&node]);
    let (publisher, mut log) = rig.open().await;
    publisher.stop().await;
    let failing = make_faulty(&mut rig, true);
    let (head, publisher) = (node.extend(1), rig.start());
    publisher.reports("cannot publish").await;
    failing.store(false, SeqCst);
    assert_eq!(log.next().await.added, [head]);
}

#[tokio::test]
async fn a_log_that_retention_has_emptied_continues_from_the_confirmed_head() {
    let node = ScriptedNode::start(10).await;
    let (mut rig, empty) = (Rig::scripted(&[&node]), Rig::scripted(&[]));
    let (publisher, log) = rig.open().await;
    publisher.stop().await;
    let BlockRef { number, hash, parent_hash, .. } = node.head();
    let (hash, parent_hash) = (hash_bytes(hash), hash_bytes(parent_hash));
    let head = HeadRecord { number, hash, parent_hash, finalized: log.finalized.map(Into::into) };
    let put = Change::Put(rig.mesh.directory.key(keys::HEAD), codec::encode(&head).unwrap(), None);
    rig.mesh.directory.registry.transact(vec![], vec![put]).await.unwrap();
    rig.mesh.published = empty.mesh.published.clone();

    node.fork(3, 5);
    let (_publisher, mut log) = (rig.start(), Reader::new(&rig.mesh, 0, log.chain));
    assert_eq!(log.next().await.added, node.blocks_from(8));
}

#[tokio::test]
async fn it_takes_over_from_leafages_writer_despite_overlapping_and_unreadable_records() {
    let node = ScriptedNode::start(6).await;
    let (rig, blocks) = (Rig::scripted(&[&node]), node.blocks_from(0));
    let records = vec![plain(&blocks[..4]), plain(&blocks[3..]), Bytes::from_static(b"junk")];
    rig.mesh.published.writer().await.unwrap().append(records).await.unwrap();
    node.fork(4, 2);
    let (_publisher, mut log) = (rig.start(), Reader::new(&rig.mesh, 3, blocks));
    assert_eq!(log.next().await.added, node.blocks_from(3));
}

#[tokio::test]
async fn once_fenced_it_reads_what_the_other_writer_appended() {
    let node = ScriptedNode::start(5).await;
    let rig = Rig::scripted(&[&node]);
    let (_publisher, log) = rig.open().await;
    let rival = node.side_branch(node.head(), 1);
    rig.mesh.published.writer().await.unwrap().append(vec![plain(&[rival])]).await.unwrap();
    let (mut log, head) =
        (Reader::new(&rig.mesh, 2, [log.chain, vec![rival]].concat()), node.extend(1));
    let change = log.next().await;
    assert_eq!((change.dropped, change.added), (vec![rival], vec![head]));
}

#[tokio::test]
async fn a_registry_that_has_lost_its_data_gets_its_epoch_back_from_the_log() {
    let node = ScriptedNode::start(5).await;
    let (mut rig, blank) = (Rig::scripted(&[&node]), Rig::scripted(&[]));
    let violation = Violation { finalized: node.block(1).id(), conflicting: node.block(2).id() };
    rig.mesh.directory.halt(violation, "checker", 0).await.unwrap();
    rig.mesh.directory.recover().await.unwrap();
    let (publisher, mut log) = rig.open().await;
    publisher.stop().await;

    rig.mesh.directory = blank.mesh.directory.clone();
    let _publisher = rig.start();
    log.extends(&node).await;
    assert_eq!((log.epoch, rig.mesh.directory.watch().borrow().epoch), (1, 1));
}
