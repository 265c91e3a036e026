//! Logs and views beside a real node's answers.

use std::fs;

use alloy_primitives::{Address, U256, hex};
use rand::{RngExt, SeedableRng, seq::IndexedRandom};
use rand_chacha::ChaCha8Rng;
use sapwood_sdk::{
    Follower, Start,
    events::Abi,
    v1::{ListViewRowsRequest, ListViewRowsResponse},
};
use sapwood_tests::{Anvil, Launch, Sapwood, eventually, within};
use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};
use tonic::{Code, Status};

use crate::{
    client, get_logs, indexes, range, reports, segments,
    token::{TRANSFER, Token, holder, transfer_topic},
};

const HOLDERS: u8 = 4;

fn up(anvil: &Anvil, token: Token, dir: &TempDir) -> Launch {
    let views = dir.path().join("views.yaml");
    fs::write(&views, format!("views:\n  - name: balances\n    erc20: {}\n", token.0)).unwrap();
    Sapwood::up().flag("--upstream", anvil.url()).flag("--execute", "off").flag("--views", views)
}

async fn balances(sapwood: &Sapwood) -> Result<ListViewRowsResponse, Status> {
    let request = ListViewRowsRequest { view: "balances".into(), ..Default::default() };
    Ok(client(sapwood).list_view_rows(request).await?.into_inner())
}

async fn balances_agree(sapwood: &Sapwood, anvil: &Anvil, token: Token) {
    let page = eventually("the view", async || balances(sapwood).await.ok()).await;
    assert_eq!(page.block, Some(anvil.head().await.id().into()));
    let mut expected = Vec::new();
    for of in 1..=HOLDERS {
        let (key, balance) = (Address::from_word(holder(of)), token.balance(anvil, of).await);
        expected.push((vec![hex::encode_prefixed(key)], balance.to_string()));
    }
    assert_eq!(page.rows.into_iter().map(|row| (row.key, row.value)).collect::<Vec<_>>(), expected);
}

async fn fund(anvil: &Anvil, token: Token) {
    for to in 1..=HOLDERS {
        anvil.transact(token.transfer(0, to, U256::MAX >> 3)).await;
    }
}

async fn trade(anvil: &Anvil, tokens: [Token; 2], rng: &mut ChaCha8Rng) {
    for _ in 0..rng.random_range(1..=3) {
        let (from, to) = (rng.random_range(1..=HOLDERS), rng.random_range(1..=HOLDERS));
        let (token, value) = (*tokens.choose(rng).unwrap(), U256::from(rng.random::<u128>()));
        let noise = [holder(9), holder(from), holder(to), holder(to)];
        let transaction = match rng.random_range(0..6) {
            0 => token.deposit(to, value),
            1 => token.withdraw(from, value),
            2 => token.moving(0, 0, value, &noise[..rng.random_range(0..=4)]),
            _ => token.transfer(from, to, value),
        };
        anvil.send(transaction).await;
    }
    anvil.mine(1).await;
}

fn random_filter(head: u64, tokens: [Token; 2], rng: &mut ChaCha8Rng) -> Value {
    let from = rng.random_range(0..=head / 2);
    let mut filter = range(from, rng.random_range(from..=head));
    let addresses =
        [json!(null), json!(tokens[0].0), json!(tokens.map(|token| token.0)), json!([])];
    filter["address"] = addresses.choose(rng).unwrap().clone();
    let topic = |at| {
        let one = if at == 0 { transfer_topic() } else { holder(rng.random_range(1..=HOLDERS)) };
        [json!(null), json!(one), json!([one, holder(9), holder(1)])].choose(rng).unwrap().clone()
    };
    filter["topics"] = (0..(from as usize + head as usize) % 4).map(topic).collect();
    filter
}

#[tokio::test]
async fn logs_and_balances_agree_with_anvil_after_reorgs() {
    let (anvil, dir) = (Anvil::start_with(&["--slots-in-an-epoch", "4"]).await, tempdir().unwrap());
    let rng = &mut ChaCha8Rng::seed_from_u64(6);
    let tokens = [Token::deploy(&anvil).await, Token::deploy(&anvil).await];
    fund(&anvil, tokens[0]).await;
    for _ in 0..75 {
        trade(&anvil, tokens, rng).await;
    }
    let launch = up(&anvil, tokens[0], &dir).args(["--index-from", "0", "--segment-rows", "20"]);
    let mut sapwood = launch.start().await;
    let (mut from_index, mut found) = (0, 0);
    for round in 0..6 {
        indexes(&sapwood, anvil.head().await).await;
        // Anvil is not read while it rolls back, and some reorgs happen while the index is down.
        if round % 2 == 0 {
            sapwood.pause()
        } else {
            sapwood.kill()
        }
        let depth = rng.random_range(1..=3);
        anvil.rewind(depth).await;
        for _ in 0..depth + rng.random_range(0..3) {
            trade(&anvil, tokens, rng).await;
        }
        if round % 2 == 0 {
            sapwood.resume()
        } else {
            sapwood.restart().await
        }
        let head = anvil.head().await;
        sapwood.rpc().reaches(head).await;
        indexes(&sapwood, head).await;
        balances_agree(&sapwood, &anvil, tokens[0]).await;
        let mut filters = vec![range(0, head.number), json!({ "blockHash": head.hash })];
        filters.extend((0..15).map(|_| random_filter(head.number, tokens, rng)));
        for filter in filters {
            let (logs, served) = get_logs(&sapwood.rpc(), &filter).await;
            assert_eq!(logs, anvil.rpc().call("eth_getLogs", json!([filter])).await, "{filter}");
            let open_ended = filter["topics"].as_array().and_then(|all| all.last());
            let open_ended = open_ended.is_some_and(Value::is_null);
            assert!(open_ended || served == "index" || served == "hit", "{served}: {filter}");
            from_index += usize::from(served == "index");
            found += logs.as_array().unwrap().len();
        }
    }
    assert!(from_index > 60 && found > 1000, "{from_index} answers, {found} logs");
    assert!(segments(&sapwood.data_dir()).len() > 4);
}

