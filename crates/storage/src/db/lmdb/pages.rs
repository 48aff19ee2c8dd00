//! Reading an LMDB's data file without mapping it, so that no offset can crash the process.

use std::fs::File;

use anyhow::{Result, bail, ensure};

use super::format::{DAMAGED, META_PAGES, Meta, Page, meta, page};
use crate::db::files::{FileId, ReadAt, read_into};

pub(super) struct Pages {
    file: File,
    id: FileId,
    /// The file's size when the meta pages were last read.
    size: u64,
    page_size: usize,
}

impl Pages {
    pub(super) fn new(file: File) -> Result<Self> {
        let metadata = file.metadata()?;
        let mut pages =
            Self { file, id: FileId::of(&metadata), size: metadata.len(), page_size: 0 };
        pages.page_size = pages.meta(0)?.page_size;
        pages.expect(pages.start_of(META_PAGES))?;
        Ok(pages)
    }

    pub(super) fn id(&self) -> FileId {
        self.id
    }

    pub(super) fn size(&self) -> u64 {
        self.size
    }

    pub(super) fn meta(&self, number: u64) -> Result<Meta> {
        let mut bytes = Vec::new();
        self.read(self.start_of(number), meta::SIZE, &mut bytes)?;
        let meta = Meta::parse(&bytes)?;
        ensure!(number == 0 || meta.page_size == self.page_size, DAMAGED);
        Ok(meta)
    }

    /// The latest commit. Another process may be writing a meta page, so both are read until they
    /// come out the same twice.
    pub(super) fn newest(&mut self) -> Result<Meta> {
        let both = || anyhow::Ok([self.meta(0)?, self.meta(1)?]);
        for _ in 0..1000 {
            let [first, second] = both()?;
            if both()? == [first, second] {
                self.size = self.file.metadata()?.len();
                return Ok(if second.transaction > first.transaction { second } else { first });
            }
        }
        bail!("its meta pages keep changing")
    }

    pub(super) fn page(&self, number: u64) -> Result<Page> {
        let mut bytes = Vec::new();
        self.read(self.start_of(number), self.page_size, &mut bytes)?;
        Page::parse(number, bytes)
    }

    pub(super) fn read_overflow(
        &self,
        first_page: u64,
        length: usize,
        value: &mut Vec<u8>,
    ) -> Result<()> {
        self.read(self.start_of(first_page).saturating_add(page::HEADER as u64), length, value)
    }

    pub(super) fn start_of(&self, page: u64) -> u64 {
        page.saturating_mul(self.page_size as u64)
    }

    pub(super) fn read(&self, start: u64, length: usize, buffer: &mut Vec<u8>) -> Result<()> {
        self.expect(start.saturating_add(length as u64))?;
        read_into(buffer, ReadAt { file: &self.file, offset: start }, length)
    }

    pub(super) fn expect(&self, end: u64) -> Result<()> {
        ensure!(end <= self.size, "the LMDB is truncated or damaged: it ends before byte {end}");
        Ok(())
    }
}
