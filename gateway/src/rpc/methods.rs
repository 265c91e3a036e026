//! What the gateway knows of each method: where its block is, what a backend needs to answer it,
//! and what may be done with the answer.

use std::{
    fmt,
    sync::{Arc, LazyLock},
};

use foldhash::HashMap;

/// A call's method.
#[derive(Clone, Debug)]
pub(crate) struct Method {
    pub(crate) spec: &'static Spec,
    /// Its place in the table.
    pub(crate) index: usize,
    /// Its name, when the table does not have it.
    unlisted: Option<Arc<str>>,
}

/// A row of the table.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Spec {
    pub(crate) name: &'static str,
    pub(crate) route: Route,
    pub(crate) data: Data,
    /// It replays transactions, so it needs the parent's state.
    pub(crate) replays: bool,
    /// `null` is a true answer for a block that the backend holds.
    pub(crate) nullable: bool,
    pub(crate) cacheable: bool,
    /// It is costly: it has the longer time limit, and is not hedged.
    pub(crate) heavy: bool,
    /// The least capable kind of backend that has it.
    pub(crate) served_from: NodeKind,
    /// Ordinary nodes usually lack it.
    pub(crate) leafage: bool,
}

/// How a call is tied to a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Route {
    /// By the parameter at this position.
    Block(usize, Form),
    /// By `fromBlock` and `toBlock` in its first parameter, or by `blockHash` if it takes that.
    Range { takes_hash: bool },
    /// By its transaction's block, which the reply names.
    Lookup,
    /// By its transaction's block, which must be looked up first.
    Transaction,
    /// It holds until the next head.
    Head,
    /// It never changes.
    Constant,
    /// It reads something that differs from node to node.
    Node,
    /// It submits a signed transaction.
    Send,
    /// The gateway answers it.
    Local,
    /// It makes, reads or ends a filter or a subscription, which the gateway keeps.
    Watch,
    /// Nothing is known of it: it is forwarded once.
    Unlisted,
}

/// The forms that nodes accept for a method's block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    /// A number or an EIP-1898 object; `latest` when left out.
    Any,
    /// The same from clients, but some nodes take only a number.
    NumberSafest,
    /// A number, or a bare hash.
    NumberOrHash,
    /// Only a number. The method named, if any, does the same by hash.
    Number(Option<&'static str>),
    /// Only a bare hash.
    Hash,
    /// Leafage's `{block_id, type}`; `latest` when left out.
    Context,
    /// The `blockNumber` member of an object; `latest` when left out.
    Member,
}

/// What a backend must have kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Data {
    State,
    Blocks,
    /// Logs and receipts.
    Logs,
    /// The index from a transaction's hash to its block.
    Transactions,
}

/// The kinds of backend. Each has the standard methods of those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum NodeKind {
    Leafage,
    Sapwood,
    Ordinary,
}

impl Data {
    pub(crate) const ALL: [Self; 4] = [Self::State, Self::Blocks, Self::Logs, Self::Transactions];
}

impl fmt::Display for Data {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::State => "state",
            Self::Blocks => "body",
            Self::Logs => "logs",
            Self::Transactions => "transactions",
        })
    }
}

const fn row(name: &'static str, route: Route, data: Data) -> Spec {
    Spec {
        name,
        route,
        data,
        replays: false,
        nullable: false,
        cacheable: true,
        heavy: false,
        served_from: NodeKind::Ordinary,
        leafage: false,
    }
}

const fn state(name: &'static str, position: usize, form: Form) -> Spec {
    row(name, Route::Block(position, form), Data::State)
}

const fn block(name: &'static str, form: Form) -> Spec {
    row(name, Route::Block(0, form), Data::Blocks)
}

const fn by_number(name: &'static str, by_hash: &'static str) -> Spec {
    block(name, Form::Number(Some(by_hash)))
}

const fn replay(name: &'static str, route: Route) -> Spec {
    Spec { replays: true, ..row(name, route, Data::State).heavy() }
}

const fn leafage(name: &'static str, position: usize, form: Form) -> Spec {
    Spec { leafage: true, ..state(name, position, form).from(NodeKind::Leafage) }
}

const fn plain(name: &'static str, route: Route) -> Spec {
    let cacheable = matches!(route, Route::Head | Route::Constant);
    Spec { cacheable, ..row(name, route, Data::Blocks).nullable() }
}

const fn lookup(name: &'static str) -> Spec {
    row(name, Route::Lookup, Data::Transactions).nullable().uncached()
}

impl Spec {
    const fn from(self, served_from: NodeKind) -> Self {
        Self { served_from, ..self }
    }

