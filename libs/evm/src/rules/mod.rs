//! A chain's fork schedule, and the EVM environment that it gives each block.

mod sources;

use std::collections::BTreeMap;

use alloy_consensus::BlockHeader;
use alloy_eips::{eip7594::MAX_BLOBS_PER_TX_FUSAKA, eip7840::BLOB_BASE_COST, eip7840::BlobParams};
use alloy_evm::{EvmEnv, eth::spec::EthExecutorSpec};
use alloy_hardforks::{EthereumHardfork as Fork, EthereumHardforks, ForkCondition};
use alloy_primitives::Address;
use revm::{context_interface::block::BlobExcessGasAndPrice, primitives::hardfork::SpecId};
use serde::{Deserialize, Serialize};

/// The version of the stored form of [`Rules`].
const FORMAT: u32 = 1;

/// Why there are no rules for a chain or a block.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RulesError {
    /// The chain's execution differs from Ethereum's.
    #[error("the chain uses {0}, whose rules this build does not have")]
    Foreign(String),
    /// A fork that came after this build is active.
    #[error("{name} is active from time {time}, and this build does not know it")]
    UnknownFork {
        /// As the source of the rules described it.
        name: String,
        /// Its activation, in Unix seconds.
        time: u64,
    },
    /// `eth_config` says nothing of earlier forks.
    #[error("the rules before time {since} are not known; pass the chain's genesis file")]
    TooEarly {
        /// The first second that the rules cover.
        since: u64,
    },
    /// Stored by a newer build.
    #[error("the stored rules have format {0}, and this build reads up to {FORMAT}")]
    NewerFormat(u32),
    /// Stored for another chain.
    #[error("the rules are for chain {found}, not chain {expected}")]
    WrongChain {
        /// The chain that was asked for.
        expected: u64,
        /// The chain that they describe.
        found: u64,
    },
    /// Not readable.
    #[error("the rules are malformed: {0}")]
    Malformed(String),
}

/// A chain's fork schedule.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rules {
    chain_id: u64,
    /// Heights before Paris and times after it. Paris itself is read from each header.
    #[serde(with = "by_name")]
    forks: BTreeMap<Fork, u64>,
    /// Blob limits by activation time, ascending.
    blobs: Vec<(u64, BlobParams)>,
    deposit_contract: Option<Address>,
    /// The first second that the schedule covers.
    since: u64,
    /// Whether blocks before the merge were sealed by Clique, which pays fees to the signer.
    clique: bool,
    /// The time and name of the first scheduled fork that this build does not know.
    unknown: Option<(u64, String)>,
}

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    format: u32,
    rules: T,
}

impl Rules {
    /// The chain's id.
    pub fn chain_id(&self) -> u64 {
        self.chain_id
    }

    /// Whether these rules describe `header`'s block. Ask before executing on it.
    pub fn check(&self, header: &impl BlockHeader) -> Result<(), RulesError> {
        if header.timestamp() < self.since {
            return Err(RulesError::TooEarly { since: self.since });
        }
        if self.clique && header.number() > 0 && !self.at(header).merged {
            return Err(RulesError::Foreign("Clique".into()));
        }
        match self.unknown_fork() {
            Some((time, name)) if header.timestamp() >= time => {
                Err(RulesError::UnknownFork { name: name.into(), time })
            }
            _ => Ok(()),
        }
    }

    /// The time and name of the first scheduled fork that this build does not know.
    pub fn unknown_fork(&self) -> Option<(u64, &str)> {
        self.unknown.as_ref().map(|(time, name)| (*time, name.as_str()))
    }

    /// The EVM version of `header`'s block.
    pub fn spec(&self, header: &impl BlockHeader) -> SpecId {
        alloy_evm::spec(&self.at(header), header)
    }

    /// The blob limits and pricing at `timestamp`; `None` before Cancun.
    pub fn blob_params(&self, timestamp: u64) -> Option<BlobParams> {
        let (_, params) = self.blobs.iter().rfind(|(time, _)| *time <= timestamp)?;
        Some(if self.active(Fork::Osaka, timestamp) {
            params
                .with_max_blobs_per_tx(MAX_BLOBS_PER_TX_FUSAKA)
                .with_blob_base_cost(BLOB_BASE_COST)
        } else {
            *params
        })
    }

