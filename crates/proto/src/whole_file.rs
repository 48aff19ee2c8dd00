//! Reading a file into memory.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::MAX_FILE_BYTES;

/// Reads a whole file or pipe.
///
/// # Errors
/// If it cannot be read, is empty, or is larger than [`MAX_FILE_BYTES`].
pub fn read_file(path: impl AsRef<Path>) -> Result<Vec<u8>> {
    let file = File::open(path)?;
    let size = usize::try_from(file.metadata()?.len()).unwrap_or(usize::MAX);
    MAX_FILE_BYTES.check(size)?;
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(size).with_context(|| format!("out of memory for {size} bytes"))?;
    read_within_limit(file, &mut bytes)?;
    ensure!(!bytes.is_empty(), "the file is empty");
    Ok(bytes)
}

/// Appends the whole of a stream to `bytes`, and stops with an error past [`MAX_FILE_BYTES`].
pub fn read_within_limit(stream: impl Read, bytes: &mut Vec<u8>) -> Result<()> {
    stream.take((MAX_FILE_BYTES.get()? as u64).saturating_add(1)).read_to_end(bytes)?;
    MAX_FILE_BYTES.check(bytes.len())
}
