//! Chooses what goes into a block: token and ether transfers, approvals, and a few that revert.

use alloy_consensus::{TxEip1559, TxEnvelope, constants::GWEI_TO_WEI, transaction::Recovered};
use alloy_eips::eip4895::Withdrawal;
use alloy_primitives::U256;
use alloy_sol_types::SolCall;
use rand::{Rng, RngExt};

use crate::{
    Block, CHAIN_ID,
    token::{self, Erc20},
    world::WALLETS,
};

/// The tip that every transaction pays, in wei.
pub(crate) const TIP: u128 = GWEI_TO_WEI as u128;

/// Up to three transactions that are valid on top of `parent`.
pub(crate) fn transactions(rng: &mut impl Rng, parent: &Block) -> Vec<Recovered<TxEnvelope>> {
    let first = rng.random_range(0..WALLETS.len());
    let senders = WALLETS.iter().cycle().skip(first).take(rng.random_range(0..=3));
    let send = senders.map(|sender| {
        let other = WALLETS[rng.random_range(0..WALLETS.len())].address;
        let value = U256::from(rng.random_range(1..token::UNIT * 100));
        let call = |input: Vec<u8>| TxEip1559 {
            to: token::ADDRESS.into(),
            input: input.into(),
            ..TxEip1559::default()
        };
        let action = match rng.random_range(0..10) {
            0 => TxEip1559 {
                to: other.into(),
                value: value / U256::from(1000),
                ..TxEip1559::default()
            },
            1 => call(Erc20::approveCall { spender: other, value }.abi_encode()),
            // This one reverts unless an approval covers it.
            2 => call(
                Erc20::transferFromCall { from: other, to: sender.address, value }.abi_encode(),
            ),
            _ => call(Erc20::transferCall { to: other, value }.abi_encode()),
        };
        sender.sign(TxEip1559 {
            chain_id: CHAIN_ID,
            nonce: parent.state.account(sender.address).map_or(0, |account| account.nonce),
            gas_limit: 100_000,
            max_fee_per_gas: 3 * TIP,
            max_priority_fee_per_gas: TIP,
            ..action
        })
    });
    send.collect()
}

/// A withdrawal, now and then: a change of state that no transaction shows.
pub(crate) fn withdrawals(rng: &mut impl Rng, parent: &Block) -> Vec<Withdrawal> {
    let validator = rng.random_range(0..WALLETS.len());
    let withdrawal = Withdrawal {
        index: parent.header.number,
        validator_index: validator as u64,
        address: WALLETS[validator].address,
        amount: rng.random_range(1..20_000_000),
    };
    rng.random_ratio(1, 4).then_some(withdrawal).into_iter().collect()
}
