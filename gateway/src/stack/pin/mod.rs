//! Ties a call to one block, and makes sure that the block was still canonical at the end.

mod locate;
mod missing;
mod resolve;

use std::sync::Arc;

use bytes::Bytes;
pub(crate) use locate::Locations;
use resolve::{Found, Resolver};
use sapwood_chain::BlockId;

use super::{Answer, Call, Next, Outcome, Pin, Query, Span, lookup};
use crate::{
    error::Error,
    head::View,
    rpc::{BlockParam, Blocks, Data, Method, Route, Template, positional},
};

/// What pinning a call leads to.
enum Pinned {
    Query(Query),
    /// Its block does not exist, and this is how nodes say so.
    Answered(Answer),
}

impl Call {
    pub(super) async fn view(&self) -> Result<Arc<View>, Error> {
        match &self.view {
            Some(view) => Ok(view.clone()),
            None => self.client.chain.ready_view().await,
        }
    }

    fn verbatim(self, pin: Pin) -> Query {
        Query::verbatim(self.client, self.method, self.params, pin)
    }
}

pub(super) async fn pin(call: Call, next: impl Next<Query>) -> Outcome {
    let (chain, spec) = (call.client.chain.clone(), call.method.spec);
    let taken = match spec.route {
        Route::Block(position, form) => Some(Template::block(&call.params, position, form)?),
        Route::Range { takes_hash } => Some(Template::range(&call.params, takes_hash)?),
        _ => None,
    };
    let query = match taken {
        None => Box::pin(pin_without_block(call, next)).await?,
        Some((template, blocks)) => {
            let view = call.view().await?;
            match resolve::at_once(blocks, &view).filter(|_| chain.check_halt().is_ok()) {
                Some(span) => {
                    let Call { client, method, .. } = call;
                    Query {
                        client,
                        method,
                        template,
                        pin: Pin::Blocks(span),
                        only: None,
                        precious: false,
                    }
                }
                None => match Box::pin(pin_slowly(call, view, template, blocks, next)).await? {
                    Pinned::Query(query) => query,
                    Pinned::Answered(answer) => return Ok(answer),
                },
            }
        }
    };
    let pin = query.pin;
    let mut answer = next.run(query).await?;
    match pin {
        Pin::Blocks(span) => {
            if spec.data != Data::State || spec.leafage || spec.replays {
                chain.await_announcement(span.anchor, span.epoch).await?;
            } else if !chain.keeps(span.anchor, span.epoch) {
                return Err(Error::Dropped);
            }
            answer.block = Some((span.last, span.hash));
        }
        Pin::Orphan(block) => answer.block = Some((block.number, Some(block.hash))),
        _ => {}
    }
    Ok(answer)
}

async fn pin_slowly(
    call: Call,
    view: Arc<View>,
    template: Template,
    blocks: Blocks,
    next: impl Next<Query>,
) -> Result<Pinned, Error> {
    let mut resolver = Resolver { client: &call.client, view, next };
    let (pin, only) = match resolver.resolve(blocks).await? {
        Found::Canonical(span) => (Pin::Blocks(span), None),
        Found::Orphan(block, holders) => (Pin::Orphan(block), Some(Arc::new(holders))),
        Found::Pending => {
            let pin = Pin::Pending(resolver.view.chain.tip().number);
            return Ok(Pinned::Query(call.verbatim(pin)));
        }
        Found::Missing(block) => {
            let head = resolver.view.announced;
            return missing::answer(call.method.spec, block, head).map(Pinned::Answered);
        }
    };
    let Call { client, method, .. } = call;
    Ok(Pinned::Query(Query { client, method, template, pin, only, precious: false }))
}

async fn pin_without_block(call: Call, next: impl Next<Query>) -> Result<Query, Error> {
    let chain = &call.client.chain;
    let route = call.method.spec.route;
    if !matches!(route, Route::Constant | Route::Node) {
        chain.check_halt()?;
    }
    let pin = match route {
        Route::Head | Route::Lookup => Pin::Head(call.view().await?.chain.tip().id()),
        Route::Transaction => match block_of_transaction(&call, next).await? {
            Some(block) => {
                let view = chain.ready_view().await?;
                if !view.keeps(block) {
                    return Err(Error::Dropped);
                }
                Pin::Blocks(Span::new(block.number, block.number, &view))
            }
            None => Pin::Nothing,
        },
        _ => Pin::Nothing,
    };
    Ok(call.verbatim(pin))
}

async fn block_of_transaction(
    call: &Call,
    next: impl Next<Query>,
) -> Result<Option<BlockId>, Error> {
    let Some(params) = positional(&call.params)?.first().map(|hash| format!("[{hash}]")) else {
        return Ok(None);
    };
    let method = Method::named("eth_getTransactionByHash");
    let pin = Pin::Head(call.view().await?.chain.tip().id());
    let query = Query::verbatim(call.client.clone(), method, Bytes::from(params), pin);
    Ok(lookup::block_named(&next.run(query).await?))
}

impl BlockParam {
    /// Whether what it means depends on the head.
    fn is_tag(self) -> bool {
        !matches!(self, Self::Number(_) | Self::Hash { .. })
    }
}
