//! A contract whose logs and state show which branch they came from.

use alloy_primitives::{Address, B256, U256, hex};
use sapwood_chain::BlockRef;
use serde_json::{Value, json};

use crate::Anvil;

/// Called with a word, it stores the word and logs it, as topic 1 and as data, under
/// [`Self::TOPIC`]. Called with nothing, it returns the stored word and the block's number.
#[derive(Clone, Copy, Debug)]
pub struct Emitter {
    /// Where it is deployed.
    pub address: Address,
}

impl Emitter {
    /// Topic 0 of its logs.
    pub const TOPIC: B256 = B256::repeat_byte(0xee);

    /// Deploys it in a new block.
    pub async fn deploy(anvil: &Anvil) -> Self {
        let runtime: [&[u8]; 5] = [
            // With call data, jump to 16.
            &hex!("36 6010 57"),
            // Return slot 0 and NUMBER.
            &hex!("5f54 5f52 43 602052 6040 5f f3"),
            // JUMPDEST; put the word in slot 0 and in memory; PUSH32 the topic.
            &hex!("5b 5f35 80 5f55 80 5f52 7f"),
            Self::TOPIC.as_slice(),
            // LOG2 of that memory.
            &hex!("6020 5f a2 00"),
        ];
        Self { address: anvil.deploy(&runtime.concat()).await }
    }

    /// The transaction that stores and logs `value`.
    pub fn write(&self, value: u64) -> Value {
        json!({ "to": self.address, "input": Self::word(value), "gas": "0x20000" })
    }

    /// Mines a block that stores and logs `value`.
    pub async fn emit(&self, anvil: &Anvil, value: u64) -> BlockRef {
        anvil.transact(self.write(value)).await;
        anvil.head().await
    }

    /// The call object that reads it.
    pub fn read(&self) -> Value {
        json!({ "to": self.address })
    }

    /// What [`Self::read`] returns at block `number` when `value` is stored.
    pub fn reading(value: u64, number: u64) -> Value {
        json!(format!("0x{value:064x}{number:064x}"))
    }

    /// `value` as it appears in a log.
    pub fn word(value: u64) -> B256 {
        U256::from(value).into()
    }
}
