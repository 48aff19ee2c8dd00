//! Values of which each process makes its own.

use std::marker::PhantomData;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::{fmt, ptr};

use crate::Origin;

/// A cell that is filled on first use, and that a forked child finds empty again.
///
/// It suits a pool of threads. The child leaks the parent's value, whose threads it does not have.
/// Filling the cell takes no lock, so a fork at any moment leaves it usable.
pub struct PerProcess<T> {
    /// Null, or a box that lives as long as `self`, or for ever if it is inherited.
    latest: AtomicPtr<Made<T>>,
    /// Gives the cell the auto traits of one that any thread may fill.
    marker: PhantomData<std::sync::OnceLock<T>>,
}

struct Made<T> {
    origin: Origin,
    value: T,
}

impl<T> PerProcess<T> {
    /// An empty cell.
    pub const fn new() -> Self {
        Self { latest: AtomicPtr::new(ptr::null_mut()), marker: PhantomData }
    }

    /// The value, if this process has made one.
    #[inline]
    pub fn get(&self) -> Option<&T> {
        // SAFETY: the pointer is null or a box that only the drop of `self` frees.
        let made = unsafe { self.latest.load(Acquire).as_ref() }?;
        made.origin.is_current().then_some(&made.value)
    }

    /// The value, made now if need be. When threads race, each may call `make`; one result is kept.
    #[inline]
    pub fn get_or_init(&self, make: impl FnOnce() -> T) -> &T {
        self.get().unwrap_or_else(|| self.offer(make()))
    }

    #[cold]
    fn offer(&self, value: T) -> &T {
        let offered = Box::into_raw(Box::new(Made { origin: Origin::current(), value }));
        let outcome =
            self.latest.try_update(AcqRel, Acquire, |_| self.get().is_none().then_some(offered));
        if outcome.is_err() {
            // SAFETY: the box was made above, and no other thread has seen it.
            drop(unsafe { Box::from_raw(offered) });
        }
        self.get().expect("this thread or another has filled the cell")
    }
}

impl<T> Default for PerProcess<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T: fmt::Debug> fmt::Debug for PerProcess<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PerProcess").field(&self.get()).finish()
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        if self.get().is_some() {
            // SAFETY: the pointer is a box, and nothing borrows `self` any more.
            drop(unsafe { Box::from_raw(*self.latest.get_mut()) });
        }
    }
}
