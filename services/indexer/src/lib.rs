//! An event index that reorgs cannot corrupt: a hot store over sealed Parquet segments, and views.
//!
//! `index` holds one chain's data and changes it in transactions, `segment` is the sealed format,
//! `view` turns logs into sums, `source` reads history from nodes, and `role` drives them all from
//! the confirmed stream.

mod config;
mod cut;
mod export;
mod fault;
mod filter;
mod index;
mod metrics;
mod role;
mod row;
mod segment;
mod service;
mod source;
mod view;
mod workers;

pub use config::{Config, Links};
pub use export::Export;
pub use index::{Index, QueryError, Sealer};
pub use metrics::Metrics;
pub use role::Indexer;
#[doc(hidden)]
pub use segment::fuzz_manifest;
pub use service::Service;
pub use source::gateway_client;
pub use view::{View, ViewSpec};
