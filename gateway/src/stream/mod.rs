//! The stream of confirmed blocks. A subscriber is only a position, which is compared with the
//! confirmed chain whenever the subscriber can take a step. Nothing is queued, so nothing is lost.

mod cache;
mod cursor;
mod error;
mod filter;
mod history;
mod position;
#[cfg(test)]
mod properties;
mod service;
mod sources;
mod steps;

pub(crate) use error::Ended;
pub(crate) use filter::Filter;
pub(crate) use history::{History, canonical};
pub(crate) use position::Position;
pub(crate) use service::{Blocks, Seat};
pub(crate) use steps::{Kind, Steps, Taken, Wanted};
