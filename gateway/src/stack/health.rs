//! Tells a backend's monitor when a call to it fails. Only the transport counts: a client can choose
//! an error's text, so that never changes a backend's health.

use sapwood_upstream::TransportError;

use super::{Attempt, Next, Outcome};
use crate::{backend::Health, error::Error};

pub(super) async fn report(attempt: Attempt, next: impl Next<Attempt>) -> Outcome {
    let outcome = next.run(attempt.clone()).await;
    if let Err(Error::Backend(error)) = &outcome {
        let (chain, backend) = (attempt.query.chain(), &attempt.backend);
        backend.metrics.failures.inc();
        match error {
            TransportError::Status { status: 429, retry_after } => {
                chain.pause(backend, *retry_after)
            }
            TransportError::Connect(_) => {
                chain.update(backend, |status| status.health = Health::Down(error.to_string()));
                backend.poke();
            }
            TransportError::TooLarge(_) => {}
            _ => {
                backend.penalise();
                backend.poke_after(100);
            }
        }
    }
    outcome
}
