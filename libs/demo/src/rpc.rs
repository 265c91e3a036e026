//! The demo chain's JSON-RPC methods, with geth's results and errors.

use std::sync::Arc;

use alloy_eips::{BlockId, BlockNumberOrTag as Tag, eip1559::BaseFeeParams};
use alloy_evm::{EthEvmFactory, Evm, EvmFactory, rpc::TryIntoTxEnv};
use alloy_primitives::{Address, B256, Bytes, U64, U128, U256};
use alloy_rpc_types_eth::{FeeHistory, Filter, FilterBlockOption, Log, TransactionRequest};
use alloy_sol_types::{Revert, SolError};
use jsonrpsee::{
    RpcModule,
    core::SubscriptionResult,
    types::{ErrorObject, ErrorObjectOwned, Params},
};
use revm::context::result::ExecutionResult;
use serde::Serialize;

use crate::{Block, CHAIN_ID, Generator, rules, server::Node, traffic::TIP};

type Result<T> = std::result::Result<T, ErrorObjectOwned>;

fn error(code: i32, message: impl ToString) -> ErrorObjectOwned {
    ErrorObject::owned(code, message.to_string(), None::<()>)
}

struct Methods(RpcModule<Node>);

impl Methods {
    /// Adds a method that reads one consistent chain.
    fn add<T: Serialize + Clone + 'static>(
        &mut self,
        name: &'static str,
        answer: fn(&Generator, Params) -> Result<T>,
    ) {
        let method = move |params: Params, node: &Node, _: &_| answer(&node.chain.read(), params);
        self.0.register_method(name, method).expect("each method is added once");
    }
}

pub(crate) fn module(node: Arc<Node>) -> RpcModule<Node> {
    let mut m = Methods(RpcModule::from_arc(node));
    m.add("web3_clientVersion", |_, _| Ok(concat!("sapwood-demo/v", env!("CARGO_PKG_VERSION"))));
    m.add("net_version", |_, _| Ok(CHAIN_ID.to_string()));
    m.add("eth_chainId", |_, _| Ok(U64::from(CHAIN_ID)));
    m.add("eth_syncing", |_, _| Ok(false));
    m.add("eth_blockNumber", |chain, _| Ok(U64::from(chain.head().header.number)));
    m.add("eth_maxPriorityFeePerGas", |_, _| Ok(U128::from(TIP)));
    m.add("eth_gasPrice", |chain, _| Ok(U128::from(base_fee(chain.head()) + TIP)));
    m.add("eth_feeHistory", fee_history);
    m.add("eth_getLogs", |chain, params| logs(chain, &params.sequence().next()?));
    m.add("eth_call", |chain, params| {
        let (request, block) = state(chain, params)?;
        call(chain, block, request).map(|result| result.into_output().unwrap_or_default())
    });
    m.add("eth_estimateGas", estimate_gas);
    m.add("eth_sendRawTransaction", |_, _| {
        Err::<(), _>(error(-32000, "the demo chain makes its own transactions and accepts none"))
    });

    m.add("eth_getBalance", |chain, params| Ok(account(chain, params)?.balance));
    m.add("eth_getTransactionCount", |chain, params| Ok(U64::from(account(chain, params)?.nonce)));
    m.add("eth_getCode", |chain, params| {
        Ok(account(chain, params)?.code.unwrap_or_default().original_bytes())
    });
    m.add("eth_getStorageAt", |chain, params| {
        let mut params = params.sequence();
        let (address, slot): (Address, U256) = (params.next()?, params.next()?);
        Ok(B256::from(require(chain, params.optional_next()?)?.state.slot(address, slot)))
    });

    for name in ["eth_getBlockByNumber", "eth_getBlockByHash"] {
        m.add(name, |chain, params| {
            let (id, full) = params.parse()?;
            Ok(find(chain, id)?.map(|block| block.rpc_block(full)))
        });
    }
    for name in ["eth_getBlockTransactionCountByNumber", "eth_getBlockTransactionCountByHash"] {
        m.add(name, |chain, params| {
            Ok(find(chain, params.one()?)?.map(|block| U64::from(block.transactions.len())))
        });
    }
    for name in ["eth_getTransactionByBlockNumberAndIndex", "eth_getTransactionByBlockHashAndIndex"]
    {
        m.add(name, |chain, params| {
            let (id, index): (_, U64) = params.parse()?;
            Ok(find(chain, id)?
                .and_then(|block| block.rpc_transactions().nth(index.saturating_to())))
        });
    }
    m.add("eth_getBlockReceipts", |chain, params| {
        Ok(find(chain, params.one()?)?.map(|block| block.rpc_receipts().collect::<Vec<_>>()))
    });
    m.add("eth_getTransactionByHash", |chain, params| {
        Ok(mined(chain, params.one()?)
            .and_then(|(block, index)| block.rpc_transactions().nth(index)))
    });
    m.add("eth_getTransactionReceipt", |chain, params| {
        Ok(mined(chain, params.one()?).and_then(|(block, index)| block.rpc_receipts().nth(index)))
    });

    let mut module = m.0;
    let (subscribe, notify, unsubscribe) = ("eth_subscribe", "eth_subscription", "eth_unsubscribe");
    module
        .register_subscription(
            subscribe,
            notify,
            unsubscribe,
            |params, pending, node, _| async move {
                if !params.one::<String>().is_ok_and(|topic| topic == "newHeads") {
                    pending.reject(error(-32602, "the demo chain offers only newHeads")).await;
                    return SubscriptionResult::Ok(());
                }
                let mut heads = node.heads.subscribe();
                let sink = pending.accept().await?;
                loop {
                    let block = tokio::select! {
                        block = heads.recv() => block?,
                        () = sink.closed() => return Ok(()),
                    };
                    let header = alloy_rpc_types_eth::Header::from_sealed(block.header.clone());
                    sink.send(serde_json::value::to_raw_value(&header)?).await?;
                }
            },
        )
        .expect("each method is added once");
    module
}

