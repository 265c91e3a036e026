//! Shorthands for `QueryService`.

use crate::{
    Connection, Remote,
    v1::{self, BlockSelector, block_selector::Block, query_service_client::QueryServiceClient},
};

/// Gateways limit the size of a reply, so a client need not.
pub(crate) const MAX_REPLY_BYTES: usize = 1 << 30;

impl Remote {
    /// A client for reads of state. Its clones share one connection. Needs a tokio runtime.
    pub fn queries(&self) -> QueryServiceClient<Connection> {
        QueryServiceClient::new(self.connect()).max_decoding_message_size(MAX_REPLY_BYTES)
    }
}

impl BlockSelector {
    /// The latest block, provided that it is this one or descends from it.
    #[must_use]
    pub fn or_later(self) -> Self {
        Self { or_later: true, ..self }
    }

    fn exactly(block: Block) -> Self {
        Self { block: Some(block), or_later: false }
    }
}

impl From<u64> for BlockSelector {
    fn from(number: u64) -> Self {
        Self::exactly(Block::Number(number))
    }
}

impl From<v1::BlockTag> for BlockSelector {
    fn from(tag: v1::BlockTag) -> Self {
        Self::exactly(Block::Tag(tag.into()))
    }
}

impl From<&v1::Header> for BlockSelector {
    fn from(header: &v1::Header) -> Self {
        Self::exactly(Block::Hash(header.hash.clone()))
    }
}

impl From<&v1::BlockId> for BlockSelector {
    fn from(id: &v1::BlockId) -> Self {
        if id.hash.is_empty() {
            id.number.into()
        } else {
            Self::exactly(Block::Hash(id.hash.clone()))
        }
    }
}
