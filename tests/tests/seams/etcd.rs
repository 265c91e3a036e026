//! The registry in etcd.

use sapwood_mesh::{Election, EtcdConfig, SeamsConfig};
use sapwood_tests::{Certs, Etcd, Link, PASSWORD, USER, eventually, within};
use serde_json::json;

use crate::{
    Side, election, is_unavailable, login,
    registry::{self, set, shows},
    trusting,
};

fn at(url: String) -> EtcdConfig {
    EtcdConfig { endpoints: vec![url], ..EtcdConfig::default() }
}

fn side(etcd: EtcdConfig) -> Side {
    Side::open(SeamsConfig { etcd: Some(etcd), ..SeamsConfig::default() })
}

#[tokio::test]
async fn etcd_conforms_over_tls_with_credentials() {
    let certs = Certs::generate();
    let etcd = Etcd::start_secure(&certs).await;
    let secure =
        EtcdConfig { tls: trusting(&certs), credentials: login(PASSWORD), ..at(etcd.url()) };
    registry::conforms(&side(secure.clone())).await;
    election::conforms(&side(secure.clone())).await;

    let get = async |config| side(config).seams.registry().unwrap().get("1/a").await;
    let (wrong, stranger) = (login(&format!("not-{PASSWORD}")), Certs::generate());
    let with = |credentials| EtcdConfig { credentials, ..secure.clone() };
    is_unavailable(get(with(wrong)).await, "authentication failed");
    is_unavailable(get(with(None)).await, "user name is empty");
    let untrusting = EtcdConfig { tls: trusting(&stranger), ..secure.clone() };
    is_unavailable(get(untrusting).await, "certificate");
}

#[tokio::test]
async fn a_client_logs_in_again_when_its_token_is_forgotten() {
    let certs = Certs::generate();
    let mut etcd = Etcd::start_secure(&certs).await;
    let (tls, credentials) = (trusting(&certs), login(PASSWORD));
    let side = side(EtcdConfig { tls, credentials, ..at(etcd.url()) });
    let registry = side.seams.registry().unwrap();
    let watch = registry.watch("1/");
    shows(&watch, &[]).await;

    etcd.request("auth/user/changepw", json!({ "name": USER, "password": PASSWORD })).await;
    eventually("a read", async || registry.get("1/a").await.ok()).await;
    etcd.restart().await;
    etcd.put("1/a", "1").await;
    shows(&watch, &[("1/a", "1")]).await;
}

#[tokio::test]
async fn a_prefix_is_stored_and_never_shown() {
    let etcd = Etcd::start().await;
    etcd.put("1/another", "x").await;
    let side = side(EtcdConfig { prefix: "/prod/".into(), ..at(etcd.url()) });
    let registry = side.seams.registry().unwrap();
    set(&*registry, "1/a", "1").await;
    assert_eq!(etcd.get("/prod/1/a").await.as_deref(), Some("1"));
    shows(&registry.watch(""), &[("1/a", "1")]).await;
}

#[tokio::test]
async fn a_watch_survives_cuts_stalls_compaction_and_a_restart() {
    let mut etcd = Etcd::start().await;
    let link = Link::to(etcd.addr()).await;
    let side = side(at(link.url()));
    let watch = side.seams.registry().unwrap().watch("");
    let disconnected = async || {
        let mut watch = watch.clone();
        within("a disconnection", watch.wait_for(|seen| !seen.connected)).await.unwrap().keys.len()
    };
    etcd.put("1/a", "1").await;
    shows(&watch, &[("1/a", "1")]).await;

    link.cut().await;
    assert_eq!(disconnected().await, 1, "the keys stay as last seen");
    etcd.delete("1/a").await;
    etcd.put("1/b", "2").await;
    etcd.compact().await;
    link.heal().await;
    shows(&watch, &[("1/b", "2")]).await;

    link.blackhole();
    disconnected().await;
    etcd.put("1/b", "3").await;
    etcd.compact().await;
    link.heal().await;
    shows(&watch, &[("1/b", "3")]).await;

    etcd.restart().await;
    etcd.put("2/c", "4").await;
    shows(&watch, &[("1/b", "3"), ("2/c", "4")]).await;
}

#[tokio::test]
async fn a_silent_endpoint_is_left_for_the_next() {
    let etcd = Etcd::start().await;
    let link = Link::to(etcd.addr()).await;
    let side = side(EtcdConfig { endpoints: vec![link.url(), etcd.url()], ..Default::default() });
    let watch = side.seams.registry().unwrap().watch("");
    shows(&watch, &[]).await;
    link.blackhole();
    etcd.put("1/a", "1").await;
    shows(&watch, &[("1/a", "1")]).await;
}

#[tokio::test]
async fn a_leader_that_is_cut_off_knows_before_its_successor_leads() {
    let etcd = Etcd::start().await;
    let link = Link::to(etcd.addr()).await;
    let (far, near) = (side(at(link.url())), side(at(etcd.url())));
    let mesh = far.fresh();
    let cut_off = Election::publisher(&mesh, "far").unwrap();
    let standby = Election::publisher(&near.mesh(&mesh.chain), "near").unwrap();
    let first = within("a leader", cut_off.campaign()).await;

    link.blackhole();
    let second = within("a successor", standby.campaign()).await;
    assert!(first.is_lost());

    link.heal().await;
    drop(first);
    let mut records = near.mesh(&mesh.chain).directory.watch();
    within("both to register", records.wait_for(|r| r.publishers.len() == 2)).await.unwrap();
    second.resign().await;
    within("the first to lead again", cut_off.campaign()).await;
}
