//! The primitives under [`wait`](crate::wait). The model checker swaps in its own.

pub(crate) use std::sync::atomic::AtomicBool;
pub(crate) use std::thread;

pub(crate) use doppio_process::Origin;
use doppio_process::sync::LazyLock;
pub(crate) use doppio_process::sync::Mutex;

/// Retries for some microseconds, which costs less than going to sleep and being woken.
pub(crate) fn retry_briefly<T>(mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    const SPINS: usize = 2;
    const YIELDS: usize = 8;
    // Looking less often leaves the other side its cache lines, and lets a few items pile up.
    const PAUSES: usize = 32;
    static HAS_OTHER_CORES: LazyLock<bool> = LazyLock::new(|| crate::limits::cores() > 1);

    let first = if *HAS_OTHER_CORES { 0 } else { SPINS };
    (first..SPINS + YIELDS).find_map(|round| {
        if round < SPINS {
            (0..PAUSES).for_each(|_| std::hint::spin_loop());
        } else {
            thread::yield_now();
        }
        attempt()
    })
}
