//! The methods that read state: their parameters, and what each runs.

use alloy_eips::BlockId as BlockParam;
use alloy_primitives::{Address, B256, U64, U256};
use revm::Database;
use sapwood_evm::call::{
    BlockContext, BlockOverrides, CallError, CallRequest, Dialect, Meter, Session, StateOverride,
    TraceOptions,
};
use sapwood_upstream::RpcError;
use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::value::RawValue;
use smallvec::SmallVec;

use super::error;
use crate::state::{ReadError, Reader};

const MOST_CALLS: usize = 10_000;

pub(super) const METHODS: [&str; 18] = [
    "eth_call",
    "eth_estimateGas",
    "eth_createAccessList",
    "eth_getBalance",
    "eth_getCode",
    "eth_getStorageAt",
    "eth_getTransactionCount",
    "debug_traceCall",
    "eth_multiCall",
    "getAddressBalance",
    "getAddressNonce",
    "getAddressCode",
    "getStorageAt",
    "contractMultiCall",
    "simulateTransactions",
    "estimateGas",
    "pre_traceCall",
    "pre_traceMany",
];

pub(super) struct Request {
    pub(super) query: Query,
    pub(super) selector: Selector,
    /// Ordinary nodes lack it, and its errors have Leafage's codes.
    pub(super) is_leafages: bool,
    /// Which parameter names the block.
    pub(super) position: usize,
    /// The transaction of an `eth_call` with no overrides, as it was written.
    pub(super) plain_call: Option<Box<[u8]>>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Selector {
    pub(super) block: BlockParam,
    /// The head, provided that it is that block or descends from it.
    pub(super) or_later: bool,
}

pub(super) enum Query {
    Balance(Address),
    Nonce(Address),
    Code(Address),
    Storage(Address, U256),
    Execute(Work, Option<Box<Overrides>>),
}

pub(super) enum Work {
    One(Box<CallRequest>, Single),
    Many(Vec<CallRequest>, Multiple),
}

pub(super) enum Single {
    Call,
    Estimate,
    LeafageEstimate,
    AccessList,
    Trace(Box<TraceOptions>),
}

#[derive(Clone, Copy)]
pub(super) enum Multiple {
    /// With whether it stops at the first failure.
    Multicall(Dialect, bool),
    Simulate,
    PreTrace,
}

type Overrides = (Option<StateOverride>, Option<BlockOverrides>);

/// Positional parameters.
pub(super) struct Params<'a>(pub(super) SmallVec<[&'a RawValue; 4]>);

impl<'a> Params<'a> {
    pub(super) fn split(json: &'a [u8]) -> Result<Self, RpcError> {
        let json = if json.is_empty() { b"[]" } else { json };
        serde_json::from_slice(json).map(Self).map_err(|_| error(-32602, "non-array args"))
    }

    pub(super) fn optional<T: DeserializeOwned>(
        &self,
        index: usize,
    ) -> Result<Option<T>, RpcError> {
        let parsed = self.0.get(index).map_or(Ok(None), |json| serde_json::from_str(json.get()));
        parsed.map_err(|cause| error(-32602, format!("invalid argument {index}: {cause}")))
    }

    pub(super) fn required<T: DeserializeOwned>(&self, index: usize) -> Result<T, RpcError> {
        let missing = || error(-32602, format!("missing value for required argument {index}"));
        self.optional(index)?.ok_or_else(missing)
    }

    /// Up to 32 bytes of hex, with or without `0x`, in any number of digits.
    fn slot(&self) -> Result<U256, RpcError> {
        let text: String = self.required(1)?;
        let digits = text.strip_prefix("0x").or(text.strip_prefix("0X")).unwrap_or(&text);
        let refuse = |why| error(-32602, format!("{why}: {text:?}"));
        if !digits.bytes().all(|digit| digit.is_ascii_hexdigit()) {
            return Err(refuse("invalid hex in storage key"));
        }
        let slot = U256::from_str_radix(digits, 16).ok().filter(|_| digits.len() <= 64);
        slot.ok_or_else(|| refuse("storage key too long (want at most 32 bytes)"))
    }

    fn overrides(
        &self,
        state: Option<usize>,
        block: Option<usize>,
    ) -> Result<Option<Box<Overrides>>, RpcError> {
        let (state, block) = (state.unwrap_or(usize::MAX), block.unwrap_or(usize::MAX));
        let overrides: Overrides = (self.optional(state)?, self.optional(block)?);
        Ok((overrides.0.is_some() || overrides.1.is_some()).then(|| Box::new(overrides)))
    }
}

#[derive(Deserialize)]
struct LeafageContext {
    block_id: BlockParam,
    r#type: Relation,
}

#[derive(Deserialize, PartialEq)]
enum Relation {
    Equals,
    Contains,
}

