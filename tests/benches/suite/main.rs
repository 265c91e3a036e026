//! The benchmarks. `make bench` runs them all, and `ARGS=--help` lists the options.

mod calls;
mod chain;
mod cluster;
mod contracts;
mod cores;
mod echo;
mod execution;
mod gateway;
mod index;
mod load;
mod peers;
mod polling;
mod profile;
mod race;
mod scale;
mod subscribers;
mod sweep;

use std::path::PathBuf;

use clap::{Parser, ValueEnum};

/// As in `sapwood`, for the bare server and the nodes that run in this process.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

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
    /// Runs only the workloads whose name holds this text
    #[arg(long, value_name = "TEXT")]
    only: Option<String>,
    /// Also says where Sapwood's time goes; needs perf
    #[arg(long)]
    profile: bool,
    /// The size of the larger State node, which takes 200 bytes of disk for each
    #[arg(long, default_value_t = 50_000_000)]
    slots: u64,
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

impl Options {
    fn wants(&self, workload: &str) -> bool {
        self.only.as_ref().is_none_or(|text| workload.contains(text))
    }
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
    Cores,
    Sweep,
    Scale,
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let options = Options::parse();
    if let Some(address) = options.echo {
        echo::start(address, sapwood_tests::Rpc::new(format!("http://{address}"))).await;
        return std::future::pending().await;
    }
    race::pin_load();
    for part in if options.parts.is_empty() { Part::value_variants() } else { &options.parts } {
        match part {
            Part::Gateway => gateway::run(&options).await,
            Part::Calls => calls::run(&options).await,
            Part::Polling => polling::run(&options).await,
            Part::Cluster => cluster::run(&options).await,
            Part::Subscribers => subscribers::run(&options).await,
            Part::Execution => execution::run(&options).await,
            Part::Index => index::run(&options).await,
            Part::Cores => cores::run(&options).await,
            Part::Sweep => sweep::run(&options).await,
            Part::Scale => scale::run(&options).await,
        }
    }
}
