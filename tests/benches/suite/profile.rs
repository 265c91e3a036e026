//! Says where a process's time goes, with `perf`.

use std::{collections::BTreeMap, process::Command};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

const SYMBOLS_SHOWN: usize = 40;

/// The kernel, the C library, the allocator, or the crate that a symbol is from.
fn owner<'a>(file: &str, symbol: &'a str) -> &'a str {
    match symbol.trim_start_matches(['<', '&', '_']) {
        _ if file.contains("kernel") => "kernel",
        _ if file.contains("libc") => "libc",
        name if name.starts_with("mi_") => "allocator",
        name => name.split([':', ' ', '<']).next().unwrap_or(name),
    }
}

/// Prints the shares of `pid`'s CPU time while `work` runs.
pub(crate) async fn profile(pid: u32, work: impl Future) {
    let dir = TempDir::new().expect("a folder");
    let perf = |args: &str| {
        let mut perf = Command::new("perf");
        perf.current_dir(&dir).args(args.split(' '));
        perf
    };
    let recording = perf(&format!("record -q -o samples -F 4000 -e cpu-clock -p {pid}")).spawn();
    let mut recording = recording.expect("--profile needs perf");
    work.await;
    kill_process(Pid::from_child(&recording), Signal::INT).expect("to stop perf");
    recording.wait().expect("perf to end");
    let report = perf("report -q -i samples --stdio --sort dso,sym -t \t")
        .output()
        .expect("a report")
        .stdout;
    let report = String::from_utf8_lossy(&report);
    let rows = report.lines().filter_map(|line| {
        let [share, file, symbol] = *line.split('\t').collect::<Vec<_>>() else { return None };
        let share: f64 = share.trim().trim_end_matches('%').parse().ok()?;
        Some((share, file, symbol.get("[.] ".len()..)?.trim()))
    });
    let mut owners = BTreeMap::<_, f64>::new();
    println!();
    for (rank, (share, file, symbol)) in rows.enumerate() {
        *owners.entry(owner(file, symbol)).or_default() += share;
        if rank < SYMBOLS_SHOWN {
            println!("    {share:4.1}% {symbol:.110}");
        }
    }
    let mut owners: Vec<_> = owners.into_iter().filter(|(_, share)| *share >= 2.0).collect();
    owners.sort_by(|a, b| b.1.total_cmp(&a.1));
    let owners = owners.iter().map(|(name, share)| format!("{name} {share:.0}%"));
    println!("\nProfile: {}", owners.collect::<Vec<_>>().join(", "));
}
