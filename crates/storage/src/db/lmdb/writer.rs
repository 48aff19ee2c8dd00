//! Committing records to an LMDB.
//!
//! The records are first built into a file of their own. If nobody has the database open, and none of
//! its records are to stay, that file simply takes the place of the old one. Otherwise the records are
//! copied over in one of the library's write transactions.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use doppio_file::AtomicFile;

use super::builder::Builder;
use super::check::{Touched, check_pages};
use super::environment::Environment;
use super::library::{Code, WriteTransaction};
use super::{Reader, check_version};
use crate::db::{DbType, Record, Sink, Source, WriteMode, files};

pub(in crate::db) struct Writer {
    builder: Builder,
    data_file: PathBuf,
}

impl Writer {
    pub(in crate::db) fn new(path: &Path) -> Result<Self> {
        let data_file = DbType::Lmdb.data_file(path);
        if data_file.exists() {
            ensure!(data_file.is_file(), "{} is not a plain file", data_file.display());
            // A newer library may have it open, and its locks are not known here.
            check_version(&files::first_bytes(&data_file)?)?;
        }
        // The folder is made only by the commit, so that a failure leaves none.
        let staged = if path.exists() {
            AtomicFile::create(&data_file)?
        } else {
            AtomicFile::create_beside(path, &data_file)?
        };
        Ok(Self { builder: Builder::new(staged)?, data_file })
    }
}

impl Sink for Writer {
    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.builder.put(key, value)
    }

    fn commit(self: Box<Self>, mode: WriteMode) -> Result<()> {
        let Self { builder, data_file } = *self;
        let (mut staged, keys) = builder.finish()?;
        let is_absent = || !data_file.metadata().is_ok_and(|data| data.len() > 0);
        let keeps_nothing = || mode == WriteMode::Replace || is_absent();
        if keeps_nothing() {
            // This is the slow part of a replacement, and nobody should wait at the gate for it.
            staged.contents()?.sync_all()?;
        }
        data_file.parent().map_or(Ok(()), files::create_folder)?;

        let environment = Environment::of(&data_file)?;
        let gate = match environment.gate() {
            // Without locks, nobody can have it open for writing.
            Err(error) if lacks_locks(&error) && keeps_nothing() => return staged.commit(),
            gate => gate?,
        };
        // Only once the others are shut out is it settled that there is no database.
        if keeps_nothing()
            && let Some(_alone) = gate.exclude_others()?
            && keeps_nothing()
        {
            staged.commit()?;
            // This is for a program that is waiting to open it. Anyone later does it again.
            _ = gate.reset(Builder::LAST_TRANSACTION);
            return Ok(());
        }
        let (env, mut pages) = gate.open()?;
        drop(gate);

        let staged = staged.contents()?;
        let mut records = Reader::of_private(staged.try_clone()?)?;
        let touched = if mode == WriteMode::Replace { Touched::All } else { Touched::Keys(&keys) };
        // The library's pages may be half empty, and it copies those on the way to them.
        let mut room = 2 * staged.metadata()?.len() + (1 << 20);
        loop {
            env.grow_map(pages.size().saturating_add(room))?;
            let outcome = environment.begin_write(&env).and_then(|transaction| {
                check_pages(&mut pages, transaction.number(), touched)?;
                copy(&mut records, transaction, mode)
            });
            match outcome {
                Err(error) if Code::is_out_of_map(&error) => room = room.saturating_mul(2),
                outcome => return outcome,
            }
        }
    }
}

fn copy(records: &mut Reader, mut transaction: WriteTransaction, mode: WriteMode) -> Result<()> {
    if mode == WriteMode::Replace {
        transaction.clear()?;
    }
    let mut record = Record::default();
    records.rewind()?;
    while records.next(&mut record)? {
        transaction.put(&record.key, &record.value)?;
    }
    transaction.commit()
}

fn lacks_locks(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::Unsupported)
}
