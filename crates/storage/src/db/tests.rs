//! All formats, on real files.

use std::collections::BTreeMap;
use std::fs;

use doppio_file::{Access, LockFile};
use rand::prelude::*;

use super::*;

const TYPES: [DbType; 3] = [DbType::MiniDb, DbType::Lmdb, DbType::LevelDb];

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
    for db_type in [DbType::MiniDb, DbType::Lmdb] {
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

fn message<T: std::fmt::Debug>(outcome: Result<T>) -> String {
    format!("{:#}", outcome.unwrap_err())
}

/// The same keys as [`records`], with every byte of every value set to `fill`.
fn filled(count: usize, fill: u8) -> Vec<Record> {
    let mut records = records(count, 8);
    records.iter_mut().for_each(|record| record.value.fill(fill));
    records
}

#[test]
fn a_sorted_database_agrees_with_a_map_after_any_series_of_commits() -> Result<()> {
    [DbType::Lmdb, DbType::LevelDb].into_iter().try_for_each(compare_with_a_map)
}

fn compare_with_a_map(db_type: DbType) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("db");
    let mut random = StdRng::seed_from_u64(2);
    let mut expected = BTreeMap::new();
    let as_records = |map: &BTreeMap<Vec<u8>, Vec<u8>>| -> Vec<_> {
        map.clone().into_iter().map(|(key, value)| Record { key, value }).collect()
    };
    // An open cursor makes an LMDB's replacement go through the library, and the free list grow.
    let mut earlier: Option<(DbCursor, Vec<Record>)> = None;
    for round in 0..120_u8 {
        let mut writer = if random.random_ratio(1, 15) {
            expected.clear();
            DbWriter::create(&path, db_type)?
        } else {
            DbWriter::append(&path, db_type)?
        };
        for _ in 0..random.random_range(0..60) {
            let number = random.random_range(0..1500);
            let key = format!("{number:0width$}", width = [4, 30, 511][number % 3]).into_bytes();
            let value = vec![round; [0, 9, 500, 2000, 2030, 9000][random.random_range(0..6)]];
            writer.put(&key, &value)?;
            expected.insert(key, value);
        }
        writer.commit()?;
        assert!(read(&path, db_type)? == as_records(&expected), "round {round}");
        if random.random_ratio(1, 10) {
            match earlier.take() {
                Some((cursor, then)) => assert!(cursor.collect::<Result<Vec<_>>>()? == then),
                None => earlier = Some((DbCursor::open(&path, db_type)?, as_records(&expected))),
            }
        }
    }
    Ok(())
}

#[test]
fn a_cursor_keeps_the_version_that_it_opened() -> Result<()> {
    let folder = tempfile::tempdir()?;
    for db_type in TYPES {
        let path = folder.path().join(db_type.to_string());
        write(DbWriter::create(&path, db_type)?, &filled(40, 0))?;
        let mut cursor = DbCursor::open(&path, db_type)?;
        for fill in 1..5 {
            write(DbWriter::append(&path, db_type)?, &filled(40, fill))?;
            write(DbWriter::create(&path, db_type)?, &filled(30, fill))?;
            cursor.rewind()?;
            assert!(cursor.by_ref().collect::<Result<Vec<_>>>()? == filled(40, 0), "{db_type}");
            assert!(read(&path, db_type)? == filled(30, fill), "{db_type}");
        }
    }
    Ok(())
}

#[test]
fn a_cursor_without_a_read_lock_fails_before_it_gives_a_wrong_record() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("db");
    write(DbWriter::create(&path, DbType::Lmdb)?, &filled(40, 0))?;
    let lock = path.join("lock.mdb");
    fs::remove_file(&lock)?;
    fs::create_dir(&lock)?;
    let mut cursor = DbCursor::open(&path, DbType::Lmdb)?;
    fs::remove_dir(&lock)?;

    write(DbWriter::append(&path, DbType::Lmdb)?, &filled(40, 1))?;
    assert!(cursor.by_ref().collect::<Result<Vec<_>>>()? == filled(40, 0));
    write(DbWriter::append(&path, DbType::Lmdb)?, &filled(40, 2))?;
    assert!(message(cursor.rewind()).contains("changed while it was being read"));
    Ok(())
}

#[test]
fn writers_on_many_threads_lose_nothing() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let all = records(48, 2);
    for db_type in TYPES {
        let path = &folder.path().join(db_type.to_string());
        std::thread::scope(|scope| {
            for share in all.chunks(12) {
                scope.spawn(move || {
                    for pair in share.chunks(2) {
                        write(DbWriter::append(path, db_type).unwrap(), pair).unwrap();
                        assert!(read(path, db_type).unwrap().contains(&pair[1]));
                    }
                });
            }
        });
        let mut found = read(path, db_type)?;
        found.sort_by(|a, b| a.key.cmp(&b.key));
        assert!(found == all, "{db_type}");
    }
    Ok(())
}

