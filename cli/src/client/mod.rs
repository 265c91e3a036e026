//! The commands that talk to a running process or node.

mod admin;
mod doctor;
mod index;
mod status;
mod watch;

pub(crate) use admin::AdminCommand;
pub(crate) use doctor::Doctor;
pub(crate) use index::IndexCommand;
pub(crate) use status::Status;
pub(crate) use watch::Watch;
