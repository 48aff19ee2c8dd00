//! Noticing that every thread of a plan is waiting.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicIsize, Ordering};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use doppio_process::sync::Mutex;

#[derive(Default)]
pub(crate) struct Watch {
    /// The threads that have work of the plan to do, whether or not that work is blocked.
    working: AtomicIsize,
    /// When that last changed. A thread that was just started or woken may have yet to run.
    shifted: Mutex<Option<Instant>>,
    blocked: Mutex<Vec<Blocked>>,
}

struct Blocked {
    thread: ThreadId,
    who: Arc<str>,
    reason: String,
    since: Instant,
}

impl Watch {
    /// Counts this thread as working, or with `-1` no longer, until the result is dropped.
    pub(crate) fn shift(&self, change: isize) -> Shift<'_> {
        self.add_working(change);
        Shift(self, change)
    }

    fn add_working(&self, change: isize) {
        *self.shifted.lock() = Some(Instant::now());
        self.working.fetch_add(change, Ordering::SeqCst);
    }

    pub(crate) fn block(&self, who: &Arc<str>, reason: &str, since: Instant) {
        let thread = thread::current().id();
        let who = Arc::clone(who);
        let reason = reason.to_owned();
        self.blocked.lock().push(Blocked { thread, who, reason, since });
    }

    pub(crate) fn unblock(&self) {
        let thread = thread::current().id();
        self.blocked.lock().retain(|blocked| blocked.thread != thread);
    }

    /// Who waits for what, if every working thread has been waiting for `at_least` this long.
    pub(crate) fn stall(&self, at_least: Duration) -> Option<Stalled> {
        let blocked = self.blocked.lock();
        let latest = blocked.iter().map(|blocked| blocked.since).max()?;
        let all_blocked = blocked.len() as isize >= self.working.load(Ordering::SeqCst);
        let duration = self.shifted.lock().map_or(latest, |shifted| shifted.max(latest)).elapsed();
        if !all_blocked || duration < at_least {
            return None;
        }
        let mut waits: Vec<_> =
            blocked.iter().map(|one| format!("{} waits to {}", one.who, one.reason)).collect();
        waits.sort_unstable();
        Some(Stalled { duration, waits })
    }
}

pub(crate) struct Shift<'a>(&'a Watch, isize);

impl Drop for Shift<'_> {
    fn drop(&mut self) {
        self.0.add_working(-self.1);
    }
}

/// The cause of the error of a plan whose threads all waited past its stall timeout.
#[derive(Clone, Debug, thiserror::Error)]
pub struct Stalled {
    duration: Duration,
    waits: Vec<String>,
}

impl fmt::Display for Stalled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "stalled: every thread has waited for {:.1?}", self.duration)?;
        for (index, alike) in self.waits.chunk_by(|a, b| a == b).enumerate() {
            write!(f, "{} {}", if index == 0 { ":" } else { ";" }, alike[0])?;
            if alike.len() > 1 {
                write!(f, " ({} threads)", alike.len())?;
            }
        }
        Ok(())
    }
}
