//! Measures contenders in turn on one workload, and prints the table.

use std::{
    fs,
    sync::LazyLock,
    time::{Duration, Instant},
};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use sapwood_tests::{Process, memory_mb};

use crate::{
    Options,
    load::{Load, Workload},
    profile::profile,
};

/// The core of the load and the backends, then that of the process under test.
static CORES: LazyLock<Vec<usize>> = LazyLock::new(|| {
    let allowed = sched_getaffinity(None).expect("the allowed cores");
    let cores: Vec<_> = (0..CpuSet::MAX_CPU).filter(|core| allowed.is_set(*core)).collect();
    assert!(cores.len() >= 2, "the benchmarks need two cores");
    vec![cores[0], cores[cores.len() - 1]]
});

fn pin(cores: &[usize]) {
    let mut only = CpuSet::new();
    cores.iter().for_each(|core| only.set(*core));
    sched_setaffinity(None, &only).expect("to pin this thread");
}

/// Keeps this thread, and all that it starts, on the load's core.
pub(crate) fn pin_load() {
    pin(&CORES[..1]);
}

/// Processes that `start` spawns get the other core, and size their thread pools for it.
pub(crate) async fn under_test<T>(start: impl Future<Output = T>) -> T {
    started_on(&CORES[1..], start).await
}

pub(crate) async fn on_both_cores<T>(start: impl Future<Output = T>) -> T {
    started_on(&CORES, start).await
}

async fn started_on<T>(cores: &[usize], start: impl Future<Output = T>) -> T {
    pin(cores);
    let started = start.await;
    pin_load();
    started
}

/// The CPU time that a process has used, in seconds.
pub(crate) fn cpu(pid: u32) -> f64 {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    #[expect(unsafe_code, reason = "/proc counts in ticks of 10 ms, and rustix lacks this clock")]
    // SAFETY: each call writes only to the variable that it is given.
    let read = unsafe {
        libc::clock_getcpuclockid(pid as i32, &mut clock) == 0
            && libc::clock_gettime(clock, &mut time) == 0
    };
    assert!(read, "process {pid} has ended");
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

#[derive(Clone)]
pub(crate) struct Contender {
    name: &'static str,
    url: String,
    pid: u32,
}

impl Contender {
    pub(crate) fn new(name: &'static str, url: String, process: &Process) -> Self {
        Self { name, url, pid: process.pid() }
    }
}

/// One figure, from each round.
#[derive(Clone, Default)]
pub(crate) struct Samples(pub(crate) Vec<f64>);

impl Samples {
    fn sorted(&self) -> Vec<f64> {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted
    }

    pub(crate) fn percentile(&self, percent: usize) -> f64 {
        self.sorted()[self.0.len() * percent / 100]
    }

    pub(crate) fn median(&self) -> f64 {
        self.percentile(50)
    }

    /// The median, then the least and the most.
    pub(crate) fn spread(&self) -> String {
        let sorted = self.sorted();
        format!("{:.1} ({:.1}–{:.1})", self.median(), sorted[0], sorted[sorted.len() - 1])
    }
}

#[derive(Clone, Default)]
struct Figures {
    cpu_us: Samples,
    per_second: Samples,
    p50_ms: Samples,
    p99_ms: Samples,
}

/// The last column compares each contender with the first.
pub(crate) async fn race(options: &Options, workload: &Workload, contenders: &[Contender]) {
    if !options.wants(workload.name) {
        return;
    }
    let time = Duration::from_secs_f64(options.seconds);
    let mut figures = vec![Figures::default(); contenders.len()];
    for Contender { pid, .. } in contenders {
        fs::write(format!("/proc/{pid}/clear_refs"), "5").expect("to reset its peak memory");
    }
    for _ in 0..options.rounds {
        for (Contender { url, pid, .. }, figures) in contenders.iter().zip(&mut figures) {
            let mut load = Load::open(url, workload).await;
            load.closed(time / 8).await;
            let (used, started) = (cpu(*pid), Instant::now());
            let count = load.closed(time).await as f64;
            figures.per_second.0.push(count / started.elapsed().as_secs_f64());
            figures.cpu_us.0.push((cpu(*pid) - used) * 1e6 / count);
        }
    }
    let rate = figures.iter().map(|f| f.per_second.median()).fold(f64::MAX, f64::min) / 2.0;
    for _ in 0..options.rounds {
        for (contender, figures) in contenders.iter().zip(&mut figures) {
            let times = Load::open(&contender.url, workload).await.open_loop(time / 2, rate).await;
            let at = |percent: usize| times[times.len() * percent / 100].as_secs_f64() * 1e3;
            figures.p50_ms.0.push(at(50));
            figures.p99_ms.0.push(at(99));
        }
    }
    println!("\n{}; latency at {rate:.0} requests a second\n", workload.name);
    println!("| | CPU µs a request | Requests/s | p50 ms | p99 ms | Peak MB | CPU ratio |");
    println!("|---|---|---|---|---|---|---|");
    for (Contender { name, pid, .. }, own) in contenders.iter().zip(&figures) {
        println!(
            "| {name} | {} | {:.0} | {:.2} | {:.2} | {:.0} | {:.2} |",
            own.cpu_us.spread(),
            own.per_second.median(),
            own.p50_ms.median(),
            own.p99_ms.median(),
            memory_mb(*pid, "VmHWM"),
            own.cpu_us.median() / figures[0].cpu_us.median(),
        );
    }
    if options.profile {
        let mut load = Load::open(&contenders[0].url, workload).await;
        profile(contenders[0].pid, load.closed(time)).await;
    }
}
