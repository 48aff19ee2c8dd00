//! Threads for work that may block.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::{Condvar, Mutex, MutexGuard};

const IDLE_LIFETIME: Duration = Duration::from_secs(2);

type Job = Box<dyn FnOnce() + Send>;

/// A pool that starts a thread whenever none is idle, so a blocked job never starves another.
///
/// Threads end after a short while without work, and when the pool is dropped.
#[derive(Default)]
pub struct ThreadPool(Arc<Shared>);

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
        let mut state = self.0.state.lock();
        if state.idle > state.jobs.len() {
            self.0.wake.notify_one();
        } else {
            let shared = Arc::clone(&self.0);
            let builder = std::thread::Builder::new().name("doppio-worker".into());
            builder.spawn(move || shared.work()).context("cannot start a worker thread")?;
        }
        state.jobs.push_back(Box::new(job));
        Ok(())
    }
}

impl Shared {
    fn work(&self) {
        let mut state = self.state.lock();
        let mut expired = false;
        loop {
            if let Some(job) = state.jobs.pop_front() {
                MutexGuard::unlocked(&mut state, job);
                expired = false;
            } else if state.closed || expired {
                return;
            } else {
                state.idle += 1;
                expired = self.wake.wait_for(&mut state, IDLE_LIFETIME).timed_out();
                state.idle -= 1;
            }
        }
    }
}

impl Drop for ThreadPool {
    fn drop(&mut self) {
        self.0.state.lock().closed = true;
        self.0.wake.notify_all();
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
        let (pool, barrier, (done, results)) =
            (ThreadPool::default(), Arc::new(Barrier::new(8)), mpsc::channel());
        for _round in 0..3 {
            for _ in 0..8 {
                let (barrier, done) = (Arc::clone(&barrier), done.clone());
                pool.spawn(move || done.send(barrier.wait().is_leader()).unwrap()).unwrap();
            }
            assert_eq!(results.iter().take(8).filter(|&leader| leader).count(), 1);
        }
    }
}
