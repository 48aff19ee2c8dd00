//! Collecting records as a minidb of their own, which then replaces or extends the real one.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use doppio_file::AtomicFile;

use super::append::append;
use crate::db::{Sink, WriteMode};

pub(in crate::db) struct Writer {
    staged: AtomicFile,
    path: PathBuf,
}

impl Writer {
    pub(in crate::db) fn new(path: PathBuf) -> Result<Self> {
        Ok(Self { staged: AtomicFile::create(&path)?, path })
    }
}

impl Sink for Writer {
    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        ensure!(!key.is_empty(), "a key cannot be empty");
        for part in [key, value] {
            let Ok(length) = i32::try_from(part.len()) else {
                bail!("a record of {} bytes is past the format's limit of 2 GiB", part.len());
            };
            self.staged.write_all(&length.to_le_bytes())?;
        }
        self.staged.write_all(key)?;
        Ok(self.staged.write_all(value)?)
    }

    fn commit(self: Box<Self>, mode: WriteMode) -> Result<()> {
        match mode {
            WriteMode::Replace => self.staged.commit(),
            WriteMode::Append => match self.staged.commit_if_absent()? {
                Some(mut staged) => append(&self.path, staged.contents()?),
                None => Ok(()),
            },
        }
    }
}
