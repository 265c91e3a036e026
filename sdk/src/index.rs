//! Shorthands for `IndexService`.

use crate::{
    Connection, Remote, query::MAX_REPLY_BYTES, v1::index_service_client::IndexServiceClient,
};

impl Remote {
    /// A client for indexed logs and views. Its clones share one connection. Needs a tokio runtime.
    pub fn index(&self) -> IndexServiceClient<Connection> {
        IndexServiceClient::new(self.connect()).max_decoding_message_size(MAX_REPLY_BYTES)
    }
}
