//! Unmodified clients, through a gateway whose backends lag one another.

use std::{convert::Infallible, ffi::OsStr, path::Path, time::Duration};

use alloy_primitives::{Bytes, U256, hex};
use alloy_provider::{Provider, ProviderBuilder};
use alloy_rpc_types_eth::{Filter, TransactionRequest};
use alloy_signer_local::PrivateKeySigner;
use alloy_sol_types::{SolCall, SolError, SolEvent, sol};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures::StreamExt;
use sapwood_tests::{Anvil, Process, Ready, Sapwood, eventually, tool, within};
use tokio::time::sleep;

/// Anvil's first account.
const KEY: &str = "0xac0974bec39a17e36ba4a6b4d238ff944bacb478cbed5efcae784d7bf4f2ff80";

sol! {
    function set(uint256 value);
    function get() returns (uint256);
    event Set(uint256 value);
    error TooSmall(uint256 value);
}

/// `set` stores and logs its argument, or reverts for zero. `get` returns it.
fn bytecode() -> Bytes {
    let parts: [&[u8]; 5] = [
        &hex!("6051 80 6009 5f 39 5f f3" "36 6004 14 6048 57 600435 80 601c 57 63"),
        &TooSmall::SELECTOR,
        &hex!("60e0 1b 5f 52 6024 5f fd" "5b 80 5f 55 5f 52 7f"),
        &Set::SIGNATURE_HASH.0,
        &hex!("6020 5f a1 00" "5b 5f 54 5f 52 6020 5f f3"),
    ];
    parts.concat().into()
}

