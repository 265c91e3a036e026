//! Guarantee 8.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use sapwood_sdk::v1::Health;
use sapwood_tests::{Rpc, Sapwood, ScriptedChain, eventually, eventually_eq};
use serde_json::json;

/// LMDB's lock file is its table of readers, and holds no data.
fn files(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    let read = |path: PathBuf| match path.is_dir() {
        true => files(&path),
        false => BTreeMap::from([(path.clone(), fs::read(path).unwrap())]),
    };
    paths.filter(|path| !path.ends_with("lock.mdb")).flat_map(read).collect()
}

#[tokio::test]
async fn chains_are_isolated_from_anothers_reorg_flood_and_halt() {
    let (calm, wild) =
        (ScriptedChain::new(1, 20).node().await, ScriptedChain::new(2, 20).node().await);
    wild.finalize(15);
    let up = Sapwood::up().flag("--upstream", calm.url()).flag("--upstream", wild.url());
    let sapwood = up.flag("--max-calls", "8").start().await;
    eventually("confirmation", async || {
        let chains = sapwood.chains().await;
        (chains.len() == 2 && chains.iter().all(|chain| chain.confirmed.is_some())).then_some(())
    })
    .await;
    let [calm_rpc, wild_rpc] = [1, 2].map(|id| Rpc::new(format!("{}/{id}", sapwood.url())));
    calm_rpc.reaches(calm.head()).await;
    let before = files(&sapwood.data_dir().join("1"));

    wild_rpc.reaches(wild.fork(3, 4)).await;
    wild.on("eth_call", |_| sapwood_tests::Answer::normal().until(std::future::pending()));
    let flood: Vec<_> = (0..32u8)
        .map(|serial| {
            let (rpc, params) = (wild_rpc.clone(), json!([{ "data": format!("{serial:#04x}") }]));
            tokio::spawn(async move { rpc.try_call("eth_call", params).await })
        })
        .collect();
    eventually("shedding", async || flood.iter().find(|call| call.is_finished()).map(drop)).await;
    assert_eq!(calm.source_of(&calm_rpc.call("eth_call", json!([{}])).await), calm.head());
    wild.fork(10, 12);
    eventually_eq("the halt", Health::Halted, async || sapwood.chains().await[1].health()).await;

    assert!(before == files(&sapwood.data_dir().join("1")) && !before.is_empty());
    calm_rpc.reaches(calm.extend(1)).await;
    let ready = async |path| sapwood.rpc().get(path).await.unwrap().status;
    assert_eq!(
        [ready("/readyz").await, ready("/1/readyz").await, ready("/2/readyz").await],
        [200, 200, 503]
    );
}
