//! Where a chain's head comes from: the checker when it can be reached, else the backends.

mod branch;
pub(crate) mod feed;
pub(crate) mod follow;
mod pulse;
mod tracker;
mod voters;
mod wait;

pub(crate) use pulse::Pulse;
pub(crate) use tracker::{Confirmed, Tracker, View};
