//! The block-aware JSON-RPC gateway and confirmed-block stream.
