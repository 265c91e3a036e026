//! What passes through the stack.

use std::sync::Arc;

use alloy_primitives::B256;
use bytes::Bytes;
use sapwood_chain::BlockId;
use sapwood_sdk::v1::Pool;
use sapwood_upstream::{Cause, Reply};

use crate::{
    access::Caller,
    backend::{Backend, Need},
    error::Error,
    head::View,
    rpc::{Form, Method, NodeKind, Route, Target, Template},
    state::ChainState,
    watching::Message,
};

/// Who is asking, and of which chain.
#[derive(Clone)]
pub(crate) struct Client {
    pub(crate) chain: Arc<ChainState>,
    /// The only pool to ask.
    pub(crate) pool: Option<Pool>,
    /// Absent when nothing depends on it.
    pub(crate) caller: Option<Arc<Caller>>,
    /// The WebSocket message that the call came in.
    pub(crate) message: Option<Arc<Message>>,
}

/// A call as the client made it.
pub(crate) struct Call {
    pub(crate) client: Client,
    pub(crate) method: Method,
    pub(crate) params: Bytes,
    /// What `latest` means in its batch. A call on its own takes the current view.
    pub(crate) view: Option<Arc<View>>,
    /// It is being run again, and has been counted already.
    pub(crate) is_repeat: bool,
}

/// A call whose block is settled.
#[derive(Clone)]
pub(super) struct Query {
    pub(super) client: Client,
    pub(super) method: Method,
    pub(super) template: Template,
    pub(super) pin: Pin,
    /// The only backends to ask, in place of the chain's.
    pub(super) only: Option<Arc<Vec<Arc<Backend>>>>,
    /// It asks what became of a sent transaction, and is as late to be shed as the sending.
    pub(super) precious: bool,
}

/// What a query's answer is tied to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Pin {
    /// No block.
    Nothing,
    /// The mempool of a backend that has reached this height.
    Pending(u64),
    /// A backend that has reached this head.
    Head(BlockId),
    /// Canonical blocks.
    Blocks(Span),
    /// A block of another branch.
    Orphan(BlockId),
}

/// A run of canonical blocks; usually one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Span {
    pub(super) first: u64,
    pub(super) last: u64,
    /// The last block's hash, unless it is older than the view.
    pub(super) hash: Option<B256>,
    /// The last block, or its oldest descendant in the view: while that is canonical, these are.
    pub(super) anchor: BlockId,
    pub(super) is_final: bool,
    pub(super) epoch: u64,
}

/// A query, and the backend to put it to.
#[derive(Clone)]
pub(super) struct Attempt {
    pub(super) query: Arc<Query>,
    pub(super) backend: Arc<Backend>,
    pub(super) cause: Cause,
}

/// A reply for the client.
#[derive(Clone)]
pub(crate) struct Answer {
    pub(crate) reply: Reply,
    pub(crate) served: Served,
    /// The block that it was answered at. The hash is absent for one older than the view.
    pub(crate) block: Option<(u64, Option<B256>)>,
}

/// What gave an answer.
#[derive(Clone)]
pub(crate) enum Served {
    Local,
    Cache,
    Disk,
    Index,
    /// An identical call that was under way.
    Merged,
    Backend(Arc<Backend>),
}

pub(crate) type Outcome = Result<Answer, Error>;

impl Answer {
    pub(super) fn new(reply: Reply, served: Served) -> Self {
        Self { reply, served, block: None }
    }

    /// The gateway's own result.
    pub(crate) fn local(json: impl Into<Bytes>) -> Self {
        Self::new(Reply::Result(json.into()), Served::Local)
    }

    pub(super) fn result(&self) -> Option<&Bytes> {
        match &self.reply {
            Reply::Result(json) if !self.reply.is_null() => Some(json),
            _ => None,
        }
    }
}

impl Served {
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Local => "local",
            Self::Disk => "disk",
            Self::Cache => "hit",
            Self::Index => "index",
            Self::Merged => "merged",
            Self::Backend(backend) => match backend.pool() {
                Pool::Unspecified => "upstream",
                Pool::State => "state",
                Pool::Archive => "archive",
                Pool::Native => "native",
                Pool::Fallback => "fallback",
            },
        }
    }
}

impl Span {
    /// `last` must not be above the view's tip.
    pub(super) fn new(first: u64, last: u64, view: &View) -> Self {
        let hash = view.chain.get(last).map(|block| block.hash);
        let anchor = view.chain.get(last).unwrap_or(view.chain.root()).id();
        Self { first, last, hash, anchor, is_final: view.chain.is_final(last), epoch: view.epoch }
    }
}

impl Query {
    /// A query whose params are sent as they are.
    pub(super) fn verbatim(client: Client, method: Method, params: Bytes, pin: Pin) -> Self {
        Self {
            client,
            method,
            template: Template::verbatim(params),
            pin,
            only: None,
            precious: false,
        }
    }

    /// The same query, for this backend alone.
    pub(super) fn only_to(&self, backend: Arc<Backend>) -> Self {
        Self { only: Some(Arc::new(vec![backend])), ..self.clone() }
    }

    pub(super) fn chain(&self) -> &ChainState {
        &self.client.chain
    }

    pub(super) fn need(&self) -> Need {
        let spec = self.method.spec;
        let oldest = |first: u64| Some(first.saturating_sub(spec.replays.into()));
        let (lowest, highest) = match self.pin {
            Pin::Nothing => (None, None),
            Pin::Pending(number) | Pin::Head(BlockId { number, .. }) => (None, Some(number)),
            Pin::Blocks(span) => (oldest(span.first), Some(span.last)),
            Pin::Orphan(block) => (oldest(block.number), None),
        };
        let pending = matches!(self.pin, Pin::Pending(_));
        Need { method: self.method.clone(), lowest, highest, pending, pool: self.client.pool }
    }
}

impl Attempt {
    /// How to name the block to this backend: by hash wherever that is understood.
    pub(super) fn target(&self) -> Option<Target> {
        let span = match self.query.pin {
            Pin::Blocks(span) => span,
            Pin::Orphan(block) => return Some(Target::Hash(block.hash)),
            _ => return None,
        };
        let status = self.backend.status();
        let understood = match self.query.method.spec.route {
            Route::Block(_, Form::Any | Form::Member) => status.takes_hashes,
            Route::Block(_, Form::NumberSafest) => status.kind == Some(NodeKind::Sapwood),
            Route::Block(_, Form::Number(by_hash)) => by_hash.is_some(),
            Route::Block(..) => true,
            Route::Range { takes_hash } => takes_hash && span.first == span.last,
            _ => false,
        };
        let hash = span.hash.filter(|_| understood);
        Some(hash.map_or(Target::Numbers(span.first, span.last), Target::Hash))
    }
}
