//! Executes a block under its chain's rules, and checks the outcome against its header.

use std::borrow::Cow;

use alloy_consensus::{
    Header, ReceiptEnvelope, Transaction, TxEnvelope, proofs::calculate_receipt_root,
    transaction::Recovered,
};
use alloy_eips::{eip4895::Withdrawal, eip7685::Requests};
use alloy_evm::{
    Database, EthEvmFactory, Evm, EvmFactory,
    block::{BlockExecutionError, BlockExecutor},
    eth::{EthBlockExecutionCtx, EthBlockExecutor, receipt_builder::AlloyReceiptBuilder},
};
use alloy_primitives::{B256, Bloom};
use revm::{
    database::{State, states::bundle_state::BundleRetention},
    primitives::hardfork::SpecId,
};
use sapwood_chain::StateKey;

use crate::{
    Changes, PartialState, Rules, RulesError,
    call::frames::{Frame, Frames},
};

/// Everything that execution needs of a block.
#[derive(Clone, Debug, Default)]
pub struct Block {
    /// Its header. Execution reads none of the fields that it decides.
    pub header: Header,
    /// Its transactions, with their senders.
    pub transactions: Vec<Recovered<TxEnvelope>>,
    /// The headers of its uncles.
    pub ommers: Vec<Header>,
    /// `None` before Shanghai.
    pub withdrawals: Option<Vec<Withdrawal>>,
}

/// What a block did.
#[derive(Clone, Debug, Default)]
pub struct Executed {
    /// One for each transaction.
    pub receipts: Vec<ReceiptEnvelope>,
    /// Gas, as the header counts it.
    pub gas_used: u64,
    /// Requests to the consensus layer.
    pub requests: Requests,
    /// Its effect on the state, with rewards, withdrawals and system calls.
    pub changes: Changes,
    /// Each transaction's calls, if it was traced.
    pub frames: Traces,
}

/// The calls and logs of each transaction, for a [`BlockFile`](crate::BlockFile).
#[derive(Clone, Debug, Default)]
pub struct Traces(pub(crate) Vec<Vec<Frame>>);

impl Block {
    /// What executing it is sure to read, as far as that is known beforehand.
    pub fn expected_reads(&self) -> Vec<StateKey> {
        let mut accounts = vec![self.header.beneficiary];
        accounts.extend(self.ommers.iter().map(|ommer| ommer.beneficiary));
        accounts.extend(self.withdrawals.iter().flatten().map(|withdrawal| withdrawal.address));
        for transaction in &self.transactions {
            accounts.extend(transaction.to().into_iter().chain([transaction.signer()]));
        }
        accounts.into_iter().map(StateKey::Account).collect()
    }
}

/// Why a block could not be executed.
#[derive(Debug, thiserror::Error)]
pub enum ExecuteError {
    /// The rules do not cover it.
    #[error(transparent)]
    Rules(#[from] RulesError),
    /// It is invalid on this state, or the state could not be read.
    #[error(transparent)]
    Block(#[from] BlockExecutionError),
}

/// A field of a header that execution did not reproduce.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the header's {field} is {expected}, but execution gave {found}")]
pub struct Mismatch {
    /// The field, as JSON-RPC names it.
    pub field: &'static str,
    /// What the header says.
    pub expected: String,
    /// What execution gave.
    pub found: String,
}

/// Executes `block` on `parent`, the state that its parent left.
pub fn execute(
    rules: &Rules,
    block: &Block,
    parent: impl Database,
) -> Result<Executed, ExecuteError> {
    run(rules, block, parent, false, |_, _| {})
}

/// The same, and records each transaction's calls.
pub fn execute_traced(
    rules: &Rules,
    block: &Block,
    parent: &mut PartialState,
) -> Result<Executed, ExecuteError> {
    run(rules, block, parent, true, |parent, transaction| parent.enter(transaction))
}

/// `enter` hears which transaction is about to run, and `None` when none is.
fn run<D: Database>(
    rules: &Rules,
    block: &Block,
    parent: D,
    traced: bool,
    enter: impl Fn(&mut D, Option<usize>),
) -> Result<Executed, ExecuteError> {
    let header = &block.header;
    rules.check(header)?;
    let mut state = State::builder().with_database(parent).with_bundle_update().build();
    let (env, tracer) = (rules.evm_env(header), Frames::default());
    let mut evm = EthEvmFactory::default().create_evm_with_inspector(&mut state, env, tracer);
    evm.set_inspector_enabled(traced);
    let context = EthBlockExecutionCtx {
        parent_hash: header.parent_hash,
        parent_beacon_block_root: header.parent_beacon_block_root,
        ommers: &block.ommers,
        withdrawals: block.withdrawals.as_deref().map(Cow::Borrowed),
        extra_data: header.extra_data.clone(),
        tx_count_hint: Some(block.transactions.len()),
        slot_number: header.slot_number,
    };
    let receipts = AlloyReceiptBuilder::default();
    let mut executor = EthBlockExecutor::new(evm, context, rules.at(header), receipts);
    executor.apply_pre_execution_changes()?;
    // It goes on past an invalid transaction, so that a partial state hears of all that it lacks.
    let (mut frames, mut valid) = (Vec::new(), Ok(()));
    for (index, transaction) in block.transactions.iter().enumerate() {
        enter(&mut executor.evm_mut().db_mut().database, Some(index));
        valid = valid.and(executor.execute_transaction(transaction).map(drop));
        frames.push(executor.evm_mut().inspector_mut().take());
    }
    enter(&mut executor.evm_mut().db_mut().database, None);
    let result = valid.and(executor.apply_post_execution_changes())?;
    state.merge_transitions(BundleRetention::PlainState);
    Ok(Executed {
        receipts: result.receipts,
        gas_used: result.gas_used,
        requests: result.requests,
        changes: state.take_bundle().into(),
        frames: Traces(frames),
    })
}

impl Executed {
    /// The bloom of all its logs.
    pub fn logs_bloom(&self) -> Bloom {
        self.receipts.iter().fold(Bloom::ZERO, |bloom, receipt| bloom | *receipt.logs_bloom())
    }

    /// The root of its receipts, as they are encoded from Byzantium on.
    pub fn receipts_root(&self) -> B256 {
        calculate_receipt_root(&self.receipts)
    }

    /// Compares it with all that `header` commits to and that needs no state trie.
    pub fn verify(&self, rules: &Rules, header: &Header) -> Result<(), Mismatch> {
        same("gasUsed", header.gas_used, self.gas_used)?;
        // Earlier receipts hold intermediate state roots.
        if rules.spec(header).is_enabled_in(SpecId::BYZANTIUM) {
            same("receiptsRoot", header.receipts_root, self.receipts_root())?;
        }
        same("logsBloom", header.logs_bloom, self.logs_bloom())?;
        header
            .requests_hash
            .map_or(Ok(()), |hash| same("requestsHash", hash, self.requests.requests_hash()))
    }
}

fn same<T: PartialEq + ToString>(
    field: &'static str,
    expected: T,
    found: T,
) -> Result<(), Mismatch> {
    if expected == found {
        return Ok(());
    }
    Err(Mismatch { field, expected: expected.to_string(), found: found.to_string() })
}
