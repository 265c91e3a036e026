//! A seeded chain of real EVM blocks, with reorgs: a [`Generator`] for tests, and a [`Demo`] that
//! serves one on loopback as an ordinary node.

mod block;
mod generator;
mod journal;
mod rpc;
mod server;
pub mod token;
mod traffic;
mod world;

pub use block::Block;
pub use generator::{Generator, Move, Settings, Step};
pub use journal::JournalError;
pub use server::{Config, Demo, StartError};
pub use world::{CHAIN_ID, accounts, genesis, rules, sample_call};