    const fn nullable(self) -> Self {
        Self { nullable: true, ..self }
    }

    const fn heavy(self) -> Self {
        Self { heavy: true, ..self }
    }

    const fn uncached(self) -> Self {
        Self { cacheable: false, ..self }
    }

    /// Whether running it twice is the same as running it once.
    pub(crate) fn only_reads(&self) -> bool {
        !matches!(self.route, Route::Send | Route::Watch | Route::Unlisted)
    }
}

const UNLISTED: usize = 0;
const HEADER_BY_NUMBER: usize = 1;
const HEADER_BY_HASH: usize = 2;

const TABLE: &[Spec] = {
    use Form::*;
    use NodeKind::{Leafage, Sapwood};
    use Route::*;
    &[
        plain("other", Unlisted),
        // Query nodes answer these with a bare header, so only the gateway itself asks them.
        by_number("eth_getBlockByNumber", "eth_getBlockByHash").from(Leafage),
        block("eth_getBlockByHash", Hash).from(Leafage),
        state("eth_call", 1, Any).from(Leafage),
        state("eth_getBalance", 1, Any).from(Leafage),
        state("eth_getCode", 1, Any).from(Leafage),
        state("eth_getTransactionCount", 1, Any).from(Leafage),
        state("eth_getStorageAt", 2, Any).from(Leafage),
        state("eth_estimateGas", 1, NumberSafest).from(Sapwood),
        state("eth_createAccessList", 1, NumberSafest).from(Sapwood),
        state("eth_simulateV1", 1, Any).heavy(),
        state("eth_getStorageValues", 1, Any),
        state("eth_getProof", 2, Any),
        state("eth_getAccount", 1, Any).nullable(),
        state("eth_getAccountInfo", 1, Any),
        replay("eth_callMany", Block(1, Member)).uncached(),
        by_number("eth_getBlockByNumber", "eth_getBlockByHash"),
        by_number("eth_getBlockTransactionCountByNumber", "eth_getBlockTransactionCountByHash"),
        by_number(
            "eth_getTransactionByBlockNumberAndIndex",
            "eth_getTransactionByBlockHashAndIndex",
        )
        .nullable(),
        by_number(
            "eth_getRawTransactionByBlockNumberAndIndex",
            "eth_getRawTransactionByBlockHashAndIndex",
        )
        .nullable(),
        by_number("eth_getHeaderByNumber", "eth_getHeaderByHash"),
        by_number("eth_getUncleCountByBlockNumber", "eth_getUncleCountByBlockHash"),
        by_number("eth_getUncleByBlockNumberAndIndex", "eth_getUncleByBlockHashAndIndex")
            .nullable(),
        block("eth_getBlockByHash", Hash),
        block("eth_getBlockTransactionCountByHash", Hash),
        block("eth_getTransactionByBlockHashAndIndex", Hash).nullable(),
        block("eth_getRawTransactionByBlockHashAndIndex", Hash).nullable(),
        block("eth_getHeaderByHash", Hash),
        block("eth_getUncleCountByBlockHash", Hash),
        block("eth_getUncleByBlockHashAndIndex", Hash).nullable(),
        block("eth_getBlockAccessList", NumberOrHash).nullable(),
        row("eth_getBlockReceipts", Block(0, NumberOrHash), Data::Logs),
        row("eth_feeHistory", Block(1, Number(None)), Data::Blocks),
        row("eth_getLogs", Range { takes_hash: true }, Data::Logs),
        lookup("eth_getTransactionByHash"),
        lookup("eth_getTransactionReceipt"),
        plain("eth_getRawTransactionByHash", Node),
        plain("debug_getRawTransaction", Node),
        block("debug_getRawHeader", NumberSafest),
        block("debug_getRawBlock", NumberSafest),
        block("debug_getRawBlockAccessList", NumberSafest).nullable(),
        row("debug_getRawReceipts", Block(0, NumberSafest), Data::Logs),
        state("debug_traceCall", 1, Any).heavy().from(Sapwood),
        replay("debug_traceCallMany", Block(1, Member)).uncached(),
        replay("debug_traceBlockByNumber", Block(0, Number(Some("debug_traceBlockByHash")))),
        replay("debug_traceBlockByHash", Block(0, Hash)),
        replay("debug_traceTransaction", Transaction),
        replay("debug_storageRangeAt", Block(0, NumberOrHash)).uncached(),
        replay("debug_executionWitness", Block(0, NumberSafest)).uncached(),
        state("debug_accountRange", 0, Any).heavy().uncached(),
        state("debug_dumpBlock", 0, Number(None)).heavy().uncached(),
        state("trace_call", 2, NumberSafest).heavy(),
        state("trace_rawTransaction", 2, NumberSafest).heavy(),
        state("trace_callMany", 1, NumberSafest).heavy(),
        replay("trace_block", Block(0, NumberSafest)),
        replay("trace_replayBlockTransactions", Block(0, NumberSafest)),
        replay("trace_filter", Range { takes_hash: false }),
        replay("trace_transaction", Transaction).nullable(),
        replay("trace_get", Transaction).nullable(),
        replay("trace_replayTransaction", Transaction).nullable(),
        plain("eth_gasPrice", Head),
        plain("eth_maxPriorityFeePerGas", Head),
        plain("eth_baseFee", Head).from(Leafage),
        plain("eth_blobBaseFee", Head),
        plain("net_version", Constant),
        plain("net_listening", Node),
        plain("net_peerCount", Node),
        plain("web3_clientVersion", Node),
        plain("web3_sha3", Node),
        plain("eth_syncing", Node),
        plain("eth_capabilities", Node),
        plain("eth_config", Node),
        plain("eth_fillTransaction", Node),
        plain("txpool_status", Node),
        plain("txpool_content", Node),
        plain("txpool_contentFrom", Node),
        plain("txpool_inspect", Node),
        plain("debug_getBadBlocks", Node),
        plain("eth_sendRawTransaction", Send),
        plain("eth_sendRawTransactionConditional", Send),
        plain("eth_sendRawTransactionSync", Send),
        plain("eth_chainId", Local),
        plain("eth_blockNumber", Local),
        plain("eth_subscribe", Watch),
        plain("eth_unsubscribe", Watch),
        plain("eth_newFilter", Watch),
        plain("eth_newBlockFilter", Watch),
        plain("eth_getFilterChanges", Watch),
        plain("eth_getFilterLogs", Watch),
        plain("eth_uninstallFilter", Watch),
        plain("getLatestBlock", Local),
        plain("getBlockByHeight", Local),
        plain("getBlockById", Local),
        plain("blockIsValid", Local),
        plain("version", Local),
        leafage("getAddressBalance", 1, Context),
        leafage("getAddressNonce", 1, Context),
        leafage("getAddressCode", 1, Context),
        leafage("getStorageAt", 2, Context),
        leafage("contractMultiCall", 1, Context),
        leafage("estimateGas", 1, Context),
        leafage("eth_multiCall", 1, Any),
        leafage("pre_traceCall", 1, Any).heavy(),
        // These two make up transaction hashes at random.
        leafage("simulateTransactions", 1, Context).heavy().uncached(),
        leafage("pre_traceMany", 1, Any).heavy().uncached(),
    ]
};

