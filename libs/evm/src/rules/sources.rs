//! Where rules come from: this build, a genesis file, a fork's name, or a node's `eth_config`.

use alloy_eips::{
    eip6110::MAINNET_DEPOSIT_CONTRACT_ADDRESS,
    eip7840::BlobParams,
    eip7910::{EthConfig, EthForkConfig, SystemContract},
};
use alloy_genesis::ChainConfig;
use alloy_hardforks::{EthereumHardfork as Fork, ForkCondition};
use alloy_primitives::{Address, address};
use revm::precompile::{PrecompileSpecId, Precompiles};

use super::{Rules, RulesError};

/// The last fork that this build's EVM implements.
const NEWEST: Fork = Fork::Amsterdam;

/// Members of a genesis file's `config` that announce another execution layer.
const FOREIGN: [&str; 5] = ["optimism", "arbitrum", "bor", "aura", "scroll"];

/// The blob limits that `fork` brought to mainnet, if it changed them.
fn standard_blobs(fork: Fork) -> Option<BlobParams> {
    match fork {
        Fork::Cancun => Some(BlobParams::cancun()),
        Fork::Prague => Some(BlobParams::prague()),
        Fork::Bpo1 => Some(BlobParams::bpo1()),
        Fork::Bpo2 => Some(BlobParams::bpo2()),
        _ => None,
    }
}

impl Rules {
    /// The rules of Ethereum mainnet, Sepolia, Holesky or Hoodi.
    pub fn builtin(chain_id: u64) -> Option<Self> {
        let (forks, deposits): (&[(Fork, ForkCondition)], _) = match chain_id {
            1 => (&Fork::mainnet(), MAINNET_DEPOSIT_CONTRACT_ADDRESS),
            11_155_111 => (&Fork::sepolia(), address!("7f02c3e3c98b133055b8b348b2ac625669ed295d")),
            17_000 => (&Fork::holesky(), Address::repeat_byte(0x42)),
            560_048 => (&Fork::hoodi(), MAINNET_DEPOSIT_CONTRACT_ADDRESS),
            _ => return None,
        };
        let mut rules = Self { chain_id, deposit_contract: Some(deposits), ..Self::default() };
        for &(fork, condition) in forks {
            let start = condition.block_number().or(condition.as_timestamp());
            rules.schedule(fork, start, standard_blobs(fork));
        }
        Some(rules)
    }

    /// The rules of a chain that has run under the fork called `name` since its genesis.
    pub fn from_fork(chain_id: u64, name: &str) -> Result<Self, RulesError> {
        let last = name.parse().ok().filter(|&fork: &Fork| fork <= NEWEST);
        let last = last.ok_or_else(|| RulesError::UnknownFork { name: name.into(), time: 0 })?;
        let mut rules = Self { chain_id, ..Self::default() };
        for &fork in Fork::VARIANTS.iter().filter(|&&fork| fork <= last && fork != Fork::Dao) {
            rules.schedule(fork, Some(0), standard_blobs(fork));
        }
        Ok(rules)
    }

    /// The rules in the `config` of a genesis file in geth's format.
    pub fn from_genesis(config: &ChainConfig) -> Result<Self, RulesError> {
        let foreign = FOREIGN.into_iter().find(|&name| config.extra_fields.contains_key(name));
        if let Some(name) = foreign.or(config.parlia.as_ref().map(|_| "parlia")) {
            return Err(RulesError::Foreign(name.into()));
        }
        let mut rules = Self {
            chain_id: config.chain_id,
            deposit_contract: config.deposit_contract_address,
            clique: config.clique.is_some(),
            ..Self::default()
        };
        for (fork, start) in [
            (Fork::Frontier, Some(0)),
            (Fork::Homestead, config.homestead_block),
            (Fork::Dao, config.dao_fork_block.filter(|_| config.dao_fork_support)),
            (Fork::Tangerine, config.eip150_block),
            (Fork::SpuriousDragon, config.eip158_block),
            (Fork::Byzantium, config.byzantium_block),
            (Fork::Constantinople, config.constantinople_block),
            (Fork::Petersburg, config.petersburg_block.or(config.constantinople_block)),
            (Fork::Istanbul, config.istanbul_block),
            (Fork::Berlin, config.berlin_block),
            (Fork::London, config.london_block),
            (Fork::Paris, config.terminal_total_difficulty.map(|_| 0)),
            (Fork::Shanghai, config.shanghai_time),
            (Fork::Cancun, config.cancun_time),
            (Fork::Prague, config.prague_time),
            (Fork::Osaka, config.osaka_time),
            (Fork::Bpo1, config.bpo1_time),
            (Fork::Bpo2, config.bpo2_time),
            (Fork::Bpo3, config.bpo3_time),
            (Fork::Bpo4, config.bpo4_time),
            (Fork::Bpo5, config.bpo5_time),
            (Fork::Amsterdam, config.amsterdam_time),
        ] {
            let blobs = config.blob_schedule.get(&fork.name().to_lowercase()).copied();
            rules.schedule(fork, start, blobs.or(standard_blobs(fork)));
        }
        let later = config.extra_fields.iter().filter_map(|(name, time)| {
            Some((time.as_u64()?, name.strip_suffix("Time")?.to_owned()))
        });
        rules.unknown = later.chain(config.bogota_time.map(|time| (time, "bogota".into()))).min();
        Ok(rules)
    }

