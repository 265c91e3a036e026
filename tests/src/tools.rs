//! Finds the programs that `scripts/install-tools` installs.

use std::path::{Path, PathBuf};

pub(crate) fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the crate is in a workspace")
}

/// The path of a pinned tool. A missing one fails the test with the command that installs it.
pub fn tool(name: &str) -> PathBuf {
    let path = repository().join(".tools/bin").join(name);
    assert!(path.exists(), "{name} is missing. Install it with: scripts/install-tools {name}");
    path
}
