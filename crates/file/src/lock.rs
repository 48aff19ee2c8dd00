//! Advisory locks on single bytes of a file.
//!
//! These are open file description locks (`F_OFD_SETLK`). They conflict with the traditional POSIX
//! locks that other libraries take, even within one process, and they are not released when some
//! other descriptor of the file is closed.
//!
//! A forked child would share them, and so keep them alive after the parent had been killed. A fork
//! handler therefore closes every [`LockFile`] in the child.

use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind};
use std::mem::{self, ManuallyDrop};
use std::os::fd::{AsRawFd, RawFd};
use std::path::Path;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use doppio_process::{ForkGuard, Origin, delay_fork};
use libc::{c_int, c_short, off_t};

/// The descriptor of every [`LockFile`] of this process.
static DESCRIPTORS: Mutex<Vec<RawFd>> = Mutex::new(Vec::new());

/// The guard is the proof that no fork can find the list locked or out of date.
fn descriptors(_: &ForkGuard) -> MutexGuard<'_, Vec<RawFd>> {
    static HANDLER: Once = Once::new();
    // SAFETY: the handler neither blocks nor allocates.
    HANDLER.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(close_in_child)) });
    DESCRIPTORS.lock().unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn close_in_child() {
    let Ok(mut descriptors) = DESCRIPTORS.try_lock() else { return };
    for descriptor in descriptors.drain(..) {
        // SAFETY: its owner is inherited, and so neither uses nor closes it from now on.
        unsafe { libc::close(descriptor) };
    }
}

/// Whom a lock keeps out.
#[derive(Clone, Copy, Debug)]
pub enum Access {
    /// Holders of an exclusive lock.
    Shared,
    /// Everyone else.
    Exclusive,
}

impl Access {
    fn lock_type(self) -> c_short {
        match self {
            Self::Shared => libc::F_RDLCK as c_short,
            Self::Exclusive => libc::F_WRLCK as c_short,
        }
    }
}

/// An open file whose locks no forked child inherits.
///
/// The locks belong to this value, so threads that share one must also exclude each other.
#[derive(Debug)]
pub struct LockFile {
    file: ManuallyDrop<File>,
    origin: Origin,
}

impl LockFile {
    /// Opens a file. An exclusive lock needs write access, and a shared one read access.
    ///
    /// # Errors
    /// If it cannot be opened.
    pub fn open(path: &Path, options: &OpenOptions) -> io::Result<Self> {
        let no_fork = delay_fork();
        let file = options.open(path)?;
        descriptors(&no_fork).push(file.as_raw_fd());
        Ok(Self { file: ManuallyDrop::new(file), origin: Origin::current() })
    }

    /// The file itself.
    ///
    /// # Errors
    /// In a forked child.
    pub fn file(&self) -> io::Result<&File> {
        self.origin.check("this file lock").map_err(io::Error::other)?;
        Ok(&self.file)
    }

    /// Waits for a lock on one byte, which may lie past the end of the file.
    ///
    /// # Errors
    /// Of the kind [`Unsupported`](ErrorKind::Unsupported) if the file system has no locks.
    pub fn lock(&self, byte: u32, access: Access) -> io::Result<ByteLock<'_>> {
        self.request(libc::F_OFD_SETLKW, access.lock_type(), byte)?;
        Ok(ByteLock { file: self, byte })
    }

    /// Like [`lock`](Self::lock), but gives `None` in place of waiting.
    ///
    /// # Errors
    /// As [`lock`](Self::lock).
    pub fn try_lock(&self, byte: u32, access: Access) -> io::Result<Option<ByteLock<'_>>> {
        Ok(self.try_request(access, byte)?.then(|| ByteLock { file: self, byte }))
    }

    fn try_request(&self, access: Access, byte: u32) -> io::Result<bool> {
        match self.request(libc::F_OFD_SETLK, access.lock_type(), byte) {
            Ok(()) => Ok(true),
            Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => {
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }

    fn request(&self, command: c_int, lock_type: c_short, byte: u32) -> io::Result<()> {
        let descriptor = self.file()?.as_raw_fd();
        // SAFETY: `flock` consists of integers, and its fields differ between systems.
        let mut request: libc::flock = unsafe { mem::zeroed() };
        request.l_type = lock_type;
        request.l_whence = libc::SEEK_SET as c_short;
        request.l_start = off_t::from(byte);
        request.l_len = 1;
        // SAFETY: the descriptor is open, and these commands only read the request.
        while unsafe { libc::fcntl(descriptor, command, &raw const request) } != 0 {
            let error = io::Error::last_os_error();
            match error.raw_os_error() {
                Some(libc::EINTR) => {}
                Some(libc::ENOLCK | libc::ENOSYS | libc::EOPNOTSUPP | libc::EINVAL) => {
                    let message = format!("its file system has no locks: {error}");
                    return Err(io::Error::new(ErrorKind::Unsupported, message));
                }
                _ => return Err(error),
            }
        }
        Ok(())
    }
}

impl Drop for LockFile {
    fn drop(&mut self) {
        if self.origin.is_current() {
            let no_fork = delay_fork();
            descriptors(&no_fork).retain(|&descriptor| descriptor != self.file.as_raw_fd());
            // SAFETY: nothing uses the file after this, and no fork handler has closed it.
            unsafe { ManuallyDrop::drop(&mut self.file) };
        }
    }
}

/// A lock, which is released when this is dropped.
#[derive(Debug)]
#[must_use = "dropping it releases the lock"]
pub struct ByteLock<'a> {
    file: &'a LockFile,
    byte: u32,
}

impl ByteLock<'_> {
    /// Changes the kind of lock in one step. Returns false, and keeps the old kind, if others are
    /// in the way.
    ///
    /// # Errors
    /// As [`LockFile::lock`].
    pub fn convert(&self, access: Access) -> io::Result<bool> {
        self.file.try_request(access, self.byte)
    }

    /// Holds the lock until its file is closed.
    pub fn keep(self) {
        mem::forget(self);
    }
}

impl Drop for ByteLock<'_> {
    fn drop(&mut self) {
        _ = self.file.request(libc::F_OFD_SETLK, libc::F_UNLCK as c_short, self.byte);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open(path: &Path) -> io::Result<LockFile> {
        LockFile::open(path, File::options().read(true).write(true))
    }

    #[test]
    fn two_handles_in_one_process_exclude_each_other() -> io::Result<()> {
        let file = tempfile::NamedTempFile::new()?;
        let first = open(file.path())?;
        let second = open(file.path())?;
        let held = first.lock(3, Access::Shared)?;
        assert!(second.try_lock(3, Access::Exclusive)?.is_none());
        assert!(second.try_lock(3, Access::Shared)?.is_some());
        assert!(second.try_lock(4, Access::Exclusive)?.is_some());
        assert!(held.convert(Access::Exclusive)?);
        assert!(second.try_lock(3, Access::Shared)?.is_none());
        drop(held);
        assert!(second.try_lock(3, Access::Exclusive)?.is_some());
        Ok(())
    }

    #[test]
    fn a_forked_child_does_not_hold_the_file() -> io::Result<()> {
        let file = tempfile::NamedTempFile::new()?;
        let lock_file = open(file.path())?;
        let descriptor = lock_file.file()?.as_raw_fd();
        let mut status = -1;
        // SAFETY: the child makes only system calls.
        unsafe {
            match libc::fork() {
                0 => libc::_exit(c_int::from(libc::fcntl(descriptor, libc::F_GETFD) != -1)),
                child => libc::waitpid(child, &raw mut status, 0),
            };
        }
        assert_eq!(status, 0);
        Ok(())
    }
}
