//! Threads for work that may block.
//!
//! Jobs wait in one queue, under one lock. A new job wakes an idle thread if one is not yet spoken
//! for, and otherwise starts a thread. The arithmetic inside an operator uses another pool, which
//! belongs to the kernels.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{fmt, thread};

use anyhow::{Context, Result};
use doppio_process::{Origin, PerProcess};

const IDLE_LIFETIME: Duration = Duration::from_secs(2);

type Job = Box<dyn FnOnce() + Send>;

/// A pool that starts a thread whenever none is idle, so a blocked job never starves another.
///
/// Threads end after a short while without work, and when the pool is dropped. In the child of a
/// fork the pool starts afresh, with none of the parent's jobs.
#[derive(Default)]
pub struct ThreadPool(PerProcess<Arc<Shared>>);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    wake: Condvar,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Job>,
    idle: usize,
    closed: bool,
}

impl ThreadPool {
    /// Runs `job` on another thread.
    pub fn spawn(&self, job: impl FnOnce() + Send + 'static) -> Result<()> {
        let shared = self.0.get_or_init(Arc::default);
        let mut state = shared.lock();
        if state.idle > state.jobs.len() {
            shared.wake.notify_one();
        } else {
            let shared = Arc::clone(shared);
            let builder = thread::Builder::new().name("doppio-worker".into());
            builder.spawn(move || shared.work()).context("cannot start a worker thread")?;
        }
        state.jobs.push_back(Box::new(job));
        Ok(())
    }
}

impl Shared {
    /// No job runs under the lock, so a panic cannot leave the state half changed.
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn work(&self) {
        let origin = Origin::current();
        while let Some(job) = self.next_job() {
            job();
            // If the job forked, this is the child's copy of a pool that the parent still serves.
            if !origin.is_current() {
                return;
            }
        }
    }

    /// Gives `None` when the thread should end.
    fn next_job(&self) -> Option<Job> {
        let mut state = self.lock();
        state.idle += 1;
        let has_nothing_to_do = |state: &mut State| state.jobs.is_empty() && !state.closed;
        let waited = self.wake.wait_timeout_while(state, IDLE_LIFETIME, has_nothing_to_do);
        let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        state.idle -= 1;
        state.jobs.pop_front()
    }
}

impl Drop for ThreadPool {
    fn drop(&mut self) {
        if let Some(shared) = self.0.get() {
            shared.lock().closed = true;
            shared.wake.notify_all();
        }
    }
}

impl fmt::Debug for ThreadPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ThreadPool").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Barrier, mpsc};

    use super::*;

    #[test]
    fn jobs_that_wait_for_each_other_all_run() {
        let pool = ThreadPool::default();
        let barrier = Arc::new(Barrier::new(8));
        let (done, results) = mpsc::channel();
        for _round in 0..3 {
            for _ in 0..8 {
                let barrier = Arc::clone(&barrier);
                let done = done.clone();
                pool.spawn(move || done.send(barrier.wait().is_leader()).unwrap()).unwrap();
            }
            assert_eq!(results.iter().take(8).filter(|&leader| leader).count(), 1);
        }
    }
}
