//! The list of a database's files.
//!
//! A manifest is a log of edits, each a series of tagged fields. Applying them all gives the present
//! state. doppio writes a whole state as one edit.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::coding::{Input, put_string, put_varints};
use super::folder::{self, CURRENT, Kind};
use super::log;

const COMPARATOR: u64 = 1;
const LOG_NUMBER: u64 = 2;
const NEXT_FILE_NUMBER: u64 = 3;
const LAST_SEQUENCE: u64 = 4;
const COMPACTION_POINTER: u64 = 5;
const REMOVED_TABLE: u64 = 6;
const NEW_TABLE: u64 = 7;
const PREVIOUS_LOG_NUMBER: u64 = 9;

const BYTEWISE: &[u8] = b"leveldb.BytewiseComparator";

#[derive(Clone)]
pub(super) struct TableInfo {
    pub(super) level: u64,
    pub(super) number: u64,
    pub(super) size: u64,
    /// Its first internal key.
    pub(super) smallest: Vec<u8>,
    /// Its last internal key.
    pub(super) largest: Vec<u8>,
}

#[derive(Default)]
pub(super) struct Manifest {
    /// Logs from this number on hold writes that no table has.
    pub(super) log_number: u64,
    /// So does this one, which only early versions of LevelDB set.
    pub(super) previous_log_number: u64,
    pub(super) next_file_number: u64,
    pub(super) last_sequence: u64,
    /// From the oldest to the newest.
    pub(super) tables: Vec<TableInfo>,
}

/// The path of the manifest that is in force.
pub(super) fn current(folder: &Path) -> Result<PathBuf> {
    let contents = folder::read(&folder.join(CURRENT))?;
    let name = str::from_utf8(&contents).unwrap_or_default().trim_end();
    ensure!(
        matches!(folder::parse_name(name), Some((Kind::Manifest, _))),
        "it is damaged: {CURRENT} does not name a manifest"
    );
    Ok(folder.join(name))
}

impl Manifest {
    pub(super) fn parse(file: &[u8]) -> Result<Self> {
        let mut numbers = BTreeMap::new();
        let mut tables = BTreeMap::new();
        for edit in log::records(file)? {
            let mut input = Input(&edit);
            while !input.is_empty() {
                match input.varint()? {
                    COMPARATOR => {
                        let name = input.string()?;
                        ensure!(
                            name == BYTEWISE,
                            "its keys are ordered by `{}`, and not by their bytes",
                            name.escape_ascii()
                        );
                    }
                    tag @ (LOG_NUMBER | NEXT_FILE_NUMBER | LAST_SEQUENCE | PREVIOUS_LOG_NUMBER) => {
                        numbers.insert(tag, input.varint()?);
                    }
                    COMPACTION_POINTER => {
                        input.varint()?;
                        input.string()?;
                    }
                    REMOVED_TABLE => {
                        let level = input.varint()?;
                        tables.remove(&(input.varint()?, level));
                    }
                    NEW_TABLE => {
                        let table = TableInfo {
                            level: input.varint()?,
                            number: input.varint()?,
                            size: input.varint()?,
                            smallest: input.string()?.to_vec(),
                            largest: input.string()?.to_vec(),
                        };
                        tables.insert((table.number, table.level), table);
                    }
                    tag => bail!("it has the unknown field {tag}"),
                }
            }
        }
        let required = |tag| numbers.get(&tag).copied().context("it is incomplete");
        Ok(Self {
            log_number: required(LOG_NUMBER)?,
            previous_log_number: required(PREVIOUS_LOG_NUMBER).unwrap_or(0),
            next_file_number: required(NEXT_FILE_NUMBER)?,
            last_sequence: required(LAST_SEQUENCE)?,
            tables: tables.into_values().collect(),
        })
    }

    pub(super) fn to_file(&self) -> Vec<u8> {
        let mut edit = Vec::new();
        put_varints(&mut edit, [COMPARATOR]);
        put_string(&mut edit, BYTEWISE);
        put_varints(&mut edit, [LOG_NUMBER, self.log_number]);
        put_varints(&mut edit, [PREVIOUS_LOG_NUMBER, self.previous_log_number]);
        put_varints(&mut edit, [NEXT_FILE_NUMBER, self.next_file_number]);
        put_varints(&mut edit, [LAST_SEQUENCE, self.last_sequence]);
        for table in &self.tables {
            put_varints(&mut edit, [NEW_TABLE, table.level, table.number, table.size]);
            put_string(&mut edit, &table.smallest);
            put_string(&mut edit, &table.largest);
        }
        log::file_of(&edit)
    }

    pub(super) fn needs_log(&self, number: u64) -> bool {
        number >= self.log_number || number == self.previous_log_number
    }
}
