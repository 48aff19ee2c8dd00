//! NumPy's `.npz` format: a zip archive of `.npy` files.

use std::io::{self, Cursor, Seek, SeekFrom, Write};

use anyhow::{Context, Result};
use doppio::tensor::Tensor;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::{NamedTensors, npy};

pub(super) fn read(bytes: &[u8]) -> Result<NamedTensors> {
    let mut archive =
        ZipArchive::new(Cursor::new(bytes)).context("the archive is truncated or damaged")?;
    let mut tensors = Vec::new();
    for index in 0..archive.len() {
        let mut entry = archive.by_index(index)?;
        let file_name = String::from_utf8_lossy(entry.name_raw()).into_owned();
        let name = file_name.strip_suffix(".npy").unwrap_or(&file_name);
        let tensor = npy::read(&mut entry).and_then(|tensor| {
            // The checksum is checked on reaching the end.
            io::copy(&mut io::Read::take(&mut entry, 1), &mut io::sink())?;
            Ok(tensor)
        });
        tensors.push((name.to_owned(), tensor.with_context(|| format!("entry `{file_name}`"))?));
    }
    Ok(tensors)
}

pub(super) fn write(writer: impl Write + Seek, tensors: &[(String, Tensor)]) -> Result<()> {
    let mut archive = ZipWriter::new(DeferredErrors { inner: Ok(writer), position: 0, length: 0 });
    let options =
        SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
    for (name, tensor) in tensors {
        archive.start_file(format!("{name}.npy"), options)?;
        npy::write(&mut archive, tensor).with_context(|| format!("tensor `{name}`"))?;
    }
    archive.finish()?.inner?;
    Ok(())
}

/// A new file that keeps its first error to itself, and from then on only pretends to write.
///
/// A `ZipWriter` that has met an error tries again when it is dropped, and prints that failure.
struct DeferredErrors<W> {
    inner: io::Result<W>,
    position: u64,
    length: u64,
}

impl<W> DeferredErrors<W> {
    fn attempt<T>(&mut self, action: impl FnOnce(&mut W) -> io::Result<T>) {
        if let Ok(Err(error)) = self.inner.as_mut().map(action) {
            self.inner = Err(error);
        }
    }
}

impl<W: Write> Write for DeferredErrors<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.attempt(|inner| inner.write_all(bytes));
        self.position += bytes.len() as u64;
        self.length = self.length.max(self.position);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.attempt(W::flush);
        Ok(())
    }
}

impl<W: Seek> Seek for DeferredErrors<W> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.attempt(|inner| inner.seek(to));
        self.position = match to {
            SeekFrom::Start(offset) => offset,
            SeekFrom::Current(step) => self.position.saturating_add_signed(step),
            SeekFrom::End(step) => self.length.saturating_add_signed(step),
        };
        Ok(self.position)
    }
}
