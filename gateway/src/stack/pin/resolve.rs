//! Finds the block that a tag, number or hash means.

use std::sync::Arc;

use sapwood_chain::{BlockId, json};

use super::locate::{Location, locate};
use crate::{
    backend::Backend,
    error::Error,
    head::View,
    rpc::{BlockParam, Blocks, Method},
    stack::{Client, Next, Pin, Query, Span},
};

/// What a call's block parameter turned out to be.
pub(super) enum Found {
    Canonical(Span),
    /// With the backends that have it.
    Orphan(BlockId, Vec<Arc<Backend>>),
    Pending,
    Missing(BlockParam),
}

/// The usual case, which needs no waiting and no backend.
pub(super) fn at_once(blocks: Blocks, view: &View) -> Option<Span> {
    let height = |block| match block {
        BlockParam::Latest => Some(view.chain.tip().number),
        BlockParam::Number(number) => Some(number).filter(|&n| n <= view.chain.tip().number),
        BlockParam::Hash { hash, .. } => view.chain.find(hash).map(|block| block.number),
        _ => None,
    };
    let (first, last) = match blocks {
        Blocks::Exactly(block) => height(block).map(|number| (number, number))?,
        Blocks::AtLeast(block) => height(block).map(|_| view.chain.tip().number).map(|n| (n, n))?,
        Blocks::Range(from, to) => (height(from)?, height(to)?),
    };
    (first <= last).then(|| Span::new(first, last, view))
}

pub(super) struct Resolver<'a, S> {
    pub(super) client: &'a Client,
    /// It moves on, along the same branch, when the call names a newer block.
    pub(super) view: Arc<View>,
    pub(super) next: S,
}

impl<S: Next<Query>> Resolver<'_, S> {
    pub(super) async fn resolve(&mut self, blocks: Blocks) -> Result<Found, Error> {
        match blocks {
            Blocks::Exactly(block) => self.one(block).await,
            Blocks::AtLeast(block) => match self.one(block).await? {
                Found::Canonical(_) => self.one(BlockParam::Latest).await,
                Found::Orphan(..) => Err(Error::NotCanonical),
                found => Ok(found),
            },
            Blocks::Range(from, to) => self.range(from, to).await,
        }
    }

    async fn range(&mut self, from: BlockParam, to: BlockParam) -> Result<Found, Error> {
        let reversed = || Error::InvalidParams("invalid block range params".into());
        if matches!((from, to), (BlockParam::Number(from), BlockParam::Number(to)) if from > to) {
            return Err(reversed());
        }
        let first = match self.one(from).await? {
            Found::Canonical(span) => span.first,
            Found::Missing(BlockParam::Number(_)) if to.is_tag() => return Err(reversed()),
            found => return Ok(found),
        };
        // The range must be pinned, or a backend could cut it short unnoticed.
        let to = if matches!(to, BlockParam::Pending) { BlockParam::Latest } else { to };
        match self.one(to).await? {
            Found::Canonical(span) if first > span.last => Err(reversed()),
            Found::Canonical(span) => Ok(Found::Canonical(Span { first, ..span })),
            found => Ok(found),
        }
    }

    async fn one(&mut self, block: BlockParam) -> Result<Found, Error> {
        let chain = &self.client.chain;
        if block.is_tag() {
            chain.check_halt()?;
        }
        let tip = self.view.chain.tip().number;
        let (number, hash) = match block {
            BlockParam::Pending => return Ok(Found::Pending),
            BlockParam::Latest => (Some(tip), None),
            BlockParam::Finalized => (self.view.chain.finalized().map(|block| block.number), None),
            BlockParam::Safe => (self.safe().await?, None),
            BlockParam::Number(number) if number <= tip => (Some(number), None),
            BlockParam::Number(number) => {
                chain.check_halt()?;
                (self.advance(chain.await_height(number).await)?.then_some(number), None)
            }
            BlockParam::Hash { hash, require_canonical } => {
                match locate(chain, hash, &self.view).await? {
                    Location::Canonical(number, view) => {
                        self.advance(Some(view))?;
                        (Some(number), Some(hash))
                    }
                    Location::Orphan(..) if require_canonical => return Err(Error::NotCanonical),
                    Location::Orphan(block, holders) => return Ok(Found::Orphan(block, holders)),
                    Location::Unknown => (None, None),
                }
            }
        };
        let Some(number) = number else { return Ok(Found::Missing(block)) };
        let span = Span::new(number, number, &self.view);
        Ok(Found::Canonical(Span { hash: hash.or(span.hash), ..span }))
    }

    /// Takes a newer view, if there is one, and says whether there was.
    fn advance(&mut self, newer: Option<Arc<View>>) -> Result<bool, Error> {
        let Some(newer) = newer else { return Ok(false) };
        if newer.epoch != self.view.epoch || !newer.keeps(self.view.chain.tip().id()) {
            return Err(Error::Dropped);
        }
        self.view = newer;
        Ok(true)
    }

    /// A backend's `safe` block where it is on the confirmed chain, and never below the finalized one.
    async fn safe(&self) -> Result<Option<u64>, Error> {
        let (chain, tip) = (&self.view.chain, self.view.chain.tip().id());
        let (method, params) = (Method::named("eth_getBlockByNumber"), r#"["safe",false]"#.into());
        let query = Query::verbatim(self.client.clone(), method, params, Pin::Head(tip));
        let told = match self.next.run(query).await {
            Ok(answer) => answer.result().and_then(|block| json::block_ref(block).ok()),
            Err(Error::Unsupported { .. }) => None,
            Err(error) => return Err(error),
        };
        let told = told.filter(|block| block.number > tip.number || self.view.keeps(block.id()));
        let finalized = chain.finalized().map(|block| block.number);
        Ok(told.map(|block| block.number.min(tip.number)).max(finalized))
    }
}