    /// The rules from a node's current fork on, as its `eth_config` describes them.
    pub fn from_eth_config(config: &EthConfig) -> Result<Self, RulesError> {
        let current = &config.current;
        let fork = identify(current).ok_or_else(|| RulesError::UnknownFork {
            name: describe(current),
            time: current.activation_time,
        })?;
        let mut rules = Self::from_fork(current.chain_id, fork.name())?;
        rules.since = current.activation_time;
        rules.blobs.clear();
        rules.learn(config);
        Ok(rules)
    }

    /// Adds the forks in a node's `eth_config` that came after these rules were written down.
    /// One that only changes blob limits is taken over; any other new one is unknown.
    pub fn learn(&mut self, config: &EthConfig) {
        for described in [Some(&config.current), config.next.as_ref()].into_iter().flatten() {
            let time = described.activation_time;
            if self.blobs.iter().any(|(start, _)| *start >= time)
                || self.forks.range(Fork::Shanghai..).any(|(_, &start)| start >= time.max(1))
            {
                continue;
            }
            let before = self.blob_params(time).map(limits);
            let blobs = described.blob_schedule;
            match identify(described) {
                Some(fork) if !self.active(fork, time) => {
                    self.schedule(fork, Some(time), Some(blobs))
                }
                Some(_) if before != Some(limits(blobs)) => self.blobs.push((time, blobs)),
                // `eth_config` shows no opcodes or gas costs, so those are what changed.
                _ if self.unknown.as_ref().is_none_or(|(first, _)| time < *first) => {
                    self.unknown = Some((time, describe(described)));
                }
                _ => {}
            }
            let deposits = described.system_contracts.get(&SystemContract::DepositContract);
            self.deposit_contract = self.deposit_contract.or(deposits.copied());
        }
    }

    fn schedule(&mut self, fork: Fork, start: Option<u64>, blobs: Option<BlobParams>) {
        let Some(start) = start else { return };
        self.forks.insert(fork, start);
        self.blobs.extend(blobs.map(|blobs| (start, limits(blobs))));
        self.blobs.sort_by_key(|(time, _)| *time);
    }
}

/// The part of `blobs` that a schedule states; the rest follows from the fork.
fn limits(blobs: BlobParams) -> BlobParams {
    blobs.with_max_blobs_per_tx(blobs.max_blob_count).with_blob_base_cost(0)
}

/// The fork that has exactly these precompiles and system contracts. `eth_config` names none.
fn identify(config: &EthForkConfig) -> Option<Fork> {
    let contracts = &config.system_contracts;
    if contracts.keys().any(|name| matches!(name, SystemContract::Other(_))) {
        return None;
    }
    let (fork, _) = [
        (Fork::Cancun, PrecompileSpecId::CANCUN),
        (Fork::Prague, PrecompileSpecId::PRAGUE),
        (Fork::Osaka, PrecompileSpecId::OSAKA),
    ]
    .into_iter()
    .find(|&(_, spec)| {
        let ours = Precompiles::new(spec);
        ours.len() == config.precompiles.len()
            && config.precompiles.values().all(|address| ours.contains(address))
    })?;
    let builders = contracts.contains_key(&SystemContract::BuilderDepositContract);
    Some(if builders && fork == Fork::Osaka { Fork::Amsterdam } else { fork })
}

fn describe(config: &EthForkConfig) -> String {
    format!("the fork with id {}", config.fork_id)
}
