//! The state at each recent block: diff layers in memory, over a base that is on disk or fetched.

mod disk;
mod fetched;
mod layer;
#[cfg(test)]
mod properties;
mod reader;
mod results;
mod tree;
mod view;

pub(crate) use disk::{Disk, Watermark};
pub(crate) use layer::{Block, Changes, Layer};
pub(crate) use reader::{ReadError, Reader};
pub(crate) use results::Results;
pub(crate) use tree::Tree;
pub(crate) use view::{At, View, Wanted};

/// How far below the finalized block a reorg can still be undone, after a recovery from a halt.
pub(crate) const REVERSIBLE: u64 = 256;
