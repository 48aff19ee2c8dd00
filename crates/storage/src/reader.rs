//! The database reader that a blob can hold.

use std::fmt;
use std::mem;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use doppio_process::sync::{Mutex, MutexGuard};
use doppio_proto::{BlobProto, DbReaderProto, Definition};
use doppio_workspace::Workspace;

use crate::location::Location;
use crate::{DbCursor, DbType, Record, Storable, register_storable};

/// Reads a database round and round. Clones share their position, from any thread.
///
/// A forked child goes on from the same position, without moving its parent's.
#[derive(Clone)]
pub struct DbReader(Arc<Shared>);

struct Shared {
    path: PathBuf,
    db_type: DbType,
    shard: usize,
    shards: usize,
    position: Mutex<Position>,
}

struct Position {
    cursor: DbCursor,
    /// The index of the record that the cursor reads next.
    index: usize,
    /// A record that was read ahead, and comes first.
    peeked: Option<Record>,
}

impl DbReader {
    /// A reader of every record.
    pub fn open(path: impl AsRef<Path>, db_type: DbType) -> Result<Self> {
        Self::open_shard(path, db_type, 0, 1)
    }

    /// A reader of the records whose index, divided by `shards`, leaves `shard`.
    pub fn open_shard(
        path: impl AsRef<Path>,
        db_type: DbType,
        shard: usize,
        shards: usize,
    ) -> Result<Self> {
        ensure!(shard < shards, "there is no shard {shard} among {shards}");
        let path = path.as_ref().to_owned();
        let position = Position { cursor: DbCursor::open(&path, db_type)?, index: 0, peeked: None };
        Ok(Self(Arc::new(Shared { path, db_type, shard, shards, position: Mutex::new(position) })))
    }

    /// Reads the next record into the buffers of `record`. The first one follows the last.
    pub fn read(&self, record: &mut Record) -> Result<()> {
        self.read_at(&mut *self.position()?, record)
    }

    fn position(&self) -> Result<MutexGuard<'_, Position>> {
        Ok(self.0.position.checked_lock("this database reader")?)
    }

    fn read_at(&self, position: &mut Position, record: &mut Record) -> Result<()> {
        if let Some(peeked) = position.peeked.take() {
            *record = peeked;
            return Ok(());
        }
        let Shared { path, shard, shards, .. } = &*self.0;
        loop {
            if position.cursor.read(record)? {
                position.index += 1;
                if (position.index - 1) % shards == *shard {
                    return Ok(());
                }
            } else {
                let count = mem::take(&mut position.index);
                position.cursor.rewind()?;
                ensure!(count > 0, "database {} is empty", path.display());
                ensure!(
                    count > *shard,
                    "database {} has {count} records, and so none for shard {shard}",
                    path.display()
                );
            }
        }
    }

    fn next_key(&self) -> Option<String> {
        let mut position = self.position().ok()?;
        let mut record = Record::default();
        self.read_at(&mut position, &mut record).ok()?;
        String::from_utf8(position.peeked.insert(record).key.clone()).ok()
    }

    fn seek(&self, key: &[u8]) -> Result<()> {
        let mut position = self.position()?;
        while let Some(record) = position.cursor.next().transpose()? {
            position.index += 1;
            if record.key.as_slice() >= key {
                position.peeked = Some(record);
                break;
            }
        }
        Ok(())
    }
}

/// A cursor of its own, at the start of the reader's database.
pub fn reopen(reader: &DbReader) -> Result<DbCursor> {
    DbCursor::open(&reader.0.path, reader.0.db_type)
}

impl PartialEq for DbReader {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// The format keeps the position only where the keys are sorted, and never the shard.
impl Storable for DbReader {
    const TYPE_NAME: &'static str = "DBReader";

    fn to_proto(&self) -> Result<BlobProto> {
        let mut reader = DbReaderProto::default();
        reader.source = Some(self.0.path.to_string_lossy().into_owned());
        reader.db_type = Some(self.0.db_type.to_string());
        reader.key = if self.0.db_type == DbType::MiniDb { None } else { self.next_key() };
        Ok(BlobProto::from_content(reader.to_binary()))
    }

    fn from_proto(proto: &BlobProto, workspace: &Workspace) -> Result<Self> {
        let stored = DbReaderProto::from_binary(proto.content())?;
        let location = Location::as_given(stored.db_type())?;
        let (path, db_type) = location.resolve(stored.source(), workspace)?;
        let reader = Self::open(path, db_type)?;
        if let Some(key) = &stored.key {
            reader.seek(key.as_bytes())?;
        }
        Ok(reader)
    }
}

register_storable!(DbReader);

impl fmt::Debug for DbReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DbReader")
            .field("path", &self.0.path)
            .field("db_type", &self.0.db_type)
            .finish_non_exhaustive()
    }
}
