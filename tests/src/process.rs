//! A child process that a test can kill, pause and restart, and that never outlives the test.

use std::{
    env,
    ffi::OsStr,
    fs::{self, File},
    io::{Read, Write},
    net::SocketAddr,
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Command, ExitStatus, Stdio},
    thread,
};

use tempfile::TempDir;
use tokio::net::TcpStream;

use crate::{Rpc, eventually};

const LOG_LINES_SHOWN: usize = 60;

/// Sends each signal named on its input to a process group, and kills the group when its input
/// closes. The kernel closes it however the test process ends.
const WARDEN: &str =
    r#"while read -r signal; do kill -s "$signal" -- "-$0"; echo; done; kill -s KILL -- "-$0""#;

/// How to tell that a process has started.
#[derive(Clone, Debug)]
pub enum Ready {
    /// At once.
    Spawned,
    /// This address accepts connections.
    Listening(SocketAddr),
    /// A GET of this URL gives 200.
    Http(String),
    /// It has printed this text.
    Printed(&'static str),
}

/// A program with a folder and a log of its own, both of which last across restarts.
///
/// It inherits `PATH` and nothing else, so no setting or credential of the developer reaches it.
#[derive(Debug)]
pub struct Process {
    name: String,
    command: Command,
    ready: Ready,
    running: Option<Running>,
    dir: TempDir,
}

#[derive(Debug)]
struct Running {
    child: Child,
    warden: Child,
}

impl Process {
    /// Prepares to run `program` in a new temporary folder. `name` labels its log.
    pub fn new(name: &str, program: impl AsRef<OsStr>, ready: Ready) -> Self {
        let dir = TempDir::with_prefix(format!("sapwood-{name}-")).expect("a temporary folder");
        let mut command = Command::new(program);
        command.env_clear().envs(env::var_os("PATH").map(|path| ("PATH", path)));
        command.env("HOME", dir.path()).current_dir(&dir).stdin(Stdio::null()).process_group(0);
        Self { name: name.to_owned(), command, ready, running: None, dir }
    }

    /// The command, to add arguments and variables for the next start.
    pub fn command(&mut self) -> &mut Command {
        &mut self.command
    }

    /// Its working folder.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// All that it has printed, over all its runs.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.dir().join("log")).unwrap_or_default()).into_owned()
    }

    /// The id of the running process.
    pub fn pid(&self) -> u32 {
        self.running.as_ref().expect("the process is running").child.id()
    }

    /// One of its sizes in `/proc`, such as `VmRSS`.
    pub fn memory_mb(&self, field: &str) -> f64 {
        memory_mb(self.pid(), field)
    }

    /// Starts it, after a `kill -9` if it is running, and waits until it is ready.
    pub async fn restart(&mut self) {
        self.kill();
        let printed = self.log().len();
        self.spawn();
        let ready = self.ready.clone();
        eventually(&format!("{} to start", self.name), async || {
            let up = match &ready {
                Ready::Spawned => return Some(()),
                Ready::Listening(addr) => TcpStream::connect(addr).await.is_ok(),
                Ready::Http(url) => Rpc::new(url).get("").await.is_ok_and(|r| r.status == 200),
                Ready::Printed(text) => self.log()[printed..].contains(text),
            };
            if let Some(status) = self.exit_status() {
                panic!("{} ended while starting: {status}", self.name);
            }
            up.then_some(())
        })
        .await;
    }

    fn spawn(&mut self) {
        let log = || File::options().create(true).append(true).open(self.dir.path().join("log"));
        self.command.stdout(log().expect("a log file")).stderr(log().expect("a log file"));
        let child =
            self.command.spawn().unwrap_or_else(|e| panic!("cannot run {}: {e}", self.name));
        let mut warden = Command::new("sh");
        warden.args(["-c", WARDEN, &child.id().to_string()]).process_group(0);
        warden.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        self.running = Some(Running { child, warden: warden.spawn().expect("a shell") });
    }

    /// `kill -9`. When this returns the process is gone.
    pub fn kill(&mut self) {
        self.running = None;
    }

    /// `SIGSTOP`.
    pub fn pause(&mut self) {
        self.signal("STOP");
    }

    /// `SIGCONT`.
    pub fn resume(&mut self) {
        self.signal("CONT");
    }

    /// Sends `SIGTERM` and waits for it to end.
    pub async fn terminate(&mut self) -> ExitStatus {
        self.signal("TERM");
        self.exited().await
    }

    /// Waits for it to end by itself.
    pub async fn exited(&mut self) -> ExitStatus {
        eventually(&format!("{} to end", self.name), async || self.exit_status()).await
    }

    fn exit_status(&mut self) -> Option<ExitStatus> {
        let running = self.running.as_mut().expect("the process was started");
        let status = running.child.try_wait().expect("the child's status")?;
        // Its id is free now, so the warden must not keep it.
        self.running = None;
        Some(status)
    }

    /// Sends a signal by name, such as `HUP`.
    pub fn signal(&mut self, name: &str) {
        let warden = &mut self.running.as_mut().expect("the process is running").warden;
        let pipes = warden.stdin.as_mut().zip(warden.stdout.as_mut());
        let (input, output) = pipes.expect("the warden's pipes");
        writeln!(input, "{name}").and_then(|()| output.read_exact(&mut [0])).expect("a signal");
    }
}

/// One of a process's sizes in `/proc`: `VmRSS` for now, or `VmHWM` for the most so far.
pub fn memory_mb(pid: u32, field: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).expect("a running process");
    let line = status.lines().find_map(|line| line.strip_prefix(field)).expect("its size");
    line.trim_matches(|c: char| !c.is_ascii_digit()).parse::<f64>().expect("a size") / 1024.0
}

impl Drop for Running {
    fn drop(&mut self) {
        // Waiting closes the warden's input.
        let _ = self.warden.wait();
        let _ = self.child.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            let log = self.log();
            let kept = self.dir().with_extension("log");
            let _ = fs::write(&kept, &log);
            let lines: Vec<_> = log.lines().collect();
            let tail = lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n");
            eprintln!("---- {} (whole log: {}) ----\n{tail}", self.name, kept.display());
        }
    }
}

/// Lets a wrapper with a `process` field be killed, paused and restarted as that process.
macro_rules! deref_to_process {
    ($wrapper:ty) => {
        impl std::ops::Deref for $wrapper {
            type Target = $crate::Process;

            fn deref(&self) -> &Self::Target {
                &self.process
            }
        }

        impl std::ops::DerefMut for $wrapper {
            fn deref_mut(&mut self) -> &mut Self::Target {
                &mut self.process
            }
        }
    };
}
pub(crate) use deref_to_process;