impl Request {
    pub(super) fn parse(method: &str, params: &[u8]) -> Result<Self, RpcError> {
        let params = Params::split(params)?;
        let one = |single, state, block| {
            Ok(Query::Execute(
                Work::One(params.required(0)?, single),
                params.overrides(state, block)?,
            ))
        };
        let many = |multiple, state, block| {
            // Counting takes no memory, and a parsed call is far larger than `{}`.
            if params.required::<Vec<IgnoredAny>>(0)?.len() > MOST_CALLS {
                return Err(error(-32005, format!("a request has at most {MOST_CALLS} calls")));
            }
            Ok(Query::Execute(
                Work::Many(params.required(0)?, multiple),
                params.overrides(state, block)?,
            ))
        };
        let multicall =
            |dialect, at| Ok(Multiple::Multicall(dialect, params.optional(at)? == Some(true)));
        let query = match method {
            "eth_call" => one(Single::Call, Some(2), Some(3)),
            "eth_estimateGas" => one(Single::Estimate, Some(2), Some(3)),
            "eth_createAccessList" => one(Single::AccessList, Some(2), None),
            "debug_traceCall" => {
                one(Single::Trace(params.optional(2)?.unwrap_or_default()), None, None)
            }
            "pre_traceCall" => one(Single::Trace(Box::default()), None, None),
            "estimateGas" => one(Single::LeafageEstimate, None, Some(2)),
            "eth_multiCall" => many(multicall(Dialect::Eth, 2)?, None, None),
            "contractMultiCall" => many(multicall(Dialect::Contract, 4)?, Some(3), Some(2)),
            "simulateTransactions" => many(Multiple::Simulate, None, Some(2)),
            "pre_traceMany" => many(Multiple::PreTrace, None, None),
            "eth_getBalance" | "getAddressBalance" => params.required(0).map(Query::Balance),
            "eth_getTransactionCount" | "getAddressNonce" => params.required(0).map(Query::Nonce),
            "eth_getCode" | "getAddressCode" => params.required(0).map(Query::Code),
            "eth_getStorageAt" | "getStorageAt" => {
                Ok(Query::Storage(params.required(0)?, params.slot()?))
            }
            _ => Err(error(
                -32601,
                format!("the method {method:.64} does not exist on a query node"),
            )),
        }?;
        let position = if matches!(query, Query::Storage(..)) { 2 } else { 1 };
        let takes_context = !method.contains('_');
        let selector = match takes_context {
            true => params.optional(position)?.map(|LeafageContext { block_id, r#type }| {
                Selector { block: block_id, or_later: r#type == Relation::Contains }
            }),
            false => params.optional(position)?.map(|block| Selector { block, or_later: false }),
        };
        let is_leafages = takes_context || method.starts_with("pre_") || method == "eth_multiCall";
        let is_plain = matches!(query, Query::Execute(Work::One(_, Single::Call), None));
        let plain_call =
            params.0.first().filter(|_| is_plain).map(|json| json.get().as_bytes().into());
        Ok(Self {
            query,
            selector: selector.unwrap_or_default(),
            is_leafages,
            position,
            plain_call,
        })
    }
}

fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("results have no maps with other keys than strings")
}

impl Query {
    pub(super) fn run<'a>(
        &self,
        block: &'a BlockContext,
        state: &'a mut Reader<'_>,
        meter: Meter<'a>,
    ) -> Result<Vec<u8>, CallError> {
        let unread = |cause: ReadError| CallError::State(cause.into());
        let (work, overrides) = match *self {
            Self::Balance(address) => {
                return Ok(to_json(
                    &state.account(address).map_err(unread)?.unwrap_or_default().balance,
                ));
            }
            Self::Nonce(address) => {
                let account = state.account(address).map_err(unread)?.unwrap_or_default();
                return Ok(to_json(&U64::from(account.nonce)));
            }
            Self::Code(address) => {
                let code = state.basic(address).map_err(unread)?.and_then(|account| account.code);
                return Ok(to_json(&code.map(|code| code.original_bytes()).unwrap_or_default()));
            }
            Self::Storage(address, slot) => {
                return Ok(to_json(&B256::from(state.storage(address, slot).map_err(unread)?)));
            }
            Self::Execute(ref work, ref overrides) => (work, overrides),
        };
        let mut session = Session::new(block, state, meter);
        if let Some((state, block)) = overrides.as_deref() {
            session.apply_overrides(state.as_ref(), block.as_ref())?;
        }
        Ok(match work {
            Work::One(call, Single::Call) => to_json(&session.call(call)?),
            Work::One(call, Single::Estimate) => to_json(&U64::from(session.estimate_gas(call)?)),
            Work::One(call, Single::LeafageEstimate) => {
                to_json(&U64::from(session.estimate_gas_leniently(call)?))
            }
            Work::One(call, Single::AccessList) => to_json(&session.create_access_list(call)?),
            Work::One(call, Single::Trace(options)) => session.trace(call, options)?,
            Work::Many(calls, Multiple::Multicall(dialect, fast_fail)) => {
                to_json(&session.multicall(calls, *dialect, *fast_fail)?)
            }
            Work::Many(calls, Multiple::Simulate) => to_json(&session.simulate(calls)?),
            Work::Many(calls, Multiple::PreTrace) => to_json(&session.pre_trace_many(calls)?),
        })
    }
}
