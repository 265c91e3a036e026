//! Follows upstream heads and publishes each change of the canonical chain.
//!
//! The decisions are pure: `choice` picks the branch and its finalized block, `ledger` cuts that
//! into records, and `pace` times the polls. `term` drives them while this process leads, and
//! `produce` stores each block's objects before the record that names it.

mod choice;
mod config;
mod execute;
mod fetch;
mod ledger;
mod metrics;
mod opening;
mod pace;
mod produce;
mod prune;
mod resume;
mod role;
mod status;
mod term;
#[cfg(test)]
mod tests;
mod upstreams;
mod watcher;

pub use config::Config;
pub use execute::{Executing, Source, suitability};
pub use metrics::Metrics;
pub use role::Publisher;
