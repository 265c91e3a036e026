//! The `sapwood` command as its users meet it: settings, the demo, the admin port and stopping.

mod admin;
mod demo;
mod deploy;
mod docs;
mod doctor;
mod lifecycle;
mod page;
mod settings;
mod stored;

use std::process::ExitStatus;

use sapwood_tests::{Process, Ready, sapwood_binary};

/// A command that has ended.
#[derive(Debug)]
struct Ran {
    status: ExitStatus,
    /// Standard output and standard error.
    text: String,
}

impl Ran {
    #[track_caller]
    fn output(self) -> String {
        assert!(self.status.success(), "{self:?}");
        self.text
    }

    #[track_caller]
    fn assert_failed(&self, code: i32, says: &str) {
        assert!(self.status.code() == Some(code) && self.text.contains(says), "{says}: {self:?}");
    }
}

/// Runs `sapwood` to its end, in a folder that holds `files`.
async fn run_with(args: &[&str], variables: &[(&str, &str)], files: &[(&str, &[u8])]) -> Ran {
    let mut process = Process::new("command", sapwood_binary(), Ready::Spawned);
    for (name, content) in files {
        std::fs::write(process.dir().join(name), content).expect("a file");
    }
    process.command().args(args).envs(variables.iter().copied());
    process.restart().await;
    Ran { status: process.exited().await, text: process.log() }
}

async fn run(args: &[&str]) -> Ran {
    run_with(args, &[], &[]).await
}
