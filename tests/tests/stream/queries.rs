//! Typed reads, through the SDK.

use alloy_primitives::{U256, hex};
use sapwood_sdk::{
    Access, Remote,
    v1::{self, ContractCall, call_result::Outcome},
};
use sapwood_tests::{Anvil, Emitter, Sapwood};
use serde_json::json;
use tonic::Code;

#[tokio::test]
async fn each_read_names_its_block_and_a_revert_is_a_result() {
    let anvil = Anvil::start().await;
    let emitter = Emitter::deploy(&anvil).await;
    // PUSH1 7, PUSH0, MSTORE8, PUSH1 1, PUSH0, REVERT
    let reverter = anvil.deploy(&hex!("60075f5360015ffd")).await;
    let (old, head) = (emitter.emit(&anvil, 5).await, emitter.emit(&anvil, 6).await);
    let sapwood = Sapwood::up().flag("--upstream", anvil.url()).start().await;
    let mut client = Remote::new(&sapwood.url(), &Access::default()).unwrap().queries();
    let call = |to: &[u8]| ContractCall { to: to.to_vec().into(), ..ContractCall::default() };

    let calls = vec![call(&emitter.address[..]), call(&reverter[..])];
    let request = v1::MulticallRequest { block: Some(old.number.into()), calls, chain: "".into() };
    let reply = client.multicall(request).await.unwrap().into_inner();
    assert_eq!(reply.block, Some(old.id().into()));
    let outcomes: Vec<_> = reply.results.into_iter().filter_map(|result| result.outcome).collect();
    let [Outcome::Output(output), Outcome::Revert(revert)] = &outcomes[..] else {
        panic!("{outcomes:?}")
    };
    assert_eq!(json!(hex::encode_prefixed(output)), Emitter::reading(5, old.number));
    assert_eq!(revert.data[..], [7]);

    let address = bytes::Bytes::from(Anvil::ACCOUNT.to_vec());
    let request = v1::GetBalanceRequest { address: address.clone(), ..Default::default() };
    let reply = client.get_balance(request).await.unwrap().into_inner();
    let expected = anvil.rpc().call("eth_getBalance", json!([Anvil::ACCOUNT, "latest"])).await;
    assert_eq!(json!(U256::from_be_slice(&reply.balance)), expected);
    assert_eq!(reply.block, Some(head.id().into()));
    let request = v1::GetNonceRequest { address: address.clone(), ..Default::default() };
    assert_eq!(client.get_nonce(request).await.unwrap().get_ref().nonce, 4);
    let request = v1::GetCodeRequest { address: reverter.to_vec().into(), ..Default::default() };
    assert_eq!(client.get_code(request).await.unwrap().get_ref().code.len(), 8);
    let request =
        v1::GetStorageRequest { address: emitter.address.to_vec().into(), ..Default::default() };
    assert_eq!(
        client.get_storage(request).await.unwrap().get_ref().value[..],
        Emitter::word(6)[..]
    );

    let request = v1::GetNonceRequest { address, block: Some(99_999.into()), chain: "".into() };
    assert_eq!(client.get_nonce(request).await.unwrap_err().code(), Code::NotFound);
    let refused = client.get_nonce(v1::GetNonceRequest::default()).await.unwrap_err();
    assert_eq!(refused.code(), Code::InvalidArgument);
}
