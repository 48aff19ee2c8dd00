//! How the inner loop finds its operands in memory, and prefetches them.
//!
//! `A` is never packed. The loop reads each row of a strip through a pointer of its own, so the rows
//! may as well be the windows of an image, as in Dukhan's "The Indirect Convolution Algorithm".

use doppio_simd::cache::LINE_BYTES;
use doppio_simd::prefetch;

/// The left operand. Its rows come in lines, as the pixels of an image do, and each is made of runs,
/// as the pixels under a filter are. A plain matrix has one line, and one run a row.
#[derive(Debug)]
pub struct Lhs<'a, T = f32> {
    /// The first row.
    pub start: *const T,
    /// From a row to the next one in its line.
    pub row_stride: usize,
    /// The rows in a line.
    pub line_rows: usize,
    /// From the first row of a line to that of the next.
    pub line_stride: usize,
    /// Where each run starts, from the start of its row.
    pub runs: &'a [usize],
    /// The elements in a run.
    pub run_len: usize,
}

impl<T> Clone for Lhs<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Lhs<'_, T> {}

impl<T> Lhs<'_, T> {
    /// A matrix whose rows are contiguous.
    #[inline]
    pub fn matrix(start: *const T, row_stride: usize, k: usize) -> Self {
        Self { start, row_stride, line_rows: usize::MAX, line_stride: 0, runs: &[0], run_len: k }
    }

    /// The elements in a row.
    #[inline]
    pub(crate) fn k(&self) -> usize {
        self.runs.len() * self.run_len
    }

    /// K can be cut at multiples of this: between runs, or anywhere if there is only one.
    #[inline]
    pub(crate) fn k_unit(&self) -> usize {
        if self.runs.len() > 1 { self.run_len } else { 1 }
    }

    /// The columns in a range of whole [units](Self::k_unit).
    #[inline]
    pub(crate) fn k_block(self, ks: &std::ops::Range<usize>) -> Self {
        if self.runs.len() > 1 {
            Self { runs: &self.runs[ks.start / self.run_len..ks.end / self.run_len], ..self }
        } else {
            Self { start: self.start.wrapping_add(ks.start), run_len: ks.len(), ..self }
        }
    }

    /// The rows from `first` on.
    #[inline(always)]
    pub(crate) fn rows_from(&self, first: usize) -> RowCursor<T> {
        // Most operands are one line, and small products feel each division.
        let line = if first < self.line_rows { 0 } else { first / self.line_rows };
        let row_in_line = first - line * self.line_rows;
        let line_start = self.start.wrapping_add(line * self.line_stride);
        RowCursor {
            line_start,
            row: line_start.wrapping_add(row_in_line * self.row_stride),
            rest_of_line: self.line_rows - row_in_line,
        }
    }
}

/// A row of a left operand, from which the next is found without dividing.
pub(crate) struct RowCursor<T> {
    line_start: *const T,
    pub(crate) row: *const T,
    rest_of_line: usize,
}

impl<T> RowCursor<T> {
    /// Returns the next `R` rows, and moves past them.
    #[inline(always)]
    pub(crate) fn take_strip<const R: usize>(&mut self, lhs: &Lhs<T>) -> [*const T; R] {
        let mut strip = [self.row; R];
        for row in &mut strip {
            *row = self.row;
            self.row = self.row.wrapping_add(lhs.row_stride);
            self.rest_of_line -= 1;
            if self.rest_of_line == 0 {
                std::hint::cold_path();
                self.line_start = self.line_start.wrapping_add(lhs.line_stride);
                self.row = self.line_start;
                self.rest_of_line = lhs.line_rows;
            }
        }
        strip
    }
}

/// The right operand.
pub(crate) enum Rhs<T> {
    /// Panels of `k` rows each, of which those from `first_row` on are used.
    Packed { start: *const T, k: usize, first_row: usize },
    /// A matrix where it lies, of whole vectors.
    InPlace { start: *const T, row_stride: usize },
}

/// Neighbouring panels of one width.
pub(crate) struct Panels<T> {
    pub(crate) first: *const T,
    pub(crate) row_stride: usize,
    pub(crate) panel_stride: usize,
}

impl<T> Rhs<T> {
    /// The panels of `width` from `column` on.
    #[inline(always)]
    pub(crate) fn panels(&self, column: usize, width: usize) -> Panels<T> {
        match *self {
            Self::Packed { start, k, first_row } => Panels {
                first: start.wrapping_add(column * k + first_row * width),
                row_stride: width,
                panel_stride: width * k,
            },
            Self::InPlace { start, row_stride } => {
                Panels { first: start.wrapping_add(column), row_stride, panel_stride: width }
            }
        }
    }
}

/// Walks over memory that will be needed soon, a little in each iteration of a loop.
///
/// A burst of prefetches would stall the loop as the loads themselves would. Spread out, they hide
/// the wait for main memory behind the arithmetic.
#[derive(Clone, Copy)]
pub(crate) struct Prefetcher {
    address: *const u8,
    stride: usize,
}

impl Prefetcher {
    /// Covers `len` elements in `iterations`, or as many as one cache line in each does.
    #[inline(always)]
    pub(crate) fn new<T>(start: *const T, len: usize, iterations: usize) -> Self {
        let stride = len.saturating_mul(size_of::<T>()).div_ceil(iterations.max(1));
        Self { address: start.cast(), stride: stride.min(LINE_BYTES) }
    }

    /// Goes on at the same rate from another address.
    #[inline(always)]
    pub(crate) fn restart_at<T>(&mut self, start: *const T) {
        self.address = start.cast();
    }

    #[inline(always)]
    pub(crate) fn advance(&mut self) {
        prefetch(self.address);
        self.address = self.address.wrapping_add(self.stride);
    }
}
