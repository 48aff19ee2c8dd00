//! Reading a database from start to end.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::{DbType, Record, Source, cannot, files, leveldb, lmdb, minidb};

/// Reads the records of a database in order. As an iterator, it ends after the first error.
///
/// It sees the database as it was when it was opened, even after a [`rewind`](Self::rewind).
pub struct DbCursor {
    source: Box<dyn Source>,
    path: PathBuf,
    failed: bool,
}

impl DbCursor {
    /// Opens a database at its first record.
    pub fn open(path: impl AsRef<Path>, db_type: DbType) -> Result<Self> {
        let path = path.as_ref();
        let source = open_source(path, db_type).with_context(|| cannot("read", path))?;
        Ok(Self { source, path: path.to_owned(), failed: false })
    }

    /// Reads the next record into the buffers of `record`, or returns false at the end.
    pub fn read(&mut self, record: &mut Record) -> Result<bool> {
        self.source.next(record).with_context(|| cannot("read", &self.path))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Goes back to the first record.
    pub fn rewind(&mut self) -> Result<()> {
        self.failed = false;
        self.source.rewind().with_context(|| cannot("read", &self.path))
    }
}

impl Iterator for DbCursor {
    type Item = Result<Record>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.failed {
            return None;
        }
        let mut record = Record::default();
        let found = self.read(&mut record);
        self.failed = found.is_err();
        found.map(|found| found.then_some(record)).transpose()
    }
}

fn open_source(path: &Path, db_type: DbType) -> Result<Box<dyn Source>> {
    files::check_type(path, db_type)?;
    let data_file = db_type.data_file(path);
    Ok(match db_type {
        DbType::MiniDb => Box::new(minidb::Reader::open(&data_file)?),
        DbType::Lmdb => Box::new(lmdb::Reader::open(&data_file)?),
        DbType::LevelDb => Box::new(leveldb::Reader::open(path)?),
    })
}

impl fmt::Debug for DbCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DbCursor").field("path", &self.path).finish_non_exhaustive()
    }
}
