//! Facts about the processor that are looked up once.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

const UNKNOWN: u32 = u32::MAX;

/// A number that is found when it is first needed. It is no `OnceLock`, which the child of a fork
/// would wait for forever if another thread had been filling it.
pub(crate) struct OnceU32(AtomicU32);

impl OnceU32 {
    pub(crate) const fn new() -> Self {
        Self(AtomicU32::new(UNKNOWN))
    }

    #[inline]
    pub(crate) fn get_or_init(&self, find: impl FnOnce() -> u32) -> u32 {
        match self.0.load(Relaxed) {
            UNKNOWN => self.init(find),
            value => value,
        }
    }

    /// The cores of a processor may differ, so the first answer stands for all threads.
    #[cold]
    fn init(&self, find: impl FnOnce() -> u32) -> u32 {
        let value = find();
        self.0.compare_exchange(UNKNOWN, value, Relaxed, Relaxed).err().unwrap_or(value)
    }
}
