//! Parallel loops over indices, ranges and slices.
//!
//! Each takes the least amount of work that is worth a task, and stays on its caller if there is
//! not enough for two.

use std::ops::Range;

use crate::interrupt::is_interruptible;
use crate::partition::share;
use crate::pool::{free_threads, run};

/// More tasks than threads let a fast thread take over from a slow one.
pub const TASKS_PER_THREAD: usize = 2;

/// Where a loop may be interrupted, its tasks are about this many times the least work, at most.
const MAX_INTERRUPTIBLE_TASK: usize = 64;

/// Elements of light work that are worth handing to another thread.
const MIN_TASK_ELEMENTS: usize = 1 << 15;

/// How many rows of `row_len` elements make a task of light work.
#[inline]
pub fn min_task_rows(row_len: usize) -> usize {
    MIN_TASK_ELEMENTS.div_ceil(row_len.max(1))
}

/// Calls `task` once with each index below `tasks`. A task should take some microseconds.
pub fn parallel_for(tasks: usize, task: impl Fn(usize) + Sync) {
    run(tasks, &task);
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
    let threads = free_threads();
    let max_parts = len / min_len;
    let mut parts = match threads {
        1 => 1,
        _ if max_parts < threads => max_parts,
        _ => (max_parts / threads).min(TASKS_PER_THREAD) * threads,
    };
    if max_parts / MAX_INTERRUPTIBLE_TASK > parts && is_interruptible() {
        parts = (max_parts / MAX_INTERRUPTIBLE_TASK).next_multiple_of(threads).min(max_parts);
    }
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
            let offset = |row: usize| row.saturating_mul(row_lens[i]).min(lens[i]);
            let start = offset(range.start);
            let end = offset(range.end);
            // SAFETY: the chunk lies in a slice that is borrowed mutably, and the ranges are disjoint.
            unsafe { std::slice::from_raw_parts_mut(starts[i].get().add(start), end - start) }
        });
        task(range.start, chunks);
    });
}

/// Calls `task` with pieces of `output` of at least `grain` elements, and the position of each.
#[inline]
pub fn in_pieces<U: Send>(output: &mut [U], grain: usize, task: impl Fn(usize, &mut [U]) + Sync) {
    fn split<U: Send>(output: &mut [U], grain: usize, task: &(dyn Fn(usize, &mut [U]) + Sync)) {
        // Threads then share no cache line, whatever the type.
        const ROW: usize = 64;
        parallel_chunks(output, ROW, grain / ROW, |row, piece| task(row * ROW, piece));
    }
    if output.len() < 2 * grain { task(0, output) } else { split(output, grain, &task) }
}

/// An address that tasks share in order to write disjoint parts of one buffer.
pub struct SharedMut<T>(pub *mut T);

// SAFETY: every use of the pointer is unsafe, and has to show that no other task touches its part.
unsafe impl<T: Send> Sync for SharedMut<T> {}

impl<T> SharedMut<T> {
    /// A closure that calls this captures the wrapper, not the bare pointer.
    #[inline(always)]
    pub fn get(&self) -> *mut T {
        self.0
    }
}
