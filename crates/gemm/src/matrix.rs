//! Views of matrices in slices.

use std::ops::Range;

/// The elements from the first of a strided matrix to its last; `usize::MAX` on overflow.
#[inline]
pub fn extent([rows, columns]: [usize; 2], [row_stride, column_stride]: [usize; 2]) -> usize {
    if rows == 0 || columns == 0 {
        return 0;
    }
    let last_row = (rows - 1).saturating_mul(row_stride);
    last_row.saturating_add((columns - 1).saturating_mul(column_stride)).saturating_add(1)
}

/// An operand of a product, with any strides.
#[derive(Clone, Copy, Debug)]
pub struct Matrix<'a> {
    pub(crate) data: &'a [f32],
    pub(crate) rows: usize,
    pub(crate) columns: usize,
    pub(crate) row_stride: usize,
    pub(crate) column_stride: usize,
}

impl<'a> Matrix<'a> {
    /// A dense matrix, row after row. Panics if `data` is too short.
    #[inline]
    pub fn new(data: &'a [f32], rows: usize, columns: usize) -> Self {
        Self::strided(data, rows, columns, columns, 1)
    }

    /// A matrix whose element `(i, j)` is `data[i * row_stride + j * column_stride]`.
    /// Panics if `data` is too short.
    #[inline]
    pub fn strided(
        data: &'a [f32],
        rows: usize,
        columns: usize,
        row_stride: usize,
        column_stride: usize,
    ) -> Self {
        let needed = extent([rows, columns], [row_stride, column_stride]);
        assert!(data.len() >= needed, "a matrix needs {needed} elements, not {}", data.len());
        // A stride that is never taken may as well be the one with the fast paths.
        let row_stride = if rows > 1 { row_stride } else { 1 };
        let column_stride = if columns > 1 { column_stride } else { 1 };
        Self { data, rows, columns, row_stride, column_stride }
    }

    /// The transpose, without a copy.
    #[inline]
    #[must_use]
    pub fn t(self) -> Self {
        let Self { data, rows, columns, row_stride, column_stride } = self;
        Self {
            data,
            rows: columns,
            columns: rows,
            row_stride: column_stride,
            column_stride: row_stride,
        }
    }

    /// A part that is not empty.
    #[inline]
    pub(crate) fn part(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        assert!(rows.end <= self.rows && columns.end <= self.columns);
        let data = &self.data[rows.start * self.row_stride + columns.start * self.column_stride..];
        Self { data, rows: rows.len(), columns: columns.len(), ..self }
    }

    #[inline]
    pub(crate) fn at(&self, row: usize, column: usize) -> f32 {
        self.data[row * self.row_stride + column * self.column_stride]
    }
}
