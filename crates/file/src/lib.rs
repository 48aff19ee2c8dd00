//! Files that stay whole when their writer fails, is killed or forks. Internal: it may change in
//! any release.
#![warn(missing_debug_implementations)]

mod atomic;
#[cfg(unix)]
mod lock;

pub use atomic::{AtomicFile, sync_parent, write_atomically};
#[cfg(unix)]
pub use lock::{Access, ByteLock, LockFile};
