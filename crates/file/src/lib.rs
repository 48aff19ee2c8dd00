//! Files that stay whole when their writer fails, is killed or forks, and telling when a file is
//! not what it was taken for. Internal: it may change in any release.
#![warn(missing_debug_implementations)]

mod atomic;
mod foreign;
#[cfg(unix)]
mod lock;

pub use atomic::{AtomicFile, sync_parent, write_atomically};
pub use foreign::foreign_format;
#[cfg(unix)]
pub use lock::{Access, ByteLock, LockFile};
