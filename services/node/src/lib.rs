//! State and Archive query nodes: they apply each block's state diff, and answer calls on revm.
//!
//! `state` holds the diffs as layers over a base, `follow` keeps that at the published head, and
//! `rpc` answers from one consistent view of it.

mod config;
mod follow;
mod metrics;
mod role;
mod rpc;
pub mod snapshot;
mod state;

pub use config::{Config, Kind};
pub use metrics::Metrics;
pub use role::Node;
