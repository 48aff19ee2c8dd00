//! Caffe2's own format. Each record is the length of its key and of its value, as little-endian
//! `i32`s, and then the two.

use std::fs::File;
use std::io::{BufReader, Read, Seek, Write};
use std::path::Path;

use anyhow::{Result, bail, ensure};
use doppio_proto::__private::AtomicFile;

use super::{Record, Sink, Source, read_into};

pub(super) struct Reader {
    file: BufReader<File>,
    size: u64,
    position: u64,
}

impl Reader {
    pub(super) fn new(mut file: File) -> Result<Self> {
        file.rewind()?;
        let size = file.metadata()?.len();
        Ok(Self { file: BufReader::with_capacity(1 << 16, file), size, position: 0 })
    }

    /// Checks a length against the file before anything is allocated for it.
    fn expect(&self, bytes: u64) -> Result<()> {
        let (start, left) = (self.position, self.size - self.position);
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
        if self.position == self.size {
            return Ok(false);
        }
        self.expect(8)?;
        let (key_length, value_length) = (self.length()?, self.length()?);
        let size = 8 + u64::from(key_length) + u64::from(value_length);
        self.expect(size)?;
        ensure!(
            key_length > 0,
            "it is damaged, or not a minidb: the record at byte {} has no key",
            self.position
        );
        for (buffer, length) in [(&mut record.key, key_length), (&mut record.value, value_length)] {
            read_into(buffer, &mut self.file, length as usize)?;
        }
        self.position += size;
        Ok(true)
    }

    fn rewind(&mut self) -> Result<()> {
        self.position = 0;
        Ok(self.file.rewind()?)
    }
}

pub(super) struct Writer(AtomicFile);

impl Writer {
    pub(super) fn new(path: &Path) -> Result<Self> {
        AtomicFile::create(path).map(Self)
    }
}

impl Sink for Writer {
    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        ensure!(!key.is_empty(), "a key cannot be empty");
        for part in [key, value] {
            let Ok(length) = i32::try_from(part.len()) else {
                bail!("a record of {} bytes is past the format's limit of 2 GiB", part.len());
            };
            self.0.write_all(&length.to_le_bytes())?;
        }
        self.0.write_all(key)?;
        Ok(self.0.write_all(value)?)
    }

    fn commit(self: Box<Self>) -> Result<()> {
        self.0.commit()
    }
}
