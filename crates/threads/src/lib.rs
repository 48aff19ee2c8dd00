//! Pools of compute threads, parallel loops on them, and each thread's scratch memory. Internal: it
//! may change in any release.
//!
//! A loop runs on the [`ThreadPool`] that its caller has installed, or else on the process's default
//! pool. It allocates nothing. It runs on its caller alone when it is nested in another, or while
//! other callers have all the threads; those that compute [`side_by_side`] get equal shares. A panic
//! in a task resumes on the caller.
//!
//! ```
//! use doppio_threads::{ThreadPool, parallel_chunks};
//!
//! let pool = ThreadPool::new(2);
//! let mut squares = [0; 100];
//! pool.install(|| {
//!     parallel_chunks(&mut squares, 1, 10, |first, chunk| {
//!         for (index, square) in (first..).zip(chunk) {
//!             *square = index * index;
//!         }
//!     });
//! });
//! assert_eq!(squares[99], 9801);
//! ```

mod interrupt;
mod loops;
mod partition;
mod pool;
mod scratch;
mod sync;
#[cfg(test)]
mod tests;
mod workers;

pub use interrupt::{cancellation_point, interruptible};
pub use loops::{
    SharedMut, TASKS_PER_THREAD, in_pieces, min_task_rows, parallel_chunks, parallel_chunks_of,
    parallel_for, parallel_ranges,
};
pub use partition::{piece, pieces, share};
pub use pool::{
    ThreadPool, check_environment, free_threads, num_threads, set_num_threads, side_by_side,
};
pub use scratch::{release_large_scratch, with_scratch, with_scratches};
