//! The objects that are stored for every block: its header and its logs.

use bytes::Bytes;
use prost::Message;
use sapwood_sdk::v1;

use super::{Attempt, Encoding, MAX_OBJECT_BYTES, gunzip, gzip};

/// Headers take a few KiB; some chains put their validators' signatures in `extraData`.
const MAX_HEADER_BYTES: usize = 4 << 20;

impl Encoding for v1::Header {
    const NAME: &'static str = "a header";

    fn to_stored(&self) -> Attempt<Vec<u8>> {
        gzip(self.json.as_bytes(), MAX_HEADER_BYTES)
    }

    fn from_stored(bytes: &[u8]) -> Attempt<Self> {
        Ok(sapwood_chain::json::header(&gunzip(bytes, MAX_HEADER_BYTES)?)?)
    }
}

impl Encoding for v1::BlockLogs {
    const NAME: &'static str = "a block's logs";

    fn to_stored(&self) -> Attempt<Vec<u8>> {
        gzip(&self.encode_to_vec(), MAX_OBJECT_BYTES)
    }

    fn from_stored(bytes: &[u8]) -> Attempt<Self> {
        Ok(Self::decode(Bytes::from(gunzip(bytes, MAX_OBJECT_BYTES)?))?)
    }
}
