//! The real servers that Sapwood works with. Each dereferences to its [`Process`](crate::Process).

mod anvil;
mod emitter;
mod etcd;
mod geth;
mod kafka;
mod s3;
mod turnstile;

pub use anvil::{Anvil, Branch};
pub use emitter::Emitter;
pub use etcd::Etcd;
pub use geth::Geth;
pub use kafka::Kafka;
pub use s3::S3;

/// The user, or access key, of every server that asks for one.
pub const USER: &str = "root";
/// That user's password, or secret key.
pub const PASSWORD: &str = "test-password";
