//! The formats of databases.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Error, Result, bail};

use super::{files, leveldb, lmdb};

/// The format of a database.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DbType {
    /// One file, with the records in the order in which they were written.
    MiniDb,
    /// A folder that holds `data.mdb`, or such a file alone, with the records sorted by key.
    Lmdb,
    /// A folder that holds `CURRENT` and numbered files, with the records sorted by key.
    LevelDb,
}

impl DbType {
    /// The format of the database at `path`: LevelDB for a folder that holds one, LMDB for any
    /// other folder or a file that starts like an LMDB, and minidb otherwise.
    pub fn of(path: impl AsRef<Path>) -> Self {
        let path = path.as_ref();
        if path.join(leveldb::CURRENT).exists() && !path.join(lmdb::DATA_FILE).exists() {
            return Self::LevelDb;
        }
        // Reading a pipe would take its contents.
        let is_lmdb_file =
            path.is_file() && files::first_bytes(path).is_ok_and(|start| lmdb::is_lmdb(&start));
        if path.is_dir() || is_lmdb_file { Self::Lmdb } else { Self::MiniDb }
    }

    /// The file that holds the records of the database at `path`, or that leads to them.
    pub(crate) fn data_file(self, path: &Path) -> PathBuf {
        match self {
            Self::Lmdb if !path.is_file() => path.join(lmdb::DATA_FILE),
            Self::LevelDb => path.join(leveldb::CURRENT),
            _ => path.to_owned(),
        }
    }
}

impl FromStr for DbType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name.to_ascii_lowercase().as_str() {
            "minidb" => Ok(Self::MiniDb),
            "lmdb" => Ok(Self::Lmdb),
            "leveldb" => Ok(Self::LevelDb),
            _ => {
                bail!("database type `{name}` is not supported; use `minidb`, `lmdb` or `leveldb`")
            }
        }
    }
}

impl fmt::Display for DbType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::MiniDb => "minidb",
            Self::Lmdb => "lmdb",
            Self::LevelDb => "leveldb",
        })
    }
}
