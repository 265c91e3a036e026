//! The objects that are stored for every block: its header and its logs.

use bytes::Bytes;
use prost::{
    Message,
    encoding::{DecodeContext, decode_key, skip_field},
};
use sapwood_sdk::v1;

use super::{Attempt, Encoding, MAX_OBJECT_BYTES, gunzip, gzip};

/// Headers take a few KiB; some chains put their validators' signatures in `extraData`.
const MAX_HEADER_BYTES: usize = 4 << 20;

/// The emptiest log takes 375 gas.
const MAX_LOGS: usize = 1 << 20;
const MAX_TOPICS: usize = 4;
/// The numbers of the fields `BlockLogs.logs` and `Log.topics`.
const LOGS: u32 = 1;
const TOPICS: u32 = 2;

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
        let plain = Bytes::from(gunzip(bytes, MAX_OBJECT_BYTES)?);
        // Two bytes can decode to a hundred, so they are counted first.
        each_field(&plain, (LOGS, "logs", MAX_LOGS), |mut log| {
            prost::decode_length_delimiter(&mut log)?;
            each_field(log, (TOPICS, "topics in a log", MAX_TOPICS), |_| Ok(()))
        })?;
        Ok(Self::decode(plain)?)
    }
}

/// Visits each value of one field of a message, and refuses more than `most` of them.
fn each_field(
    mut message: &[u8],
    (number, name, most): (u32, &str, usize),
    visit: impl Fn(&[u8]) -> Attempt<()>,
) -> Attempt<()> {
    let mut count = 0;
    while !message.is_empty() {
        let ((tag, kind), value) = (decode_key(&mut message)?, message);
        skip_field(kind, tag, &mut message, DecodeContext::default())?;
        if tag == number {
            count += 1;
            if count > most {
                return Err(format!("it has more than {most} {name}").into());
            }
            visit(&value[..value.len() - message.len()])?;
        }
    }
    Ok(())
}