    /// The environment in which `header`'s transactions, and calls at that block, run.
    pub fn evm_env(&self, header: &impl BlockHeader) -> EvmEnv {
        let blobs = self.blob_params(header.timestamp());
        let mut env = EvmEnv::for_eth_block(header, self.at(header), self.chain_id, blobs);
        if let Some(blobs) = blobs {
            // A genesis header can lack the field that revm insists on.
            let unused =
                BlobExcessGasAndPrice { excess_blob_gas: 0, blob_gasprice: blobs.min_blob_fee };
            env.block_env.blob_excess_gas_and_price.get_or_insert(unused);
        }
        env
    }

    /// The stored form, with its format version.
    pub fn to_json(&self) -> Vec<u8> {
        serde_json::to_vec(&Stored { format: FORMAT, rules: self }).expect("keys are strings")
    }

    /// Reads the stored form of the rules of chain `chain_id`.
    pub fn from_json(json: &[u8], chain_id: u64) -> Result<Self, RulesError> {
        let malformed = |error: serde_json::Error| RulesError::Malformed(error.to_string());
        let stored: Stored<&serde_json::value::RawValue> =
            serde_json::from_slice(json).map_err(malformed)?;
        if stored.format > FORMAT {
            return Err(RulesError::NewerFormat(stored.format));
        }
        serde_json::from_str::<Self>(stored.rules.get()).map_err(malformed)?.for_chain(chain_id)
    }

    /// These rules, if they are those of chain `expected`.
    pub fn for_chain(self, expected: u64) -> Result<Self, RulesError> {
        if self.chain_id != expected {
            return Err(RulesError::WrongChain { expected, found: self.chain_id });
        }
        Ok(self)
    }

    /// The schedule as alloy's executor reads it for `header`'s block.
    pub(crate) fn at(&self, header: &impl BlockHeader) -> Schedule<'_> {
        // Total difficulty decided the merge, and a block shows it by having no difficulty.
        let merged = self.active(Fork::Shanghai, header.timestamp())
            || self.forks.contains_key(&Fork::Paris) && header.difficulty().is_zero();
        Schedule { rules: self, merged }
    }

    fn active(&self, fork: Fork, now: u64) -> bool {
        self.forks.get(&fork).is_some_and(|&start| start <= now)
    }
}

/// [`Rules`], with the merge settled for one block.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Schedule<'a> {
    rules: &'a Rules,
    merged: bool,
}

impl EthereumHardforks for Schedule<'_> {
    fn ethereum_fork_activation(&self, fork: Fork) -> ForkCondition {
        let start = |fork| self.rules.forks.get(&fork).copied();
        let condition = match fork {
            Fork::Paris => self.merged.then_some(ForkCondition::ZERO_BLOCK),
            // revm has no Constantinople. Petersburg has its opcodes, and differs in SSTORE's gas.
            Fork::Petersburg => {
                start(Fork::Constantinople).or(start(fork)).map(ForkCondition::Block)
            }
            _ if fork < Fork::Paris => start(fork).map(ForkCondition::Block),
            _ => start(fork).map(ForkCondition::Timestamp),
        };
        condition.unwrap_or(ForkCondition::Never)
    }
}

impl EthExecutorSpec for Schedule<'_> {
    fn deposit_contract_address(&self) -> Option<Address> {
        self.rules.deposit_contract
    }
}

mod by_name {
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    use super::{BTreeMap, Fork};

    pub(super) fn serialize<S: Serializer>(
        forks: &BTreeMap<Fork, u64>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        to.collect_map(forks.iter().map(|(fork, start)| (fork.name(), start)))
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<BTreeMap<Fork, u64>, D::Error> {
        let named = BTreeMap::<String, u64>::deserialize(from)?.into_iter();
        named.map(|(name, start)| Ok((name.parse().map_err(D::Error::custom)?, start))).collect()
    }
}
