//! Published contracts for the heavy calls: Multicall3, and a Uniswap V3 pool with its quoter.
//! They are deployed on an anvil, whose state then goes into a genesis file.

use std::{collections::BTreeMap, process::Command};

use alloy_primitives::{Address, B256, Bytes, U256, aliases::*, hex};
use alloy_sol_types::{SolCall, SolValue, sol};
use flate2::read::GzDecoder;
use sapwood_tests::{Anvil, tool};
use serde::Deserialize;
use serde_json::{Value, json};

sol! {
    struct Call3 { address target; bool allowFailure; bytes callData; }
    struct Outcome { bool success; bytes returnData; }
    function aggregate3(Call3[] calls) returns (Outcome[]);

    struct Swap { address tokenIn; address tokenOut; uint256 amountIn; uint24 fee; uint160 limit; }
    function quoteExactInputSingle(Swap swap);
    function createPool(address a, address b, uint24 fee);
    function initialize(uint160 price);
    function mint(address owner, int24 lower, int24 upper, uint128 amount, bytes data);
}

const PAIR: [Address; 2] = [Address::repeat_byte(0xa0), Address::repeat_byte(0xa1)];
const FEE: U24 = U24::from_limbs([3000]);
/// Answers every call with a number that rises as gas is spent, so a pool always finds itself paid.
const OBLIGING: [u8; 11] = hex!("5a19 60801b 5f52 60205ff3");

pub(crate) struct Contracts {
    pub(crate) multicall3: Address,
    pub(crate) quoter: Address,
    /// Their accounts, as a genesis file has them.
    pub(crate) accounts: Vec<(Address, Value)>,
}

/// The input of a quote that crosses several of the pool's ticks.
pub(crate) fn quote(variant: u64) -> Vec<u8> {
    let ([token_in, token_out], amount) = (PAIR, U256::from((100 + variant) * 10u64.pow(15)));
    let swap = Swap {
        tokenIn: token_in,
        tokenOut: token_out,
        amountIn: amount,
        fee: FEE,
        limit: U160::ZERO,
    };
    quoteExactInputSingleCall { swap }.abi_encode()
}

pub(crate) async fn deploy() -> Contracts {
    let anvil = Anvil::start_with(&["--hardfork", "cancun", "--auto-impersonate"]).await;
    let address = |value: &Value| serde_json::from_value::<Address>(value.clone());
    let create = async |name: &str, arguments: &[u8]| {
        let code = Command::new(tool("contracts")).arg(name).output().expect("its code").stdout;
        let input = format!("{}{}", String::from_utf8_lossy(&code).trim(), hex::encode(arguments));
        address(&anvil.transact(json!({ "input": input })).await["contractAddress"])
            .expect("an address")
    };
    let multicall3 = create("Multicall3", &[]).await;
    let factory = create("UniswapV3Factory", &[]).await;
    let quoter = create("lens/QuoterV2", &(factory, Address::ZERO).abi_encode()).await;

    let [a, b] = PAIR;
    for token in PAIR {
        anvil.rpc().call("anvil_setCode", json!([token, Bytes::from(OBLIGING)])).await;
        anvil.rpc().call("anvil_setBalance", json!([token, U256::from(u64::MAX)])).await;
    }
    let send = async |to: Address, input: Vec<u8>| {
        let input = Bytes::from(input);
        anvil.transact(json!({ "from": a, "to": to, "input": input, "gas": "0x600000" })).await
    };
    let created = send(factory, createPoolCall { a, b, fee: FEE }.abi_encode()).await;
    let data = created["logs"][0]["data"].as_str().expect("PoolCreated");
    let pool = data[data.len() - 40..].parse().expect("the pool");
    send(pool, initializeCall { price: U160::from(1) << 96 }.abi_encode()).await;
    for width in 1..=10 {
        let upper = I24::unchecked_from(60 * width);
        let (amount, data) = (10u128.pow(18), Bytes::new());
        send(pool, mintCall { owner: a, lower: -upper, upper, amount, data }.abi_encode()).await;
    }
    Contracts { multicall3, quoter, accounts: accounts_with_code(&anvil).await }
}

async fn accounts_with_code(anvil: &Anvil) -> Vec<(Address, Value)> {
    #[derive(Deserialize)]
    struct Dump {
        accounts: BTreeMap<Address, Account>,
    }
    #[derive(Deserialize)]
    struct Account {
        code: Bytes,
        storage: BTreeMap<U256, U256>,
    }
    let packed = anvil.rpc().call("anvil_dumpState", json!([])).await;
    let packed: Bytes = serde_json::from_value(packed).expect("a dump");
    let dump: Dump = serde_json::from_reader(GzDecoder::new(&packed[..])).expect("a dump");
    let contracts = dump.accounts.into_iter().filter(|(_, account)| !account.code.is_empty());
    let entry = |(address, Account { code, storage })| {
        let words = storage.into_iter().map(|(slot, value)| (slot.into(), value.into()));
        let storage: BTreeMap<B256, B256> = words.collect();
        (address, json!({ "balance": "0x0", "code": code, "storage": storage }))
    };
    contracts.map(entry).collect()
}