#[test]
fn writing_to_a_damaged_lmdb_gives_an_error_or_works() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("db");
    let mut random = StdRng::seed_from_u64(3);
    let some: Vec<_> = records(24, 400).into_iter().step_by(3).collect();
    for part in [&records(24, 400), &some, &some] {
        write(DbWriter::append(&path, DbType::Lmdb)?, part)?;
    }
    let file = path.join("data.mdb");
    let whole = fs::read(&file)?;
    // A byte of a value is no damage, so the pages that hold only those are spared.
    let is_structured = |&start: &usize| whole[start..][..8] == (start as u64 / 4096).to_le_bytes();
    let starts: Vec<_> = (0..whole.len()).step_by(4096).filter(is_structured).collect();

    let mut refused = 0;
    for round in 0..400 {
        let mut bytes = whole.clone();
        for _ in 0..2 {
            let start = *starts.choose(&mut random).unwrap();
            let slot = start + 16 + 2 * random.random_range(0..3);
            let node = usize::from(u16::from_le_bytes([whole[slot], whole[slot + 1]]));
            let offset = match start {
                0 | 4096 => random.random_range(32..152),
                _ if random.random() => random.random_range(8..24),
                _ => (node + random.random_range(0..32)).min(4095),
            };
            bytes[start + offset] ^= 1 << random.random_range(0..8);
        }
        if round % 10 == 0 {
            bytes.truncate(random.random_range(1..whole.len()));
        }
        fs::write(&file, bytes)?;
        let cursor = DbCursor::open(&path, DbType::Lmdb);
        let open = if round % 2 == 0 { DbWriter::append } else { DbWriter::create };
        let outcome = open(&path, DbType::Lmdb).and_then(|writer| write(writer, &some));
        refused += usize::from(outcome.is_err());
        drop(cursor);
    }
    assert!((100..400).contains(&refused), "{refused}");
    Ok(())
}

#[test]
fn an_unused_lmdb_is_replaced_whatever_its_state_and_gives_its_space_back() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("db");
    fs::create_dir(&path)?;
    fs::write(path.join("data.mdb"), vec![7; 1 << 20])?;
    write(DbWriter::create(&path, DbType::Lmdb)?, &[])?;
    assert_eq!(fs::metadata(path.join("data.mdb"))?.len(), 2 * 4096);
    assert_eq!(read(&path, DbType::Lmdb)?, []);
    Ok(())
}

#[test]
fn a_writer_that_never_commits_leaves_nothing() -> Result<()> {
    let folder = tempfile::tempdir()?;
    for db_type in TYPES {
        for open in [DbWriter::create, DbWriter::append] {
            open(folder.path().join("db"), db_type)?.put("key", vec![0; 1 << 17])?;
            assert_eq!(fs::read_dir(&folder)?.count(), 0, "{db_type}");
        }
    }
    Ok(())
}

#[test]
fn a_lock_file_that_is_a_link_is_not_followed() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("db");
    let other = folder.path().join("other");
    write(DbWriter::create(&path, DbType::Lmdb)?, &records(2, 1))?;
    fs::write(&other, "precious")?;
    fs::remove_file(path.join("lock.mdb"))?;
    std::os::unix::fs::symlink(&other, path.join("lock.mdb"))?;
    assert_eq!(read(&path, DbType::Lmdb)?, records(2, 1));
    assert!(
        message(write(DbWriter::append(&path, DbType::Lmdb)?, &[])).contains("not a plain file")
    );
    assert_eq!(fs::read(other)?, b"precious");
    Ok(())
}

/// A program that is killed while it resets the lock file leaves it like this.
#[test]
fn a_lock_file_that_is_behind_is_reset_or_refused() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("db");
    let all = records(4, 1);
    write(DbWriter::create(&path, DbType::Lmdb)?, &all[..1])?;
    let early_lock = fs::read(path.join("lock.mdb"))?;
    for part in all[1..3].chunks(1) {
        write(DbWriter::append(&path, DbType::Lmdb)?, part)?;
    }
    fs::write(path.join("lock.mdb"), early_lock)?;

    let other_user = LockFile::open(&path.join("lock.mdb"), fs::File::options().read(true))?;
    other_user.lock(0, Access::Shared)?.keep();
    let append_last = || write(DbWriter::append(&path, DbType::Lmdb)?, &all[3..]);
    assert!(message(append_last()).contains("behind"));
    drop(other_user);
    append_last()?;
    assert_eq!(read(&path, DbType::Lmdb)?, all);
    Ok(())
}

#[test]
fn other_kinds_of_lmdb_are_named() -> Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    let header =
        |size: usize, words: [[u8; 4]; 2]| [vec![0; size], words.concat(), vec![0; 99]].concat();
    let magic = 0xBEEF_C0DE_u32;
    for (bytes, expected) in [
        (header(24, [magic, 3].map(u32::to_le_bytes)), "newer file format of LMDB 1.0"),
        (header(12, [magic, 1].map(u32::to_le_bytes)), "32-bit or big-endian"),
        (header(16, [magic, 1].map(u32::to_be_bytes)), "32-bit or big-endian"),
    ] {
        fs::write(&file, bytes)?;
        assert_eq!(DbType::of(&file), DbType::Lmdb);
        assert!(message(DbCursor::open(&file, DbType::Lmdb)).contains(expected));
        assert!(message(DbWriter::create(&file, DbType::Lmdb)).contains(expected));
        assert!(message(DbCursor::open(&file, DbType::MiniDb)).contains("give `lmdb`"));
    }
    Ok(())
}
