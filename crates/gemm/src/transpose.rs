//! Transposition of matrices, which also converts an image between NCHW and NHWC.
//!
//! Squares of 8 by 8 elements are transposed in registers. They are visited in bands, so that each
//! cache line of the source and of the destination is used whole before it is evicted.

use doppio_simd::{Simd, dispatch};
use doppio_threads::{SharedMut, min_task_rows, parallel_ranges};

use crate::matrix::extent;

/// The side of a block whose source and destination both stay in the first-level cache.
const BLOCK: usize = 32;

/// Writes the transpose of the dense `rows` by `columns` matrix `from` into `to`.
pub fn transpose(from: &[f32], rows: usize, columns: usize, to: &mut [f32]) {
    transpose_strided(from, columns, rows, columns, to, rows);
}

/// [`transpose`] between matrices whose rows lie the given strides apart.
pub fn transpose_strided(
    from: &[f32],
    from_stride: usize,
    rows: usize,
    columns: usize,
    to: &mut [f32],
    to_stride: usize,
) {
    assert!(from.len() >= extent([rows, columns], [from_stride, 1]), "source too short");
    assert!(to.len() >= extent([columns, rows], [to_stride, 1]), "destination too short");
    assert!(columns <= 1 || to_stride >= rows, "destination rows overlap");
    if rows == 0 || columns == 0 {
        return;
    }
    let to = SharedMut(to.as_mut_ptr());
    let long = rows.max(columns);
    let short = rows.min(columns);
    parallel_ranges(long.div_ceil(BLOCK), min_task_rows(BLOCK * short), |blocks| {
        let part = blocks.start * BLOCK..long.min(blocks.end * BLOCK);
        let cuts_rows = rows > columns;
        let rows = if cuts_rows { part.clone() } else { 0..rows };
        let columns = if cuts_rows { 0..columns } else { part };
        let from = &from[rows.start * from_stride + columns.start..];
        // SAFETY: both matrices were measured above, and each task has its own part of them.
        unsafe {
            let to = to.get().add(columns.start * to_stride + rows.start);
            transpose_raw(from.as_ptr(), from_stride, rows.len(), columns.len(), to, to_stride);
        }
    });
}

/// Transposes on this thread.
///
/// # Safety
/// The matrix at `from` must be readable, its transpose at `to` writable, and they must not overlap.
pub(crate) unsafe fn transpose_raw(
    from: *const f32,
    from_stride: usize,
    rows: usize,
    columns: usize,
    to: *mut f32,
    to_stride: usize,
) {
    // SAFETY: the contract is the same.
    dispatch!(|s| unsafe { transpose_with(s, from, from_stride, rows, columns, to, to_stride) });
}

#[inline(always)]
unsafe fn transpose_with<S: Simd>(
    s: S,
    from: *const f32,
    from_stride: usize,
    rows: usize,
    columns: usize,
    to: *mut f32,
    to_stride: usize,
) {
    /// The channels of a picture. A stride that the compiler knows becomes shuffles.
    const COLORS: usize = 3;
    // SAFETY: every row index is below `rows`, and every column index below `columns`.
    unsafe {
        if (rows, to_stride) == (COLORS, COLORS) {
            for column in 0..columns {
                for row in 0..COLORS {
                    *to.add(column * COLORS + row) = *from.add(row * from_stride + column);
                }
            }
        } else if (columns, from_stride) == (COLORS, COLORS) {
            for row in 0..rows {
                for column in 0..COLORS {
                    *to.add(column * to_stride + row) = *from.add(row * COLORS + column);
                }
            }
        } else if rows < 8 {
            for row in 0..rows {
                for column in 0..columns {
                    *to.add(column * to_stride + row) = *from.add(row * from_stride + column);
                }
            }
        } else if columns < 8 {
            for column in 0..columns {
                for row in 0..rows {
                    *to.add(column * to_stride + row) = *from.add(row * from_stride + column);
                }
            }
        } else {
            for top in (0..rows).step_by(BLOCK) {
                for column in (0..columns).step_by(8) {
                    for row in (top..rows.min(top + BLOCK)).step_by(8) {
                        // A ragged edge overlaps the block before it.
                        let row = row.min(rows - 8);
                        let column = column.min(columns - 8);
                        let from = from.add(row * from_stride + column);
                        let to = to.add(column * to_stride + row);
                        s.transpose8(from, from_stride, to, to_stride);
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::transpose_strided;
    use crate::testing::{Cases, for_each_isa};

    #[test]
    fn transposes_every_shape_and_nothing_between_rows() {
        for_each_isa(|| {
            let mut cases = Cases::new(1);
            for _ in 0..100 {
                let [rows, columns] =
                    [(); 2].map(|()| cases.pick(&[0, 1, 3, 8, 9, 31, 33, 70, 515]));
                let from_stride = columns + cases.size(0..=2);
                let to_stride = rows + cases.size(0..=2);
                let from = cases.values(rows * from_stride);
                let mut found = cases.values(columns * to_stride);
                let mut expected = found.clone();
                for (row, column) in (0..rows * columns).map(|i| (i / columns, i % columns)) {
                    expected[column * to_stride + row] = from[row * from_stride + column];
                }
                transpose_strided(&from, from_stride, rows, columns, &mut found, to_stride);
                assert!(found == expected, "{rows} by {columns}");
            }
        });
    }
}
