//! Adding records to a minidb, all or none of them.
//!
//! Under an exclusive lock, a writer takes three steps and syncs after each:
//!
//! 1. It writes a [marker] past the place where its records will end.
//! 2. It writes the records.
//! 3. It cuts the marker off, which commits them.
//!
//! If it dies on the way, readers stop where the marker tells them to, and the next writer cuts the
//! file back to there.

use std::fs::File;
use std::io::{self, BufReader, Seek, SeekFrom};
use std::path::Path;
use std::time::SystemTime;

use anyhow::Result;
use doppio_file::{Access, LockFile};
use doppio_process::sync::Mutex;

use super::{Reader, marker};
use crate::db::files::{FileId, ReadAt};

/// The byte that writers lock. Where locks are mandatory it must not be one that is read.
const WRITER_LOCK: u32 = u32::MAX;

/// Adds the records of the minidb `records` to the one at `path`.
pub(super) fn append(path: &Path, records: &File) -> Result<()> {
    loop {
        let target = LockFile::open(path, File::options().read(true).write(true))?;
        let _lock = target.lock(WRITER_LOCK, Access::Exclusive)?;
        let file = target.file()?;
        // A checkpoint may have taken the file's place during the wait. One that does so from now
        // on simply comes after this commit.
        let reader = File::open(path)?;
        if FileId::of(&file.metadata()?) == FileId::of(&reader.metadata()?) {
            let committed = marker::committed_length(file)?;
            check_whole(reader, committed)?;
            return Ok(
                extend(file, committed, records).inspect_err(|_| _ = file.set_len(committed))?
            );
        }
    }
}

fn extend(mut file: &File, committed: u64, records: &File) -> io::Result<()> {
    let added = records.metadata()?.len();
    file.set_len(committed)?;
    marker::write(file, committed, added)?;
    file.sync_data()?;

    file.seek(SeekFrom::Start(committed))?;
    let records = ReadAt { file: records, offset: 0 };
    io::copy(&mut BufReader::with_capacity(1 << 16, records), &mut file)?;
    file.sync_data()?;

    file.set_len(committed + added)?;
    file.sync_data()
}

/// A file that this process has found to consist of whole records, up to some length.
struct Checked {
    /// The time tells apart files that got the same inode number.
    file: (FileId, Option<SystemTime>),
    length: u64,
}

/// Refuses a file that ends in part of a record, since nothing after that could be read.
///
/// The format has no index, so this walks the records' headers. It goes on where this process last
/// stopped, which keeps a run of commits linear.
fn check_whole(file: File, length: u64) -> Result<()> {
    const MAX_REMEMBERED: usize = 1024;
    static CHECKED: Mutex<Vec<Checked>> = Mutex::new(Vec::new());

    let metadata = file.metadata()?;
    let identity = (FileId::of(&metadata), metadata.created().ok());
    let earlier =
        CHECKED.lock_or(Vec::new).extract_if(.., |checked| checked.file == identity).next();
    let start = earlier.map(|checked| checked.length).filter(|&start| start <= length).unwrap_or(0);
    // A file that was rewritten in place need not have a record at `start` any more.
    if Reader::new(file.try_clone()?, start..length).check_rest().is_err() {
        Reader::new(file, 0..length).check_rest()?;
    }

    let mut checked = CHECKED.lock_or(Vec::new);
    checked.truncate(MAX_REMEMBERED - 1);
    checked.insert(0, Checked { file: identity, length });
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::FileExt;

    use super::*;
    use crate::{DbCursor, DbType, DbWriter};

    fn commit(path: &Path, key: &str, value: &[u8]) -> Result<()> {
        let mut writer = DbWriter::append(path, DbType::MiniDb)?;
        writer.put(key, value)?;
        writer.commit()
    }

    fn keys(path: &Path) -> Result<Vec<u8>> {
        DbCursor::open(path, DbType::MiniDb)?.map(|record| Ok(record?.key[0])).collect()
    }

    #[test]
    fn an_append_that_stops_at_any_byte_is_ignored_and_then_undone() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("db");
        let record = b"\x01\0\0\0\x02\0\0\0xyz";
        for written in 0..=record.len() {
            fs::write(&path, b"\x01\0\0\0\0\0\0\0a")?;
            let file = File::options().write(true).open(&path)?;
            marker::write(&file, 9, record.len() as u64)?;
            file.write_all_at(&record[..written], 9)?;
            assert_eq!(keys(&path)?, b"a");

            commit(&path, "b", b"")?;
            assert_eq!(fs::read(&path)?, b"\x01\0\0\0\0\0\0\0a\x01\0\0\0\0\0\0\0b");
        }
        Ok(())
    }

    #[test]
    fn a_value_that_ends_in_a_marker_is_only_a_value() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("db");
        let unfinished = folder.path().join("unfinished");
        marker::write(&File::create(&unfinished)?, 0, 1)?;
        // With its header, this key takes up the size of one marker.
        commit(&path, &"k".repeat(24), &fs::read(unfinished)?)?;
        assert_eq!(keys(&path)?, b"k");
        Ok(())
    }

    #[test]
    fn nothing_is_added_after_half_a_record() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("db");
        for key in ["a", "b", "c"] {
            commit(&path, key, b"value")?;
        }
        let mut bytes = fs::read(&path)?;
        bytes.pop();
        fs::write(&path, &bytes)?;
        assert!(format!("{:#}", commit(&path, "d", b"").unwrap_err()).contains("truncated"));
        assert_eq!(fs::read(&path)?, bytes);
        Ok(())
    }
}
