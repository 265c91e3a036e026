//! Takes a block's objects from a Leafage write node.

use alloy_primitives::{B256, Bytes};
use sapwood_chain::BlockId;
use sapwood_evm::StateDiff;
use sapwood_upstream::{Client, QueryError};
use serde::Deserialize;
use serde_json::{json, value::RawValue};

use super::{Fault, Made};

#[derive(Deserialize)]
struct Traced {
    block_file: Box<RawValue>,
    header: Header,
    state_diff: Bytes,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Header {
    hash: B256,
    state_root: B256,
}

pub(super) async fn fetch(client: &Client, id: BlockId) -> Result<Made, Fault> {
    let Traced { block_file, header, state_diff } =
        client.query("trace_debankBlock", json!([id.hash])).await?;
    if header.hash != id.hash {
        return Err(QueryError::Unexpected(format!("it gave block {}", header.hash)).into());
    }
    let diff = Some(state_diff.to_vec()).filter(|rlp| !rlp.is_empty());
    match diff.as_deref().map(StateDiff::from_rlp) {
        Some(Err(error)) => {
            Err(Fault::Unavailable(format!("its state diff is malformed: {error}")))
        }
        Some(Ok(diff)) if diff.root != header.state_root && !header.state_root.is_zero() => {
            Err(Fault::Diverged(format!("its diff leads to the state root {}", diff.root)))
        }
        _ => {
            let new_root = diff.is_some().then_some(header.state_root);
            Ok(Made { diff, new_root, file: block_file.get().into() })
        }
    }
}
