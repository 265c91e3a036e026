//! What can be tested without a server. The rest is in the workspace's `seams` tests.

mod embedded;
mod formats;
mod settings;
