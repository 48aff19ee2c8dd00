//! A safe face for the few calls that doppio makes to LMDB's C library.
//!
//! The library is of the 0.9 release series, like that of py-lmdb and of the Linux distributions.
//! The development branch, which most Rust bindings bundle, has another lock file format, and the two
//! refuse to open a database that the other has open.
//!
//! No pointer into the library's map leaves this file, and no record is read through it.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::{self, NonNull};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};
use std::{fmt, io, process};

use anyhow::{Context, Error, Result, bail};
use lmdb_sys as ffi;

/// One of the library's own error codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Code(c_int);

impl Code {
    /// Whether the cure is a larger map.
    pub(super) fn is_out_of_map(error: &Error) -> bool {
        matches!(error.downcast_ref(), Some(Self(ffi::MDB_MAP_FULL | ffi::MDB_MAP_RESIZED)))
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 == ffi::MDB_VERSION_MISMATCH {
            return f.write_str("a program whose LMDB has another lock file format has it open");
        }
        // SAFETY: the message for any code is a string that lives at least until the next call.
        f.write_str(&unsafe { CStr::from_ptr(ffi::mdb_strerror(self.0)) }.to_string_lossy())
    }
}

impl std::error::Error for Code {}

fn check(code: c_int) -> Result<()> {
    match code {
        0 => Ok(()),
        // The library reports a short write in this way.
        libc::EIO => Err(io::Error::from_raw_os_error(code)).context("the disk is full or failing"),
        1.. => Err(io::Error::from_raw_os_error(code).into()),
        _ => Err(Code(code).into()),
    }
}

/// An open `MDB_env`. A process may have only one for each database.
pub(super) struct Env {
    raw: NonNull<ffi::MDB_env>,
    /// The size of the map, or `None` if remapping failed. Calls that use the map share this lock.
    map_size: RwLock<Option<usize>>,
}

// SAFETY: the library lets any thread use an environment, except while it is remapped or closed.
unsafe impl Send for Env {}
// SAFETY: as above. Remapping takes `map_size` exclusively.
unsafe impl Sync for Env {}

impl Env {
    /// Opens a folder or a single file, whose meta pages the caller has checked.
    pub(super) fn open(path: &Path, is_folder: bool) -> Result<Self> {
        let path = CString::new(path.as_os_str().as_bytes())?;
        // Read transactions are then not tied to a thread.
        let flags = ffi::MDB_NOTLS | if is_folder { 0 } else { ffi::MDB_NOSUBDIR };
        let mut raw = ptr::null_mut();
        // SAFETY: it only allocates.
        check(unsafe { ffi::mdb_env_create(&raw mut raw) })?;
        let env =
            Self { raw: NonNull::new(raw).context("out of memory")?, map_size: Some(0).into() };
        let mut descriptor = -1;
        // SAFETY: the environment is new, and `env` closes it on failure.
        unsafe {
            // The size that the file asks for is often a terabyte. This one is rounded up to fit.
            check(ffi::mdb_env_set_mapsize(raw, 1))?;
            check(ffi::mdb_env_open(raw, path.as_ptr(), flags, 0o666))?;
            // The library leaves this descriptor open in programs that this one starts.
            check(ffi::mdb_env_get_fd(raw, &raw mut descriptor))?;
            libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC);
        }
        Ok(env)
    }

    /// Makes the map cover at least `size` bytes, and all that has been committed.
    pub(super) fn grow_map(&self, size: u64) -> Result<()> {
        let mut map_size = self.map_size.write().unwrap_or_else(PoisonError::into_inner);
        let old = map_size.take().context("an earlier attempt to map it failed")?;
        let new = old.max(size as usize).next_multiple_of(1 << 20);
        // SAFETY: the lock keeps out write transactions, and read transactions use the map only
        // while they begin.
        check(unsafe { ffi::mdb_env_set_mapsize(self.raw.as_ptr(), new) })
            .with_context(|| format!("cannot map {new} bytes"))?;
        *map_size = Some(new);
        Ok(())
    }

    fn begin(&self, flags: u32) -> Result<(*mut ffi::MDB_txn, RwLockReadGuard<'_, Option<usize>>)> {
        let map = self.map_size.read().unwrap_or_else(PoisonError::into_inner);
        if map.is_none() {
            bail!("an earlier attempt to map it failed");
        }
        let mut raw = ptr::null_mut();
        // SAFETY: the environment is open, and its map stays in place.
        unsafe {
            // The slots of killed readers would fill the table, and keep old pages from being reused.
            check(ffi::mdb_reader_check(self.raw.as_ptr(), ptr::null_mut()))?;
            check(ffi::mdb_txn_begin(self.raw.as_ptr(), ptr::null_mut(), flags, &raw mut raw))?;
        }
        Ok((raw, map))
    }

    /// Waits for the write lock.
    pub(super) fn begin_write(&self) -> Result<WriteTransaction<'_>> {
        let (raw, map) = self.begin(0)?;
        let mut transaction = WriteTransaction { raw, tree: 0, _map: map };
        // SAFETY: the transaction is live, and opening the unnamed tree reads no page.
        check(unsafe { ffi::mdb_dbi_open(raw, ptr::null(), 0, &raw mut transaction.tree) })?;
        Ok(transaction)
    }

    /// Whether the table of readers, which all processes share, has this entry.
    fn has_reader(&self, wanted: ReaderEntry) -> bool {
        /// A negative result ends the listing, and is passed on.
        const FOUND: c_int = -2;
        unsafe extern "C" fn visit(line: *const c_char, wanted: *mut c_void) -> c_int {
            // SAFETY: the library passes a string, and the pointer that it was given below.
            let (line, wanted) = unsafe { (CStr::from_ptr(line), *wanted.cast::<ReaderEntry>()) };
            if ReaderEntry::parse(line) == Some(wanted) { FOUND } else { 0 }
        }
        let wanted = ptr::from_ref(&wanted).cast_mut().cast();
        // SAFETY: this only reads the lock file's map, which never moves and which a fork keeps.
        unsafe { ffi::mdb_reader_list(self.raw.as_ptr(), Some(visit), wanted) == FOUND }
    }
}