fn height(chain: &Generator, tag: Tag) -> u64 {
    match tag {
        Tag::Latest | Tag::Pending => chain.head().header.number,
        Tag::Safe | Tag::Finalized => chain.finalized().header.number,
        Tag::Earliest => 0,
        Tag::Number(number) => number,
    }
}

fn find(chain: &Generator, id: BlockId) -> Result<Option<&Block>> {
    match id {
        BlockId::Number(tag) => match height(chain, tag) {
            number if (1..chain.oldest()).contains(&number) => {
                Err(error(4444, "pruned history unavailable"))
            }
            number => Ok(chain.canonical(number).map(Arc::as_ref)),
        },
        BlockId::Hash(id) => match chain.block(id.block_hash) {
            Some(block) if id.require_canonical == Some(true) && !chain.is_canonical(block) => {
                Err(error(-32000, "hash is not currently canonical"))
            }
            block => Ok(block.map(Arc::as_ref)),
        },
    }
}

fn require(chain: &Generator, id: Option<BlockId>) -> Result<&Block> {
    let id = id.unwrap_or_default();
    let message = if id.is_hash() { "header for hash not found" } else { "header not found" };
    find(chain, id)?.ok_or_else(|| error(-32000, message))
}

/// A first parameter, and the block that the second names.
fn state<'a, T: serde::de::DeserializeOwned>(
    chain: &'a Generator,
    params: Params,
) -> Result<(T, &'a Block)> {
    let mut params = params.sequence();
    let found = (params.next()?, require(chain, params.optional_next()?)?);
    match params.optional_next::<serde::de::IgnoredAny>()? {
        Some(_) => Err(error(-32602, "too many arguments, want at most 2")),
        None => Ok(found),
    }
}

fn account(chain: &Generator, params: Params) -> Result<revm::state::AccountInfo> {
    let (address, block) = state(chain, params)?;
    Ok(block.state.account(address).unwrap_or_default())
}

fn mined(chain: &Generator, hash: B256) -> Option<(&Block, usize)> {
    let mut blocks =
        (chain.oldest()..=chain.head().header.number).rev().filter_map(|n| chain.canonical(n));
    blocks.find_map(|block| {
        Some((&**block, block.transactions.iter().position(|tx| *tx.tx_hash() == hash)?))
    })
}

