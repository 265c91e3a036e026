//! Refuses state that is older, and ranges that are longer, than the operator allows.

use futures::future::{Either, ready};

use super::{Next, Outcome, Pin, Query};
use crate::{error::Error, rpc::Data};

pub(super) fn limit<S: Next<Query>>(query: Query, next: S) -> impl Future<Output = Outcome> {
    match refusal(&query) {
        None => Either::Left(next.run(query)),
        Some(reason) => Either::Right(ready(Err(Error::OverLimit(reason)))),
    }
}

fn refusal(query: &Query) -> Option<String> {
    let (Pin::Blocks(span), config) = (query.pin, query.chain().config.load()) else { return None };
    if let Some(most) = config.max_block_range.filter(|most| span.last - span.first >= *most) {
        return Some(format!("the block range is over this gateway's limit of {most} blocks"));
    }
    let recent = config.recent_blocks.filter(|_| query.method.spec.data == Data::State)?;
    let old =
        span.first.saturating_add(recent) < query.chain().view.load().as_ref()?.chain.tip().number;
    old.then(|| format!("this gateway serves state only for the last {recent} blocks"))
}
