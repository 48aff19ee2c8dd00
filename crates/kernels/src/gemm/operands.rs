//! How the inner loop finds its operands in memory, and fetches them early.

use crate::simd::prefetch;

/// The left operand. Its rows come in lines, as the pixels of an image do, and each is made of runs,
/// as the pixels under a filter are. A plain matrix has one line, and one run a row.
#[derive(Clone, Copy)]
pub(crate) struct Left<'a> {
    pub(crate) start: *const f32,
    pub(crate) row_step: usize,
    pub(crate) line_rows: usize,
    pub(crate) line_step: usize,
    /// Where each run starts, from the start of its row.
    pub(crate) runs: &'a [usize],
    pub(crate) run_len: usize,
}

// SAFETY: a left operand is only read.
unsafe impl Sync for Left<'_> {}

impl Left<'_> {
    pub(crate) fn matrix(start: *const f32, row_step: usize, depth: usize) -> Self {
        Self { start, row_step, line_rows: usize::MAX, line_step: 0, runs: &[0], run_len: depth }
    }

    pub(crate) fn depth(&self) -> usize {
        self.runs.len() * self.run_len
    }

    /// Writes how far from `start` the rows from `first` on begin.
    pub(super) fn write_row_starts(&self, first: usize, starts: &mut [usize]) {
        let (mut cursor, mut unused) = (self.cursor(first), Ahead::new(self.start, 0));
        for start in starts {
            let [row] = cursor.take_strip(self, &mut unused);
            *start = row.addr().wrapping_sub(self.start.addr()) / size_of::<f32>();
        }
    }

    #[inline(always)]
    pub(super) fn cursor(&self, row: usize) -> Cursor {
        let (line, in_line) = if row < self.line_rows {
            (0, row)
        } else {
            (row / self.line_rows, row % self.line_rows)
        };
        let line = self.start.wrapping_add(line * self.line_step);
        Cursor {
            line,
            row: line.wrapping_add(in_line * self.row_step),
            rows_left: self.line_rows - in_line,
        }
    }
}

/// A row of a left operand, from which the next is found without dividing.
pub(super) struct Cursor {
    line: *const f32,
    row: *const f32,
    /// In this line.
    rows_left: usize,
}

impl Cursor {
    /// Returns the next `R` rows, and points `ahead` at those after them.
    #[inline(always)]
    pub(super) fn take_strip<const R: usize>(
        &mut self,
        left: &Left,
        ahead: &mut Ahead,
    ) -> [*const f32; R] {
        let mut starts = [self.row; R];
        for start in &mut starts {
            *start = self.row;
            (self.row, self.rows_left) = (self.row.wrapping_add(left.row_step), self.rows_left - 1);
            if self.rows_left == 0 {
                std::hint::cold_path();
                self.line = self.line.wrapping_add(left.line_step);
                (self.row, self.rows_left) = (self.line, left.line_rows);
            }
        }
        ahead.address = self.row.cast();
        starts
    }
}

/// The right operand.
#[derive(Clone, Copy)]
pub(crate) enum Right {
    /// Panels of `depth` rows each, of which those from `first_row` on are used.
    Packed { start: *const f32, depth: usize, first_row: usize },
    /// A matrix where it lies, of whole vectors.
    InPlace { start: *const f32, row_stride: usize },
}

impl Right {
    /// The address of the panel at `column`, and the steps between its rows and to the next panel.
    #[inline(always)]
    pub(super) fn panels(&self, column: usize, width: usize) -> (*const f32, [usize; 2]) {
        match *self {
            Self::Packed { start, depth, first_row } => {
                (start.wrapping_add(column * depth + first_row * width), [width, width * depth])
            }
            Self::InPlace { start, row_stride } => {
                (start.wrapping_add(column), [row_stride, width])
            }
        }
    }
}

/// Memory that the inner loop fetches before it is needed, `step` bytes each turn.
#[derive(Clone, Copy)]
pub(super) struct Ahead {
    address: *const u8,
    step: usize,
}

impl Ahead {
    #[inline(always)]
    pub(super) fn new(start: *const f32, step: usize) -> Self {
        Self { address: start.cast(), step }
    }

    /// The pace that covers `len` elements in `turns`, or a cache line each turn.
    #[inline(always)]
    pub(super) fn pace(len: usize, turns: usize) -> usize {
        len.saturating_mul(size_of::<f32>()).div_ceil(turns.max(1)).min(64)
    }

    #[inline(always)]
    pub(super) fn fetch(&mut self) {
        prefetch(self.address);
        self.address = self.address.wrapping_add(self.step);
    }
}
