//! Databases: files of keyed records.

mod lmdb;
mod minidb;

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Error, Result, bail, ensure};

/// The format of a database.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DbType {
    /// One file, with the records in the order in which they were written.
    MiniDb,
    /// A folder that holds `data.mdb`, with the records sorted by key.
    Lmdb,
}

impl DbType {
    /// The format of the database at `path`: LMDB for a folder, and minidb otherwise.
    pub fn of(path: impl AsRef<Path>) -> Self {
        if path.as_ref().is_dir() { Self::Lmdb } else { Self::MiniDb }
    }

    /// The file that holds the records of the database at `path`.
    pub(super) fn data_file(self, path: &Path) -> PathBuf {
        match self {
            Self::Lmdb if !path.is_file() => path.join("data.mdb"),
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
    fn commit(self: Box<Self>) -> Result<()>;
}

/// Reads the records of a database in order. As an iterator, it ends after the first error.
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

    pub(super) fn path(&self) -> &Path {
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
    let data_file = db_type.data_file(path);
    path.metadata()?;
    // Opening a pipe could wait for ever.
    if !data_file.is_file() {
        ensure!(!path.join("CURRENT").exists(), "it is a LevelDB, which is not supported");
        ensure!(!path.join("data.mdb").is_file(), "it is an LMDB; give `lmdb` as its type");
        bail!("there is no file {}", data_file.display());
    }
    let file = File::open(&data_file)?;
    let mut start = Vec::new();
    (&file).take(256).read_to_end(&mut start)?;
    if let Some(what) = doppio_proto::__private::foreign_format(&start) {
        bail!("it is {what}");
    }
    Ok(match db_type {
        DbType::MiniDb => Box::new(minidb::Reader::new(file)?),
        DbType::Lmdb => Box::new(lmdb::Reader::new(file)?),
    })
}

/// Writes a database, which appears all at once on [`commit`](Self::commit).
///
/// Until then, and if the writer is dropped or the process dies, what was there stays whole.
#[must_use = "nothing is written until it is committed"]
pub struct DbWriter {
    /// `None` after a failure, as a record may then be half written.
    sink: Option<Box<dyn Sink>>,
    path: PathBuf,
}

impl DbWriter {
    /// Starts a database that replaces any at `path`.
    pub fn create(path: impl AsRef<Path>, db_type: DbType) -> Result<Self> {
        let path = path.as_ref();
        let sink = match db_type {
            DbType::MiniDb => minidb::Writer::new(path).map(|sink| Box::new(sink) as Box<dyn Sink>),
            DbType::Lmdb => lmdb::Writer::new(path).map(|sink| Box::new(sink) as Box<dyn Sink>),
        };
        Ok(Self { sink: Some(sink.with_context(|| cannot("write", path))?), path: path.to_owned() })
    }

    /// Starts a database that begins with a copy of the records at `path`, if there are any.
    pub fn append(path: impl AsRef<Path>, db_type: DbType) -> Result<Self> {
        let path = path.as_ref();
        let mut writer = Self::create(path, db_type)?;
        if db_type.data_file(path).exists() {
            for record in DbCursor::open(path, db_type)? {
                let Record { key, value } = record?;
                writer.put(key, value)?;
            }
        }
        Ok(writer)
    }

    /// Adds a record. In an LMDB it replaces an earlier one with the same key.
    ///
    /// After an error, nothing more can be written.
    pub fn put(&mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<()> {
        let mut sink = self.take_sink()?;
        sink.put(key.as_ref(), value.as_ref()).with_context(|| cannot("write", &self.path))?;
        self.sink = Some(sink);
        Ok(())
    }

    /// Puts the database in place.
    pub fn commit(mut self) -> Result<()> {
        self.take_sink()?.commit().with_context(|| cannot("write", &self.path))
    }

    fn take_sink(&mut self) -> Result<Box<dyn Sink>> {
        self.sink
            .take()
            .context("an earlier write failed")
            .with_context(|| cannot("write", &self.path))
    }
}

/// Fills `buffer` with the next `length` bytes. A record too large for memory is an error.
fn read_into(buffer: &mut Vec<u8>, mut file: impl Read, length: usize) -> Result<()> {
    buffer
        .try_reserve(length.saturating_sub(buffer.len()))
        .with_context(|| format!("out of memory for a record of {length} bytes"))?;
    buffer.resize(length, 0);
    Ok(file.read_exact(buffer)?)
}

fn cannot(verb: &str, path: &Path) -> String {
    format!("cannot {verb} database {}", path.display())
}

impl fmt::Debug for DbCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DbCursor").field("path", &self.path).finish_non_exhaustive()
    }
}

impl fmt::Debug for DbWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DbWriter").field("path", &self.path).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use rand::prelude::*;