/// Runs `client` on a chain whose second node has no mempool and is always a block behind.
async fn behind_lagging_backends(client: impl AsyncFnOnce(String)) {
    let start =
        async || Anvil::start_with(&["--timestamp", "1700000000"]).await.one_at_a_time().await;
    let (ahead, behind) = tokio::join!(start(), start());
    let up = Sapwood::up().flag("--upstream", ahead.url()).flag("--upstream", behind.url());
    let sapwood = up.flag("--send-to", ahead.url()).args(["--ready-ratio", "0.5"]).start().await;
    let mine = async {
        loop {
            let missed = ahead.branch_above(behind.head().await.number).await;
            ahead.mine(1).await;
            sleep(Duration::from_millis(100)).await;
            behind.switch_to(&missed).await;
            sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::select! {
        () = client(sapwood.url()) => {}
        never = mine => { let _: Infallible = never; }
    }
    let calls = sapwood.status().await.backends.into_iter().map(|backend| backend.calls);
    assert!(calls.sum::<u64>() > 0);
}

async fn spawn(program: &str, args: &[impl AsRef<OsStr>]) -> Process {
    let mut process = Process::new(program, tool(program), Ready::Spawned);
    process.command().args(args);
    process.restart().await;
    process
}

async fn run(program: &str, args: &[&str]) -> String {
    let mut process = spawn(program, args).await;
    assert!(process.exited().await.success());
    process.log().trim().to_owned()
}

fn script(name: &str) -> String {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("clients").join(name).display().to_string()
}

async fn scripted(program: &str, name: &str, schemes: &[&str]) {
    behind_lagging_backends(async |url| {
        for scheme in schemes {
            run(
                program,
                &[&script(name), &url.replace("http", scheme), KEY, &bytecode().to_string()],
            )
            .await;
        }
    })
    .await;
}

#[tokio::test]
async fn viem() {
    scripted("tsx", "with_viem.ts", &["http", "ws"]).await;
}

#[tokio::test]
async fn ethers() {
    scripted("tsx", "with_ethers.ts", &["http", "ws"]).await;
}

#[tokio::test]
async fn web3_py() {
    scripted("web3", "with_web3.py", &["http"]).await;
}

#[tokio::test]
async fn cast() {
    behind_lagging_backends(async |url| {
        let (url, code) = (url.replace("http", "ws"), bytecode().to_string());
        let send = async |args: &[&str]| {
            run("cast", &[&["send", "-r", &url, "--json", "--private-key", KEY], args].concat())
                .await
        };
        let receipt: serde_json::Value = send(&["--create", &code]).await.parse().unwrap();
        let address = receipt["contractAddress"].as_str().unwrap();
        let logs = spawn("cast", &["logs", "-r", &url, "--subscribe", "--address", address]).await;
        let mut value = 0;
        eventually("an event", async || {
            value += 1;
            send(&[address, "set(uint256)", &value.to_string()]).await;
            assert_eq!(
                run("cast", &["call", "-r", &url, address, "get()(uint256)"]).await,
                value.to_string()
            );
            logs.log().contains(&Set::SIGNATURE_HASH.to_string()).then_some(())
        })
        .await;
        let mut failing = spawn("cast", &["call", "-r", &url, address, "set(uint256)", "0"]).await;
        assert!(!failing.exited().await.success());
        let data = failing.log().split("data: \"").nth(1).unwrap()[..74].to_owned();
        assert_eq!(run("cast", &["decode-error", "--sig", "TooSmall(uint256)", &data]).await, "0");
    })
    .await;
}

#[tokio::test]
async fn alloy() {
    sapwood_upstream::tls::install_provider();
    let client = async |url: String| {
        let provider = ProviderBuilder::new()
            .wallet(KEY.parse::<PrivateKeySigner>().unwrap())
            .connect_http(url.parse().unwrap());
        provider.client().set_poll_interval(Duration::from_millis(50));
        let send = async |request| {
            provider.send_transaction(request).await.unwrap().get_receipt().await.unwrap()
        };
        let address = send(TransactionRequest::default().create().input(bytecode().into()))
            .await
            .contract_address
            .unwrap();
        let calling = |data: Vec<u8>| TransactionRequest::default().to(address).input(data.into());
        let mut events = provider
            .watch_logs(&Filter::new().address(address))
            .await
            .unwrap()
            .into_stream()
            .flat_map(futures::stream::iter);
        for value in [1, 2, 3].map(U256::from) {
            send(calling(setCall { value }.abi_encode())).await;
            let read = provider.call(calling(getCall {}.abi_encode())).latest().await.unwrap();
            assert_eq!(getCall::abi_decode_returns(&read), Ok(value));
            assert_eq!(
                events.next().await.unwrap().log_decode::<Set>().unwrap().inner.value,
                value
            );
        }
        let error =
            provider.call(calling(setCall { value: U256::ZERO }.abi_encode())).await.unwrap_err();
        assert!(error.as_error_resp().unwrap().as_decoded_error::<TooSmall>().is_some());
    };
    within("alloy", behind_lagging_backends(client)).await;
}

#[tokio::test]
async fn grpcurl_and_a_generated_typescript_client_follow_a_reorg() {
    let anvil = Anvil::start().await;
    let dropped = anvil.mine(2).await;
    let sapwood = Sapwood::up().flag("--upstream", anvil.url()).start().await;
    let address = sapwood.addr().to_string();
    let services = run("grpcurl", &["-plaintext", &address, "list"]).await;
    assert!(
        services.contains("sapwood.v1.QueryService")
            && !services.contains("Admin")
            && !services.contains("Feed"),
        "{services}"
    );
    let request = [
        "-plaintext",
        "-d",
        r#"{"from_number":1}"#,
        &address,
        "sapwood.v1.BlockService/SubscribeBlocks",
    ];
    let (grpcurl, typescript) = (
        spawn("grpcurl", &request).await,
        spawn("tsx", &[script("follow.ts"), sapwood.url()]).await,
    );
    let both_see = async |step: &str, hash: alloy_primitives::B256| {
        let seen = || {
            grpcurl.log().contains(step)
                && grpcurl.log().contains(&BASE64_STANDARD.encode(hash))
                && typescript.log().contains(&format!("{step} {hash}"))
        };
        eventually(step, async || seen().then_some(())).await;
    };
    both_see("NEW", dropped.hash).await;
    anvil.reorg(1, 2).await;
    both_see("UNDO", dropped.hash).await;
    both_see("NEW", anvil.head().await.hash).await;
}
