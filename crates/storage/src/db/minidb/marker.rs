//! The marker at the end of a minidb that is being appended to.
//!
//! It says where the committed records end. The bytes between there and the marker are an append
//! that is under way, or whose writer died. A file with no marker is committed to its last byte, so
//! a minidb at rest is exactly what Caffe2 writes, and a truncated one is still known for what it is.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;

const MAGIC: &[u8; 16] = b"doppio-appending";
/// A marker starts at a multiple of its size. It then lies in one disk sector, and cannot be torn.
const SIZE: u64 = 32;

/// The marker's own offset is part of it, so that a marker inside a record's value does not count.
fn encode(offset: u64, committed: u64) -> Vec<u8> {
    [&MAGIC[..], &offset.to_le_bytes(), &committed.to_le_bytes()].concat()
}

/// Extends the file by room for `added` bytes, and a marker after that.
pub(super) fn write(file: &File, committed: u64, added: u64) -> io::Result<()> {
    let offset = (committed + added).next_multiple_of(SIZE);
    file.write_all_at(&encode(offset, committed), offset)
}

/// The committed length, if the file ends in a marker when it is taken to have this length.
fn read(file: &File, length: u64) -> io::Result<Option<u64>> {
    if length == 0 || !length.is_multiple_of(SIZE) {
        return Ok(None);
    }
    let offset = length - SIZE;
    let mut bytes = [0; SIZE as usize];
    file.read_exact_at(&mut bytes, offset)?;
    let committed = bytes.last_chunk().copied().map(u64::from_le_bytes);
    Ok(committed.filter(|&committed| committed <= offset && encode(offset, committed) == bytes))
}

/// Where the committed records end. Another process may be appending meanwhile.
pub(super) fn committed_length(file: &File) -> io::Result<u64> {
    // An attempt fails only if an append begins or ends within its three system calls.
    for _ in 0..1000 {
        let length = file.metadata()?.len();
        match read(file, length) {
            Ok(Some(committed)) => return Ok(committed),
            Ok(None) if file.metadata()?.len() == length => return Ok(length),
            Err(error) if error.kind() != ErrorKind::UnexpectedEof => return Err(error),
            _ => {}
        }
    }
    Err(io::Error::other("its length keeps changing"))
}