    use super::*;

    const TYPES: [DbType; 2] = [DbType::MiniDb, DbType::Lmdb];

    /// Sorted records whose values lie on both sides of LMDB's page size.
    fn records(count: usize, key_length: usize) -> Vec<Record> {
        let record = |index: usize| Record {
            key: format!("{index:0key_length$}").into(),
            value: vec![index as u8; [1, 700, 2100, 9000][index % 4]],
        };
        (0..count).map(record).collect()
    }

    fn write(mut writer: DbWriter, records: &[Record]) -> Result<()> {
        records.iter().try_for_each(|record| writer.put(&record.key, &record.value))?;
        writer.commit()
    }

    fn read(path: &Path, db_type: DbType) -> Result<Vec<Record>> {
        DbCursor::open(path, db_type)?.collect()
    }

    #[test]
    fn records_come_back_from_trees_of_any_depth() -> Result<()> {
        let folder = tempfile::tempdir()?;
        for db_type in TYPES {
            let path = folder.path().join(db_type.to_string());
            for count in [0, 1, 5, 40, 41, 42, 43, 44, 45, 400] {
                let records = records(count, 500);
                write(DbWriter::create(&path, db_type)?, &records)?;
                assert!(read(&path, DbType::of(&path))? == records, "{count} in {db_type}");
            }
        }
        Ok(())
    }

    #[test]
    fn appending_keeps_the_order_of_a_minidb_and_sorts_an_lmdb() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let all = records(3, 1);
        for (db_type, order) in [(DbType::MiniDb, &[2, 0, 1, 0][..]), (DbType::Lmdb, &[0, 1, 2])] {
            let path = folder.path().join(db_type.to_string());
            for part in [&all[2..], &all[..2], &all[..1]] {
                write(DbWriter::append(&path, db_type)?, part)?;
            }
            let expected: Vec<_> = order.iter().map(|&index| all[index].clone()).collect();
            assert_eq!(read(&path, db_type)?, expected);
        }
        Ok(())
    }

    #[test]
    fn damage_gives_an_error_or_records_and_truncation_is_named() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let mut random = StdRng::seed_from_u64(1);
        for db_type in TYPES {
            let path = folder.path().join(db_type.to_string());
            write(DbWriter::create(&path, db_type)?, &records(16, 400))?;
            let file = db_type.data_file(&path);
            let whole = fs::read(&file)?;

            fs::write(&file, &whole[..whole.len() - 1])?;
            assert!(format!("{:#}", read(&path, db_type).unwrap_err()).contains("truncated"));

            let mut refused = 0;
            for _ in 0..1000 {
                let mut bytes = whole.clone();
                for _ in 0..4 {
                    // Headers and the first nodes lie at the ends of a page.
                    let at = random.random_range(1..whole.len() / 4096) * 4096;
                    bytes[at + random.random_range(0..600) - 450] = random.random();
                }
                bytes[random.random_range(0..64)] = random.random();
                fs::write(&file, bytes)?;
                refused += usize::from(read(&path, db_type).is_err());
            }
            assert!(refused > 0);
        }
        Ok(())
    }

    #[test]
    fn other_things_are_named() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let error = |path: &Path, db_type| format!("{:#}", read(path, db_type).unwrap_err());
        let file = folder.path().join("CURRENT");
        fs::write(&file, "version https://git-lfs.github.com/spec/v1\n")?;
        assert!(error(&file, DbType::MiniDb).contains("Git LFS"));
        assert!(error(folder.path(), DbType::Lmdb).contains("LevelDB"));
        Ok(())
    }
}
