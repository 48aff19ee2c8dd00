//! Telling a value that this process made from one that it inherited.
//!
//! Each process counts the forks between itself and the ancestor that loaded doppio. Values pass
//! only from parent to child, so that count identifies the maker of every value that a process can
//! see. Unlike a process id, it is read without a system call and is never reused.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;

static GENERATION: CachePadded<AtomicU32> = CachePadded::new(AtomicU32::new(0));

/// How many forks lie behind this process.
#[inline]
pub(crate) fn generation() -> u32 {
    GENERATION.load(Relaxed)
}

/// Called in a new child, while it has only one thread.
pub(crate) fn begin_generation() {
    GENERATION.fetch_add(1, Relaxed);
}

/// The process that a value was made in. The default is the current one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin(u32);

impl Origin {
    /// This process.
    #[inline]
    pub fn current() -> Self {
        Self(generation())
    }

    /// Whether it is this process, and not one that this process was forked from.
    #[inline]
    pub fn is_current(self) -> bool {
        self == Self::current()
    }

    /// Fails in a forked child. `what` names the value, as in "this transaction".
    #[inline]
    pub fn check(self, what: &'static str) -> Result<(), Forked> {
        if self.is_current() { Ok(()) } else { Err(Forked::Inherited(what)) }
    }
}

impl Default for Origin {
    fn default() -> Self {
        Self::current()
    }
}

/// The origin of a value that a child may take over. The default is the current process.
#[derive(Debug)]
pub struct AtomicOrigin(AtomicU32);

impl AtomicOrigin {
    /// The process that made the value or last adopted it.
    #[inline]
    pub fn get(&self) -> Origin {
        Origin(self.0.load(Relaxed))
    }

    /// Makes this process the origin.
    pub fn adopt(&self) {
        self.0.store(generation(), Relaxed);
    }
}

impl Default for AtomicOrigin {
    fn default() -> Self {
        Self(generation().into())
    }
}

/// Why a value cannot be used in the child of a fork. Each variant holds the value's description.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Forked {
    /// It works only in the process that made it.
    #[error(
        "{0} belongs to the parent process and cannot be used after a fork; create it in the child"
    )]
    Inherited(&'static str),
    /// It may be half written.
    #[error("{0} was lost in a fork, because another thread of the parent process was changing it")]
    Abandoned(&'static str),
}
