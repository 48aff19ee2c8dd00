//! Committing records to a LevelDB.
//!
//! The values wait in a temporary file. A commit sorts them into a new table, writes a new manifest,
//! and then replaces `CURRENT`, each synced before the next. Until that last step the database is
//! unchanged.
//!
//! LevelDB looks for a key in the logs first, and then in the tables of level 0 from the newest on. So
//! the new table is of level 0 and takes in the logs. It also takes in the newest tables unless they
//! are much larger, which keeps the number of small tables logarithmic.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::Write;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use doppio_file::{AtomicFile, write_atomically};

use super::coding::{Entry, MAX_SEQUENCE};
use super::folder::{self, CURRENT, Kind};
use super::lock::exclude_writers;
use super::manifest::{self, Manifest};
use super::merge::{Merge, Run, run_of};
use super::reader::Snapshot;
use super::table::{self, Table};
use crate::db::files::{ReadAt, create_folder, read_into};
use crate::db::{Sink, WriteMode};

/// A smaller table is always merged into the next, and a larger one never.
const MERGED_SIZES: RangeInclusive<u64> = 4 << 10..=256 << 20;

/// The bytes that a table spends on an entry, beyond its key and value.
const ENTRY_OVERHEAD: u64 = 16;

pub(in crate::db) struct Writer {
    folder: PathBuf,
    values: AtomicFile,
    values_size: u64,
    /// The offset and the length of each key's value.
    places: BTreeMap<Vec<u8>, (u64, usize)>,
    /// About how large a table of these records is before compression.
    table_size: u64,
}

impl Writer {
    pub(in crate::db) fn new(folder: PathBuf) -> Result<Self> {
        ensure!(folder.is_dir() || !folder.exists(), "it is a file, and a LevelDB is a folder");
        // The folder is made only by the commit, so that a failure leaves none.
        let current = folder.join(CURRENT);
        let sibling = if folder.is_dir() { &current } else { &folder };
        let values = AtomicFile::create_beside(sibling, &current)?;
        Ok(Self { folder, values, values_size: 0, places: BTreeMap::new(), table_size: 0 })
    }
}

impl Sink for Writer {
    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        let size = key.len() + value.len();
        ensure!(size < 1 << 31, "a record of {size} bytes is past the format's limit of 2 GiB");
        self.values.write_all(value)?;
        self.places.insert(key.to_vec(), (self.values_size, value.len()));
        self.values_size += value.len() as u64;
        self.table_size += size as u64 + ENTRY_OVERHEAD;
        Ok(())
    }

    fn commit(self: Box<Self>, mode: WriteMode) -> Result<()> {
        let Self { folder, mut values, places, table_size, .. } = *self;
        let file = values.contents()?.try_clone()?;
        create_folder(&folder)?;
        let turn = exclude_writers(&folder)?;
        let existed = folder.join(CURRENT).exists();
        let old = if mode == WriteMode::Append && existed {
            ensure!(turn.is_some(), "its file system has no locks");
            Snapshot::read(&folder, &manifest::current(&folder)?)?
        } else {
            Snapshot::default()
        };

        let logged = old.logged.iter().map(|entry| entry.sequence);
        let sequence = logged.fold(old.manifest.last_sequence, u64::max).saturating_add(1);
        ensure!(sequence < MAX_SEQUENCE, "it has run out of sequence numbers");
        let records = places.into_iter().map(move |(key, (offset, length))| {
            let mut value = Vec::new();
            read_into(&mut value, ReadAt { file: &file, offset }, length)?;
            Ok(Entry { key, sequence, value: Some(value) })
        });
        let mut runs = vec![Box::new(records), old.logged_run()];
        let mut new = Manifest { last_sequence: sequence, previous_log_number: 0, ..old.manifest };
        runs.extend(take_small_tables(&folder, &mut new, table_size));

        let old_files = folder::numbered_files(&folder)?;
        write_files(&folder, &mut new, &old_files, runs)?;
        // Without a database before, no file was LevelDB's, whatever its name.
        if existed {
            remove_unused(&folder, &new, old_files);
        }
        Ok(())
    }
}

/// Removes the tables that are to be merged into a new one of `size` bytes, and gives their entries.
fn take_small_tables(folder: &Path, manifest: &mut Manifest, mut size: u64) -> Vec<Run> {
    let mut runs = Vec::new();
    while let Some(newest) = manifest.tables.iter().rposition(|table| table.level == 0)
        && manifest.tables[newest].size
            <= (2 * size).clamp(*MERGED_SIZES.start(), *MERGED_SIZES.end())
    {
        let info = manifest.tables.remove(newest);
        size += info.size;
        runs.push(run_of(Table::open(folder, &info).map(Arc::new).and_then(Table::entries)));
    }
    runs
}

/// Adds a table of `runs` to the manifest, and puts that in force.
fn write_files(
    folder: &Path,
    manifest: &mut Manifest,
    old_files: &[(Kind, u64)],
    runs: Vec<Run>,
) -> Result<()> {
    let used =
        old_files.iter().map(|&(_, number)| number).fold(manifest.next_file_number, u64::max);
    manifest.next_file_number = used.checked_add(4).context("it has run out of file numbers")?;
    let table_number = used + 1;
    let manifest_name = Kind::Manifest.name(used + 2);
    manifest.log_number = used + 3;

    let mut file = AtomicFile::create(folder.join(Kind::Table.name(table_number)))?;
    if let Some(info) = table::write(&mut file, table_number, Merge::new(runs))? {
        file.commit()?;
        manifest.tables.push(info);
    }
    write_atomically(folder.join(&manifest_name), |file| Ok(file.write_all(&manifest.to_file())?))?;
    write_atomically(folder.join(CURRENT), |file| Ok(writeln!(file, "{manifest_name}")?))
}

/// A file that stays is harmless, and the next commit tries again.
fn remove_unused(folder: &Path, manifest: &Manifest, old_files: Vec<(Kind, u64)>) {
    let tables = BTreeSet::from_iter(manifest.tables.iter().map(|table| table.number));
    for (kind, number) in old_files {
        if !tables.contains(&number) {
            _ = fs::remove_file(folder.join(kind.name(number)));
        }
    }
}
