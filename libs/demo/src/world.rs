//! What every demo chain starts from: its rules, its accounts and their tokens.

use std::{collections::BTreeMap, sync::LazyLock};

use alloy_consensus::{
    SignableTransaction, TxEip1559, TxEnvelope, constants::ETH_TO_WEI, transaction::Recovered,
};
use alloy_genesis::{Genesis, GenesisAccount};
use alloy_primitives::{Address, B256, Bytes, Signature, U256, keccak256};
use alloy_sol_types::SolCall;
use sapwood_evm::Rules;
use secp256k1::{Message, SECP256K1, SecretKey};
use serde_json::json;

use crate::token::{self, Erc20};

/// The demo's chain id.
pub const CHAIN_ID: u64 = 8663;

/// An account whose key anyone can derive.
pub(crate) struct Wallet {
    pub(crate) address: Address,
    key: SecretKey,
}

impl Wallet {
    fn new(index: usize) -> Self {
        let key = SecretKey::from_byte_array(keccak256(format!("sapwood demo {index}")).0);
        let key = key.expect("these hashes are below the curve's order");
        let public = key.public_key(SECP256K1).serialize_uncompressed();
        Self { address: Address::from_raw_public_key(&public[1..]), key }
    }

    pub(crate) fn sign(&self, transaction: TxEip1559) -> Recovered<TxEnvelope> {
        let message = Message::from_digest(transaction.signature_hash().0);
        let (id, bytes) = SECP256K1.sign_ecdsa_recoverable(message, &self.key).serialize_compact();
        let signature = Signature::from_bytes_and_parity(&bytes, i32::from(id) == 1);
        Recovered::new_unchecked(transaction.into_signed(signature).into(), self.address)
    }
}

pub(crate) static WALLETS: LazyLock<[Wallet; 6]> =
    LazyLock::new(|| std::array::from_fn(Wallet::new));

/// The accounts that hold ether and tokens, and trade them.
pub fn accounts() -> Vec<Address> {
    WALLETS.iter().map(|wallet| wallet.address).collect()
}

/// The genesis of every demo chain, in geth's format.
pub fn genesis() -> &'static Genesis {
    static GENESIS: LazyLock<Genesis> = LazyLock::new(|| {
        let share = U256::from(1_000_000 * token::UNIT);
        let balances = accounts().into_iter().map(|owner| (token::balance_slot(owner), share));
        let storage = balances.chain([(token::SUPPLY_SLOT, share * U256::from(WALLETS.len()))]);
        let storage: BTreeMap<_, B256> =
            storage.map(|(slot, value)| (slot, value.into())).collect();
        let token = GenesisAccount::default().with_nonce(Some(1)).with_code(Some(token::code()));
        let funded = GenesisAccount::default().with_balance(U256::from(1_000_000 * ETH_TO_WEI));

        let config = json!({
            "chainId": CHAIN_ID,
            "homesteadBlock": 0, "eip150Block": 0, "eip155Block": 0, "eip158Block": 0,
            "byzantiumBlock": 0, "constantinopleBlock": 0, "petersburgBlock": 0,
            "istanbulBlock": 0, "berlinBlock": 0, "londonBlock": 0, "terminalTotalDifficulty": 0,
            "shanghaiTime": 0, "cancunTime": 0,
            "blobSchedule": { "cancun": alloy_eips::eip7840::BlobParams::cancun() },
        });
        let config = serde_json::from_value(config).expect("a valid configuration");
        Genesis { config, ..Genesis::default() }
            .with_timestamp(1_700_000_000)
            .with_gas_limit(30_000_000)
            .with_base_fee(Some(1_000_000_000))
            .with_extra_data(Bytes::from_static(b"sapwood demo"))
            .extend_accounts(accounts().into_iter().map(|owner| (owner, funded.clone())))
            .extend_accounts([(token::ADDRESS, token.with_storage(Some(storage)))])
    });
    &GENESIS
}

/// The rules in [`genesis`].
pub fn rules() -> &'static Rules {
    static RULES: LazyLock<Rules> =
        LazyLock::new(|| Rules::from_genesis(&genesis().config).expect("Ethereum's own rules"));
    &RULES
}

/// A JSON-RPC request to try: the first account's token balance, which keeps changing.
pub fn sample_call() -> String {
    let data = Bytes::from(Erc20::balanceOfCall { owner: WALLETS[0].address }.abi_encode());
    let call = json!({ "to": token::ADDRESS, "data": data });
    format!(r#"{{"jsonrpc":"2.0","id":1,"method":"eth_call","params":[{call},"latest"]}}"#)
}
