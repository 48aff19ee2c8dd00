//! Parallel loops on the process's pool of compute threads.
//!
//! A loop allocates nothing. It runs on its caller alone when it is nested in another, or while
//! another thread uses the pool. A panic in a task resumes on the caller.

mod pool;
#[cfg(test)]
mod tests;

use std::num::NonZero;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use pool::{MAX_THREADS, Pool};

/// More tasks than threads let a fast thread take over from a slow one.
pub(crate) const TASKS_PER_THREAD: usize = 2;

/// Zero until it is first needed.
static THREADS: AtomicUsize = AtomicUsize::new(0);

/// The threads inside [`side_by_side`].
static CALLERS: AtomicUsize = AtomicUsize::new(0);

/// The number of threads that a kernel may use, the caller included.
///
/// Unless set, it is `DOPPIO_NUM_THREADS`, or else the processors that affinity and cgroups allow.
pub fn num_threads() -> usize {
    if THREADS.load(Relaxed) == 0 {
        let _ = THREADS.compare_exchange(0, default_threads(), Relaxed, Relaxed);
    }
    THREADS.load(Relaxed)
}

/// Sets [`num_threads`], to at most 256. Zero restores the default.
pub fn set_num_threads(threads: usize) {
    THREADS.store(if threads == 0 { default_threads() } else { threads.min(MAX_THREADS) }, Relaxed);
}

fn default_threads() -> usize {
    let asked = crate::environment::threads().ok().flatten().and_then(NonZero::new);
    asked
        .or_else(|| std::thread::available_parallelism().ok())
        .map_or(1, NonZero::get)
        .min(MAX_THREADS)
}

/// Does `work` as one of several threads that compute at once. Loops leave each of them a core.
pub fn side_by_side<T>(work: impl FnOnce() -> T) -> T {
    struct Leave;
    impl Drop for Leave {
        fn drop(&mut self) {
            // The count is zero already if this thread has forked since it came in.
            let _ = CALLERS.fetch_update(Relaxed, Relaxed, |count| count.checked_sub(1));
        }
    }
    pool::reset_after_fork();
    CALLERS.fetch_add(1, Relaxed);
    let _leave = Leave;
    work()
}

fn unclaimed_threads() -> usize {
    num_threads().saturating_sub(CALLERS.load(Relaxed).saturating_sub(1)).max(1)
}

/// The threads that a loop started now would probably get: one while the pool is taken.
pub fn free_threads() -> usize {
    if Pool::is_taken() { 1 } else { unclaimed_threads() }
}

/// Calls `task` once with each index below `tasks`. A task should take some microseconds.
pub fn parallel_for(tasks: usize, task: impl Fn(usize) + Sync) {
    run(tasks, &task);
}

fn run(tasks: usize, task: &(dyn Fn(usize) + Sync)) {
    let width = if tasks > 1 { unclaimed_threads().min(tasks) } else { 1 };
    if width == 1 || !Pool::global().try_run(tasks, width, task) {
        (0..tasks).for_each(task);
    }
}

/// Part `index` of `0..len` cut into `parts` that differ in length by at most one. The longer
/// ones are spread evenly, so that runs of parts are balanced too.
#[inline]
pub(crate) fn share(len: usize, parts: usize, index: usize) -> Range<usize> {
    let (each, longer) = (len / parts, len % parts);
    let start = |index: usize| index * each + index * longer / parts;
    start(index)..start(index + 1)
}

/// Covers `0..len` with ranges of at least `min_len`, and calls `task` with each.
///
/// Work too small to split is one call on this thread; no work is no call.
#[inline]
pub fn parallel_ranges(len: usize, min_len: usize, task: impl Fn(Range<usize>) + Sync) {
    if len / 2 >= min_len.max(1) {
        split(len, min_len.max(1), &task);
    } else if len > 0 {
        task(0..len);
    }
}

fn split(len: usize, min_len: usize, task: &(dyn Fn(Range<usize>) + Sync)) {
    let parts = match (free_threads(), len / min_len) {
        (1, _) => 1,
        (threads, most) if most < threads => most,
        (threads, most) => (most / threads).min(TASKS_PER_THREAD) * threads,
    };
    run(parts, &|index| task(share(len, parts, index)));
}

/// Cuts `data` into chunks of whole rows of `row_len` elements (the last row may be short), and
/// calls `task` with the index of each chunk's first row and the chunk.
///
/// A chunk has at least `min_rows` rows: choose some microseconds of work.
#[inline]
pub fn parallel_chunks<T: Send>(
    data: &mut [T],
    row_len: usize,
    min_rows: usize,
    task: impl Fn(usize, &mut [T]) + Sync,
) {
    parallel_chunks_of([data], [row_len], min_rows, |first, [chunk]| task(first, chunk));
}

/// [`parallel_chunks`] for several slices with the same number of rows, each of its own length.
#[inline]
pub fn parallel_chunks_of<T: Send, const N: usize>(
    data: [&mut [T]; N],
    row_lens: [usize; N],
    min_rows: usize,
    task: impl Fn(usize, [&mut [T]; N]) + Sync,
) {
    let lens = data.each_ref().map(|slice| slice.len());
    let rows = (0..N).map(|i| lens[i].div_ceil(row_lens[i].max(1))).max().unwrap_or(0);
    let starts = data.map(|slice| SharedMut(slice.as_mut_ptr()));
    parallel_ranges(rows, min_rows, |range| {
        let chunks = std::array::from_fn(|i| {
            let [start, end] =
                [range.start, range.end].map(|row| row.saturating_mul(row_lens[i]).min(lens[i]));
            // SAFETY: the chunk lies in a slice that is borrowed mutably, and the ranges are disjoint.
            unsafe { std::slice::from_raw_parts_mut(starts[i].get().add(start), end - start) }
        });
        task(range.start, chunks);
    });
}

/// An address that tasks share in order to write disjoint parts of one buffer.
pub(crate) struct SharedMut<T>(pub(crate) *mut T);

// SAFETY: every use of the pointer is unsafe, and has to show that no other task touches its part.
unsafe impl<T: Send> Sync for SharedMut<T> {}

impl<T> SharedMut<T> {
    /// A closure that calls this captures the wrapper, not the bare pointer.
    #[inline(always)]
    pub(crate) fn get(&self) -> *mut T {
        self.0
    }
}
