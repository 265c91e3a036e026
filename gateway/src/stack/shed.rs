//! Refuses calls while too many of a chain's are waiting for its backends.

use super::{Next, Outcome, Query};
use crate::{backend::InFlight, error::Error, state::ChainState};

pub(super) fn admit(chain: &ChainState) -> Result<InFlight<'_>, Error> {
    let (admitted, others) = InFlight::enter(&chain.in_flight);
    (others < chain.config.load().limits.calls_in_flight)
        .then_some(admitted)
        .ok_or(Error::Overloaded)
}

pub(super) async fn shed(query: Query, next: impl Next<Query>) -> Outcome {
    let chain = query.client.chain.clone();
    let _admitted = admit(&chain)?;
    next.run(query).await
}
