//! The working buffers that no caller is using, and when they are freed.
//!
//! Buffers only grow, so that a warm run allocates nothing. One huge request, or a burst of callers,
//! would then pin its memory for good. So whenever the spare buffers add up to more than
//! [`KEPT_BYTES`] they are all freed, but at most once in a [`PERIOD`]. A single huge request thus
//! gives its memory back as it ends, while steady large ones pay for fresh pages only seldom.
//! If the buffers must wait for the period to end, a thread sleeps until then and frees them.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use doppio_process::sync::{Mutex, MutexGuard};
use doppio_process::{Origin, release_free_memory};
use doppio_threads::release_large_scratch;

use crate::engine::Instance;

const KEPT_BYTES: usize = 32 << 20;
const PERIOD: Duration = Duration::from_secs(5);

/// Measuring the buffers visits them all, so it waits until so much memory has come or gone.
const MEASURE_AFTER_BYTES: u64 = 1 << 20;

/// One caller's working buffers.
pub(crate) struct Buffers {
    pub(crate) instance: Box<dyn Instance>,
    /// How many times the spares had been freed when these were made.
    generation: u64,
    /// As last measured.
    pub(crate) bytes: usize,
    unmeasured: u64,
}

impl Buffers {
    /// Notes that their user has allocated so many bytes, which may or may not be theirs.
    pub(crate) fn may_have_grown(&mut self, bytes: u64) {
        self.unmeasured = self.unmeasured.saturating_add(bytes);
        if self.unmeasured >= MEASURE_AFTER_BYTES {
            self.bytes = self.instance.held_bytes();
            self.unmeasured = 0;
        }
    }
}

#[derive(Default)]
pub(crate) struct Spares(Mutex<State>);

#[derive(Default)]
struct State {
    /// The latest last, as it is the likeliest to be cached.
    buffers: Vec<Buffers>,
    generation: u64,
    freed_at: Option<Instant>,
    /// The process in which a thread waits for the period to end.
    timer: Option<Origin>,
}

impl Spares {
    /// A spare set of buffers, or else a new one from `make`.
    pub(crate) fn take<E>(
        &self,
        make: impl FnOnce() -> Result<Box<dyn Instance>, E>,
    ) -> Result<Buffers, E> {
        let mut state = self.0.lock();
        let generation = state.generation;
        let spare = state.buffers.pop();
        drop(state);
        spare.map_or_else(
            || Ok(Buffers { instance: make()?, generation, bytes: 0, unmeasured: 0 }),
            Ok,
        )
    }

    pub(crate) fn give_back(self: &Arc<Self>, buffers: Buffers) {
        let mut state = self.0.lock();
        if buffers.generation == state.generation {
            state.buffers.push(buffers);
            self.trim(state);
        } else {
            // They were in use when the others were freed.
            drop(state);
            free(vec![buffers]);
        }
    }

    fn trim(self: &Arc<Self>, mut state: MutexGuard<State>) {
        if state.buffers.iter().map(|buffers| buffers.bytes).sum::<usize>() <= KEPT_BYTES {
            return;
        }
        let time_left = state.freed_at.and_then(|freed_at| PERIOD.checked_sub(freed_at.elapsed()));
        match time_left {
            None => {
                state.freed_at = Some(Instant::now());
                state.generation += 1;
                let buffers = std::mem::take(&mut state.buffers);
                drop(state);
                free(buffers);
            }
            Some(_) if state.timer.is_some_and(Origin::is_current) => {}
            Some(delay) => state.timer = self.trim_after(delay).ok().map(|()| Origin::current()),
        }
    }

    fn trim_after(self: &Arc<Self>, delay: Duration) -> std::io::Result<()> {
        let spares = Arc::downgrade(self);
        let trim = move || {
            thread::sleep(delay);
            if let Some(spares) = spares.upgrade() {
                let mut state = spares.0.lock();
                state.timer = None;
                spares.trim(state);
            }
        };
        thread::Builder::new().name("doppio-trim".into()).spawn(trim).map(drop)
    }
}

/// Drops the buffers, and returns their memory to the system.
pub(crate) fn free(buffers: Vec<Buffers>) {
    drop(buffers);
    release_large_scratch();
    release_free_memory();
}
