//! A list of parked threads.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::SeqCst;

use crate::sync::thread::{self, Thread};
use crate::sync::{AtomicBool, Mutex, Origin};

#[derive(Debug, Default)]
pub(super) struct Sleepers {
    /// Spares wakers the lock. A sleeper sets it and then looks at what it waits for, and a waker
    /// does the opposite, so at least one of them sees the other.
    any: AtomicBool,
    threads: Mutex<VecDeque<(Origin, Thread)>>,
}

impl Sleepers {
    /// Adds this thread.
    pub(super) fn join(&self) {
        let mut threads = self.threads.lock();
        // Threads from before a fork no longer exist, and would swallow notifications.
        if threads.front().is_some_and(|(origin, _)| !origin.is_current()) {
            threads.clear();
        }
        threads.push_back((Origin::current(), thread::current()));
        self.any.store(true, SeqCst);
    }

    /// Removes this thread, and says whether a waker had done so already.
    pub(super) fn leave(&self) -> bool {
        let id = thread::current().id();
        let mut threads = self.threads.lock();
        let position = threads.iter().position(|(_, thread)| thread.id() == id);
        let woken = position.and_then(|position| threads.remove(position)).is_none();
        self.any.store(!threads.is_empty(), SeqCst);
        woken
    }

    /// Wakes up to `count` threads, longest asleep first.
    #[inline]
    pub(super) fn wake(&self, count: usize) {
        if self.any.load(SeqCst) {
            self.wake_slowly(count);
        }
    }

    #[cold]
    fn wake_slowly(&self, count: usize) {
        let mut threads = self.threads.lock();
        let count = count.min(threads.len());
        let woken: smallvec::SmallVec<[_; 4]> = threads.drain(..count).collect();
        self.any.store(!threads.is_empty(), SeqCst);
        // A woken thread needs the lock at once.
        drop(threads);
        woken.iter().for_each(|(_, thread)| thread.unpark());
    }
}
