//! The test harness: real servers as child processes, a scripted node and a faulty link for what
//! real ones will not do on demand, and clients that check what comes back.
//!
//! Everything listens on loopback and stops when it is dropped. Helpers panic where they fail, and
//! a failing test prints the end of each child's log.

mod binary;
mod certs;
mod churn;
mod client;
mod link;
mod listener;
mod port;
mod process;
mod scripted;
mod servers;
mod socket;
mod stream;
mod tools;
mod wait;

pub use binary::{Launch, Sapwood, sapwood_binary};
pub use certs::Certs;
pub use churn::Churn;
pub use client::{HttpReply, Rpc, http, quantity};
pub use link::Link;
pub use port::Port;
pub use process::{Process, Ready, memory_mb};
pub use scripted::{Answer, Call, ScriptedChain, ScriptedNode};
pub use servers::{Anvil, Branch, Emitter, Etcd, Geth, Kafka, PASSWORD, S3, USER};
pub use socket::Socket;
pub use stream::{Fold, Subscriber};
pub use tools::tool;
pub use wait::{PATIENCE, eventually, eventually_eq, within};
