//! A reader of the published log that refuses whatever breaks its contract.

use futures::{StreamExt, stream::BoxStream};
use sapwood_chain::{BlockId, BlockRef};
use sapwood_mesh::{Mesh, Objects, Record, Result, codec};
use sapwood_sdk::v1::PublishedRecord;
use sapwood_tests::{ScriptedChain, within};

/// What one record did.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Change {
    pub(crate) dropped: Vec<BlockRef>,
    pub(crate) added: Vec<BlockRef>,
}

pub(crate) struct Reader {
    records: BoxStream<'static, Result<Record>>,
    objects: Objects,
    /// The records, folded.
    pub(crate) chain: Vec<BlockRef>,
    pub(crate) finalized: Option<BlockId>,
    pub(crate) epoch: u64,
    pub(crate) reorgs: usize,
}

impl Reader {
    /// Reads from `offset`, where the records before it fold to `chain`.
    pub(crate) fn new(mesh: &Mesh, offset: u64, chain: Vec<BlockRef>) -> Self {
        let (records, objects) = (mesh.published.read(offset), mesh.objects.clone());
        Self { records, objects, chain, finalized: None, epoch: 0, reorgs: 0 }
    }

    pub(crate) async fn next(&mut self) -> Change {
        let record = within("a record", self.records.next()).await.unwrap().unwrap();
        let record: PublishedRecord = codec::decode(&record.value).unwrap();
        let dropped = BlockRef::parse_all(&record.drop_blocks).unwrap();
        let added = BlockRef::parse_all(&record.new_blocks).unwrap();

        assert!(!added.is_empty());
        assert_eq!(self.chain.split_off(self.chain.len() - dropped.len()), dropped);
        for &block in &added {
            assert!(self.chain.last().is_none_or(|tip| block.parent() == Some(tip.id())));
            let header = self.objects.header(block.hash).await.unwrap();
            assert_eq!(BlockRef::try_from(&header.expect("a stored header")).unwrap(), block);
            self.chain.push(block);
        }
        let finalized = BlockId::parse_optional(&record.finalized).unwrap();
        let holds = |id: BlockId| self.chain.iter().any(|block| block.id() == id);
        assert!(finalized.is_none_or(holds) && record.epoch >= self.epoch);
        if let Some(before) = self.finalized.filter(|_| record.epoch == self.epoch) {
            assert!(holds(before) && finalized.is_some_and(|now| now.number >= before.number));
        }
        (self.finalized, self.epoch) = (finalized, record.epoch);
        self.reorgs += usize::from(!dropped.is_empty());
        Change { dropped, added }
    }

    /// Reads until `head` is the tip.
    pub(crate) async fn reaches(&mut self, head: BlockRef) {
        while self.chain.last() != Some(&head) {
            self.next().await;
        }
    }

    /// Adds a block, which must be all that the next record holds.
    pub(crate) async fn extends(&mut self, chain: &ScriptedChain) -> BlockRef {
        let head = chain.extend(1);
        assert_eq!(self.next().await, Change { dropped: vec![], added: vec![head] });
        head
    }
}
