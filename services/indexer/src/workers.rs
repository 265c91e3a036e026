//! The few threads that parse, encode and decode rows.
//!
//! The allocator keeps freed memory for the thread that had taken it. On tokio's own blocking pool,
//! which grows and takes its threads in turn, each would come to hold a segment's worth.

use std::sync::LazyLock;

use tokio::{
    runtime::{Builder, Runtime},
    task::JoinHandle,
};

const MOST_THREADS: usize = 4;

pub(crate) fn run<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    static POOL: LazyLock<Runtime> = LazyLock::new(|| {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let mut pool = Builder::new_current_thread();
        pool.max_blocking_threads(cores.clamp(2, MOST_THREADS)).thread_name("index");
        pool.build().expect("a runtime with no drivers")
    });
    POOL.spawn_blocking(work)
}
