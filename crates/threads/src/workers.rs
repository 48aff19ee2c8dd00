//! The threads of a pool, and how a job reaches them.
//!
//! A job is a fork-join loop with work stealing. Each thread has a queue, which is a range of task
//! indices. It empties its own first, whose data its cache probably holds from the loop before, and
//! then steals from the others.
//!
//! One atomic word holds the job's number, its width in threads and the count of workers that have
//! joined it. A worker joins by raising the count while the width is not zero. The caller works too,
//! then closes the job by zeroing the width, and waits for the count to fall. So it never waits for
//! a worker that has not woken up, and no worker can reach the job once the caller has left.
//!
//! An idle worker spins and then parks. It sets its `asleep` flag and then reads the word, while the
//! caller writes the word and then reads the flag. As in Dekker's algorithm, sequential consistency
//! makes one of them see the other's write, so no wake-up is lost.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use crossbeam_utils::CachePadded;

use crate::partition::share;
use crate::sync::thread::{self, JoinHandle};
use crate::sync::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, spin_before_sleep, spin_briefly};

/// The fields of the state word, from the lowest.
const JOINED: u64 = 0xFFFF;
const WIDTH_SHIFT: u32 = 16;
const WIDTH: u64 = 0x7FFF << WIDTH_SHIFT;
const STOPPING: u64 = 1 << 31;
const NUMBER_SHIFT: u32 = 32;

/// What a new worker calls before its first task.
pub(crate) type StartHandler = Arc<dyn Fn() + Send + Sync>;

/// Threads that start when a job first needs them, and stop when this is dropped.
pub(crate) struct Workers {
    shared: Arc<Shared>,
    /// By queue. It holds `None` where the system refused a thread, whose tasks are then stolen.
    threads: Box<[OnceLock<Option<JoinHandle<()>>>]>,
    on_start: StartHandler,
    /// Whether a caller is running a job.
    busy: CachePadded<AtomicBool>,
}

struct Shared {
    current: CachePadded<CurrentJob>,
    /// The first is the caller's.
    queues: Box<[CachePadded<Queue>]>,
}

/// What idle workers watch.
#[derive(Default)]
struct CurrentJob {
    state: AtomicU64,
    job: AtomicPtr<Job<'static>>,
}

#[derive(Default)]
struct Queue {
    next_task: AtomicUsize,
    /// Whether the queue's worker is parked, or about to be.
    asleep: AtomicBool,
}

struct Job<'a> {
    task: &'a (dyn Fn(usize) + Sync),
    tasks: usize,
    width: usize,
    first_panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Job<'_> {
    fn first_task(&self, queue: usize) -> usize {
        share(self.tasks, self.width, queue).start
    }
}

impl Workers {
    /// Makes room for jobs of up to `max_width` threads, the caller included.
    pub(crate) fn new(max_width: usize, on_start: StartHandler) -> Self {
        let queues = (0..max_width).map(|_| CachePadded::default()).collect();
        Self {
            shared: Arc::new(Shared { current: CachePadded::default(), queues }),
            threads: (0..max_width).map(|_| OnceLock::new()).collect(),
            on_start,
            busy: CachePadded::default(),
        }
    }

    pub(crate) fn is_busy(&self) -> bool {
        self.busy.load(Relaxed)
    }

    /// Runs the tasks on up to `width` threads, or returns false if another job is running.
    pub(crate) fn try_run(
        &self,
        tasks: usize,
        width: usize,
        task: &(dyn Fn(usize) + Sync),
    ) -> bool {
        let queues = &self.shared.queues[..width];
        if self.busy.swap(true, Acquire) {
            return false;
        }
        let job = Job { task, tasks, width, first_panic: Mutex::new(None) };
        for (index, queue) in queues.iter().enumerate() {
            queue.next_task.store(job.first_task(index), Relaxed);
            if index > 0 {
                self.threads[index].get_or_init(|| self.spawn(index));
            }
        }

        let CurrentJob { state, job: published } = &*self.shared.current;
        published.store(ptr::from_ref(&job).cast_mut().cast(), Relaxed);
        let number = (state.load(Relaxed) >> NUMBER_SHIFT) + 1;
        state.store(number << NUMBER_SHIFT | (width as u64) << WIDTH_SHIFT, SeqCst);
        for (queue, thread) in queues.iter().zip(&self.threads).skip(1) {
            if queue.asleep.load(SeqCst)
                && let Some(Some(worker)) = thread.get()
            {
                worker.thread().unpark();
            }
        }

        self.shared.work(&job, 0);
        state.fetch_and(!WIDTH, AcqRel);
        while !spin_briefly(|| state.load(Acquire) & JOINED == 0) {
            thread::yield_now();
        }
        self.busy.store(false, Release);
        if let Some(panic) = job.first_panic.into_inner().unwrap_or_else(PoisonError::into_inner) {
            resume_unwind(panic);
        }
        true
    }

    fn spawn(&self, index: usize) -> Option<JoinHandle<()>> {
        let shared = Arc::clone(&self.shared);
        let on_start = Arc::clone(&self.on_start);
        let serve = move || {
            on_start();
            shared.serve(index);
        };
        thread::Builder::new().name(format!("doppio-{index}")).spawn(serve).ok()
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.shared.current.state.fetch_or(STOPPING, SeqCst);
        for worker in self.threads.iter_mut().filter_map(|thread| thread.take().flatten()) {
            worker.thread().unpark();
            // Only a start handler can have panicked, and the thread has reported that.
            let _ = worker.join();
        }
    }
}

impl Shared {
    /// Empties queue `own`, and then the others.
    fn work(&self, job: &Job, own: usize) {
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            for queue in (own..job.width).chain(0..own) {
                let next_task = &self.queues[queue].next_task;
                let end = job.first_task(queue + 1);
                while next_task.load(Relaxed) < end {
                    let index = next_task.fetch_add(1, Relaxed);
                    if index < end {
                        (job.task)(index);
                    }
                }
            }
        }));
        if let Err(panic) = outcome {
            job.first_panic.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(panic);
        }
    }

    /// The life of the worker that has queue `own`.
    fn serve(&self, own: usize) {
        let CurrentJob { state, job } = &*self.current;
        let mut last_number = 0;
        loop {
            let may_join = |state: u64| {
                state >> NUMBER_SHIFT != last_number && (state & WIDTH) >> WIDTH_SHIFT > own as u64
            };
            self.wait(own, || {
                let state = state.load(SeqCst);
                may_join(state) || state & STOPPING != 0
            });
            match state.fetch_update(Acquire, Relaxed, |state| may_join(state).then_some(state + 1))
            {
                Ok(joined) => {
                    // SAFETY: the caller keeps its job alive until every worker that joined has left.
                    self.work(unsafe { &*job.load(Relaxed) }, own);
                    state.fetch_sub(1, Release);
                    last_number = joined >> NUMBER_SHIFT;
                }
                Err(state) if state & STOPPING != 0 => return,
                Err(_) => {}
            }
        }
    }

    /// Returns when `ready` holds, or after being woken: a worker that wakes too late for one job
    /// spins again, and so catches the next.
    fn wait(&self, own: usize, ready: impl Fn() -> bool) {
        if spin_before_sleep(&ready) {
            return;
        }
        let asleep = &self.queues[own].asleep;
        asleep.store(true, SeqCst);
        if !ready() {
            thread::park();
        }
        asleep.store(false, Relaxed);
    }
}
