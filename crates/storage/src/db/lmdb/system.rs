//! What the operating system can say about a lock file. Only Linux is asked.

pub(super) use imp::{is_on_network, is_write_locked_by_this_thread, reserve};

#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod imp {
    use std::fs::File;
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::FileExt;
    use std::{io, mem};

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

    /// Gives an empty file its blocks. Writing through a map to a full disk would raise `SIGBUS`.
    pub(in crate::db::lmdb) fn reserve(file: &File, size: u32) -> io::Result<()> {
        let mode = libc::FALLOC_FL_KEEP_SIZE;
        // SAFETY: the descriptor is open.
        if unsafe { libc::fallocate(file.as_raw_fd(), mode, 0, size.into()) } == 0 {
            return Ok(());
        }
        let error = io::Error::last_os_error();
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Err(error),
            _ => Ok(()),
        }
    }

    /// Whether this thread is inside a write transaction of another copy of the library.
    ///
    /// The write lock is a robust mutex, whose first word holds its owner's thread id. It starts the
    /// cache line after two 32-bit fields, the readers' mutex, and a 64-bit and a 32-bit field.
    pub(in crate::db::lmdb) fn is_write_locked_by_this_thread(lock_file: &File) -> bool {
        const OFFSET: usize = (8 + size_of::<libc::pthread_mutex_t>() + 12).next_multiple_of(64);
        let mut word = [0; 4];
        // SAFETY: it takes no arguments, and cannot fail.
        let thread = unsafe { libc::syscall(libc::SYS_gettid) };
        lock_file.read_exact_at(&mut word, OFFSET as u64).is_ok()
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

    pub(in crate::db::lmdb) fn reserve(_: &File, _: u32) -> io::Result<()> {
        Ok(())
    }

    pub(in crate::db::lmdb) fn is_write_locked_by_this_thread(_: &File) -> bool {
        false
    }
}
