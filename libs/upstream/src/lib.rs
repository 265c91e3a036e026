//! A client for Ethereum nodes: pooled HTTP(S) and WebSocket calls whose bodies stay bytes, the
//! queries that every role shares, and what a node's errors mean. Nothing here prints a URL's keys.

mod account;
mod admission;
mod bundle;
mod classify;
mod client;
mod endpoint;
mod http;
mod member;
mod node;
mod queries;
mod rate;
mod reply;
mod server;
mod state;
pub mod tls;
pub mod trace;
mod unpack;
mod ws;

pub use account::{Cause, each_count, set_budgets};
pub use admission::Admission;
pub use classify::ErrorKind;
pub use client::{Client, Options, Resend};
pub use endpoint::{Endpoint, EndpointError};
pub use member::{Member, Members};
pub use node::{LocalNode, NODE_VERSION_PREFIX};
pub use queries::{BlockQuery, QueryError};
pub use rate::Allowance;
pub use reply::{Reply, RpcError, TransportError, present};
pub use server::{JsonRpcServer, is_grpc};
pub use state::StateValues;
pub use unpack::{fits_unpacked, gunzip};
pub use ws::Subscription;
