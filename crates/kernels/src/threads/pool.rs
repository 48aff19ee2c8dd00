//! The workers, and how a job reaches them.
//!
//! One word holds a job's number, its width in threads and the count of workers inside it. A worker
//! joins by raising the count while the width is not zero. The caller works too, then zeroes the
//! width and waits for the count to fall, so it never waits for a worker that has not woken up.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;

pub(super) const MAX_THREADS: usize = 256;

/// Long enough to bridge the serial operators between two parallel ones.
const SPIN_TIME: Duration = Duration::from_micros(500);

const INSIDE: u64 = 0xFFFF;
const WIDTH_SHIFT: u32 = 16;
const WIDTH: u64 = 0xFFFF << WIDTH_SHIFT;
const NUMBER_SHIFT: u32 = 32;

/// Null until the first parallel job, and again in the child of a fork, which has no workers.
static POOL: AtomicPtr<Pool> = AtomicPtr::new(ptr::null_mut());

pub(super) struct Pool {
    taken: CachePadded<AtomicBool>,
    board: CachePadded<Board>,
    /// Seat 0 is the caller's.
    seats: Vec<CachePadded<Seat>>,
}

#[derive(Default)]
struct Board {
    state: AtomicU64,
    job: AtomicPtr<Job<'static>>,
}

#[derive(Default)]
struct Seat {
    /// The next task of this seat's share.
    next: AtomicUsize,
    asleep: AtomicBool,
    thread: OnceLock<Option<Thread>>,
}

struct Job<'a> {
    task: &'a (dyn Fn(usize) + Sync),
    tasks: usize,
    width: usize,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
    #[cfg(test)]
    isa: crate::simd::Isa,
}

impl Job<'_> {
    fn share_start(&self, seat: usize) -> usize {
        super::share(self.tasks, self.width, seat).start
    }
}

impl Pool {
    /// Whether a job is running, so that another would run on its caller alone.
    pub(super) fn is_taken() -> bool {
        // SAFETY: a published pool is never freed.
        unsafe { POOL.load(Acquire).as_ref() }.is_some_and(|pool| pool.taken.load(Relaxed))
    }

    pub(super) fn global() -> &'static Self {
        if POOL.load(Acquire).is_null() {
            reset_after_fork();
            let seats = (0..MAX_THREADS).map(|_| CachePadded::default()).collect();
            let pool = Self { taken: Default::default(), board: Default::default(), seats };
            let fresh = Box::into_raw(Box::new(pool));
            if POOL.compare_exchange(ptr::null_mut(), fresh, AcqRel, Acquire).is_err() {
                // SAFETY: another thread won, so nothing else has seen this box.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
        // SAFETY: the pointer is set by now, and a published pool is never freed.
        unsafe { &*POOL.load(Acquire) }
    }

    /// Runs the tasks on up to `width` threads, or returns false if the pool is taken.
    pub(super) fn try_run(
        &'static self,
        tasks: usize,
        width: usize,
        task: &(dyn Fn(usize) + Sync),
    ) -> bool {
        if self.taken.swap(true, Acquire) {
            return false;
        }
        let job = Job {
            task,
            tasks,
            width,
            panic: Mutex::new(None),
            #[cfg(test)]
            isa: crate::simd::Isa::current(),
        };
        for (index, seat) in self.seats[..width].iter().enumerate() {
            seat.next.store(job.share_start(index), Relaxed);
            if index > 0 {
                seat.thread.get_or_init(|| self.spawn(index));
            }
        }
        let Board { state, job: posted } = &*self.board;
        posted.store(ptr::from_ref(&job).cast_mut().cast(), Relaxed);
        let number = (state.load(Relaxed) >> NUMBER_SHIFT) + 1;
        state.store(number << NUMBER_SHIFT | (width as u64) << WIDTH_SHIFT, SeqCst);
        for seat in self.seats[1..width].iter().filter(|seat| seat.asleep.load(SeqCst)) {
            if let Some(Some(thread)) = seat.thread.get() {
                thread.unpark();
            }
        }

        self.work(&job, 0);
        state.fetch_and(!WIDTH, AcqRel);
        while !spin_until(|| state.load(Acquire) & INSIDE == 0) {
            thread::yield_now();
        }
        self.taken.store(false, Release);
        if let Some(panic) = job.panic.into_inner().unwrap_or_else(PoisonError::into_inner) {
            resume_unwind(panic);
        }
        true
    }

    /// Where the system refuses a thread, the others take its share.
    fn spawn(&'static self, seat: usize) -> Option<Thread> {
        let builder = thread::Builder::new().name(format!("doppio-{seat}"));
        builder.spawn(move || self.serve(seat)).ok().map(|handle| handle.thread().clone())
    }

    /// Does the seat's own share first, whose data its cache probably holds, then helps the others.
    fn work(&self, job: &Job, seat: usize) {
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            for owner in (seat..job.width).chain(0..seat) {
                let (next, end) = (&self.seats[owner].next, job.share_start(owner + 1));
                while next.load(Relaxed) < end {
                    let index = next.fetch_add(1, Relaxed);
                    if index < end {
                        (job.task)(index);
                    }
                }
            }
        }));
        if let Err(panic) = outcome {
            job.panic.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(panic);
        }
    }

    fn serve(&self, seat: usize) {
        let Board { state, job } = &*self.board;
        let mut done = 0;
        loop {
            let wanted = |state: u64| {
                state >> NUMBER_SHIFT != done && (state & WIDTH) >> WIDTH_SHIFT > seat as u64
            };
            self.wait(seat, || wanted(state.load(SeqCst)));
            if let Ok(joined) =
                state.fetch_update(Acquire, Relaxed, |state| wanted(state).then_some(state + 1))
            {
                // SAFETY: the caller keeps its job alive until every worker that joined has left.
                let job = unsafe { &*job.load(Relaxed) };
                #[cfg(test)]
                job.isa.force();
                self.work(job, seat);
                state.fetch_sub(1, Release);
                done = joined >> NUMBER_SHIFT;
            }
        }
    }

    /// Returns when `ready` holds, or after being woken: a worker that wakes too late for one job
    /// spins again, and so catches the next.
    fn wait(&self, seat: usize, ready: impl Fn() -> bool) {
        let start = Instant::now();
        while start.elapsed() < SPIN_TIME {
            if spin_until(&ready) {
                return;
            }
            thread::yield_now();
        }
        let asleep = &self.seats[seat].asleep;
        asleep.store(true, SeqCst);
        if !ready() {
            thread::park();
        }
        asleep.store(false, Relaxed);
    }
}

/// Spins for some microseconds at most.
fn spin_until(ready: impl Fn() -> bool) -> bool {
    (0..1000).any(|_| {
        ready() || {
            std::hint::spin_loop();
            false
        }
    })
}

/// Has the child of a fork forget the threads that it does not inherit. Racing threads may each
/// register the handler, which is harmless, whereas a lock could be inherited while it is held.
pub(super) fn reset_after_fork() {
    #[cfg(unix)]
    {
        static REGISTERED: AtomicBool = AtomicBool::new(false);
        extern "C" fn forget() {
            POOL.store(ptr::null_mut(), Relaxed);
            super::CALLERS.store(0, Relaxed);
        }
        if !REGISTERED.load(Acquire) {
            // SAFETY: the handler only stores to atomics, which the child of a fork may do.
            unsafe { libc::pthread_atfork(None, None, Some(forget)) };
            REGISTERED.store(true, Release);
        }
    }
}
