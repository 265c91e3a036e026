//! Confirms published blocks once a quorum of backends holds them.
//!
//! The decisions are pure: `ledger` says which change is waiting, and `quorum` how much of it the
//! backends hold. `term` drives them while this process leads, and `confirm` makes a step known, in
//! the one order that survives a crash at any point. The confirmed log is the truth: `store` is a
//! copy of it, which `mirror` keeps current.

mod ahead;
mod api;
mod config;
mod confirm;
mod feed;
mod ledger;
mod marks;
mod metrics;
mod mirror;
mod nodes;
mod probe;
mod quorum;
mod role;
mod singleton;
mod store;
mod term;
#[cfg(test)]
mod tests;

pub use api::Checkers;
pub use config::Config;
pub use metrics::Metrics;
pub use role::Checker;
