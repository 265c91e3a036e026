//! The demo chain as a client sees it.

use std::{fs, io::Write, path::Path};

use alloy_primitives::{B256, Bytes, U64, U256};
use alloy_rpc_types_eth::{Block, Log, Transaction, TransactionReceipt};
use alloy_sol_types::{SolCall, SolEvent};
use sapwood_demo::{
    Config, Demo, Move, Settings, StartError, accounts, sample_call, token, token::Erc20,
};
use sapwood_upstream::{Client, ErrorKind, QueryError};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

async fn start(dir: Option<&Path>) -> Result<Demo, StartError> {
    let settings = Settings { reorg_percent: 25, epoch_steps: 4, ..Settings::default() };
    let config = Config { settings, block_time: None, dir: dir.map(Into::into), port: 0 };
    Demo::start(config, CancellationToken::new()).await
}

fn client(url: &str) -> Client {
    Client::new(url.parse().unwrap(), Default::default())
}

async fn call<C: SolCall>(node: &Client, call: C) -> Result<C::Return, QueryError> {
    let data = Bytes::from(call.abi_encode());
    let request = json!([{ "from": accounts()[0], "to": token::ADDRESS, "data": data }]);
    Ok(C::abi_decode_returns(&node.query::<Bytes>("eth_call", request).await?).unwrap())
}

fn refusal<T: std::fmt::Debug>(result: Result<T, QueryError>) -> (ErrorKind, String) {
    match result {
        Err(QueryError::Refused(error)) => (error.kind(), error.message),
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn the_token_is_an_erc20() {
    let node = client(&start(None).await.unwrap().url());
    let (owner, other, all) = (accounts()[0], accounts()[1], U256::from(1_000_000 * token::UNIT));
    assert_eq!(call(&node, Erc20::nameCall {}).await.unwrap(), "Sapwood Demo");
    assert_eq!(call(&node, Erc20::symbolCall {}).await.unwrap(), "SAP");
    assert_eq!(call(&node, Erc20::decimalsCall {}).await, Ok(18));
    assert_eq!(call(&node, Erc20::totalSupplyCall {}).await, Ok(all * U256::from(6)));
    assert_eq!(call(&node, Erc20::transferCall { to: other, value: all }).await, Ok(true));
    let overdrawn = call(&node, Erc20::transferCall { to: other, value: all + U256::ONE }).await;
    assert_eq!(refusal(overdrawn).1, "execution reverted: insufficient balance");
    let theft = call(&node, Erc20::transferFromCall { from: other, to: owner, value: all }).await;
    assert_eq!(refusal(theft).1, "execution reverted: insufficient allowance");

    let sample: Value = serde_json::from_str(&sample_call()).unwrap();
    assert_eq!(node.query("eth_call", sample["params"].clone()).await, Ok(all));
    let pay = json!([{ "from": owner, "to": other, "value": "0x1" }]);
    assert_eq!(node.query("eth_estimateGas", pay).await, Ok(U64::from(21_000)));
}

#[tokio::test]
async fn blocks_receipts_logs_and_state_agree() {
    let demo = start(None).await.unwrap();
    let node = client(&demo.url());
    let approval = loop {
        demo.apply(Move::Extend);
        let logs = demo.read(|chain| chain.head().logs());
        if let Some(log) =
            logs.into_iter().find(|log| log.topics()[0] == Erc20::Approval::SIGNATURE_HASH)
        {
            break log;
        }
    };
    let Erc20::Approval { owner, spender, value } = approval.log_decode().unwrap().inner.data;
    assert_eq!(call(&node, Erc20::allowanceCall { owner, spender }).await, Ok(value));

    let block: Block = node.query("eth_getBlockByNumber", json!(["latest", true])).await.unwrap();
    assert_eq!(Some(block.header.inner.hash_slow()), approval.block_hash);
    let filter = json!([{ "blockHash": approval.block_hash, "topics": approval.topics() }]);
    assert_eq!(
        node.query::<Vec<Log>>("eth_getLogs", filter).await.unwrap(),
        std::slice::from_ref(&approval)
    );
    let hash = json!([approval.transaction_hash]);
    let receipt: TransactionReceipt =
        node.query("eth_getTransactionReceipt", hash.clone()).await.unwrap();
    assert_eq!((receipt.from, receipt.logs()), (owner, &[approval][..]));
    let transaction: Transaction = node.query("eth_getTransactionByHash", hash).await.unwrap();
    assert!(block.transactions.txns().any(|listed| *listed == transaction));
}

#[tokio::test]
async fn a_reorg_is_announced_and_the_dropped_block_stays_readable_by_hash() {
    let demo = start(None).await.unwrap();
    let node = client(&demo.ws_url());
    let mut heads = node.subscribe("newHeads").await.unwrap();
    let old = demo.apply(Move::Extend).added[0];
    let new = demo.apply(Move::Reorg { drop: 1, add: 1 }).added[0];
    for expected in [old, new] {
        let head = heads.next().await.unwrap();
        assert_eq!(sapwood_chain::json::block_ref(&head).unwrap(), expected);
    }
    let balance = |block| node.query::<U256>("eth_getBalance", json!([accounts()[0], block]));
    assert!(balance(json!({ "blockHash": old.hash })).await.is_ok());
    for missing in [
        json!({ "blockHash": old.hash, "requireCanonical": true }),
        json!({ "blockHash": B256::ZERO }),
        json!("0x2"),
    ] {
        assert_eq!(refusal(balance(missing).await).0, ErrorKind::UnknownBlock);
    }
}

#[tokio::test]
async fn a_restart_resumes_the_same_chain_from_a_bounded_folder() {
    let dir = tempfile::tempdir().unwrap();
    let files = || {
        let mut files: Vec<_> =
            fs::read_dir(&dir).unwrap().map(|entry| entry.unwrap().path()).collect();
        files.sort();
        files
    };
    let summary = |demo: &Demo| {
        demo.read(|chain| (chain.head().reference(), chain.finalized().reference(), chain.oldest()))
    };
    let mut demo = start(Some(dir.path())).await.unwrap();
    for steps in [3, 1, 42] {
        (0..steps).for_each(|_| drop(demo.step().unwrap()));
        let before = summary(&demo);
        let mut newest = fs::File::options().append(true).open(files().pop().unwrap()).unwrap();
        newest.write_all(b"[17").unwrap();
        demo = start(Some(dir.path())).await.unwrap();
        assert_eq!(summary(&demo), before);
    }
    assert_eq!(files().len(), 8);
    let pruned =
        client(&demo.url()).query::<U256>("eth_getBalance", json!([accounts()[0], "0x1"])).await;
    assert_eq!(refusal(pruned).0, ErrorKind::Pruned);

    let newer = fs::read_to_string(&files()[0]).unwrap().replace(r#""format":1"#, r#""format":2"#);
    fs::write(&files()[0], &newer).unwrap();
    let error = start(Some(dir.path())).await.err().unwrap().to_string();
    assert!(error.contains("format 2"), "{error}");
    assert_eq!(fs::read_to_string(&files()[0]).unwrap(), newer);
}
