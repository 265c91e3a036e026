//! The three seams that connect Sapwood's roles (log, objects, registry), each embedded or
//! clustered, and the one codec between Sapwood's records and Leafage's encodings.

pub mod codec;
mod config;
mod directory;
mod election;
mod embedded;
mod error;
mod etcd;
mod folder;
mod kafka;
pub mod keys;
mod log;
mod objects;
mod registration;
mod registry;
mod s3;
mod seams;
mod store;

use std::sync::Arc;

pub use config::{
    Credentials, EtcdConfig, KafkaConfig, S3Config, SeamsConfig, Secret, Tls, Topics,
};
pub use directory::{ChainRecords, Directory};
pub use election::{Election, Leadership};
pub use error::{Error, Result, blocking};
pub use heed;
pub use kafka::usage::UsageTopic;
pub use log::{Log, LogWriter, Record, Tail};
pub use objects::{
    Objects, await_object,
    executed::{self, BlockValidation, ExecutedBlock, Execution},
};
pub use registration::{LEASE_TTL, Registration};
pub use registry::{Change, Condition, Entries, Entry, Lease, LeaseId, Registry};
use sapwood_chain::ChainKey;
use sapwood_sdk::v1::WriterRecord;
pub use seams::Seams;
pub use store::{Snapshot, Store, Table};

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
    /// How a publisher on these seams describes itself in the registry.
    pub writer: WriterRecord,
}
