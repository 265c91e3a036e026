//! Anvil as an ordinary node that mines and reorganises only when told to.

use std::{
    net::SocketAddr,
    path::PathBuf,
    sync::atomic::{AtomicU64, Ordering},
};

use alloy_primitives::{Address, B256, Bytes, U64, address};
use flate2::read::GzDecoder;
use sapwood_chain::BlockRef;
use serde_json::{Value, json};

use crate::{
    Port, Process, Ready, Rpc, client::hash, listener::Listener, process::deref_to_process,
    quantity, tool, wait::now,
};

/// A running anvil. It keeps its chain in memory, so a restart begins a new one; to take it away
/// for a while, pause it or put a [`Link`](crate::Link) in front.
///
/// Its `finalized` block is 64 below its head, or twice `--slots-in-an-epoch`.
pub struct Anvil {
    process: Process,
    port: Port,
    turnstile: Option<Listener>,
    mined: AtomicU64,
}
deref_to_process!(Anvil);

/// Blocks that were dropped, with all that it takes to mine the very same ones again.
#[derive(Clone, Debug)]
pub struct Branch {
    ancestor: BlockRef,
    /// Each block and its raw transactions, lowest first.
    blocks: Vec<(Value, Vec<Value>)>,
}

impl Anvil {
    /// The chain id, unless `--chain-id` gives another.
    pub const CHAIN_ID: u64 = 31337;
    /// A funded account for which anvil signs.
    pub const ACCOUNT: Address = address!("f39Fd6e51aad88F6F4ce6aB8827279cffFb92266");

    /// Starts a chain that holds only genesis.
    pub async fn start() -> Self {
        Self::start_with(&[]).await
    }

    /// The same with more of anvil's flags.
    pub async fn start_with(flags: &[&str]) -> Self {
        let port = Port::reserve();
        let mut process = Process::new("anvil", tool("anvil"), Ready::Listening(port.addr()));
        process
            .command()
            .args(["--host", "127.0.0.1", "--port", &port.addr().port().to_string()])
            .args(["--no-mining", "--quiet", "--cache-path", "cache"])
            .args(flags);
        process.restart().await;
        Self { process, port, turnstile: None, mined: AtomicU64::new(0) }
    }

    /// Takes one request at a time from now on, for tests that read state while it mines.
    pub async fn one_at_a_time(self) -> Self {
        Self { turnstile: Some(super::turnstile::before(self.addr()).await), ..self }
    }

    /// Its address, for HTTP and WebSocket.
    pub fn addr(&self) -> SocketAddr {
        self.turnstile.as_ref().map_or(&self.port, |turnstile| &turnstile.port).addr()
    }

    /// Its `http://` URL.
    pub fn url(&self) -> String {
        format!("http://{}", self.addr())
    }

    /// Its `ws://` URL.
    pub fn ws_url(&self) -> String {
        format!("ws://{}", self.addr())
    }

    /// A client of it.
    pub fn rpc(&self) -> Rpc {
        Rpc::new(self.url())
    }

    /// Writes its genesis file. It must have mined nothing yet.
    pub async fn genesis_file(&self) -> PathBuf {
        let dump = self.rpc().call("anvil_dumpState", json!([])).await;
        let packed: Bytes = serde_json::from_value(dump).expect("a dump");
        let dump: Value = serde_json::from_reader(GzDecoder::new(&packed[..])).expect("a dump");
        let genesis = json!({ "config": { "chainId": Self::CHAIN_ID }, "alloc": dump["accounts"] });
        let path = self.dir().join("genesis.json");
        std::fs::write(&path, genesis.to_string()).expect("a file");
        path
    }

    /// Its head.
    pub async fn head(&self) -> BlockRef {
        self.rpc().head().await
    }

    /// Its canonical blocks from this height up.
    pub async fn blocks_from(&self, first: u64) -> Vec<BlockRef> {
        let mut blocks = Vec::new();
        for number in first..=self.head().await.number {
            blocks.push(self.rpc().block_at(number).await);
        }
        blocks
    }

    /// Mines blocks, the first with the waiting transactions, and returns the new head.
    pub async fn mine(&self, count: u64) -> BlockRef {
        let mut head = self.head().await;
        for _ in 0..count {
            // A miner of its own keeps a block from repeating one that it replaces.
            let serial = self.mined.fetch_add(1, Ordering::Relaxed);
            let miner = Address::right_padding_from(&(!serial).to_be_bytes());
            head = self.mine_one(json!(miner), now().max(head.timestamp + 1)).await;
        }
        head
    }