impl Drop for Env {
    fn drop(&mut self) {
        // SAFETY: every transaction borrows or shares `self`, so none is left.
        unsafe { ffi::mdb_env_close(self.raw.as_ptr()) };
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct ReaderEntry {
    process: u32,
    transaction: usize,
}

impl ReaderEntry {
    /// A line of the library's listing has the process, the thread and the transaction.
    fn parse(line: &CStr) -> Option<Self> {
        let mut fields = line.to_str().ok()?.split_ascii_whitespace();
        let process = fields.next()?.parse().ok()?;
        Some(Self { process, transaction: fields.nth(1)?.parse().ok()? })
    }
}

/// A read transaction. It only keeps writers from reusing pages.
pub(super) struct ReadTransaction {
    env: Arc<Env>,
    raw: *mut ffi::MDB_txn,
    entry: ReaderEntry,
}

// SAFETY: with `MDB_NOTLS`, a read transaction may move between threads.
unsafe impl Send for ReadTransaction {}

impl ReadTransaction {
    pub(super) fn begin(env: Arc<Env>) -> Result<Self> {
        let raw = env.begin(ffi::MDB_RDONLY)?.0;
        // SAFETY: the transaction is live.
        let transaction = unsafe { ffi::mdb_txn_id(raw) };
        Ok(Self { env, raw, entry: ReaderEntry { process: process::id(), transaction } })
    }

    /// Whether writers still respect it. Another copy of the library, when it closes the same
    /// database, clears all of this process's entries.
    pub(super) fn is_held(&self) -> bool {
        self.env.has_reader(self.entry)
    }

    pub(super) fn is_inherited(&self) -> bool {
        self.entry.process != process::id()
    }
}

impl Drop for ReadTransaction {
    fn drop(&mut self) {
        // Ending it clears its slot in the table, which must still be this process's own.
        if !self.is_inherited() && self.is_held() {
            // SAFETY: the transaction is live, and ending it does not use the map.
            unsafe { ffi::mdb_txn_abort(self.raw) };
        }
    }
}

/// A write transaction. It holds the database's write lock, and so stays on its thread.
///
/// The library trusts every page that it touches, so the caller checks them before it changes any.
pub(super) struct WriteTransaction<'a> {
    /// Null once it has been committed.
    raw: *mut ffi::MDB_txn,
    tree: ffi::MDB_dbi,
    _map: RwLockReadGuard<'a, Option<usize>>,
}

impl WriteTransaction<'_> {
    pub(super) fn number(&self) -> u64 {
        // SAFETY: the transaction is live.
        unsafe { ffi::mdb_txn_id(self.raw) as u64 }
    }

    pub(super) fn clear(&mut self) -> Result<()> {
        // SAFETY: the transaction is live, and the tree is its own.
        check(unsafe { ffi::mdb_drop(self.raw, self.tree, 0) })
    }

    pub(super) fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        let [mut key, mut value] = [key, value].map(|bytes| ffi::MDB_val {
            mv_size: bytes.len(),
            mv_data: bytes.as_ptr().cast_mut().cast(),
        });
        // SAFETY: the transaction is live, and with no flags the library only reads the two.
        check(unsafe { ffi::mdb_put(self.raw, self.tree, &raw mut key, &raw mut value, 0) })
    }

    pub(super) fn commit(mut self) -> Result<()> {
        let raw = std::mem::replace(&mut self.raw, ptr::null_mut());
        // SAFETY: the transaction is live, and this ends it whatever the outcome.
        check(unsafe { ffi::mdb_txn_commit(raw) })
    }
}

impl Drop for WriteTransaction<'_> {
    fn drop(&mut self) {
        // SAFETY: the transaction is live, or null, which the library ignores.
        unsafe { ffi::mdb_txn_abort(self.raw) };
    }
}
