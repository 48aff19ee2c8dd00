//! Waiting for a transfer without taking the core from arithmetic.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use mpi::request::{Request, Scope};

/// How long a transfer that an operator is waiting for is polled without a pause.
const SPIN: Duration = Duration::from_millis(20);
/// The pause between polls, while this rank is still computing or once the wait is long.
const PAUSE: Duration = Duration::from_micros(250);

/// Decides how hard to poll. MPI moves data only while it is polled.
pub(super) struct Pacer {
    /// How many operators are waiting for the link.
    pub(super) waiters: Arc<AtomicUsize>,
}

impl Pacer {
    pub(super) fn complete<'a, D: ?Sized, S: Scope<'a>>(&self, request: Request<'a, D, S>) {
        self.complete_while(request, || ());
    }

    /// Calls `meanwhile` before each poll.
    pub(super) fn complete_while<'a, D: ?Sized, S: Scope<'a>>(
        &self,
        request: Request<'a, D, S>,
        mut meanwhile: impl FnMut(),
    ) {
        let mut pending = Some(request);
        self.poll(|| {
            meanwhile();
            pending.take()?.test().map_err(|request| pending = Some(request)).ok()
        });
    }

    pub(super) fn poll<T>(&self, mut attempt: impl FnMut() -> Option<T>) -> T {
        let mut awaited_since = None;
        loop {
            // One poll moves a transfer on by one stage.
            if let Some(value) = (0..4).find_map(|_| attempt()) {
                return value;
            }
            if self.waiters.load(SeqCst) > 0
                && awaited_since.get_or_insert_with(Instant::now).elapsed() < SPIN
            {
                thread::yield_now();
            } else {
                thread::park_timeout(PAUSE);
            }
        }
    }
}
