//! Reads of a node's state, always by block hash.

use std::collections::BTreeMap;

use alloy_primitives::{Address, B256, Bytes, U64, U256};
use futures::{StreamExt, TryStreamExt, stream};
use sapwood_chain::{PlainAccount, StateKey, StateValue};
use serde::Deserialize;
use serde_json::json;

use crate::{BlockQuery, Client, QueryError};

/// How many keys are asked for at once.
const CONCURRENCY: usize = 48;

/// Values, each with its key.
pub type StateValues = Vec<(StateKey, StateValue)>;

#[derive(Deserialize)]
struct Traced {
    #[serde(default)]
    result: BTreeMap<Address, TracedAccount>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TracedAccount {
    balance: U256,
    nonce: U64,
    code: Bytes,
    storage: BTreeMap<B256, B256>,
}

impl Client {
    /// These parts of the state that the block `at` left.
    pub async fn state(
        &self,
        keys: impl IntoIterator<Item = StateKey>,
        at: B256,
    ) -> Result<StateValues, QueryError> {
        let reads: Vec<_> = keys.into_iter().map(|key| self.state_value(key, at)).collect();
        stream::iter(reads).buffer_unordered(CONCURRENCY).try_collect().await
    }

    async fn state_value(
        &self,
        key: StateKey,
        at: B256,
    ) -> Result<(StateKey, StateValue), QueryError> {
        let block = json!({ "blockHash": at });
        let value = match key {
            StateKey::Account(address) => {
                let params = || json!([address, block]);
                let (balance, nonce, code) = tokio::try_join!(
                    self.query("eth_getBalance", params()),
                    self.query::<U64>("eth_getTransactionCount", params()),
                    self.query("eth_getCode", params()),
                )?;
                PlainAccount { balance, nonce: nonce.to(), code }.into_value()
            }
            StateKey::Slot(address, slot) => {
                let params = json!([address, B256::from(slot), block]);
                StateValue::Word(self.query::<B256>("eth_getStorageAt", params).await?.into())
            }
            StateKey::BlockHash(number) => {
                StateValue::Word(self.ancestor(at, number).await?.into())
            }
        };
        Ok((key, value))
    }

    /// A height is asked for only between two signs that the node is on the branch of `at`.
    async fn ancestor(&self, at: B256, number: u64) -> Result<B256, QueryError> {
        let lacking = || QueryError::Unexpected(format!("it is not on the branch of block {at}"));
        let mut block = self.block(BlockQuery::Hash(at)).await?.ok_or_else(lacking)?;
        while block.number > number + 1 {
            let by_height = async |number| self.block(BlockQuery::Number(number)).await;
            if by_height(block.number).await? == Some(block) {
                let found = by_height(number).await?.ok_or_else(lacking)?;
                let stayed = by_height(block.number).await? == Some(block);
                return stayed.then_some(found.hash).ok_or_else(lacking);
            }
            block = self.block(BlockQuery::Hash(block.parent_hash)).await?.ok_or_else(lacking)?;
        }
        Ok(if block.number == number { block.hash } else { block.parent_hash })
    }

    /// Whether an account that looks empty is in the state trie, as some were before the merge.
    /// Geth shows it by a code hash of zero for one that is not.
    pub async fn account_exists(&self, address: Address, at: B256) -> Result<bool, QueryError> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Proof {
            code_hash: B256,
        }
        let params = json!([address, [], { "blockHash": at }]);
        Ok(!self.query::<Proof>("eth_getProof", params).await?.code_hash.is_zero())
    }

    /// What each transaction of a block read, as it found it, in one round trip. It needs
    /// `prestateTracer`.
    pub async fn prestate(&self, block: B256) -> Result<Vec<StateValues>, QueryError> {
        let tracer =
            json!({ "tracer": "prestateTracer", "tracerConfig": { "includeEmpty": true } });
        let traces: Vec<Traced> =
            self.query("debug_traceBlockByHash", json!([block, tracer])).await?;
        Ok(traces.into_iter().map(Traced::into_values).collect())
    }
}

impl Traced {
    fn into_values(self) -> StateValues {
        let mut values = Vec::new();
        for (address, TracedAccount { balance, nonce, code, storage }) in self.result {
            let account = PlainAccount { balance, nonce: nonce.to(), code };
            values.push((StateKey::Account(address), account.into_value()));
            values.extend(storage.into_iter().map(|(slot, value)| {
                (StateKey::Slot(address, slot.into()), StateValue::Word(value.into()))
            }));
        }
        values
    }
}
