//! The calls of the sweep. One with `SERIAL` in it is new each time; the others repeat.

use alloy_primitives::{Address, Bytes, U64, U256};
use sapwood_sdk::v1::{
    CallRequest, ContractCall, GetBalanceRequest, GetCodeRequest, GetNonceRequest,
    GetStorageRequest, call_result::Outcome, query_service_client::QueryServiceClient,
};
use serde_json::{Value, json};
use tonic::transport::Channel;

use crate::chain::{DEVELOPER, MULTICALL, TOKEN, holder};

/// Stands for sixteen hex digits.
const SERIAL: &str = "SERIAL";

#[derive(Clone)]
pub(super) struct Case {
    method: &'static str,
    note: &'static str,
    params: String,
    /// How many characters of its result are the same on every server, at every block.
    pub(super) steady: usize,
}

/// A case as `QueryService` takes it.
pub(super) struct Typed(&'static str, Value);

impl Case {
    pub(super) fn name(&self) -> String {
        let repeats = if self.params.contains(SERIAL) { "" } else { ", repeated" };
        let comma = if self.note.is_empty() { "" } else { ", " };
        format!("`{}`{comma}{}{repeats}", self.method, self.note)
    }

    fn params(&self, serial: u64) -> String {
        self.params.replace(SERIAL, &format!("{serial:016x}"))
    }

    pub(super) fn body(&self, serial: u64) -> String {
        let (method, params) = (self.method, self.params(serial));
        format!(
            r#"{{"jsonrpc":"2.0","id":{},"method":"{method}","params":{params}}}"#,
            serial & 255
        )
    }

    pub(super) fn typed(&self, serial: u64) -> Option<Typed> {
        ["eth_call", "eth_getBalance", "eth_getCode", "eth_getStorageAt", "eth_getTransactionCount"]
            .contains(&self.method)
            .then(|| Typed(self.method, self.params(serial).parse().expect("JSON")))
    }
}

impl Typed {
    /// Gives the result as JSON-RPC would.
    pub(super) async fn send(self, mut client: QueryServiceClient<Channel>) -> Value {
        let Self(method, params) = self;
        let bytes = |hex: &Value| serde_json::from_value(hex.clone()).map(|b: Bytes| b.0);
        let address = bytes(&params[0]).unwrap_or_default();
        let (chain, block) = (String::new(), None);
        match method {
            "eth_getBalance" => {
                let reply = client.get_balance(GetBalanceRequest { chain, block, address }).await;
                json!(U256::from_be_slice(&reply.expect("a balance").into_inner().balance))
            }
            "eth_getCode" => {
                let reply = client.get_code(GetCodeRequest { chain, block, address }).await;
                json!(Bytes(reply.expect("code").into_inner().code))
            }
            "eth_getStorageAt" => {
                let slot = bytes(&params[1]).expect("a slot");
                let reply = client.get_storage(GetStorageRequest { chain, block, address, slot });
                json!(Bytes(reply.await.expect("a value").into_inner().value))
            }
            "eth_getTransactionCount" => {
                let reply = client.get_nonce(GetNonceRequest { chain, block, address }).await;
                json!(U64::from(reply.expect("a nonce").into_inner().nonce))
            }
            _ => {
                let [to, input] = ["to", "data"].map(|name| bytes(&params[0][name]).expect("hex"));
                let call = Some(ContractCall { to, input, ..ContractCall::default() });
                let reply = client.call(CallRequest { chain, block, call }).await.expect("a call");
                match reply.into_inner().result.and_then(|result| result.outcome) {
                    Some(Outcome::Output(output)) => json!(Bytes(output)),
                    other => panic!("{other:?}"),
                }
            }
        }
    }
}

/// `receipt` is of a transfer in a block of many.
pub(super) fn all(receipt: &Value) -> Vec<Case> {
    let call = |to: Address, data: String| json!({ "to": to, "data": format!("0x{data}{SERIAL}") });
    let small = call(TOKEN, format!("70a08231{:x}", holder(4000)));
    let large = call(MULTICALL, (4000..4300).map(|index| format!("{:x}", holder(index))).collect());
    let mut transfer = call(TOKEN, format!("a9059cbb{:x}{:064x}", holder(4000), 1));
    transfer["from"] = json!(DEVELOPER);
    let stranger = format!("0x{:024}{SERIAL}", 1);
    let (number, hash) = (&receipt["blockNumber"], &receipt["blockHash"]);
    let transaction = json!([receipt["transactionHash"]]);
    let tracer = |name| json!({ "tracer": name });
    let simulation = json!({ "blockStateCalls": [{ "calls": [small] }] });
    let cases = [
        ("eth_call", "small", json!([small, "latest"]), 80),
        ("eth_call", "10 KB", json!([large, "latest"]), 200),
        ("eth_getBalance", "", json!([stranger, "latest"]), 80),
        ("eth_getTransactionCount", "", json!([stranger, "latest"]), 80),
        ("eth_getStorageAt", "", json!([TOKEN, format!("0x{:048}{SERIAL}", 1), "latest"]), 80),
        ("eth_getCode", "", json!([TOKEN, "latest"]), 200),
        ("eth_estimateGas", "small", json!([transfer, "latest"]), 4),
        ("eth_estimateGas", "10 KB", json!([large, "latest"]), 4),
        ("eth_createAccessList", "small", json!([transfer, "latest"]), 60),
        ("eth_createAccessList", "10 KB", json!([large, "latest"]), 60),
        ("debug_traceCall", "calls", json!([large, "latest", tracer("callTracer")]), 50),
        ("debug_traceCall", "prestate", json!([transfer, "latest", tracer("prestateTracer")]), 4),
        ("debug_traceCall", "opcodes", json!([transfer, "latest", {}]), 7),
        ("eth_simulateV1", "", json!([simulation, "latest"]), 2),
        ("eth_getProof", "", json!([stranger, [], "latest"]), 30),
        ("eth_getLogs", "none", json!([{ "address": stranger, "fromBlock": "0x1" }]), 80),
        ("eth_getLogs", "300", json!([{ "blockHash": hash }]), 200),
        ("eth_getBlockByNumber", "head", json!(["latest", false]), 10),
        ("eth_getBlockByNumber", "300 transactions", json!([number, true]), 200),
        ("eth_getBlockByHash", "", json!([hash, false]), 200),
        ("eth_getBlockReceipts", "", json!([number]), 200),
        ("eth_getBlockTransactionCountByNumber", "", json!([number]), 80),
        ("eth_getTransactionByBlockNumberAndIndex", "", json!([number, "0x0"]), 200),
        ("eth_getTransactionByHash", "", transaction.clone(), 200),
        ("eth_getTransactionReceipt", "", transaction, 200),
        ("debug_getRawBlock", "", json!([number]), 200),
        (
            "debug_traceTransaction",
            "",
            json!([receipt["transactionHash"], tracer("callTracer")]),
            200,
        ),
        ("eth_feeHistory", "", json!(["0x1", number, [50]]), 200),
        ("eth_gasPrice", "", json!([]), 3),
        ("eth_blockNumber", "", json!([]), 3),
        ("eth_chainId", "", json!([]), 80),
        ("net_version", "", json!([]), 80),
        ("eth_syncing", "", json!([]), 80),
        ("txpool_status", "", json!([]), 80),
        ("getLatestBlock", "", json!([]), 1),
        ("getAddressBalance", "", json!([stranger]), 80),
        ("contractMultiCall", "20 calls", json!([vec![&small; 20]]), 1),
        ("simulateTransactions", "", json!([[transfer]]), 1),
    ];
    let case = |(method, note, params, steady): (_, _, Value, _)| Case {
        method,
        note,
        params: params.to_string(),
        steady,
    };
    cases.map(case).into()
}
