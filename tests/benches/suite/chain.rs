//! The chain that calls and blocks are measured on: a token, a multicall and a loop.

use std::{fmt::Display, fs, ops::Range, path::PathBuf};

use alloy_primitives::{Address, B256, Bytes, U256, address, hex};
use sapwood_demo::token;
use sapwood_tests::{Geth, Rpc, tool};
use serde_json::{Map, Value, json};
use tempfile::TempDir;

use crate::Options;

pub(crate) const TOKEN: Address = token::ADDRESS;
/// Calls the token's `balanceOf` with each word of its input, and returns the results.
pub(crate) const MULTICALL: Address = Address::repeat_byte(0x11);
/// Counts down from its first word at 46 gas a step, and returns [`looped`].
pub(crate) const LOOP: Address = Address::repeat_byte(0x22);
/// Holder `n` has `n + 1` units.
pub(crate) const HOLDERS: u64 = 5000;
/// The account that `geth --dev` signs for.
pub(crate) const DEVELOPER: Address = address!("71562b71999873DB5b286dF957af199Ec94617F7");

pub(crate) fn holder(index: u64) -> B256 {
    U256::from(index + 0x1000).into()
}

pub(crate) fn looped(steps: u64) -> U256 {
    let step = |sum: U256, i| sum.wrapping_mul(U256::from(3)).wrapping_add(U256::from(i));
    (1..=steps).rev().fold(U256::ZERO, step)
}

/// The body of an `eth_call` at `latest`.
pub(crate) fn eth_call(to: Address, data: impl Display) -> String {
    format!(
        r#"{{"jsonrpc":"2.0","id":1,"method":"eth_call","params":[{{"to":"{to:#x}","data":"0x{data}"}},"latest"]}}"#
    )
}

/// A request that sends one unit of the token from the developer to holder `index`.
pub(crate) fn transfer(nonce: u64, index: u64) -> Value {
    let transaction = json!({
        "from": DEVELOPER, "to": TOKEN, "nonce": format!("{nonce:#x}"), "gas": "0x10000",
        "gasPrice": "0x10000000000", "input": format!("0xa9059cbb{:x}{:064x}", holder(index), 1),
    });
    Rpc::request(nonce, "eth_sendTransaction", json!([transaction]))
}

/// A batch of them, each to the holder that its nonce names.
pub(crate) fn transfers(nonces: Range<u64>) -> String {
    Value::from_iter(nonces.map(|nonce| transfer(nonce, nonce))).to_string()
}

pub(crate) struct Genesis(TempDir);

impl Genesis {
    pub(crate) fn write() -> Self {
        Self::with(&[])
    }

    /// The same with more accounts.
    pub(crate) fn with(accounts: &[(Address, Value)]) -> Self {
        let slot = |owner, units: u64| {
            (token::balance_slot(owner).to_string(), json!(B256::from(U256::from(units))))
        };
        let balances = (0..HOLDERS).map(|index| slot(Address::from_word(holder(index)), index + 1));
        let storage: Map<_, _> = balances.chain([slot(DEVELOPER, u64::MAX)]).collect();
        let multicall = [
            &hex!("6370a0823160e01b5f52 5f 5b 8035600452 602081604001 60245f 73")[..],
            TOKEN.as_slice(),
            &hex!("5afa50 602001 80602001361015600b57 6040f3"),
        ];
        let repeat = hex!("5f5f35 5b 90600302810190 60019003 80600357 505f5260205ff3");
        let mut config = json!({
            "chainId": 1337, "terminalTotalDifficulty": 0, "shanghaiTime": 0, "cancunTime": 0,
            "blobSchedule": { "cancun": { "target": 3, "max": 6, "baseFeeUpdateFraction": 3338477 } },
        });
        let forks = "homestead eip150 eip155 eip158 byzantium constantinople petersburg istanbul berlin london";
        forks.split(' ').for_each(|fork| config[format!("{fork}Block")] = json!(0));
        let mut genesis = json!({
            "config": config, "difficulty": "0x0", "gasLimit": "0x3938700",
            "alloc": {
                DEVELOPER.to_string(): { "balance": U256::from(u128::MAX) },
                TOKEN.to_string(): { "balance": "0x0", "code": token::code(), "storage": storage },
                MULTICALL.to_string(): { "balance": "0x0", "code": Bytes::from(multicall.concat()) },
                LOOP.to_string(): { "balance": "0x0", "code": Bytes::from(repeat) },
            },
        });
        for (address, account) in accounts {
            genesis["alloc"][address.to_string()] = account.clone();
        }
        let dir = Self(TempDir::new().expect("a folder"));
        fs::write(dir.path(), genesis.to_string()).expect("a file");
        dir
    }

    pub(crate) fn path(&self) -> PathBuf {
        self.0.path().join("genesis.json")
    }

    /// A geth that makes a block every so many seconds.
    pub(crate) async fn geth(&self, options: &Options, period: &str) -> Geth {
        let program = options.geth.clone().unwrap_or_else(|| tool("geth"));
        let flags =
            ["--dev", "--dev.period", period, "--miner.gaslimit", "60000000", "--verbosity", "1"];
        Geth::start(&program, &self.path(), None, &flags).await
    }
}
