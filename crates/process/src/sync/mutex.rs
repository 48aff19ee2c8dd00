//! Data that one thread uses at a time.

use std::fmt;
use std::time::Duration;

use super::raw::Refusal;
use super::{RwLock, RwLockWriteGuard};
use crate::Forked;

/// Exclusive access, until dropped.
pub type MutexGuard<'a, T> = RwLockWriteGuard<'a, T>;

/// A lock with no readers.
#[derive(Default)]
pub struct Mutex<T: ?Sized>(RwLock<T>);

// SAFETY: the inner lock is only ever taken exclusively, so the data is never shared.
unsafe impl<T: ?Sized + Send> Sync for Mutex<T> {}

impl<T> Mutex<T> {
    /// A lock that is free.
    pub const fn new(data: T) -> Self {
        Self(RwLock::new(data))
    }

    /// The data.
    pub fn into_inner(self) -> T {
        self.0.into_inner()
    }

    /// Like [`lock`](Self::lock), but abandoned data is first replaced. This suits a cache.
    #[inline]
    pub fn lock_or(&self, replacement: impl Fn() -> T) -> MutexGuard<'_, T> {
        self.0.write_or(replacement)
    }
}

impl<T: ?Sized> Mutex<T> {
    /// Waits for the lock. Panics if it is abandoned.
    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.write()
    }

    /// Waits for the lock. Fails if it is abandoned, with an error in which `what` names the data.
    #[inline]
    pub fn checked_lock(&self, what: &'static str) -> Result<MutexGuard<'_, T>, Forked> {
        self.0.lock_exclusive(None).map_err(|_| Forked::Abandoned(what))
    }

    /// Like [`checked_lock`](Self::checked_lock), but gives `None` after `timeout`.
    #[inline]
    pub fn checked_lock_for(
        &self,
        what: &'static str,
        timeout: Duration,
    ) -> Result<Option<MutexGuard<'_, T>>, Forked> {
        match self.0.lock_exclusive(Some(timeout)) {
            Ok(guard) => Ok(Some(guard)),
            Err(Refusal::TimedOut) => Ok(None),
            Err(Refusal::Abandoned) => Err(Forked::Abandoned(what)),
        }
    }

    /// Takes the lock unless it is held or abandoned.
    #[inline]
    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        self.0.lock_exclusive(Some(Duration::ZERO)).ok()
    }

    /// The data, which needs no locking as nothing else refers to it.
    pub fn get_mut(&mut self) -> &mut T {
        self.0.get_mut()
    }
}

impl<T> From<T> for Mutex<T> {
    fn from(data: T) -> Self {
        Self::new(data)
    }
}

impl<T: ?Sized> fmt::Debug for Mutex<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mutex").finish_non_exhaustive()
    }
}
