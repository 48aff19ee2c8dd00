//! Shared access to a blob.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::Blob;
use crate::sync::{AtomicU64, RwLock, RwLockReadGuard, RwLockWriteGuard};

/// A shared, lockable [`Blob`]. Clones refer to the same blob, and compare equal.
///
/// Code that holds several locks at once must take them in the order of `Ord`, and each only
/// once. That one global order is what rules out deadlock.
#[derive(Clone, Default)]
pub struct BlobHandle(Arc<Shared>);

#[derive(Default)]
struct Shared {
    blob: RwLock<Blob>,
    version: AtomicU64,
}

impl BlobHandle {
    /// A handle to a new blob.
    pub fn new(blob: Blob) -> Self {
        Self(Arc::new(Shared { blob: RwLock::new(blob), version: AtomicU64::new(0) }))
    }

    /// Waits until nothing writes the blob, and locks it for reading.
    #[inline(always)]
    pub fn read(&self) -> BlobRead<'_> {
        BlobRead(self.0.blob.read())
    }

    /// Waits until nothing uses the blob, and locks it for writing.
    #[inline(always)]
    pub fn write(&self) -> BlobWrite<'_> {
        self.count_write(self.0.blob.write())
    }

    /// Like [`write`](Self::write), but cheaper, for a thread that already makes forks wait.
    #[doc(hidden)]
    #[inline]
    pub fn write_nested(&self) -> BlobWrite<'_> {
        self.count_write(self.0.blob.write_nested())
    }

    #[inline]
    fn count_write<'a>(&self, guard: RwLockWriteGuard<'a, Blob>) -> BlobWrite<'a> {
        self.0.version.store(self.version() + 1, Relaxed);
        BlobWrite(guard)
    }

    /// How often it has been locked for writing.
    ///
    /// While that stays the same, so do the contents. Threads that all read a blob can check this
    /// without the cost of sharing its lock.
    #[doc(hidden)]
    #[inline]
    pub fn version(&self) -> u64 {
        self.0.version.load(Relaxed)
    }

    fn address(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }
}

impl PartialEq for BlobHandle {
    fn eq(&self, other: &Self) -> bool {
        self.address() == other.address()
    }
}

impl Eq for BlobHandle {}

impl PartialOrd for BlobHandle {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for BlobHandle {
    fn cmp(&self, other: &Self) -> Ordering {
        self.address().cmp(&other.address())
    }
}

impl Hash for BlobHandle {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.address().hash(state);
    }
}

impl fmt::Debug for BlobHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "BlobHandle({:#x})", self.address())
    }
}

/// Shared access to a blob, until dropped.
#[derive(Debug)]
#[must_use = "dropping it releases the lock"]
pub struct BlobRead<'a>(RwLockReadGuard<'a, Blob>);

/// Exclusive access to a blob, until dropped.
#[derive(Debug)]
#[must_use = "dropping it releases the lock"]
pub struct BlobWrite<'a>(RwLockWriteGuard<'a, Blob>);

impl Deref for BlobRead<'_> {
    type Target = Blob;

    #[inline]
    fn deref(&self) -> &Blob {
        &self.0
    }
}

impl Deref for BlobWrite<'_> {
    type Target = Blob;

    #[inline]
    fn deref(&self) -> &Blob {
        &self.0
    }
}

impl DerefMut for BlobWrite<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Blob {
        &mut self.0
    }
}
