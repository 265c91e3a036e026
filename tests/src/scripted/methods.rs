//! What a scripted node answers when no test interferes. Its errors are worded as geth's.

use alloy_primitives::{B256, Bytes, U64, U256, keccak256};
use sapwood_chain::json::parse_quantity;
use serde_json::{Value, json};

use super::{
    answer::error,
    block::Block,
    chain::{Tree, View},
};

type Outcome<T = Value> = Result<T, Value>;

/// The answer of the node with this view.
pub(super) fn answer(tree: &mut Tree, view: usize, method: &str, params: &Value) -> Outcome {
    if method == "eth_sendRawTransaction" {
        let raw: Bytes = serde_json::from_value(params[0].clone()).map_err(|_| invalid(params))?;
        let hash = keccak256(raw);
        if tree.pool.contains(&hash) {
            return Err(error(-32000, "already known"));
        }
        if (Node { tree, view: &tree.views[view] }).mined(&json!(hash)).is_some() {
            return Err(error(-32000, "nonce too low"));
        }
        tree.pool.push(hash);
        return Ok(json!(hash));
    }
    Node { tree, view: &tree.views[view] }.read(method, params)
}

fn invalid(argument: &Value) -> Value {
    error(-32602, &format!("invalid argument: {argument}"))
}

struct Node<'a> {
    tree: &'a Tree,
    view: &'a View,
}

impl Node<'_> {
    fn read(&self, method: &str, params: &Value) -> Outcome {
        let state = |position: usize| self.state(&params[position]).map(|block| block.at);
        let history = || self.history(&params[0]);
        Ok(match method {
            "eth_chainId" => json!(U64::from(self.tree.chain_id)),
            "net_version" => json!(self.tree.chain_id.to_string()),
            "web3_clientVersion" => json!("scripted"),
            "eth_syncing" => json!(false),
            "eth_blockNumber" => json!(U64::from(self.height())),
            "eth_gasPrice" | "eth_maxPriorityFeePerGas" => json!("0x7"),
            "eth_call" if params[0].get("echo").is_some() => {
                json!({ "blockHash": state(1)?.hash, "echo": params[0]["echo"] })
            }
            "eth_call" | "eth_getCode" => json!(state(1)?.hash),
            "eth_getStorageAt" => json!(state(2)?.hash),
            "eth_getBalance" => json!(U256::from_be_bytes(state(1)?.hash.0)),
            "eth_getTransactionCount" | "eth_estimateGas" => json!(U64::from(state(1)?.number)),
            "eth_createAccessList" | "debug_traceCall" => json!({ "blockHash": state(1)?.hash }),
            "eth_getProof" | "trace_call" => json!({ "blockHash": state(2)?.hash }),
            "eth_getBlockByNumber" | "eth_getBlockByHash" => {
                json!(history()?.map(|block| block.json(params[1] == true)))
            }
            "eth_getBlockReceipts" => json!(history()?.map(|block| {
                (0..block.transactions.len()).map(|index| block.receipt(index)).collect::<Value>()
            })),
            "eth_getTransactionReceipt" => {
                json!(self.mined(&params[0]).map(|(block, index)| block.receipt(index)))
            }
            "eth_getTransactionByHash" => {
                match self.mined(&params[0]) {
                    Some((block, index)) => block.transaction(index),
                    None => json!(self.tree.pool.iter().find(|hash| json!(hash) == params[0]).map(
                        |hash| json!({ "hash": hash, "blockHash": null, "blockNumber": null })
                    )),
                }
            }
            "eth_getLogs" => self.logs(&params[0])?,
            _ => {
                let message = format!("the method {method} does not exist/is not available");
                return Err(error(-32601, &message));
            }
        })
    }

    fn height(&self) -> u64 {
        self.view.branch.len() as u64 - 1
    }

    fn number(&self, tag: &Value) -> Outcome<u64> {
        match if tag.is_null() { Some("latest") } else { tag.as_str() } {
            Some("latest" | "pending") => Ok(self.height()),
            Some("earliest") => Ok(self.view.first_block),
            Some(name @ ("safe" | "finalized")) => match self.tree.finalized {
                Some(number) => Ok(number.min(self.height())),
                None => Err(error(-32000, &format!("{name} block not found"))),
            },
            text => text.and_then(parse_quantity).ok_or_else(|| invalid(tag)),
        }
    }

    /// The block that a tag, number, hash or EIP-1898 object names, if this node has it.
    fn find(&self, id: &Value) -> Outcome<Option<&Block>> {
        let at = |number: u64| self.view.branch.get(number as usize).map(AsRef::as_ref);
        let Ok(hash) = serde_json::from_value::<B256>(id.get("blockHash").unwrap_or(id).clone())
        else {
            return Ok(at(self.number(id.get("blockNumber").unwrap_or(id))?));
        };
        let Some(block) = self.tree.blocks.get(&hash).filter(|_| self.view.seen.contains(&hash))
        else {
            return Ok(None);
        };
        if at(block.at.number).is_some_and(|held| held.at == block.at) {
            Ok(Some(block))
        } else if self.view.keeps_orphans && id["requireCanonical"] == true {
            Err(error(-32000, "hash is not currently canonical"))
        } else {
            Ok(self.view.keeps_orphans.then_some(block))
        }
    }

    fn keeps(&self, number: u64) -> Outcome<()> {
        let kept = number >= self.view.first_block;
        kept.then_some(()).ok_or_else(|| error(4444, "pruned history unavailable"))
    }

    fn history(&self, id: &Value) -> Outcome<Option<&Block>> {
        self.find(id)?.map(|block| self.keeps(block.at.number).map(|()| block)).transpose()
    }

    fn state(&self, id: &Value) -> Outcome<&Block> {
        let block = self.find(id)?.ok_or_else(|| error(-32000, "header not found"))?;
        if self.height().saturating_sub(block.at.number) >= self.view.state_window {
            let message = format!("historical state {:x} is not available", block.at.hash);
            return Err(error(-32000, &message));
        }
        Ok(block)
    }

    fn mined(&self, hash: &Value) -> Option<(&Block, usize)> {
        let hash: B256 = serde_json::from_value(hash.clone()).ok()?;
        self.view.branch.iter().rev().find_map(|block| {
            Some((block.as_ref(), block.transactions.iter().position(|held| *held == hash)?))
        })
    }

    /// A range past the head is cut short without notice, as some real nodes do.
    fn logs(&self, filter: &Value) -> Outcome {
        let blocks = match filter.get("blockHash") {
            Some(hash) => vec![self.history(hash)?.ok_or_else(|| error(-32000, "unknown block"))?],
            None => {
                let (from, to) =
                    (self.number(&filter["fromBlock"])?, self.number(&filter["toBlock"])?);
                self.keeps(from)?;
                (from..=to.min(self.height())).map(|n| &*self.view.branch[n as usize]).collect()
            }
        };
        let allows = |wanted: &Value, value: &Value| match wanted {
            Value::Array(any) => any.is_empty() || any.contains(value),
            one => one.is_null() || one == value,
        };
        let logs = blocks.into_iter().filter_map(Block::log).filter(|log| {
            allows(&filter["address"], &log["address"])
                && (0..4).all(|at| allows(&filter["topics"][at], &log["topics"][at]))
        });
        Ok(logs.collect())
    }
}
