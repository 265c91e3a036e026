//! A token on anvil that changes the balances, and emits the log, that it is told to.

use alloy_primitives::{Address, B256, Bytes, U256, hex, keccak256};
use sapwood_tests::Anvil;
use serde_json::{Value, json};

#[derive(Clone, Copy)]
pub(crate) struct Token(pub(crate) Address);

pub(crate) const TRANSFER: &str = "Transfer(address indexed from, address indexed to, uint value)";

pub(crate) fn transfer_topic() -> B256 {
    keccak256("Transfer(address,address,uint256)")
}

/// Holder 0 is the zero address.
pub(crate) fn holder(number: u8) -> B256 {
    B256::with_last_byte(number)
}

impl Token {
    pub(crate) async fn deploy(anvil: &Anvil) -> Self {
        let runtime: [&[u8]; 7] = [
            // With 36 bytes of call data, jump to balanceOf at 76.
            &hex!("36 6024 14 604c 57"),
            // Add word 1 to the slot in word 0, and word 3 to that in word 2.
            &hex!("602035 5f35 54 01 5f35 55  606035 604035 54 01 604035 55"),
            // Word 9 is the data, and words 5 to 8 the topics.
            &hex!("61012035 5f 52  61010035 60e035 60c035 60a035 6020 5f"),
            // Jump by word 4 into the table at 61.
            &hex!("608035 6003 02 603d 01 56"),
            &hex!("5ba000 5ba100 5ba200 5ba300 5ba400"),
            &hex!("5b 600435 54"),
            &hex!("5f 52 6020 5f f3"),
        ];
        Self(anvil.deploy(&runtime.concat()).await)
    }

    /// The transaction that moves `value` between two holders and emits these topics.
    pub(crate) fn moving(self, from: u8, to: u8, value: U256, topics: &[B256]) -> Value {
        let mut words = vec![holder(from), value.wrapping_neg().into(), holder(to), value.into()];
        words.push(holder(topics.len() as u8));
        words.extend(topics);
        words.resize(9, B256::ZERO);
        words.push(value.into());
        json!({ "to": self.0, "input": Bytes::from(words.concat()), "gas": "0x20000" })
    }

    pub(crate) fn transfer(self, from: u8, to: u8, value: U256) -> Value {
        self.moving(from, to, value, &[transfer_topic(), holder(from), holder(to)])
    }

    /// As WETH mints.
    pub(crate) fn deposit(self, to: u8, value: U256) -> Value {
        self.moving(0, to, value, &[keccak256("Deposit(address,uint256)"), holder(to)])
    }

    /// As WETH burns.
    pub(crate) fn withdraw(self, from: u8, value: U256) -> Value {
        self.moving(from, 0, value, &[keccak256("Withdrawal(address,uint256)"), holder(from)])
    }

    pub(crate) async fn balance(self, anvil: &Anvil, of: u8) -> U256 {
        let call = json!({ "to": self.0, "input": format!("0x70a08231{:x}", holder(of)) });
        serde_json::from_value(anvil.rpc().call("eth_call", json!([call, "latest"])).await).unwrap()
    }
}
