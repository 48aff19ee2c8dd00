//! Thread pools as values, and which of them a loop runs on.
//!
//! All that depends on which threads exist is kept [`PerProcess`]. So the child of a fork finds every
//! pool idle and starts workers of its own, whatever the parent's threads were doing.

use std::cell::Cell;
use std::num::NonZero;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use doppio_process::PerProcess;

use crate::workers::{StartHandler, Workers};

const MAX_THREADS: usize = 256;

static DEFAULT: ThreadPool = ThreadPool::new(0);

/// Stands for its pool on a worker, where every loop is nested in another.
static SERIAL: ThreadPool = ThreadPool::new(1);

thread_local! {
    /// The pool of this thread's loops.
    static CURRENT: Cell<*const ThreadPool> = const { Cell::new(&raw const DEFAULT) };
}

/// Threads for parallel loops. They start when a loop first needs them, and stop when the pool is
/// dropped.
pub struct ThreadPool {
    /// Zero stands for the default, until that is first needed.
    threads: AtomicUsize,
    on_start: Option<StartHandler>,
    workers: PerProcess<Workers>,
    /// The threads inside [`side_by_side`].
    callers: PerProcess<AtomicUsize>,
}

impl ThreadPool {
    /// A pool whose loops use `threads` threads, the caller included, and at most 256.
    ///
    /// Zero means `DOPPIO_NUM_THREADS`, or else the processors that affinity and cgroups allow.
    pub const fn new(threads: usize) -> Self {
        Self {
            threads: AtomicUsize::new(threads),
            on_start: None,
            workers: PerProcess::new(),
            callers: PerProcess::new(),
        }
    }

    /// Like [`Self::new`], with workers that call `on_start` before their first task.
    pub fn with_start_handler(threads: usize, on_start: impl Fn() + Send + Sync + 'static) -> Self {
        Self { on_start: Some(Arc::new(on_start)), ..Self::new(threads) }
    }

    /// Calls `work` on this thread, and runs the loops that it starts on this pool.
    pub fn install<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Restore(*const ThreadPool);
        impl Drop for Restore {
            fn drop(&mut self) {
                CURRENT.set(self.0);
            }
        }
        let _restore = Restore(CURRENT.replace(ptr::from_ref(self)));
        work()
    }

    /// The number of threads that a loop may use, the caller included.
    pub fn threads(&self) -> usize {
        if self.threads.load(Relaxed) == 0 {
            let _ = self.threads.compare_exchange(0, default_threads(), Relaxed, Relaxed);
        }
        self.threads.load(Relaxed).min(MAX_THREADS)
    }

    /// Changes [`Self::threads`] for later loops. Zero restores the default.
    pub fn set_threads(&self, threads: usize) {
        self.threads.store(if threads == 0 { default_threads() } else { threads }, Relaxed);
    }

    /// The threads that are left when each caller of [`side_by_side`] has one.
    fn unclaimed_threads(&self) -> usize {
        let callers = self.callers.get().map_or(0, |callers| callers.load(Relaxed));
        self.threads().saturating_sub(callers.saturating_sub(1)).max(1)
    }

    fn workers(&self) -> &Workers {
        self.workers.get_or_init(|| {
            let on_start = self.on_start.clone();
            let start = move || {
                CURRENT.set(&raw const SERIAL);
                if let Some(on_start) = &on_start {
                    on_start();
                }
            };
            Workers::new(MAX_THREADS, Arc::new(start))
        })
    }
}

impl std::fmt::Debug for ThreadPool {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ThreadPool").field("threads", &self.threads()).finish_non_exhaustive()
    }
}

fn with_current<T>(work: impl FnOnce(&ThreadPool) -> T) -> T {
    // SAFETY: the pool is a static, or is borrowed by a call of `install` further up this stack.
    work(unsafe { &*CURRENT.get() })
}

/// Calls `task` once with each index below `tasks`, on the current pool if that is free.
pub(crate) fn run(tasks: usize, task: &(dyn Fn(usize) + Sync)) {
    let is_done = tasks > 1
        && with_current(|pool| {
            let width = pool.unclaimed_threads().min(tasks);
            width > 1 && pool.workers().try_run(tasks, width, task)
        });
    if !is_done {
        (0..tasks).for_each(task);
    }
}

/// The threads that a loop started now would probably get: one while the current pool is busy.
pub fn free_threads() -> usize {
    with_current(|pool| {
        if pool.workers.get().is_some_and(Workers::is_busy) { 1 } else { pool.unclaimed_threads() }
    })
}

/// Does `work` as one of several threads that compute at once. Loops leave each of them a core.
pub fn side_by_side<T>(work: impl FnOnce() -> T) -> T {
    struct Leave<'a>(&'a AtomicUsize);
    impl Drop for Leave<'_> {
        fn drop(&mut self) {
            self.0.fetch_sub(1, Relaxed);
        }
    }
    with_current(|pool| {
        let callers = pool.callers.get_or_init(AtomicUsize::default);
        callers.fetch_add(1, Relaxed);
        let _leave = Leave(callers);
        work()
    })
}

/// The number of threads that a kernel may use, the caller included.
///
/// Unless set, it is `DOPPIO_NUM_THREADS`, or else the processors that affinity and cgroups allow.
pub fn num_threads() -> usize {
    DEFAULT.threads()
}

/// Sets [`num_threads`], to at most 256. Zero restores the default.
pub fn set_num_threads(threads: usize) {
    DEFAULT.set_threads(threads);
}

/// Says what is wrong with `DOPPIO_NUM_THREADS`, which otherwise counts as not set.
pub fn check_environment() -> Result<(), String> {
    requested_threads().map(drop)
}

fn default_threads() -> usize {
    let requested = requested_threads().ok().flatten();
    requested.or_else(|| std::thread::available_parallelism().ok()).map_or(1, NonZero::get)
}

fn requested_threads() -> Result<Option<NonZero<usize>>, String> {
    let value = std::env::var_os("DOPPIO_NUM_THREADS").unwrap_or_default();
    match value.to_string_lossy().trim() {
        "" => Ok(None),
        text => text
            .parse()
            .map(NonZero::new)
            .map_err(|_| format!("DOPPIO_NUM_THREADS: expected a whole number, found `{text}`")),
    }
}