fn logs(chain: &Generator, filter: &Filter) -> Result<Vec<Log>> {
    let blocks = match filter.block_option {
        FilterBlockOption::AtBlockHash(hash) => {
            vec![find(chain, hash.into())?.ok_or_else(|| error(-32000, "unknown block"))?]
        }
        FilterBlockOption::Range { from_block, to_block } => {
            let [from, to] =
                [from_block, to_block].map(|tag| height(chain, tag.unwrap_or_default()));
            if from > to {
                return Err(error(-32602, "invalid block range params"));
            }
            if to > chain.head().header.number {
                return Err(error(-32602, "block range extends beyond current head block"));
            }
            (from..=to).map(|number| require(chain, Some(number.into()))).collect::<Result<_>>()?
        }
    };
    let blocks = blocks.into_iter().filter(|block| filter.matches_bloom(block.header.logs_bloom));
    Ok(blocks.flat_map(Block::logs).filter(|log| filter.matches(&log.inner)).collect())
}

fn base_fee(block: &Block) -> u128 {
    block.header.base_fee_per_gas.unwrap_or_default().into()
}

fn fee_history(chain: &Generator, params: Params) -> Result<FeeHistory> {
    let mut params = params.sequence();
    let (count, newest): (U64, Tag) = (params.next()?, params.next()?);
    let percentiles: Option<Vec<f64>> = params.optional_next()?;
    let newest = require(chain, Some(newest.into()))?;
    let end = newest.header.number + 1;
    let start = end.saturating_sub(count.to::<u64>().min(1024)).max(chain.oldest());
    let blocks = (start..end).filter_map(|number| chain.canonical(number));
    let next = newest.header.next_block_base_fee(BaseFeeParams::ethereum()).map(u128::from);
    let tip = |block: &Block| if block.transactions.is_empty() { 0 } else { TIP };
    let fullness = |block: &Block| block.header.gas_used as f64 / block.header.gas_limit as f64;
    Ok(FeeHistory {
        oldest_block: start,
        base_fee_per_gas: blocks.clone().map(|block| base_fee(block)).chain(next).collect(),
        gas_used_ratio: blocks.clone().map(|block| fullness(block)).collect(),
        reward: percentiles.map(|each| blocks.map(|block| vec![tip(block); each.len()]).collect()),
        ..FeeHistory::default()
    })
}

fn call(chain: &Generator, block: &Block, request: TransactionRequest) -> Result<ExecutionResult> {
    let refused = |reason: &dyn std::fmt::Display| error(-32000, reason);
    let mut env = rules().evm_env(block.header.inner());
    let mut tx = request.try_into_tx_env(&env).map_err(|reason| refused(&reason))?;
    tx.gas_limit = tx.gas_limit.min(block.header.gas_limit);
    (env.cfg_env.disable_nonce_check, env.cfg_env.disable_eip3607) = (true, true);
    if tx.gas_price == 0 {
        env.block_env.basefee = 0;
    }
    let ancestor = |number| {
        let mut line = std::iter::successors(Some(block), |block| {
            chain.block(block.header.parent_hash).map(Arc::as_ref)
        });
        line.find(|block| block.header.number == number)
            .map_or(B256::ZERO, |block| block.header.hash())
    };
    let mut evm = EthEvmFactory::default().create_evm(block.state.database(&ancestor), env);
    match evm.transact(tx).map_err(|reason| refused(&reason))?.result {
        ExecutionResult::Revert { output, .. } => {
            let reason = Revert::abi_decode(&output).map(|revert| format!(": {}", revert.reason));
            let message = format!("execution reverted{}", reason.unwrap_or_default());
            Err(ErrorObject::owned::<Bytes>(3, message, Some(output)))
        }
        ExecutionResult::Halt { reason, .. } => Err(refused(&reason)),
        success => Ok(success),
    }
}

/// The least gas with which the call succeeds.
fn estimate_gas(chain: &Generator, params: Params) -> Result<U64> {
    let (request, block): (TransactionRequest, _) = state(chain, params)?;
    let (mut low, mut high) =
        (call(chain, block, request.clone())?.tx_gas_used(), block.header.gas_limit);
    while low < high {
        let middle = low.midpoint(high).min(2 * low);
        match call(chain, block, request.clone().gas_limit(middle)) {
            Ok(_) => high = middle,
            Err(_) => low = middle + 1,
        }
    }
    Ok(U64::from(high))
}
