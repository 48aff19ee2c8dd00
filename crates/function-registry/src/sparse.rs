//! Where a sparse matrix has elements.

use anyhow::{Result, bail, ensure};

/// Which way a sparse matrix is compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SparseFormat {
    /// Row by row, with column indices.
    Csr,
    /// Column by column, with row indices.
    Csc,
}

/// The checked positions of a sparse matrix's elements.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SparsePattern<'a> {
    format: SparseFormat,
    pub(crate) shape: [usize; 2],
    starts: &'a [i32],
    indices: &'a [i32],
}

impl<'a> SparsePattern<'a> {
    /// A pattern from what SciPy calls `indptr` and `indices`.
    ///
    /// # Errors
    /// Unless `starts` rises from 0 to the number of indices, a step for each row (CSR) or column
    /// (CSC), and every index lies within `shape`.
    pub fn new(
        format: SparseFormat,
        shape: [usize; 2],
        starts: &'a [i32],
        indices: &'a [i32],
    ) -> Result<Self> {
        let [lines, width] = if format == SparseFormat::Csr { shape } else { [shape[1], shape[0]] };
        ensure!(
            starts.len().checked_sub(1) == Some(lines),
            "a {format:?} matrix of shape {shape:?} needs one more start than {lines}, found {}",
            starts.len()
        );
        ensure!(
            starts[0] == 0
                && starts.is_sorted()
                && usize::try_from(starts[lines]) == Ok(indices.len()),
            "sparse starts must rise from 0 to the number of indices, {}",
            indices.len()
        );
        // Read as unsigned, a negative index is too large; a plain maximum vectorises.
        if let Some(largest) = indices.iter().map(|&index| index.cast_unsigned()).max()
            && (largest as usize >= width || largest.cast_signed() < 0)
        {
            bail!(
                "sparse index {} is out of range for a {format:?} matrix of shape {shape:?}",
                largest.cast_signed()
            );
        }
        Ok(Self { format, shape, starts, indices })
    }

    /// Which way it is compressed.
    pub fn format(&self) -> SparseFormat {
        self.format
    }

    /// Where each row (CSR) or column (CSC) starts among the indices, then their number.
    pub fn starts(&self) -> &'a [i32] {
        self.starts
    }

    /// The column (CSR) or row (CSC) of each element.
    pub fn indices(&self) -> &'a [i32] {
        self.indices
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn starts_and_indices_are_checked() {
        let csr = |starts, indices| {
            SparsePattern::new(SparseFormat::Csr, [2, 3], starts, indices).is_ok()
        };
        assert!(csr(&[0, 1, 2], &[2, 0]));
        assert!(!csr(&[0, 2], &[2, 0]));
        assert!(!csr(&[0, 3, 2], &[2, 0]));
        assert!(!csr(&[0, 1, 3], &[2, 0]));
        assert!(!csr(&[0, 1, 2], &[3, 0]));
        assert!(!csr(&[0, 1, 2], &[-1, 0]));
    }
}
