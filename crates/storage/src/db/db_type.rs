//! The formats of databases.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Error, Result, bail};

use super::{files, lmdb};

/// The format of a database.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DbType {
    /// One file, with the records in the order in which they were written.
    MiniDb,
    /// A folder that holds `data.mdb`, or such a file alone, with the records sorted by key.
    Lmdb,
}

impl DbType {
    /// The format of the database at `path`: LMDB for a folder or a file that starts like an
    /// LMDB, and minidb otherwise.
    pub fn of(path: impl AsRef<Path>) -> Self {
        let path = path.as_ref();
        // Reading a pipe would take its contents.
        let is_lmdb_file =
            path.is_file() && files::first_bytes(path).is_ok_and(|start| lmdb::is_lmdb(&start));
        if path.is_dir() || is_lmdb_file { Self::Lmdb } else { Self::MiniDb }
    }

    /// The file that holds the records of the database at `path`.
    pub(crate) fn data_file(self, path: &Path) -> PathBuf {
        match self {
            Self::Lmdb if !path.is_file() => path.join(lmdb::DATA_FILE),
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
            _ => bail!("database type `{name}` is not supported; use `minidb` or `lmdb`"),
        }
    }
}

impl fmt::Display for DbType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::MiniDb => "minidb",
            Self::Lmdb => "lmdb",
        })
    }
}
