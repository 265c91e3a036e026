//! Clients for Sapwood's gRPC interfaces, and a follower of confirmed blocks.

/// Types, clients and servers generated from `proto/sapwood/v1`.
#[allow(missing_docs, clippy::large_enum_variant)]
pub mod v1 {
    tonic::include_proto!("sapwood.v1");
}

/// The trailer that carries a [`v1::CursorError`].
pub const CURSOR_ERROR_TRAILER: &str = "sapwood-cursor-error-bin";
