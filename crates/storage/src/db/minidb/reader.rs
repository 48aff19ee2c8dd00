//! Reading a minidb's records in order. Committed bytes never change, so this takes no lock.

use std::fs::File;
use std::io::{BufReader, Read, Seek};
use std::ops::Range;
use std::path::Path;

use anyhow::{Result, ensure};

use super::marker;
use crate::db::files::{ReadAt, read_into};
use crate::db::{Record, Source};

const HEADER_SIZE: u64 = 8;

pub(in crate::db) struct Reader {
    file: BufReader<ReadAt<File>>,
    /// From the next record to the end of the last committed one.
    unread: Range<u64>,
}

struct Header {
    key_length: u32,
    value_length: u32,
}

impl Header {
    fn body_size(&self) -> u64 {
        u64::from(self.key_length) + u64::from(self.value_length)
    }
}

impl Reader {
    pub(in crate::db) fn open(path: &Path) -> Result<Self> {
        let file = File::open(path)?;
        let length = marker::committed_length(&file)?;
        Ok(Self::new(file, 0..length))
    }

    pub(super) fn new(file: File, unread: Range<u64>) -> Self {
        let file = ReadAt { file, offset: unread.start };
        Self { file: BufReader::with_capacity(1 << 16, file), unread }
    }

    /// Checks that the rest consists of whole records.
    pub(super) fn check_rest(&mut self) -> Result<()> {
        while !self.unread.is_empty() {
            let header = self.header()?;
            self.file.seek_relative(header.body_size().try_into()?)?;
            self.unread.start += HEADER_SIZE + header.body_size();
        }
        Ok(())
    }

    /// Reads the next record's lengths, and checks them before anything is allocated for them.
    fn header(&mut self) -> Result<Header> {
        self.expect(HEADER_SIZE)?;
        let header = Header { key_length: self.length()?, value_length: self.length()? };
        self.expect(HEADER_SIZE + header.body_size())?;
        ensure!(
            header.key_length > 0,
            "it is damaged, or not a minidb: the record at byte {} has no key",
            self.unread.start
        );
        Ok(header)
    }

    fn expect(&self, bytes: u64) -> Result<()> {
        let Range { start, end } = self.unread;
        let left = end - start;
        ensure!(
            bytes <= left,
            "it is truncated, or not a minidb: the record at byte {start} takes {bytes} bytes, \
             and {left} are left"
        );
        Ok(())
    }

    fn length(&mut self) -> Result<u32> {
        let mut bytes = [0; 4];
        self.file.read_exact(&mut bytes)?;
        Ok(u32::from_le_bytes(bytes))
    }
}

impl Source for Reader {
    fn next(&mut self, record: &mut Record) -> Result<bool> {
        if self.unread.is_empty() {
            return Ok(false);
        }
        let header = self.header()?;
        read_into(&mut record.key, &mut self.file, header.key_length as usize)?;
        read_into(&mut record.value, &mut self.file, header.value_length as usize)?;
        self.unread.start += HEADER_SIZE + header.body_size();
        Ok(true)
    }

    fn rewind(&mut self) -> Result<()> {
        self.unread.start = 0;
        Ok(self.file.rewind()?)
    }
}
