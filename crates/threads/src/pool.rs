//! Thread pools as values, and which of them a loop runs on.
//!
//! A pool's workers form teams, each of which runs one loop at a time. A lone caller uses the first
//! team, with all the threads. Callers that compute side by side take a team each, and split the
//! pool's count of threads evenly, anew for each loop. Workers that a loop leaves out go to sleep.
//!
//! All that depends on which threads exist is kept [`PerProcess`]. So the child of a fork finds every
//! pool idle and starts workers of its own, whatever the parent's threads were doing.

use std::cell::Cell;
use std::num::NonZero;
use std::ptr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use doppio_process::PerProcess;

use crate::interrupt::checking;
use crate::workers::{StartHandler, Workers};

const MAX_THREADS: usize = 256;

static DEFAULT: ThreadPool = ThreadPool::new(0);

/// Stands for its pool inside a task, where every loop is nested in another.
static SERIAL: ThreadPool = ThreadPool::new(1);

thread_local! {
    /// The pool of this thread's loops.
    static CURRENT: Cell<*const ThreadPool> = const { Cell::new(&raw const DEFAULT) };
    /// The pool that counts this thread among its callers.
    static COUNTED_IN: Cell<*const ThreadPool> = const { Cell::new(ptr::null()) };
    /// The team of this thread's latest loop, whose caches hold its data.
    static LAST_TEAM: Cell<usize> = const { Cell::new(0) };
}

/// Threads for parallel loops. They start when a loop first needs them, and stop when the pool is
/// dropped.
pub struct ThreadPool {
    /// Zero stands for the default, until that is first needed.
    threads: AtomicUsize,
    on_start: Option<StartHandler>,
    teams: PerProcess<Teams>,
}

struct Teams {
    /// The threads inside [`side_by_side`].
    callers: AtomicUsize,
    /// A team has at least two threads, the caller included.
    workers: [OnceLock<Box<Workers>>; MAX_THREADS / 2],
}

impl Teams {
    fn is_busy(&self, team: usize) -> bool {
        self.workers[team].get().is_some_and(|workers| workers.is_busy())
    }
}

impl ThreadPool {
    /// A pool whose loops use `threads` threads, the caller included, and at most 256.
    ///
    /// Zero means `DOPPIO_NUM_THREADS`, or else the processors that affinity and cgroups allow.
    pub const fn new(threads: usize) -> Self {
        Self { threads: AtomicUsize::new(threads), on_start: None, teams: PerProcess::new() }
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

    fn teams(&self) -> &Teams {
        self.teams.get_or_init(|| Teams {
            callers: AtomicUsize::new(0),
            workers: [const { OnceLock::new() }; _],
        })
    }

    /// A team that is idle, and its share of the threads, unless that would be the caller alone.
    fn free_team(&self) -> Option<(usize, usize)> {
        let threads = self.threads();
        if threads == 1 {
            return None;
        }
        let teams = self.teams();
        let callers = teams.callers.load(Relaxed);
        if callers <= 1 {
            return (!teams.is_busy(0)).then_some((0, threads));
        }
        let count = callers.min(threads.saturating_sub(callers));
        let first = LAST_TEAM.get().min(count);
        let team = (first..count).chain(0..first).find(|&team| !teams.is_busy(team))?;
        LAST_TEAM.set(team);
        Some((team, (threads - team).div_ceil(callers)))
    }

    fn workers(&self, team: usize) -> &Workers {
        self.teams().workers[team].get_or_init(|| {
            let on_start = self.on_start.clone();
            let start = move || {
                CURRENT.set(&raw const SERIAL);
                if let Some(on_start) = &on_start {
                    on_start();
                }
            };
            Box::new(Workers::new(MAX_THREADS, Arc::new(start)))
        })
    }

    /// Runs the tasks with a team, or returns false if there is none to be had.
    fn try_run(&self, tasks: usize, task: &(dyn Fn(usize) + Sync)) -> bool {
        std::iter::from_fn(|| self.free_team()).any(|(team, width)| {
            SERIAL.install(|| self.workers(team).try_run(tasks, width.min(tasks), task))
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

/// Calls `task` once with each index below `tasks`, on the current pool if that has threads free.
pub(crate) fn run(tasks: usize, task: &(dyn Fn(usize) + Sync)) {
    checking(task, |task| {
        let is_done = tasks > 1 && with_current(|pool| pool.try_run(tasks, task));
        if !is_done {
            (0..tasks).for_each(task);
        }
    });
}

/// The threads that a loop started now would probably get: one while the current pool is busy.
pub fn free_threads() -> usize {
    with_current(|pool| pool.free_team().map_or(1, |(_, width)| width))
}

/// Does `work` as one of several threads that compute at once, whose loops share the pool evenly.
pub fn side_by_side<T>(work: impl FnOnce() -> T) -> T {
    struct Leave<'a> {
        callers: &'a AtomicUsize,
        outer: *const ThreadPool,
    }
    impl Drop for Leave<'_> {
        fn drop(&mut self) {
            self.callers.fetch_sub(1, Relaxed);
            COUNTED_IN.set(self.outer);
        }
    }
    with_current(|pool| {
        let outer = COUNTED_IN.replace(pool);
        let _leave = (!ptr::eq(outer, pool)).then(|| {
            let callers = &pool.teams().callers;
            callers.fetch_add(1, Relaxed);
            Leave { callers, outer }
        });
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
    DEFAULT.threads.store(if threads == 0 { default_threads() } else { threads }, Relaxed);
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