/// The number of distinct [`Method::index`] values.
pub(crate) const METHOD_COUNT: usize = TABLE.len();

static BY_NAME: LazyLock<HashMap<&str, usize>> = LazyLock::new(|| {
    let public = TABLE.iter().enumerate().skip(HEADER_BY_HASH + 1);
    public.map(|(index, spec)| (spec.name, index)).collect()
});

impl Method {
    pub(crate) fn named(name: &str) -> Self {
        match BY_NAME.get(name) {
            Some(&index) => Self::at(index),
            None => Self { unlisted: Some(name.into()), ..Self::at(UNLISTED) },
        }
    }

    /// Whether only its case keeps it from being a listed one.
    pub(crate) fn is_miscased(&self) -> bool {
        let listed = |name: &str| BY_NAME.keys().any(|known| known.eq_ignore_ascii_case(name));
        self.unlisted.as_deref().is_some_and(listed)
    }

    /// `eth_getBlockByNumber`, where a header is enough.
    pub(crate) fn header_by_number() -> Self {
        Self::at(HEADER_BY_NUMBER)
    }

    /// `eth_getBlockByHash`, where a header is enough.
    pub(crate) fn header_by_hash() -> Self {
        Self::at(HEADER_BY_HASH)
    }

    fn at(index: usize) -> Self {
        Self { spec: &TABLE[index], index, unlisted: None }
    }

    pub(crate) fn name(&self) -> &str {
        self.unlisted.as_deref().unwrap_or(self.spec.name)
    }
}

/// Whether a method has one of these names, in any case. A trailing `*` matches any ending.
pub(crate) fn matches_any(patterns: &[impl AsRef<str>], name: &str) -> bool {
    patterns.iter().map(AsRef::as_ref).any(|pattern| match pattern.strip_suffix('*') {
        Some(start) => name.get(..start.len()).is_some_and(|own| own.eq_ignore_ascii_case(start)),
        None => name.eq_ignore_ascii_case(pattern),
    })
}
