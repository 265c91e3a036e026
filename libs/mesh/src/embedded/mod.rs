//! The side of each seam that needs no server. It serves one process and replicates nothing.

pub(crate) mod log;
pub(crate) mod objects;
pub(crate) mod registry;
