//! The commands that talk to a running process.

mod admin;
mod index;
mod status;
mod watch;

pub(crate) use admin::AdminCommand;
pub(crate) use index::IndexCommand;
pub(crate) use status::Status;
pub(crate) use watch::Watch;
