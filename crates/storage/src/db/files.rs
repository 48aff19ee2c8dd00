//! What all formats need of files.
//!
//! Every read names its offset, because a forked child shares an open file's own offset with its parent.

use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use doppio_file::{LockFile, sync_parent};

use super::{DbType, leveldb, lmdb};

/// What makes a file the same file, under whatever name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct FileId {
    device: u64,
    inode: u64,
}

impl FileId {
    pub(super) fn of(metadata: &Metadata) -> Self {
        Self { device: metadata.dev(), inode: metadata.ino() }
    }
}

/// Reads a file in order, from an offset of its own.
pub(super) struct ReadAt<F> {
    pub(super) file: F,
    pub(super) offset: u64,
}

impl<F: std::borrow::Borrow<File>> Read for ReadAt<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.borrow().read_at(buffer, self.offset)?;
        self.offset += count as u64;
        Ok(count)
    }
}

impl<F> io::Seek for ReadAt<F> {
    fn seek(&mut self, position: io::SeekFrom) -> io::Result<u64> {
        let offset = match position {
            io::SeekFrom::Start(offset) => Some(offset),
            io::SeekFrom::Current(step) => self.offset.checked_add_signed(step),
            io::SeekFrom::End(_) => None,
        };
        self.offset = offset.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.offset)
    }
}

/// Fills `buffer` with the next `length` bytes. A record too large for memory is an error.
pub(super) fn read_into(buffer: &mut Vec<u8>, mut file: impl Read, length: usize) -> Result<()> {
    buffer
        .try_reserve(length.saturating_sub(buffer.len()))
        .with_context(|| format!("out of memory for a record of {length} bytes"))?;
    buffer.resize(length, 0);
    Ok(file.read_exact(buffer)?)
}

/// Enough of a file to tell its format.
pub(super) fn first_bytes(path: &Path) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    File::open(path)?.take(256).read_to_end(&mut start)?;
    Ok(start)
}

/// Makes a folder, unless it is there, so that it survives a power cut.
pub(super) fn create_folder(folder: &Path) -> io::Result<()> {
    if !folder.is_dir() {
        match fs::create_dir(folder) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
            _ => sync_parent(folder),
        }
    }
    Ok(())
}

/// Opens a lock file, or makes it. It does not follow a link.
pub(super) fn open_lock_file(path: &Path) -> io::Result<LockFile> {
    let mut options = File::options();
    options.read(true).write(true).create(true).custom_flags(libc::O_NOFOLLOW);
    LockFile::open(path, &options)
}

const IS_LMDB: &str = "it is an LMDB; give `lmdb` as its type";

/// Says so if `path` is the folder of another type of database.
pub(super) fn check_folder_type(path: &Path, db_type: DbType) -> Result<()> {
    ensure!(!path.join("IDENTITY").exists(), "it is a RocksDB, which is not supported");
    if !db_type.data_file(path).is_file() {
        let is_leveldb = path.join(leveldb::CURRENT).is_file();
        ensure!(
            db_type == DbType::LevelDb || !is_leveldb,
            "it is a LevelDB; give `leveldb` as its type"
        );
        ensure!(db_type == DbType::Lmdb || !path.join(lmdb::DATA_FILE).is_file(), IS_LMDB);
    }
    Ok(())
}

/// Says what is at `path`, if it is plainly not a database of this type.
pub(super) fn check_type(path: &Path, db_type: DbType) -> Result<()> {
    path.metadata()?;
    check_folder_type(path, db_type)?;
    let data_file = db_type.data_file(path);
    // Opening a pipe could wait for ever.
    ensure!(data_file.is_file(), "there is no file {}", data_file.display());
    let start = first_bytes(&data_file)?;
    if let Some(what) = doppio_file::foreign_format(&start) {
        bail!("it is {what}");
    }
    ensure!(db_type == DbType::Lmdb || !lmdb::is_lmdb(&start), IS_LMDB);
    lmdb::check_version(&start)
}
