//! Where only a number could be sent, an answer counts only if the backend is still on the branch.

use sapwood_upstream::QueryError;

use super::{Attempt, Next, Outcome, Pin};
use crate::{error::Error, rpc::Target};

pub(super) async fn verify(attempt: Attempt, next: impl Next<Attempt>) -> Outcome {
    let span = match (attempt.query.pin, attempt.target()) {
        (Pin::Blocks(span), Some(Target::Numbers(..))) if !span.is_final => span,
        _ => return next.run(attempt).await,
    };
    let backend = attempt.backend.clone();
    let answer = next.run(attempt).await?;
    match Box::pin(backend.block_at(span.anchor.number)).await {
        Ok(Some(block)) if block.id() == span.anchor => Ok(answer),
        Err(QueryError::Transport(error)) => Err(error.into()),
        _ => Err(Error::NotHeld(span.last)),
    }
}
