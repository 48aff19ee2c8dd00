//! IDX, the format of MNIST and its relatives: a type, a rank, big-endian sizes, then the elements.

use anyhow::{Result, bail, ensure};
use doppio::tensor::element_count;

/// The shape and the elements of an IDX file of bytes.
pub(crate) fn parse<const RANK: usize>(file: &[u8]) -> Result<([usize; RANK], &[u8])> {
    const BYTES: u8 = 8;
    let (header, elements) = file.split_at_checked(4 + 4 * RANK).unwrap_or_default();
    let [[0, 0, BYTES, rank], sizes @ ..] = header.as_chunks::<4>().0 else {
        bail!("it is not an IDX file of bytes");
    };
    ensure!(usize::from(*rank) == RANK, "expected {RANK} dimensions, found {rank}");
    let shape = std::array::from_fn(|axis| u32::from_be_bytes(sizes[axis]) as usize);
    let expected = element_count(&shape)?;
    let found = elements.len();
    ensure!(expected == found, "shape {shape:?} needs {expected} bytes, found {found}");
    Ok((shape, elements))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damaged_files_are_refused() {
        let message = |file: &[u8]| parse::<1>(file).unwrap_err().to_string();
        assert!(message(b"<html>").contains("not an IDX file"));
        assert!(message(&[0, 0, 8, 3, 0, 0, 0, 0]).contains("found 3"));
        assert!(message(&[0, 0, 8, 1, 255, 0, 0, 0, 7]).contains("found 1"));
    }
}
