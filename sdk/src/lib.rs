//! Clients for Sapwood's gRPC interfaces, and a follower of confirmed blocks.
//!
//! ```no_run
//! # async fn print_blocks() -> Result<(), sapwood_sdk::Error> {
//! let mut follower = sapwood_sdk::Follower::builder(["http://127.0.0.1:8663"]).build()?;
//! loop {
//!     let step = follower.next().await?;
//!     println!("{:?} {}", step.step(), step.number());
//! }
//! # }
//! ```

mod codec;
mod error;
#[cfg(feature = "events")]
pub mod events;
mod follower;
mod index;
mod query;
mod remote;
mod subscription;

pub use error::Error;
pub use follower::{Builder, Follower, Start};
pub use remote::{Access, Bearer, Connection, DESCRIPTORS, Remote, SetupError};

/// Types, clients and servers generated from `proto/sapwood/v1`.
#[allow(missing_docs, clippy::large_enum_variant)]
pub mod v1 {
    tonic::include_proto!("sapwood.v1");

    impl BlockStep {
        /// The block's height.
        pub fn number(&self) -> u64 {
            self.header.as_ref().map_or(0, |header| header.number)
        }
    }
}

/// The trailer that carries a [`v1::CursorError`].
pub const CURSOR_ERROR_TRAILER: &str = "sapwood-cursor-error-bin";
