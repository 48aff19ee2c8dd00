//! Data with many readers or one writer.

use std::cell::UnsafeCell;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::time::Duration;

use super::raw::{Access, RawLock, Refusal};
use crate::{ForkGuard, Forked, allow_fork, delay_fork};

/// A reader-writer lock. A thread must not take it twice, even for reading.
pub struct RwLock<T: ?Sized> {
    raw: RawLock,
    data: UnsafeCell<T>,
}

// SAFETY: the lock gives out either shared references or one exclusive reference.
unsafe impl<T: ?Sized + Send + Sync> Sync for RwLock<T> {}

impl<T> RwLock<T> {
    /// A lock that is free.
    pub const fn new(data: T) -> Self {
        Self { raw: RawLock::new(), data: UnsafeCell::new(data) }
    }

    /// The data.
    pub fn into_inner(self) -> T {
        self.data.into_inner()
    }

    /// Like [`read`](Self::read), but abandoned data is first replaced.
    #[inline(always)]
    pub fn read_or(&self, replacement: impl Fn() -> T) -> RwLockReadGuard<'_, T> {
        if !self.raw.lock_uncontended(Access::Shared) {
            self.lock_or_replace(Access::Shared, replacement);
        }
        RwLockReadGuard { lock: self, not_send: PhantomData }
    }

    /// Like [`write`](Self::write), but abandoned data is first replaced.
    #[inline(always)]
    pub fn write_or(&self, replacement: impl Fn() -> T) -> RwLockWriteGuard<'_, T> {
        self.write_holding(Some(delay_fork()), replacement)
    }

    /// Like [`write_or`](Self::write_or), for a thread that already delays forks with another guard.
    #[inline(always)]
    pub fn write_nested_or(&self, replacement: impl Fn() -> T) -> RwLockWriteGuard<'_, T> {
        self.write_holding(None, replacement)
    }

    #[inline(always)]
    fn write_holding(
        &self,
        fork: Option<ForkGuard>,
        replacement: impl Fn() -> T,
    ) -> RwLockWriteGuard<'_, T> {
        if !self.raw.lock_uncontended(Access::Exclusive) {
            self.lock_or_replace(Access::Exclusive, replacement);
        }
        RwLockWriteGuard { lock: self, _fork: fork }
    }

    #[cold]
    #[inline(never)]
    fn lock_or_replace(&self, access: Access, replacement: impl Fn() -> T) {
        while self.raw.lock(access, None).is_err() {
            let replacement = replacement();
            let _fork = delay_fork();
            if self.raw.take_over() {
                // SAFETY: the lock is held exclusively. The old data is leaked without being read.
                unsafe { self.data.get().write(replacement) };
                self.raw.unlock(Access::Exclusive);
            }
        }
    }
}

impl<T: ?Sized> RwLock<T> {
    /// Waits until there is no writer, and locks for reading. Panics if the lock is abandoned.
    #[inline]
    pub fn read(&self) -> RwLockReadGuard<'_, T> {
        if !self.raw.lock_uncontended(Access::Shared) {
            self.raw.lock(Access::Shared, None).unwrap_or_else(|_| abandoned());
        }
        RwLockReadGuard { lock: self, not_send: PhantomData }
    }

    /// Waits until there is no holder, and locks for writing. Panics if the lock is abandoned.
    #[inline]
    pub fn write(&self) -> RwLockWriteGuard<'_, T> {
        self.lock_exclusive(None).unwrap_or_else(|_| abandoned())
    }

    /// The data, which needs no locking as nothing else refers to it.
    pub fn get_mut(&mut self) -> &mut T {
        self.data.get_mut()
    }

    #[inline(always)]
    pub(super) fn lock_exclusive(
        &self,
        timeout: Option<Duration>,
    ) -> Result<RwLockWriteGuard<'_, T>, Refusal> {
        let fork = delay_fork();
        if !self.raw.lock_uncontended(Access::Exclusive) {
            self.raw.lock(Access::Exclusive, timeout)?;
        }
        Ok(RwLockWriteGuard { lock: self, _fork: Some(fork) })
    }
}

#[cold]
fn abandoned() -> ! {
    panic!("{}", Forked::Abandoned("the data behind a lock"))
}

impl<T: Default> Default for RwLock<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T: ?Sized> fmt::Debug for RwLock<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RwLock").finish_non_exhaustive()
    }
}

/// Shared access, until dropped.
#[must_use = "dropping it releases the lock"]
pub struct RwLockReadGuard<'a, T: ?Sized> {
    lock: &'a RwLock<T>,
    not_send: PhantomData<ForkGuard>,
}

/// Exclusive access, until dropped.
#[must_use = "dropping it releases the lock"]
pub struct RwLockWriteGuard<'a, T: ?Sized> {
    lock: &'a RwLock<T>,
    _fork: Option<ForkGuard>,
}

impl<T: ?Sized> RwLockWriteGuard<'_, T> {
    /// Runs `work` with the lock still held, but lets a fork go ahead meanwhile. The child finds
    /// the lock free and the data as it is now.
    pub fn pause<R>(guard: &mut Self, work: impl FnOnce() -> R) -> R {
        let _pause = guard.lock.raw.pause();
        allow_fork(work)
    }
}

impl<T: ?Sized> Deref for RwLockReadGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: there is no writer while the guard lives.
        unsafe { &*self.lock.data.get() }
    }
}

impl<T: ?Sized> Deref for RwLockWriteGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: there is no other holder while the guard lives.
        unsafe { &*self.lock.data.get() }
    }
}

impl<T: ?Sized> DerefMut for RwLockWriteGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: there is no other holder while the guard lives.
        unsafe { &mut *self.lock.data.get() }
    }
}

impl<T: ?Sized> Drop for RwLockReadGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.lock.raw.unlock(Access::Shared);
    }
}

impl<T: ?Sized> Drop for RwLockWriteGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.lock.raw.unlock(Access::Exclusive);
    }
}

impl<T: ?Sized + fmt::Debug> fmt::Debug for RwLockReadGuard<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

impl<T: ?Sized + fmt::Debug> fmt::Debug for RwLockWriteGuard<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}
