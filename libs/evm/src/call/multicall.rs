//! Leafage's `eth_multiCall` and `contractMultiCall`: many calls, each on the same untouched state.

use std::time::Instant;

use alloy_primitives::{Address, B256, Bytes, U256};
use alloy_sol_types::SolValue;
use revm::Database;
use serde::{Serialize, Serializer, ser::SerializeMap};

use super::{CallError, CallRequest, Session};

/// The address that stands for the chain's own currency, as if it were an ERC-20 token.
const NATIVE_TOKEN: Address = Address::repeat_byte(0xee);
/// What an item takes once it is written as JSON, apart from its data.
const ITEM_BYTES: usize = 256;

/// The two multicalls differ in their keys' case and their items' codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// `eth_multiCall`.
    Eth,
    /// `contractMultiCall`.
    Contract,
}

impl Dialect {
    fn pick<T>(self, eth: T, contract: T) -> T {
        match self {
            Self::Eth => eth,
            Self::Contract => contract,
        }
    }
}

/// A multicall's result.
#[derive(Debug, Serialize)]
pub struct Multicall {
    results: Vec<Item>,
    stats: Stats,
}

#[derive(Clone, Debug)]
struct Item {
    dialect: Dialect,
    code: i32,
    error: String,
    output: Bytes,
    gas_used: u64,
    seconds: f64,
}

impl Serialize for Item {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let mut map = to.serialize_map(None)?;
        map.serialize_entry("code", &self.code)?;
        map.serialize_entry("err", &self.error)?;
        map.serialize_entry(self.dialect.pick("fromCache", "from_cache"), &false)?;
        map.serialize_entry("result", &self.output)?;
        map.serialize_entry(self.dialect.pick("gasUsed", "gas_used"), &self.gas_used)?;
        map.serialize_entry(self.dialect.pick("timeCost", "time_cost"), &self.seconds)?;
        map.end()
    }
}

/// The block that a multicall or a simulation ran on, and whether all of it succeeded.
#[derive(Debug)]
pub(super) struct Stats {
    /// `None` for a simulation.
    dialect: Option<Dialect>,
    number: u64,
    hash: B256,
    time: u64,
    success: bool,
}

impl Serialize for Stats {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let dialect = self.dialect.unwrap_or(Dialect::Contract);
        let mut map = to.serialize_map(None)?;
        map.serialize_entry(dialect.pick("blockNum", "block_num"), &self.number)?;
        map.serialize_entry(dialect.pick("blockHash", "block_hash"), &self.hash)?;
        map.serialize_entry(dialect.pick("blockTime", "block_time"), &self.time)?;
        map.serialize_entry("success", &self.success)?;
        if self.dialect.is_some() {
            map.serialize_entry(dialect.pick("cacheEnabled", "cache_enabled"), &false)?;
        }
        map.end()
    }
}

/// An item's output, or its code and message.
type Answer = Result<Bytes, (i32, String)>;

impl Session<'_> {
    /// Runs `requests` in order. With `fast_fail`, those after a failure repeat it.
    pub fn multicall(
        &mut self,
        requests: &[CallRequest],
        dialect: Dialect,
        fast_fail: bool,
    ) -> Result<Multicall, CallError> {
        self.lenient = true;
        self.state.remember_reads();
        let mut results = Vec::<Item>::with_capacity(requests.len());
        for request in requests {
            let item = match results.last().filter(|last| fast_fail && last.code != 0) {
                Some(failed) => Item { code: dialect.pick(-40015, failed.code), ..failed.clone() },
                None => self.item(request, dialect)?,
            };
            self.meter.retain(ITEM_BYTES + 3 * item.output.len() + 2 * item.error.len())?;
            results.push(item);
        }
        let stats = self.stats(Some(dialect), results.iter().all(|item| item.code == 0));
        Ok(Multicall { results, stats })
    }

    pub(super) fn stats(&self, dialect: Option<Dialect>, success: bool) -> Stats {
        let (header, hash) = (&self.base.header, self.base.hash);
        Stats { dialect, number: header.number, hash, time: header.timestamp, success }
    }

    fn item(&mut self, request: &CallRequest, dialect: Dialect) -> Result<Item, CallError> {
        let started = Instant::now();
        let (answer, gas_used) = if request.to == Some(NATIVE_TOKEN) {
            (self.native_token(&request.calldata(), dialect)?, 0)
        } else {
            let outcome = self.run(self.message(request)?, None)?;
            let failure = |error: CallError| {
                let (code, message) = error.for_leafage();
                let reverted = matches!(error, CallError::Reverted(_));
                (dialect.pick(if reverted { -40014 } else { -40013 }, code), message)
            };
            (outcome.result.map_err(failure), outcome.gas_used)
        };
        let (output, (code, error)) = match answer {
            Ok(output) => (output, (0, String::new())),
            Err(failure) => (Bytes::new(), failure),
        };
        Ok(Item {
            dialect,
            code,
            error,
            output,
            gas_used,
            seconds: started.elapsed().as_secs_f64(),
        })
    }

    fn native_token(&mut self, input: &[u8], dialect: Dialect) -> Result<Answer, CallError> {
        self.meter.spend(2_600)?;
        let short = || Ok(Err((dialect.pick(-40000, -32602), "the input is too short".into())));
        let Some((selector, arguments)) = input.split_first_chunk() else { return short() };
        let output = match u32::from_be_bytes(*selector) {
            // balanceOf(address)
            0x70a0_8231 => {
                let Some(word) = arguments.first_chunk() else { return short() };
                let owner = self.state.basic(Address::from_word(B256::new(*word)))?;
                owner.unwrap_or_default().balance.abi_encode()
            }
            // totalSupply()
            0x1816_0ddd => U256::ONE.abi_encode(),
            // decimals()
            0x313c_e567 => U256::from(18).abi_encode(),
            // name() and symbol()
            0x06fd_de03 | 0x95d8_9b41 => "ETH".abi_encode(),
            // The block's height and hash
            0x6c4b_6e28 => (U256::from(self.base.header.number), self.base.hash).abi_encode(),
            other => {
                let message = format!("the native token has no method {other:#010x}");
                return Ok(Err((dialect.pick(-40001, -32601), message)));
            }
        };
        Ok(Ok(output.into()))
    }
}
