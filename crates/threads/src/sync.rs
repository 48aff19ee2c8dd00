//! The primitives that the workers are built from. The model check compiles them against others.

pub(crate) use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
pub(crate) use std::thread;
use std::time::{Duration, Instant};

/// Long enough to bridge the serial operators between two parallel ones.
const SPIN_TIME: Duration = Duration::from_micros(500);

/// Spins until `ready` holds or it is time to sleep, and says whether it holds.
pub(crate) fn spin_before_sleep(ready: impl Fn() -> bool) -> bool {
    let start = Instant::now();
    while start.elapsed() < SPIN_TIME {
        if spin_briefly(&ready) {
            return true;
        }
        thread::yield_now();
    }
    false
}

/// Spins for some microseconds at most, and says whether `ready` holds.
pub(crate) fn spin_briefly(ready: impl Fn() -> bool) -> bool {
    for _ in 0..1000 {
        if ready() {
            return true;
        }
        std::hint::spin_loop();
    }
    false
}
