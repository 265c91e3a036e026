//! Standard output, whose reader may leave at any time.

use std::io::{self, Write};

/// The reader has gone, as `head` does. The command ends quietly.
#[derive(Debug, thiserror::Error)]
#[error("standard output is closed")]
pub(crate) struct Closed;

/// Writes `text` and a line end, and flushes them.
pub(crate) fn line(text: impl AsRef<str>) -> anyhow::Result<()> {
    let mut out = io::stdout().lock();
    match out.write_all(format!("{}\n", text.as_ref()).as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(Closed.into()),
        Err(error) => anyhow::bail!("cannot write to standard output: {error}"),
        Ok(()) => Ok(()),
    }
}

/// `text` from another process, without anything that a terminal would act on.
pub(crate) fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}
