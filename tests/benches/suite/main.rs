//! The benchmarks. `make bench` runs them all, and `ARGS=--help` lists the options.

mod calls;
mod chain;
mod cluster;
mod echo;
mod execution;
mod gateway;
mod index;
mod load;
mod peers;
mod polling;
mod race;
mod subscribers;

use std::path::PathBuf;

use clap::{Parser, ValueEnum};

#[derive(Parser)]
struct Options {
    /// The parts to run [default: all]
    parts: Vec<Part>,
    /// How often each contender is measured
    #[arg(long, default_value_t = 5)]
    rounds: usize,
    /// The length of each measurement
    #[arg(long, default_value_t = 2.0)]
    seconds: f64,
    /// A geth binary [default: the one that the tests use]
    #[arg(long, value_name = "PATH")]
    geth: Option<PathBuf>,
    /// A nodex-proxy binary, to run beside the gateway
    #[arg(long, value_name = "PATH")]
    nodex_proxy: Option<PathBuf>,
    /// Serves as the bare server that the gateway is compared with.
    #[arg(long, hide = true)]
    echo: Option<std::net::SocketAddr>,
    /// Cargo passes it.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Gateway,
    Calls,
    Polling,
    Cluster,
    Subscribers,
    Execution,
    Index,
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let options = Options::parse();
    if let Some(address) = options.echo {
        echo::start(address, sapwood_tests::Rpc::new(format!("http://{address}"))).await;
        return std::future::pending().await;
    }
    race::pin_load();
    let wanted = |part| options.parts.is_empty() || options.parts.contains(&part);
    if wanted(Part::Gateway) {
        gateway::run(&options).await;
    }
    if wanted(Part::Calls) {
        calls::run(&options).await;
    }
    if wanted(Part::Polling) {
        polling::run(&options).await;
    }
    if wanted(Part::Cluster) {
        cluster::run(&options).await;
    }
    if wanted(Part::Subscribers) {
        subscribers::run(&options).await;
    }
    if wanted(Part::Execution) {
        execution::run(&options).await;
    }
    if wanted(Part::Index) {
        index::run(&options).await;
    }
}
