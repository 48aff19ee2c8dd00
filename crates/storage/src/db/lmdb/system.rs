//! What depends on the operating system: the kind of file system, and the inside of a lock file.
//!
//! Both are known only on Linux.

pub(super) use imp::{is_on_network, is_write_locked_by_this_thread, reset_lock_file};

#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod imp {
    use std::fs::File;
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::FileExt;
    use std::{io, mem};

    use crate::db::lmdb::format::MAGIC;

    // The offsets in the header of a lock file. The table of readers follows it.
    const FORMAT: usize = 4;
    const READERS_MUTEX: usize = 8;
    const LAST_TRANSACTION: usize = READERS_MUTEX + MUTEX_SIZE;
    const READER_COUNT: usize = LAST_TRANSACTION + 8;
    const WRITERS_MUTEX: usize = (READER_COUNT + 4).next_multiple_of(CACHE_LINE);

    const MUTEX_SIZE: usize = size_of::<libc::pthread_mutex_t>();
    const CACHE_LINE: usize = 64;
    /// Version 1, in which each reader also locks the byte at its process id.
    const LOCK_FORMAT: u32 = 1 | 1 << 16;
    /// Room for the library's default of 126 readers.
    const LOCK_FILE_SIZE: usize = 8192;

    /// Whether other machines may have the file open too. They would not share its memory map.
    pub(in crate::db::lmdb) fn is_on_network(file: &File) -> bool {
        const NFS: u32 = 0x6969;
        const CIFS: u32 = 0xff53_4d42;
        const SMB2: u32 = 0xfe53_4d42;
        const CEPH: u32 = 0x00c3_6400;
        const LUSTRE: u32 = 0x0bd0_0bd0;
        const GPFS: u32 = 0x4750_4653;
        const BEEGFS: u32 = 0x1983_0326;
        const FUSE: u32 = 0x6573_5546;
        // SAFETY: the structure consists of integers, and the descriptor is open.
        let status = unsafe {
            let mut status: libc::statfs = mem::zeroed();
            libc::fstatfs(file.as_raw_fd(), &raw mut status);
            status
        };
        matches!(status.f_type as u32, NFS | CIFS | SMB2 | CEPH | LUSTRE | GPFS | BEEGFS | FUSE)
    }

    /// Writes a lock file with no reader and no writer, in one step. Returns whether it could.
    ///
    /// The library would do it in several, through a map. If it were killed on the way, a process
    /// that was waiting to open the database would take the file to say that nothing had ever been
    /// committed, and overwrite the last commit. On a full disk, the map would raise `SIGBUS`.
    pub(in crate::db::lmdb) fn reset_lock_file(
        file: &File,
        last_transaction: u64,
    ) -> io::Result<bool> {
        let mutex = shared_robust_mutex();
        let mut bytes = [0; LOCK_FILE_SIZE];
        for (offset, field) in [
            (0, &MAGIC.to_ne_bytes()[..]),
            (FORMAT, &LOCK_FORMAT.to_ne_bytes()),
            (READERS_MUTEX, &mutex),
            (LAST_TRANSACTION, &last_transaction.to_ne_bytes()),
            (WRITERS_MUTEX, &mutex),
        ] {
            bytes[offset..][..field.len()].copy_from_slice(field);
        }
        file.write_all_at(&bytes, 0)?;
        Ok(true)
    }

    /// An unlocked mutex that processes can share, and that survives the death of its owner.
    fn shared_robust_mutex() -> [u8; MUTEX_SIZE] {
        // SAFETY: both types are plain bytes, and these calls only set flags in them. A mutex that
        // is shared between processes cannot depend on its address, so it may be copied.
        unsafe {
            let mut attributes: libc::pthread_mutexattr_t = mem::zeroed();
            let mut mutex: libc::pthread_mutex_t = mem::zeroed();
            libc::pthread_mutexattr_init(&raw mut attributes);
            libc::pthread_mutexattr_setpshared(&raw mut attributes, libc::PTHREAD_PROCESS_SHARED);
            libc::pthread_mutexattr_setrobust(&raw mut attributes, libc::PTHREAD_MUTEX_ROBUST);
            libc::pthread_mutex_init(&raw mut mutex, &raw const attributes);
            mem::transmute::<libc::pthread_mutex_t, [u8; MUTEX_SIZE]>(mutex)
        }
    }

    /// Whether this thread is inside a write transaction of another copy of the library.
    ///
    /// The first word of a robust mutex holds its owner's thread id.
    pub(in crate::db::lmdb) fn is_write_locked_by_this_thread(lock_file: &File) -> bool {
        let mut word = [0; 4];
        // SAFETY: it takes no arguments, and cannot fail.
        let thread = unsafe { libc::syscall(libc::SYS_gettid) };
        lock_file.read_exact_at(&mut word, WRITERS_MUTEX as u64).is_ok()
            && i64::from(u32::from_ne_bytes(word) & libc::FUTEX_TID_MASK) == thread
    }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
mod imp {
    use std::fs::File;
    use std::io;

    pub(in crate::db::lmdb) fn is_on_network(_: &File) -> bool {
        false
    }

    pub(in crate::db::lmdb) fn reset_lock_file(_: &File, _: u64) -> io::Result<bool> {
        Ok(false)
    }

    pub(in crate::db::lmdb) fn is_write_locked_by_this_thread(_: &File) -> bool {
        false
    }
}
