//! A value that is computed on first use, without a lock.
//!
//! The child of a fork would wait forever for a `LazyLock` that another thread was filling. Here
//! each thread that finds no value computes it, and all must come to the same one.

use std::num::NonZero;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// A number other than zero.
pub(crate) struct OnceNumber(AtomicUsize);

impl OnceNumber {
    pub(crate) const fn new() -> Self {
        Self(AtomicUsize::new(0))
    }

    #[inline]
    pub(crate) fn get_or_init(&self, init: fn() -> usize) -> usize {
        NonZero::new(self.0.load(Relaxed)).map_or_else(|| self.init(init), NonZero::get)
    }

    #[cold]
    fn init(&self, init: fn() -> usize) -> usize {
        let value = init();
        self.0.compare_exchange(0, value, Relaxed, Relaxed).err().unwrap_or(value)
    }
}
