//! What is particular to LevelDB. The Python tests hold the format against the original library.

use std::fs::{self, File};
use std::path::Path;

use anyhow::Result;
use doppio_file::{Access, LockFile};

use super::coding::{put_string, put_varints};
use super::folder::{Kind, numbered_files};
use super::log;
use super::manifest::{self, Manifest};
use crate::{DbCursor, DbType, DbWriter};

fn append(path: &Path, records: &[(&str, &str)]) -> Result<()> {
    let mut writer = DbWriter::append(path, DbType::LevelDb)?;
    records.iter().try_for_each(|(key, value)| writer.put(key, value))?;
    writer.commit()
}

/// The records as `key=value`.
fn read(path: &Path) -> Result<Vec<String>> {
    let records = DbCursor::open(path, DbType::LevelDb)?;
    let text = |key, value| String::from_utf8([key, value].join(&b'='));
    records.map(|record| record.and_then(|record| Ok(text(record.key, record.value)?))).collect()
}

#[test]
fn a_record_of_a_log_is_whole_or_absent() -> Result<()> {
    for length in [1, 32_760, 32_761, 32_762, 100_000] {
        let record = Vec::from_iter((0..length).map(|index| index as u8));
        let file = log::file_of(&record);
        assert!(log::records(&file)? == [record]);
        for cut in [1, 3, 7] {
            assert!(log::records(&file[..file.len() - cut])?.is_empty());
        }
    }
    Ok(())
}

#[test]
fn a_log_overrides_the_tables_and_a_commit_overrides_both() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path();
    append(path, &[("a", "1"), ("b", "1"), ("c", "1")])?;
    let manifest = Manifest::parse(&fs::read(manifest::current(path)?)?)?;

    let mut batch = (manifest.last_sequence + 1).to_le_bytes().to_vec();
    batch.extend(2_u32.to_le_bytes());
    for (kind, strings) in [(0, &["a"][..]), (1, &["b", "2"])] {
        put_varints(&mut batch, [kind]);
        strings.iter().for_each(|string| put_string(&mut batch, string.as_bytes()));
    }
    fs::write(path.join(Kind::Log.name(manifest.log_number)), log::file_of(&batch))?;
    assert_eq!(read(path)?, ["b=2", "c=1"]);

    append(path, &[("b", "3"), ("d", "3")])?;
    assert_eq!(read(path)?, ["b=3", "c=1", "d=3"]);
    Ok(())
}

#[test]
fn many_commits_leave_few_files() -> Result<()> {
    let folder = tempfile::tempdir()?;
    for index in 0..100 {
        let noise =
            Vec::from_iter((0..100).map(|_| format!("{:x}", rand::random::<u64>()))).concat();
        append(folder.path(), &[(&format!("{index:03}"), &noise)])?;
    }
    assert_eq!(read(folder.path())?.len(), 100);
    assert!(numbered_files(folder.path())?.len() <= 8);
    Ok(())
}

#[test]
fn damage_to_any_byte_never_changes_a_record() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path();
    append(path, &[("first", &"compressible".repeat(9)), ("second", "2")])?;
    let expected = read(path)?;
    for (kind, number) in numbered_files(path)? {
        let file = path.join(kind.name(number));
        let whole = fs::read(&file)?;
        for index in 0..whole.len() {
            let mut bytes = whole.clone();
            bytes[index] ^= 0x81;
            fs::write(&file, bytes)?;
            assert!(read(path).ok().is_none_or(|records| records == expected), "byte {index}");
            fs::write(&file, &whole[..index])?;
            assert!(read(path).is_err(), "{index} bytes");
        }
        fs::write(&file, whole)?;
    }
    Ok(())
}

#[test]
fn a_commit_is_refused_while_the_library_holds_the_lock() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path();
    append(path, &[("a", "1")])?;
    let library = LockFile::open(&path.join("LOCK"), File::options().write(true))?;
    let held = library.lock(0, Access::Exclusive)?;
    let error = append(path, &[("b", "2")]).unwrap_err();
    assert!(format!("{error:#}").contains("another program has it open"), "{error:#}");
    assert_eq!(read(path)?, ["a=1"]);
    drop(held);
    append(path, &[("b", "2")])?;
    assert_eq!(read(path)?, ["a=1", "b=2"]);
    Ok(())
}

#[test]
fn a_folder_holds_one_kind_of_database() -> Result<()> {
    for [first, second] in [[DbType::Lmdb, DbType::LevelDb], [DbType::LevelDb, DbType::Lmdb]] {
        let folder = tempfile::tempdir()?;
        DbWriter::create(&folder, first)?.commit()?;
        let writing = DbWriter::create(&folder, second).unwrap_err();
        for error in [writing, DbCursor::open(&folder, second).unwrap_err()] {
            assert!(format!("{error:#}").contains(&format!("give `{first}`")), "{error:#}");
        }
    }
    Ok(())
}
