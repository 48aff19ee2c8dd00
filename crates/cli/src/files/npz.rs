//! NumPy's `.npz` format: a zip archive of `.npy` files.

use std::io::{self, Cursor, Seek, Write};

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
    let mut archive = ZipWriter::new(writer);
    let options =
        SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
    for (name, tensor) in tensors {
        archive.start_file(format!("{name}.npy"), options)?;
        npy::write(&mut archive, tensor).with_context(|| format!("tensor `{name}`"))?;
    }
    archive.finish()?;
    Ok(())
}
