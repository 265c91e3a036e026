//! JSON-RPC's subscriptions and filters. Both are positions in the confirmed stream, so neither
//! depends on one backend.

mod criteria;
pub(crate) mod filters;
mod pending;
mod subscriptions;

pub(crate) use filters::Filters;
pub(crate) use pending::Pending;
pub(crate) use subscriptions::{Message, Notifications, Subscriptions};
use tokio::time::timeout_at;

use crate::{error::Error, state::ChainState, stream::Position};

fn new_id() -> String {
    // Some clients read an id as a number and write it back, which drops leading zeros.
    format!("{:#x}", rand::random::<u128>() | 1 << 127)
}

/// The id that is a call's only argument.
fn id_in(params: &[u8]) -> Result<String, Error> {
    let (id,): (String,) = serde_json::from_slice(params)
        .map_err(|_| Error::InvalidParams("expected one id".into()))?;
    Ok(id.to_ascii_lowercase())
}

/// Where a new filter or subscription starts.
async fn head(chain: &ChainState) -> Result<Position, Error> {
    chain.check_halt()?;
    let mut confirmed = chain.confirmed.subscribe();
    let known = timeout_at(chain.wait_deadline(), confirmed.wait_for(Option::is_some)).await;
    let tip = known
        .ok()
        .and_then(Result::ok)
        .and_then(|confirmed| Some(confirmed.as_ref()?.chain.tip().id()));
    tip.map(Position::at).ok_or(Error::Unavailable("the confirmation of blocks"))
}
