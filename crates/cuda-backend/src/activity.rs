//! Counts of what a thread has asked of its GPUs, which let tests see a fast path without a clock.

use std::cell::Cell;

/// What one thread has done so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Activity {
    /// Launches of doppio's own kernels.
    pub kernels: u64,
    /// Calls of cuBLAS that compute.
    pub products: u64,
    /// Calls of cuDNN that compute.
    pub convolutions: u64,
    /// Runs for which a recorded graph stood in.
    pub replays: u64,
    /// Times that it blocked until a GPU had done some work.
    pub waits: u64,
}

thread_local!(static ACTIVITY: Cell<Activity> = Cell::default());

/// That of this thread.
pub fn activity() -> Activity {
    ACTIVITY.get()
}

pub(crate) fn count(counter: fn(&mut Activity) -> &mut u64) {
    let mut activity = ACTIVITY.get();
    *counter(&mut activity) += 1;
    ACTIVITY.set(activity);
}
