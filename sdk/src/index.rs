//! Shorthands for `IndexService`.

use std::io::Write;

use crate::{
    Connection, Remote,
    query::MAX_REPLY_BYTES,
    v1::{IndexedLog, index_service_client::IndexServiceClient},
};

impl Remote {
    /// A client for indexed logs and views. Its clones share one connection. Needs a tokio runtime.
    pub fn index(&self) -> IndexServiceClient<Connection> {
        IndexServiceClient::new(self.connect()).max_decoding_message_size(MAX_REPLY_BYTES)
    }
}

fn write_hex(out: &mut Vec<u8>, before: &str, bytes: &[u8]) {
    let digit = |nibble: u8| b"0123456789abcdef"[usize::from(nibble)];
    out.extend_from_slice(before.as_bytes());
    out.extend_from_slice(b"\"0x");
    out.extend(bytes.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]));
    out.push(b'"');
}

fn write_quantity(out: &mut Vec<u8>, name: &str, value: u64) {
    // Writing to a vector cannot fail.
    let _ = write!(out, r#","{name}":"{value:#x}""#);
}

impl IndexedLog {
    /// Appends the object that `eth_getLogs` gives for this log.
    pub fn write_json(&self, out: &mut Vec<u8>) {
        let (Some(block), Some(log)) = (&self.block, &self.log) else {
            return out.extend_from_slice(b"null");
        };
        write_hex(out, r#"{"address":"#, &log.address);
        out.extend_from_slice(br#","topics":["#);
        for (at, topic) in log.topics.iter().enumerate() {
            write_hex(out, if at == 0 { "" } else { "," }, topic);
        }
        write_hex(out, r#"],"data":"#, &log.data);
        write_hex(out, r#","blockHash":"#, &block.hash);
        write_quantity(out, "blockNumber", block.number);
        if self.timestamp != 0 {
            write_quantity(out, "blockTimestamp", self.timestamp);
        }
        write_hex(out, r#","transactionHash":"#, &log.transaction_hash);
        write_quantity(out, "transactionIndex", log.transaction_index.into());
        write_quantity(out, "logIndex", log.log_index.into());
        out.extend_from_slice(br#","removed":false}"#);
    }
}