    async fn mine_one(&self, miner: Value, timestamp: u64) -> BlockRef {
        self.rpc().call("anvil_setCoinbase", json!([miner])).await;
        self.rpc().call("evm_mine", json!([timestamp])).await;
        self.head().await
    }

    /// Its blocks above this height.
    pub async fn branch_above(&self, height: u64) -> Branch {
        let rpc = self.rpc();
        let mut blocks = Vec::new();
        for number in height + 1..=rpc.block_number().await {
            let block = rpc.call("eth_getBlockByNumber", json!([U64::from(number), false])).await;
            let mut transactions = Vec::new();
            for hash in block["transactions"].as_array().expect("transactions") {
                transactions.push(rpc.call("eth_getRawTransactionByHash", json!([hash])).await);
            }
            blocks.push((block, transactions));
        }
        Branch { ancestor: rpc.block_at(height).await, blocks }
    }

    /// Drops the top `depth` blocks and their transactions.
    pub async fn rewind(&self, depth: u64) -> Branch {
        let dropped = self.branch_above(self.head().await.number - depth).await;
        if depth > 0 {
            self.rpc().call("anvil_rollback", json!([depth])).await;
        }
        dropped
    }

    /// Replaces the top `depth` blocks with `length` new ones, and returns those dropped.
    /// Like any reorg on anvil it is not atomic: a client may see the heads in between.
    pub async fn reorg(&self, depth: u64, length: u64) -> Branch {
        let dropped = self.rewind(depth).await;
        self.mine(length).await;
        dropped
    }

    /// Makes a dropped branch canonical again, hash for hash, and returns the one it replaces.
    pub async fn switch_to(&self, branch: &Branch) -> Branch {
        let rpc = self.rpc();
        let dropped = self.rewind(rpc.block_number().await - branch.ancestor.number).await;
        assert_eq!(dropped.ancestor, branch.ancestor, "the branch's ancestor was dropped too");
        for (block, transactions) in &branch.blocks {
            rpc.call("anvil_setNextBlockBaseFeePerGas", json!([block["baseFeePerGas"]])).await;
            for raw in transactions {
                rpc.call("eth_sendRawTransaction", json!([raw])).await;
            }
            let mined = self.mine_one(block["miner"].clone(), quantity(&block["timestamp"])).await;
            assert_eq!(mined.hash, hash(&block["hash"]), "anvil mined a different block");
        }
        dropped
    }

    /// Puts a transaction in the pool, from [`Self::ACCOUNT`] unless it says otherwise.
    pub async fn send(&self, transaction: Value) -> B256 {
        hash(&self.rpc().call("eth_sendTransaction", json!([with_defaults(transaction)])).await)
    }

    /// Signs a transaction as [`Self::send`] would, for `eth_sendRawTransaction`.
    pub async fn sign(&self, transaction: Value) -> Value {
        self.rpc().call("eth_signTransaction", json!([with_defaults(transaction)])).await
    }

    /// Sends a transaction, mines one block and returns the receipt, which must show success.
    pub async fn transact(&self, transaction: Value) -> Value {
        let hash = self.send(transaction).await;
        self.mine(1).await;
        let receipt = self.rpc().call("eth_getTransactionReceipt", json!([hash])).await;
        assert_eq!(receipt["status"], "0x1", "{receipt}");
        receipt
    }

    /// Deploys a contract with this runtime code, in a block of its own.
    pub async fn deploy(&self, runtime: &[u8]) -> Address {
        let [high, low] = u16::try_from(runtime.len()).expect("a small contract").to_be_bytes();
        // PUSH2 length, DUP1, PUSH1 10, PUSH0, CODECOPY, PUSH0, RETURN
        let init = [&[0x61, high, low, 0x80, 0x60, 10, 0x5f, 0x39, 0x5f, 0xf3], runtime].concat();
        let mut receipt = self.transact(json!({ "input": Bytes::from(init) })).await;
        serde_json::from_value(receipt["contractAddress"].take()).expect("an address")
    }
}

fn with_defaults(mut transaction: Value) -> Value {
    let members = transaction.as_object_mut().expect("a transaction object");
    members.entry("from").or_insert(json!(Anvil::ACCOUNT));
    transaction
}
