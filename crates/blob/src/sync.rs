//! The primitives under [`BlobHandle`](crate::BlobHandle). The model checker swaps in its own.

pub(crate) use std::sync::atomic::AtomicU64;

pub(crate) use doppio_process::sync::{RwLockReadGuard, RwLockWriteGuard};

use crate::Blob;

/// A blob's lock. If a fork catches the blob half written, the child finds a marker in its place.
#[derive(Default)]
pub(crate) struct RwLock<T>(doppio_process::sync::RwLock<T>);

impl RwLock<Blob> {
    pub(crate) fn new(blob: Blob) -> Self {
        Self(doppio_process::sync::RwLock::new(blob))
    }

    #[inline(always)]
    pub(crate) fn read(&self) -> RwLockReadGuard<'_, Blob> {
        self.0.read_or(Blob::lost_in_fork)
    }

    #[inline(always)]
    pub(crate) fn write(&self) -> RwLockWriteGuard<'_, Blob> {
        self.0.write_or(Blob::lost_in_fork)
    }

    #[inline]
    pub(crate) fn write_nested(&self) -> RwLockWriteGuard<'_, Blob> {
        self.0.write_nested_or(Blob::lost_in_fork)
    }
}