#[tokio::test]
async fn a_view_backfills_from_a_deployment_below_the_index_and_is_read_by_command() {
    let (anvil, dir) = (Anvil::start_with(&["--slots-in-an-epoch", "2"]).await, tempdir().unwrap());
    anvil.mine(5).await;
    let token = Token::deploy(&anvil).await;
    fund(&anvil, token).await;
    anvil.mine(10).await;
    anvil.transact(token.transfer(1, 3, U256::from(7))).await;
    let sapwood = up(&anvil, token, &dir).start().await;
    balances_agree(&sapwood, &anvil, token).await;
    assert!(sapwood.log().contains("`balances` begins at 6"), "{}", sapwood.log());
    let (logs, served) = get_logs(&sapwood.rpc(), &range(0, 21)).await;
    assert_eq!((logs.as_array().unwrap().len(), served.as_str()), (5, "upstream"));

    let index = async |args: &[&str]| {
        let mut command =
            Sapwood::run(&[&["index"], args, &["--url", &sapwood.url()]].concat()).await;
        (command.exited().await.success(), command.log())
    };
    let top: Value =
        serde_json::from_str(&index(&["view", "balances", "--top", "1"]).await.1).unwrap();
    assert_eq!(top["key"], json!({ "holder": Address::from_word(holder(3)) }));
    assert_eq!(top["value"], token.balance(&anvil, 3).await.to_string());
    let (done, refusal) = index(&["view", "balances", "seven"]).await;
    assert!(!done && refusal.contains("not of the type address"), "{refusal}");
    let to = async |any: String| index(&["logs", "--topic2", &any]).await.1.lines().count();
    assert_eq!(to(holder(2).to_string()).await, 0);
    assert_eq!(to(format!("{},{}", holder(2), holder(3))).await, 1);
    assert!(index(&["status"]).await.1.contains("balances (holder): ready"));
    let (contract, out) = (token.0.to_string(), dir.path().to_str().unwrap());
    let (_, told) =
        index(&["export", "--contract", &contract, "--event", TRANSFER, "--out", out]).await;
    assert!(told.contains("Transfer.parquet: 1 rows, read at block 21"), "{told}");
    assert!(fs::read(dir.path().join("Transfer.parquet")).unwrap().ends_with(b"PAR1"));
}

#[tokio::test]
async fn a_token_whose_balances_do_not_follow_from_its_events_is_refused() {
    let (anvil, dir) = (Anvil::start().await, tempdir().unwrap());
    let token = Token::deploy(&anvil).await;
    fund(&anvil, token).await;
    anvil.transact(token.moving(1, 2, U256::from(5), &[])).await;
    let sapwood = up(&anvil, token, &dir).start().await;
    reports(&sapwood, "its balanceOf gives").await;
    assert_eq!(balances(&sapwood).await.unwrap_err().code(), Code::FailedPrecondition);
}

#[tokio::test]
async fn the_sdk_retracts_the_events_of_a_dropped_block() {
    let anvil = Anvil::start().await;
    let token = Token::deploy(&anvil).await;
    anvil.transact(token.transfer(0, 1, U256::from(9))).await;
    let up = Sapwood::up().flag("--upstream", anvil.url()).flag("--execute", "off");
    let mut sapwood = up.start().await;
    let follower = Follower::builder([sapwood.url()]).start(Start::Height(2));
    let mut events = follower.events([token.0], Abi::parse([TRANSFER]).unwrap()).unwrap();
    let mut next = async || loop {
        if let [event] = &within("a batch", events.next()).await.unwrap().events[..] {
            return (event.weight, event.field("value").unwrap().as_uint().unwrap().0.to::<u8>());
        }
    };
    assert_eq!(next().await, (1, 9));
    sapwood.pause();
    anvil.rewind(1).await;
    anvil.transact(token.transfer(0, 1, U256::from(4))).await;
    sapwood.resume();
    assert_eq!([next().await, next().await], [(-1, 9), (1, 4)]);
}
