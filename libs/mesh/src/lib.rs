//! The three seams that connect Sapwood's roles (log, objects, registry), each embedded or
//! clustered, and the one codec between Sapwood's records and Leafage's encodings.

pub mod codec;
mod directory;
mod error;
pub mod keys;
mod log;
mod objects;
mod registry;

use std::sync::Arc;

pub use directory::{ChainRecords, Directory};
pub use error::{Error, Result};
pub use log::{Log, LogWriter, Record, Tail};
pub use objects::Objects;
pub use registry::{Change, Condition, Entries, Entry, Lease, LeaseId, Registry};
use sapwood_chain::ChainKey;

/// One chain's side of every seam.
#[derive(Clone)]
pub struct Mesh {
    /// The chain.
    pub chain: ChainKey,
    /// Each change of the canonical chain: `nodex_pipeline_{chain}`.
    pub published: Arc<dyn Log>,
    /// Each block confirmed or dropped: `pipeline_{chain}`.
    pub confirmed: Arc<dyn Log>,
    /// In version mode, the confirmed log that all versions share.
    pub singleton: Option<Arc<dyn Log>>,
    /// Headers, logs and what execution produced.
    pub objects: Objects,
    /// The chain's part of the registry.
    pub directory: Directory,
}
