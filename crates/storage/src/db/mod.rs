//! Databases: files of keyed records.
//!
//! All formats work alike. A reader sees the database as it was when the reader opened it. A writer
//! collects its records in a temporary file, and takes no lock until it commits. It then either
//! renames that file into place or, holding the database's write lock, copies the records over. So any
//! number of writers may be open at once, on any threads, and one that is dropped or killed before it
//! commits has changed nothing.

mod cursor;
mod db_type;
mod files;
mod leveldb;
mod lmdb;
mod minidb;
#[cfg(test)]
mod tests;
mod writer;

use std::path::Path;

use anyhow::Result;
pub use cursor::DbCursor;
pub use db_type::DbType;
pub use writer::DbWriter;

/// One entry of a database.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record {
    /// In a checkpoint, the name of a blob or of one of its chunks.
    pub key: Vec<u8>,
    /// A `BlobProto` in a checkpoint, and a `TensorProtos` in training data.
    pub value: Vec<u8>,
}

/// What a format needs for reading.
trait Source: Send {
    /// Reads the next record, or returns false at the end.
    fn next(&mut self, record: &mut Record) -> Result<bool>;
    fn rewind(&mut self) -> Result<()>;
}

/// What a format needs for writing.
trait Sink: Send {
    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()>;
    fn commit(self: Box<Self>, mode: WriteMode) -> Result<()>;
}

/// What a commit does with the records that the database already has.
#[derive(Clone, Copy, PartialEq, Eq)]
enum WriteMode {
    Replace,
    Append,
}

fn cannot(verb: &str, path: &Path) -> String {
    format!("cannot {verb} database {}", path.display())
}
