//! Writing records as one transaction.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use doppio_process::Origin;

use super::{DbType, Sink, WriteMode, cannot, files, leveldb, lmdb, minidb};

/// Writes records, which appear all at once on [`commit`](Self::commit).
///
/// Until then, and if the writer is dropped or the process dies, what was there stays whole. Any
/// number of writers, in any processes, may be open on one database. A forked child cannot use its
/// parent's writer.
#[must_use = "nothing is written until it is committed"]
pub struct DbWriter {
    /// `None` after a failure, as a record may then be half written.
    sink: Option<Box<dyn Sink>>,
    mode: WriteMode,
    path: PathBuf,
    origin: Origin,
}

impl DbWriter {
    /// Starts a database that replaces any at `path`.
    pub fn create(path: impl AsRef<Path>, db_type: DbType) -> Result<Self> {
        Self::open(path.as_ref(), db_type, WriteMode::Replace)
    }

    /// Starts a transaction that adds to the database at `path`, or makes one if there is none.
    pub fn append(path: impl AsRef<Path>, db_type: DbType) -> Result<Self> {
        Self::open(path.as_ref(), db_type, WriteMode::Append)
    }

    fn open(path: &Path, db_type: DbType, mode: WriteMode) -> Result<Self> {
        let sink = open_sink(path, db_type, mode).with_context(|| cannot("write", path))?;
        Ok(Self { sink: Some(sink), mode, path: path.to_owned(), origin: Origin::current() })
    }

    /// Adds a record. In an LMDB or a LevelDB it replaces an earlier one with the same key.
    ///
    /// After an error, nothing more can be written.
    pub fn put(&mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<()> {
        let mut sink = self.take_sink()?;
        sink.put(key.as_ref(), value.as_ref()).with_context(|| cannot("write", &self.path))?;
        self.sink = Some(sink);
        Ok(())
    }

    /// Puts the records in the database. Once this has returned, they are on disk.
    pub fn commit(mut self) -> Result<()> {
        self.take_sink()?.commit(self.mode).with_context(|| cannot("write", &self.path))
    }

    fn take_sink(&mut self) -> Result<Box<dyn Sink>> {
        let context = || cannot("write", &self.path);
        self.origin.check("this transaction").with_context(context)?;
        self.sink.take().context("an earlier write failed").with_context(context)
    }
}

fn open_sink(path: &Path, db_type: DbType, mode: WriteMode) -> Result<Box<dyn Sink>> {
    if mode == WriteMode::Append && db_type.data_file(path).exists() {
        files::check_type(path, db_type)?;
    }
    files::check_folder_type(path, db_type)?;
    // The working folder may change before the commit.
    let path = std::path::absolute(path)?;
    Ok(match db_type {
        DbType::MiniDb => Box::new(minidb::Writer::new(path)?),
        DbType::Lmdb => Box::new(lmdb::Writer::new(&path)?),
        DbType::LevelDb => Box::new(leveldb::Writer::new(path)?),
    })
}

impl fmt::Debug for DbWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DbWriter").field("path", &self.path).finish_non_exhaustive()
    }
}
